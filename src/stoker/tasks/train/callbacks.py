"""What `task=train` adds to Lightning's loop: checkpoints that resume exactly, and a line for each epoch."""

import logging
import math
import shlex
import signal
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch

from stoker.app.run_folder import BEST, LAST
from stoker.app.runs import Run
from stoker.base import ranks
from stoker.base.errors import ConfigError
from stoker.base.stopwatch import Stopwatch
from stoker.lightning import checkpoints
from stoker.lightning.datamodule import DataModule
from stoker.lightning.model import Model

log = logging.getLogger(__name__)


class Checkpoints(pl.callbacks.Checkpoint):
    """Keeps `last.ckpt` at the last step taken and `best.ckpt` at the best score.

    Lightning's `ModelCheckpoint` leaves its `last.ckpt` at the best step when it monitors a score. It also saves
    before the model's own `on_train_batch_end`, so a step is saved here in the first hook after that.
    """

    def __init__(self, run: Run, model: Model, every_n_steps: int | None, every_minutes: float | None) -> None:
        _check_monitor(model)
        self._run = run
        self._model = model
        self._every_n_steps = every_n_steps
        self._every_s = every_minutes * 60 if every_minutes else math.inf
        self._saved_at = time.monotonic()
        self._step = 0
        self._terminated = False
        self._owes_save = self._owes_stop = self._held_stop = False
        self.validated_step = -1
        self.best: float | None = None
        # From the file, since `last.ckpt` may be older than `best.ckpt`.
        if (run.folder / BEST).exists():
            self.best = checkpoints.read(run.folder / BEST)["stoker"]["scores"].get(model.monitor)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._run.save_config()
        self._step = trainer.global_step
        log.info("Training from step %d, in %s", self._step, self._run.folder)
        # Lightning's handler stops between any two batches, and would lose accumulated gradients.
        signal.signal(signal.SIGTERM, self._note_termination)
        if any(callback.stopping_reason_message for callback in trainer.early_stopping_callbacks):
            log.info("The run has stopped early. To train on, remove EarlyStopping from trainer.callbacks.")
            trainer.should_stop = True

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        if trainer.global_step == self._step:
            # A stop that `max_time` or a callback asks for waits until the accumulated gradients are used.
            self._held_stop, trainer.should_stop = self._held_stop or trainer.should_stop, False
            return
        self._step = trainer.global_step
        is_late = time.monotonic() - self._saved_at > self._every_s
        self._owes_stop, is_late = ranks.any_of(self._terminated, is_late)
        is_due = bool(self._every_n_steps and self._step % self._every_n_steps == 0)
        if self._step == trainer.max_steps or self._held_stop:
            trainer.should_stop = True  # which makes Lightning validate, even in mid-epoch
        self._owes_save = is_late or is_due or trainer.is_last_batch or trainer.should_stop

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        self._do_what_is_owed(trainer)

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._do_what_is_owed(trainer)

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if trainer.sanity_checking:
            return
        is_first, self.validated_step = self.validated_step < 0, trainer.global_step
        score = self._model.scores.get(self._model.monitor, math.nan)
        if is_first and self._model.scores and self._model.monitor not in self._model.scores:
            log.warning(
                "There will be no best.ckpt: the model's monitor is %s, but it scores %s.",
                self._model.monitor,
                ", ".join(self._model.scores),
            )
        sign = 1 if self._model.monitor_mode == "max" else -1
        if math.isfinite(score) and (self.best is None or sign * score > sign * self.best):
            self.best = score
            self._save(trainer, BEST)

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._run.data.skips.share()
        self._owes_save, (self._owes_stop,) = True, ranks.any_of(self._terminated)
        self._do_what_is_owed(trainer)

    def on_exception(self, trainer: pl.Trainer, pl_module: pl.LightningModule, exception: BaseException) -> None:
        if isinstance(exception, KeyboardInterrupt) and (self._run.folder / LAST).exists():
            log.info("Go on from the last checkpoint with resume=%s", shlex.quote(str(self._run.folder)))

    def on_save_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        optimization = {name: self._run.config["model"].get(name) for name in ("optimizer", "scheduler")}
        own = {"scores": self._model.scores, "optimization": optimization, "eval_steps": self._run.eval_steps}
        checkpoint["stoker"] = self._run.data.state_dict() | own

    def _note_termination(self, *_: object) -> None:
        self._terminated = True

    def _do_what_is_owed(self, trainer: pl.Trainer) -> None:
        if self._owes_save or self._owes_stop:
            self._save(trainer, LAST)
            self._owes_save = False
        if self._owes_stop:
            folder = shlex.quote(str(self._run.folder))
            log.info("Stopped by SIGTERM at step %d. Go on with resume=%s", trainer.global_step, folder)
            raise SystemExit(128 + signal.SIGTERM)

    def _save(self, trainer: pl.Trainer, name: Path) -> None:
        trainer.save_checkpoint(self._run.folder / name, weights_only=False)
        if name == LAST:
            self._saved_at = time.monotonic()


def _check_monitor(model: Model) -> None:
    """A direction that was inherited from another monitor could make `best.ckpt` the worst."""
    setter = next(own for own in map(vars, (model, *type(model).__mro__)) if own.keys() & {"monitor", "monitor_mode"})
    if "monitor_mode" not in setter or model.monitor_mode not in ("min", "max"):
        raise ConfigError(
            f"{type(model).__name__} monitors {model.monitor}, and must say beside it which way is better: "
            'monitor_mode = "max" or "min".'
        )


class EpochReport(pl.Callback):
    """Logs each epoch's scores, and the share of training time in which the model waited for data."""

    def __init__(self, data: DataModule, model: Model) -> None:
        self._data = data
        self._model = model
        self._computing = Stopwatch()
        self._reported = (0.0, 0.0)
        self._loss_sum: torch.Tensor | float = 0.0
        self._batches = 0

    @property
    def wait_share(self) -> float | None:
        """None until a batch has been trained on."""
        return _share(self._data.waited_s, computed) if (computed := self._computing.seconds) else None

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        self._computing.start(trainer.strategy.root_device)

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        self._loss_sum = self._loss_sum + trainer.callback_metrics.get("train/loss", math.nan)
        self._batches += 1
        self._computing.stop()

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        waited, computed = self._reported
        self._reported = self._data.waited_s, self._computing.seconds
        if not self._batches:
            return
        share = _share(self._reported[0] - waited, self._reported[1] - computed)
        mean = {"train/mean_loss": float(self._loss_sum) / self._batches}
        self._loss_sum, self._batches = 0.0, 0
        pl_module.log_dict({**mean, "train/wait_share": share}, sync_dist=True)
        scores = ", ".join(f"{name} {value:.4g}" for name, value in (mean | self._model.scores).items())
        log.info("Epoch %d: %s; waited for data %.0f%% of the time", trainer.current_epoch, scores, 100 * share)


def _share(waited: float, computed: float) -> float:
    return waited / (waited + computed)
