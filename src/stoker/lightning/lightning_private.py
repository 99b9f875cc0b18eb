"""Every use of a name that is private to Lightning. `tests/lightning/test_lightning_private.py` notices an upgrade."""

import math
from datetime import timedelta
from typing import Any

import pytorch_lightning as pl
from lightning_fabric.plugins.environments.slurm import SLURMEnvironment

_SOON = 3


class SlurmWithAnyTasks(SLURMEnvironment):
    @staticmethod
    def _validate_srun_variables() -> None:
        """Lightning would refuse `--ntasks`, which says as much as `--ntasks-per-node`."""


def set_timeout(strategy: pl.strategies.DDPStrategy, timeout: timedelta) -> None:
    """For a strategy that was chosen by name, which takes no arguments."""
    strategy._timeout = timeout


def awaits_its_scheduler(averaging: pl.callbacks.StochasticWeightAveraging) -> bool:
    """Whether it has loaded the state of a scheduler, which it makes only when an epoch starts."""
    return averaging._scheduler_state is not None


def settle_progress(trainer: pl.Trainer) -> None:
    """Rewrite the counters in the checkpoint that `trainer` has read, so that it resumes exactly.

    Lightning guesses from them in which hook the checkpoint was written. Some guesses skip a validation, and some
    make the *next* resume replay data. It gets two states right: between two epochs, and between two batches.
    """
    loop: dict[str, Any] | None = trainer._checkpoint_connector._loaded_checkpoint.get("loops", {}).get("fit_loop")
    if loop is None:
        return
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    begun, taken = epochs["current"]["started"], batches["current"]["processed"]
    ended = batches["is_last_batch"] and taken == batches["current"]["ready"]
    closed = (ended or taken == 0) and epochs["current"]["processed"] == begun

    validation = loop["epoch_loop.val_loop.batch_progress"]
    owed = int(not closed and (batches["current"]["completed"] < taken or not validation["is_last_batch"]))
    # Marked as cut short in its first batch, a validation runs whole, if one is due here.
    validation.update(total=_all(0) | {"ready": owed, "started": owed}, current=_all(0), is_last_batch=not owed)
    for counts in (epochs["total"], epochs["current"]):
        # An epoch that `max_steps` cut short counts as done in Lightning. Here it is open again.
        counts.update(ready=begun, started=begun, processed=begun - (not closed), completed=begun - (not closed))
    batches.update(
        total=_all(batches["total"]["processed"]),
        current=_all(0 if closed else taken),
        is_last_batch=ended and not closed,
    )


def next_batch(trainer: pl.Trainer) -> int:
    """The number, within its epoch, of the batch that `trainer` is about to ask for."""
    loop = trainer.fit_loop.epoch_loop
    if trainer.lightning_module.automatic_optimization:
        loop._batches_that_stepped = trainer.global_step  # the loggers' step, which a resume can leave one off
    return loop.batch_progress.current.ready


def has_taken_a_batch(trainer: pl.Trainer) -> bool:
    return trainer.fit_loop.epoch_loop.batch_progress.total.ready > 0


def is_cut_short(trainer: pl.Trainer) -> bool:
    """Whether training stops before its epoch's last batch."""
    taken = trainer.fit_loop.epoch_loop.batch_progress.current.ready
    return trainer.should_stop and taken < trainer.num_training_batches


def step_plateau_schedulers(trainer: pl.Trainer) -> None:
    """As Lightning does after a whole epoch."""
    if not is_cut_short(trainer):
        trainer.fit_loop.epoch_loop.update_lr_schedulers("epoch", update_plateau_schedulers=True)


def validates_soon(trainer: pl.Trainer) -> bool:
    """Whether a validation is scheduled to follow one of the next few training batches."""
    every, epochs = trainer.val_check_batch, trainer.check_val_every_n_epoch
    if not every or not trainer.enable_validation or (epochs and (trainer.current_epoch + 1) % epochs):
        return False
    counts = trainer.fit_loop.epoch_loop.batch_progress
    return bool(every - (counts.current if epochs else counts.total).ready % every <= _SOON)


def is_scheduled_validation(trainer: pl.Trainer) -> bool:
    """Whether a run that is not stopped here would validate here too."""
    if trainer.state.fn != "fit" or trainer.sanity_checking:
        return False
    loop, every = trainer.fit_loop.epoch_loop, trainer.val_check_batch
    taken = 1 + (loop.total_batch_idx if trainer.check_val_every_n_epoch is None else loop.batch_idx)
    return not trainer.should_stop or bool(every and taken % every == 0)


def steps_per_epoch(trainer: pl.Trainer) -> int:
    """The optimiser's steps, which this knows even before training has begun."""
    trainer.fit_loop.setup_data()
    return math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)


def _all(count: int) -> dict[str, int]:
    return dict.fromkeys(("ready", "started", "processed", "completed"), count)
