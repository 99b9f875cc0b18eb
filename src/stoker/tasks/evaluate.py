"""`task=test` and `task=predict`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stoker.app.run_folder import BEST, LAST
from stoker.app.runs import Run
from stoker.base.errors import ConfigError, StokerError
from stoker.lightning import checkpoints
from stoker.storage import writing

log = logging.getLogger(__name__)


@dataclass
class Test:
    """Score a trained model on each sample of a split, once.

    A score is called `test` only if its samples had no say in the weights. Where they picked `best.ckpt`, the last
    checkpoint is scored. Where they picked or steered the checkpoint that is scored, the score is called `val`.

    Args:
        split: The split to score.
    """

    split: Literal["val", "test"] = "test"

    def __call__(self, run: Run) -> dict[str, float]:
        model, trainer, data = run.trained_model(), run.trainer(), run.data
        split, path, last = self.split, run.checkpoint_path("best"), run.checkpoint_path("last")
        assert path and last
        if not data.can_score(split) and data.can_score("val"):
            log.info("There is no test split with labels, so val is scored.")
            split = "val"
        data.fetcher(split)
        if not data.can_score(split):
            raise ConfigError(f"The {split} split has no labels, so it cannot be scored. Use task=predict.")
        if split == "test" and data.was_validated_on(split) and _is_chosen_by_validation(path):
            if _is_chosen_by_validation(last):
                log.info("These samples chose the weights of %s, so their scores are those of val.", path.name)
                split = "val"
            else:
                log.info("These samples picked %s, so %s is scored. ckpt=best scores it as val.", path.name, last.name)
                model = run.model(path := last)
        evaluate = trainer.test if split == "test" else trainer.validate
        evaluate(model, datamodule=data, verbose=False)
        run.result |= {"samples": model.samples, "checkpoint": str(path)}
        return model.scores


@dataclass
class Predict:
    """Write a trained model's predictions for a split, in the data set's own format.

    Args:
        split: The split to predict.
    """

    split: Literal["val", "test"] = "test"

    def __call__(self, run: Run) -> dict[str, float]:
        model, trainer, data = run.trained_model(), run.trainer(logger=False), run.data
        split = self.split
        if not data.has_split(split) and data.has_split("val"):
            log.info("There is no test split, so val is predicted.")
            split = "val"
        data.fetcher(split)
        data.predict_split = split
        trainer.predict(model, datamodule=data, return_predictions=False)
        if not model.predictions:
            raise StokerError(f"No sample of the {split} split was predicted.")
        run.result["samples"] = {split: len(model.predictions["index"])}
        if trainer.is_global_zero:
            with writing(run.folder):
                written = model.write_predictions(model.predictions, data.source(split), run.folder)
            log.info("Wrote %s", written)
        return {}


def _is_chosen_by_validation(path: Path) -> bool:
    """Whether validation scores steered this checkpoint's training, or picked it over the run's last weights."""
    saved, last = checkpoints.read(path), path.with_name(LAST.name)
    stops_early = any("EarlyStopping" in name and "train" not in name for name in saved.get("callbacks", ()))
    if stops_early or any("num_bad_epochs" in scheduler for scheduler in saved.get("lr_schedulers", ())):
        return True
    if last.exists() and path.name == BEST.name:
        return bool(checkpoints.read(last)["global_step"] != saved["global_step"])
    return not saved["stoker"].get("is_last", path == last)
