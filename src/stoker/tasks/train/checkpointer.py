"""What `task=train` adds to Lightning's loop: checkpoints from which a run ends as an unbroken one does."""

import logging
import math
import shlex
import signal
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from hydra.core.hydra_config import HydraConfig

from stoker.app import restarts, run_folder
from stoker.app.run_folder import BEST, LAST
from stoker.app.runs import Run
from stoker.base import jobs, ranks
from stoker.base.errors import ConfigError
from stoker.config.overrides import key_of
from stoker.lightning.lightning_private import is_cut_short, is_scheduled_validation, steps_per_epoch
from stoker.lightning.model import Model
from stoker.tasks.train import resume_callbacks
from stoker.tasks.train.best import Best
from stoker.tasks.train.nan_guard import NanGuard

log = logging.getLogger(__name__)


class Checkpointer(pl.callbacks.Checkpoint):
    """Keeps `last.ckpt` at the last step taken and `best.ckpt` at the best score, and stops on a signal.

    Where val is the test split, no score is best, and `best.ckpt` is a copy of `last.ckpt`.

    Lightning's `ModelCheckpoint` leaves its `last.ckpt` at the best step when it monitors a score. It also saves
    before the model's own `on_train_batch_end`, so a step is saved here in the first hook after that.
    """

    def __init__(
        self, run: Run, model: Model, start: Path | None, every_n_steps: int | None, every_minutes: float | None
    ) -> None:
        """`start` is the checkpoint whose training is resumed."""
        _check_monitor(model)
        self._run = run
        self._model = model
        self._start = start
        self._nan_guard = NanGuard()
        self._every_n_steps = every_n_steps
        self._every_s = every_minutes * 60 if every_minutes else math.inf
        self._saved_at = time.monotonic()
        self._step, self._saved_step = 0, -1
        self._terminated = False
        self._owes_save = self._owes_stop = self._owes_requeue = self._held_stop = False
        self._is_accepted = False
        self._is_last = False
        self.validated_step = -1
        self.val_is_test = run.data.val_is_test()
        self.best = Best(model, run.folder, Path(run.config["resume"]) if start and not self.val_is_test else None)

    def accept(self, trainer: pl.Trainer) -> None:
        """Make the last check that can refuse the command. After it, the run's folder may change."""
        run, resumed = self._run, self._run.config["resume"]
        if not self._is_accepted:
            _check_max_steps(trainer)
            if resumed and Path(resumed) != run.folder and jobs.is_first_rank():
                run_folder.branch(Path(resumed), self._start, run.folder)
        self._is_accepted = True
        run.save_config()

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        folders, steps = zip(*ranks.gather((self._run.folder, trainer.global_step)), strict=True)
        if len(set(steps)) > 1:
            raise ConfigError(f"The ranks would start at the steps {list(steps)}. All must see {folders[0]}.")
        if trainer.enable_validation:
            self._run.data.val_dataloader()  # for its checks, which Lightning may leave until the first validation
        if self._run.record:
            self._run.record.keep(folders[0])
        self.accept(trainer)
        self._nan_guard.begin(pl_module)
        self._step = trainer.global_step
        log.info("Training from step %d, in %s", self._step, self._run.folder)
        # Lightning's handler stops between any two batches, and would lose accumulated gradients.
        signal.signal(signal.SIGTERM, self._note_termination)
        if any(callback.stopping_reason_message for callback in trainer.early_stopping_callbacks):
            log.info("The run has stopped early. To train on, remove EarlyStopping from trainer.callbacks.")
            trainer.should_stop = True

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        self._nan_guard.note(trainer, outputs, self._step + 1)
        if trainer.global_step == self._step:
            # A stop that `max_time` or a callback asks for waits until the accumulated gradients are used.
            self._held_stop, trainer.should_stop = self._held_stop or trainer.should_stop, False
            return
        self._step = trainer.global_step
        is_late = self._vote(is_late=time.monotonic() - self._saved_at > self._every_s)
        is_logged = self._step % (self._run.config["trainer"].get("log_every_n_steps") or 50) == 0
        if is_logged or pl_module.device.type == "cpu":
            self._nan_guard.check()  # a GPU is waited for only where the logger waits for it anyway
        is_due = bool(self._every_n_steps and self._step % self._every_n_steps == 0)
        if self._step == trainer.max_steps or self._held_stop:
            trainer.should_stop = True  # which makes Lightning validate, even in mid-epoch
        self._owes_save = is_late or is_due or trainer.is_last_batch or trainer.should_stop

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        self.best.note_training()
        self._do_what_is_owed(trainer)

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._do_what_is_owed(trainer)

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if trainer.sanity_checking:
            return
        self.validated_step = trainer.global_step
        score = math.nan if self.val_is_test else self._model.scores.get(self._model.monitor, math.nan)
        is_of_a_stop = is_cut_short(trainer) and not is_scheduled_validation(trainer)
        if self.best.offer(score, is_of_a_stop):
            self._save(trainer, BEST)

    def before_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Lightning closes an epoch that was cut short, and an unbroken run would not run those hooks here."""
        if is_cut_short(trainer) and self._saved_step != trainer.global_step:
            self._save(trainer, LAST)

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._run.data.skips.share()
        self._vote(is_late=False)
        self._owes_save = not is_cut_short(trainer)
        if not resume_callbacks.changes_weights_at_end(trainer):
            self._do_what_is_owed(trainer)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if self._owes_save:
            self.validated_step = -1
            self._do_what_is_owed(trainer)

    def on_exception(self, trainer: pl.Trainer, pl_module: pl.LightningModule, exception: BaseException) -> None:
        if isinstance(exception, KeyboardInterrupt) and (self._run.folder / LAST).exists():
            log.info("Go on from the last checkpoint with resume=%s", shlex.quote(str(self._run.folder)))

    def on_save_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        optimization = {name: self._run.config["model"].get(name) for name in ("optimizer", "scheduler")}
        own = {"scores": self._model.scores, "optimization": optimization, "eval_steps": self._run.eval_steps}
        is_at_end = trainer.is_last_batch and trainer.current_epoch + 1 == trainer.max_epochs
        when = {"of_a_stop": self.best.is_of_a_stop, "is_last": self._is_last or is_at_end or trainer.should_stop}
        checkpoint["stoker"] = self._run.data.state_dict() | own | when

    def _vote(self, is_late: bool) -> bool:
        """All ranks stop at the same step, whichever of them were signalled. Returns whether any is late."""
        terminated, self._owes_requeue, is_late = ranks.any_of(self._terminated, restarts.was_warned(), is_late)
        self._owes_stop = terminated or self._owes_requeue
        return is_late

    def _note_termination(self, *_: object) -> None:
        self._terminated = True

    def _do_what_is_owed(self, trainer: pl.Trainer) -> None:
        if self._owes_requeue:
            restarts.answer()
        if self._owes_save or self._owes_stop:
            self._save(trainer, LAST)
            self._owes_save = False
        if self._owes_stop:
            cause = restarts.WARNING_SIGNAL if self._owes_requeue else signal.SIGTERM
            folder = shlex.quote(str(self._run.folder))
            log.info("Stopped by %s at step %d. Go on with resume=%s", cause.name, trainer.global_step, folder)
            if self._owes_requeue and trainer.is_global_zero:
                restarts.requeue()
            trainer.strategy.barrier()  # a rank that left first could end the job before it is saved and requeued
            raise SystemExit(128 + cause)

    def _save(self, trainer: pl.Trainer, name: Path) -> None:
        self._nan_guard.note(trainer, None, trainer.global_step)
        self._nan_guard.check()
        self._is_last = name == LAST
        trainer.save_checkpoint(self._run.folder / name, weights_only=False)
        if self._is_last:
            self._saved_at, self._saved_step, self._is_last = time.monotonic(), trainer.global_step, False
            if self.val_is_test and trainer.is_global_zero:
                run_folder.copy_checkpoint(self._run.folder / LAST, self._run.folder / BEST)


def _check_max_steps(trainer: pl.Trainer) -> None:
    """A command that names only `max_steps` must not be cut short by the data set's own number of epochs."""
    named, epochs = set(map(key_of, HydraConfig.get().overrides.task)), trainer.max_epochs or -1
    needed = math.ceil(trainer.max_steps / (steps_per_epoch(trainer) or 1))
    if "trainer.max_steps" in named and "trainer.max_epochs" not in named and 0 < epochs < needed:
        raise ConfigError(
            f"trainer.max_steps={trainer.max_steps} takes {needed} epochs, but trainer.max_epochs is {epochs}. "
            f"Add trainer.max_epochs={needed}, or trainer.max_epochs={epochs} to stop at whichever comes first."
        )


def _check_monitor(model: Model) -> None:
    """A direction that was inherited from another monitor could make `best.ckpt` the worst."""
    setter = next(own for own in map(vars, (model, *type(model).__mro__)) if own.keys() & {"monitor", "monitor_mode"})
    if "monitor_mode" not in setter or model.monitor_mode not in ("min", "max"):
        raise ConfigError(
            f"{type(model).__name__} monitors {model.monitor}, and must say beside it which way is better: "
            'monitor_mode = "max" or "min".'
        )
