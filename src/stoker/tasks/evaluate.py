"""`task=test` and `task=predict`."""

import logging
from dataclasses import dataclass
from typing import Literal

from stoker.app.runs import Run
from stoker.base.errors import ConfigError, StokerError
from stoker.storage.files import writing

log = logging.getLogger(__name__)


@dataclass
class Test:
    """Score a checkpoint on each sample of a split, once."""

    split: Literal["val", "test"] = "test"

    def __call__(self, run: Run) -> dict[str, float]:
        model, trainer = run.trained_model(), run.trainer()
        split = self.split
        if not run.data.can_score(split) and run.data.can_score("val"):
            log.info("There is no test split with labels, so val is scored.")
            split = "val"
        run.data.fetcher(split)
        if not run.data.can_score(split):
            raise ConfigError(f"The {split} split has no labels, so it cannot be scored. Use task=predict.")
        evaluate = trainer.test if split == "test" else trainer.validate
        evaluate(model, datamodule=run.data, verbose=False)
        run.result["samples"] = model.samples
        return model.scores


@dataclass
class Predict:
    """Write a checkpoint's predictions for a split, in the data set's own format."""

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
