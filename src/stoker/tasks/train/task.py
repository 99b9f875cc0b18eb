"""`task=train`."""

import logging
from dataclasses import dataclass
from pathlib import Path

from pydantic import PositiveFloat, PositiveInt

from stoker.app.run_folder import BEST, LAST, RESULT, latest_checkpoint
from stoker.app.runs import Run
from stoker.base.errors import ConfigError
from stoker.lightning import checkpoints
from stoker.tasks.train import stock
from stoker.tasks.train.callbacks import BeforeEpochEnd, Checkpoints
from stoker.tasks.train.report import EpochReport

log = logging.getLogger(__name__)


@dataclass
class Train:
    """Train and validate, from scratch, from the weights of `ckpt`, or from where `resume` stopped."""

    checkpoint_every_n_steps: PositiveInt | None = None
    checkpoint_every_minutes: PositiveFloat | None = 10

    def __call__(self, run: Run) -> dict[str, float]:
        data = run.data
        for split in ("train", "val") if data.has_split("val") else ("train",):
            data.fetcher(split)  # a wrong step or a missing file shows before any rank is started
        if data.has_split("val") and (unlike := data.pipeline("train").encodes_unlike(data.pipeline("val"))):
            log.warning("dataset.transforms.train and .eval differ in %s, so scores will mislead.", ", ".join(unlike))
        if steps := data.pipeline("train").crops_beyond_its_resize():
            log.warning("%s is larger than what %s leaves, so every picture is padded.", steps[1].name, steps[0].name)
        start, goes_on = _start(run)
        model = run.model(start)
        resumed = start if goes_on else None
        saver = Checkpoints(run, model, resumed, self.checkpoint_every_n_steps, self.checkpoint_every_minutes)
        report = EpochReport(data, model)
        trainer = run.trainer([stock.Restorer(), report, saver])
        trainer.callbacks.insert(0, BeforeEpochEnd(saver))  # type: ignore[attr-defined]
        if resumed:
            stock.prepare_to_go_on(trainer, data, resumed)
        trainer.fit(model, datamodule=data, ckpt_path=resumed, weights_only=True)
        saver.accept()
        if trainer.global_step < trainer.max_steps and not trainer.should_stop:
            log.warning("trainer.max_epochs=%s ended the run before trainer.max_steps.", trainer.max_epochs)
        if report.wait_share is None:
            log.info("Nothing was left to train. To go further, raise trainer.max_epochs or trainer.max_steps.")
        if saver.validated_step != trainer.global_step and data.has_split("val") and trainer.limit_val_batches:
            trainer.validate(model, datamodule=data, verbose=False)
        if saver.best.score is not None and saver.best.score != model.scores.get(model.monitor):
            log.info("best.ckpt is of an earlier point, with %s %.4g.", model.monitor, saver.best.score)
        run.result |= {"samples": model.samples, "steps": trainer.global_step}
        run.result["monitor"] = {"name": model.monitor, "mode": model.monitor_mode, "best": saver.best.score}
        return model.scores if report.wait_share is None else {**model.scores, "train/wait_share": report.wait_share}


def _start(run: Run) -> tuple[Path | None, bool]:
    """The checkpoint to start from, and whether to go on with its training or to take only its weights."""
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
