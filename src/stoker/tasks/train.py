"""`task=train`."""

import logging
from dataclasses import dataclass

from pydantic import PositiveFloat, PositiveInt

from stoker import checkpoints
from stoker.callbacks import Checkpoints, EpochReport
from stoker.runs import Run

log = logging.getLogger(__name__)


@dataclass
class Train:
    """Train and validate, from scratch, from the weights of `ckpt`, or from where `resume` stopped."""

    checkpoint_every_n_steps: PositiveInt | None = None
    checkpoint_every_minutes: PositiveFloat | None = 10

    def __call__(self, run: Run) -> dict[str, float]:
        data, model = run.data, run.model()
        for split in ("train", "val") if data.has_split("val") else ("train",):
            data.fetcher(split)  # a wrong step or a missing file shows before any rank is started
        start = run.checkpoint_path("last")
        if start and not run.config["ckpt"] and not start.exists():
            log.info("The run stopped before its first checkpoint, so it starts again.")
            start = None
        if start:
            checkpoints.load_weights(model, checkpoints.read(start), start)
        saver = Checkpoints(run, model, self.checkpoint_every_n_steps, self.checkpoint_every_minutes)
        report = EpochReport(data, model)
        trainer = run.trainer([report, saver])
        trainer.fit(model, datamodule=data, ckpt_path=start if run.config["resume"] else None, weights_only=True)
        if saver.validated_step != trainer.global_step and data.has_split("val") and trainer.limit_val_batches:
            trainer.validate(model, datamodule=data, verbose=False)
        run.result |= {"samples": model.samples, "steps": trainer.global_step}
        run.result["monitor"] = {"name": model.monitor, "mode": model.monitor_mode, "best": saver.best}
        return {**model.scores, "train/wait_share": report.wait_share}
