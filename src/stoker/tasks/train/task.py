"""`task=train`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import PositiveFloat, PositiveInt
from pytorch_lightning.callbacks import LambdaCallback

from stoker.app.run_folder import BEST, LAST, RESULT, latest_checkpoint
from stoker.app.runs import Run
from stoker.base.errors import ConfigError
from stoker.lightning import checkpoints
from stoker.tasks.train import resume_callbacks
from stoker.tasks.train.checkpointer import Checkpointer
from stoker.tasks.train.report import EpochReport

log = logging.getLogger(__name__)


@dataclass
class Train:
    """Train and validate a model: from scratch, from the weights of `ckpt`, or from where `resume` stopped.

    Args:
        checkpoint_every_n_steps: Also write `last.ckpt` after every so many optimiser steps.
        checkpoint_every_minutes: Also write it when the previous one is this old.
        accept: Probable mistakes that are meant. `encoding`: training and evaluation normalise or encode differently.
            `padding`: a crop is larger than the resize before it.
    """

    checkpoint_every_n_steps: PositiveInt | None = None
    checkpoint_every_minutes: PositiveFloat | None = 10
    accept: Sequence[Literal["encoding", "padding"]] = ()

    def __call__(self, run: Run) -> dict[str, float]:
        data = run.data
        start, resumes = _start(run)
        if start and not resumes:
            data.fine_tune_from(checkpoints.read(start)["stoker"])
        for split in ("train", "val") if data.has_split("val") else ("train",):
            data.fetcher(split)  # a wrong step or a missing file shows before any rank is started
        self._check_steps(run)
        model = run.model(start)
        resumed = start if resumes else None
        saver = Checkpointer(run, model, resumed, self.checkpoint_every_n_steps, self.checkpoint_every_minutes)
        if saver.val_is_test:
            log.info("val is the test split, so best.ckpt is the last weights. dataset.val_fraction holds out a val.")
        report = EpochReport(data, model)
        trainer = run.trainer([resume_callbacks.Restorer(), report, saver])
        first = LambdaCallback(on_train_epoch_end=saver.before_epoch_end)
        trainer.callbacks.insert(0, first)  # type: ignore[attr-defined]
        if resumed:
            resume_callbacks.prepare(trainer, data, resumed)
        trainer.fit(model, datamodule=data, ckpt_path=resumed, weights_only=True)
        saver.accept(trainer)
        if report.wait_share is None:
            log.info("Nothing was left to train. To go further, raise trainer.max_epochs or trainer.max_steps.")
        if saver.validated_step != trainer.global_step and data.has_split("val") and trainer.enable_validation:
            trainer.validate(model, datamodule=data, verbose=False)
        if saver.best.score is not None and saver.best.score != model.scores.get(model.monitor):
            log.info("best.ckpt is of an earlier point, with %s %.4g.", model.monitor, saver.best.score)
        monitor = {"name": model.monitor, "mode": model.monitor_mode, "best": saver.best.score}
        run.result |= {"samples": model.samples, "steps": trainer.global_step}
        run.result["monitor"] = monitor | {"val_is_test": saver.val_is_test}
        return model.scores if report.wait_share is None else {**model.scores, "train/wait_share": report.wait_share}

    def _check_steps(self, run: Run) -> None:
        train, steps = run.data.pipeline("train"), (run.config["dataset"].get("transforms") or {}).get("train") or {}
        # A step that is no dataclass equals no other, so equal settings count too.
        differing = train.encodes_unlike(run.data.pipeline("val"))
        unlike = [name for name in differing if name not in steps or steps[name] != run.eval_steps.get(name)]
        if unlike and "encoding" not in self.accept:
            raise ConfigError(
                f"dataset.transforms.train and .eval differ in {', '.join(unlike)}, so the model would be scored on "
                "other values than it learns from. Change both alike, or set task.accept=[encoding]."
            )
        if (pair := train.crops_beyond_its_resize()) and "padding" not in self.accept:
            raise ConfigError(
                f"dataset.transforms.train.{pair[1].name} is larger than what {pair[0].name} leaves, so every picture "
                "would be padded. Change both sizes, or set task.accept=[padding]."
            )


def _start(run: Run) -> tuple[Path | None, bool]:
    """The checkpoint to start from, and whether to resume its training or to take only its weights."""
    path = run.checkpoint_path("last")
    if path is None or not run.config["resume"]:
        return path, False
    folder = Path(run.config["resume"])
    if not latest_checkpoint(folder):
        if _has_finished_an_epoch(folder) or run.config["ckpt"] == "best":
            raise ConfigError(
                f"Cannot resume: {folder / LAST} is gone, and so is {BEST.name}. Restore one, or start a new run."
            )
        log.info("The run stopped before its first checkpoint, so it starts again.")
        return None if path == folder / LAST else path, False
    if path == folder / BEST and not run.config["ckpt"]:
        log.warning("%s is gone, so training goes on from %s.", folder / LAST, BEST.name)
    for name, saved in checkpoints.read(path)["stoker"]["optimization"].items():
        if saved != run.config["model"].get(name):
            raise ConfigError(
                f"Cannot resume with another model.{name}: the checkpoint's own would be restored over it.\n"
                f"Undo the change, or start a new run from these weights with ckpt={path} and no resume=."
            )
    return path, True


def _has_finished_an_epoch(folder: Path) -> bool:
    metrics = folder / "logs/metrics.csv"
    return (folder / RESULT).exists() or (metrics.exists() and b"train/mean_loss" in metrics.read_bytes())
