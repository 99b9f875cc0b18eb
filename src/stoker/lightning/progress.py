"""Lightning's loop counters, put into a state from which it resumes exactly.

Lightning guesses from its counters in which hook a checkpoint was written. Some guesses skip a validation, and
some leave the counters askew, so that the *next* resume replays data. Every checkpoint is therefore rewritten on
loading to one of two states that it gets right: between two epochs, or between two batches.

The names here are private to Lightning. `tests/lightning/test_resume.py` pins them.
"""

from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.trainer.states import TrainerFn


def settle(trainer: pl.Trainer) -> None:
    """Rewrite the checkpoint that `trainer` has read, before its loops are restored from it."""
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
    return (
        trainer.should_stop and trainer.fit_loop.epoch_loop.batch_progress.current.ready < trainer.num_training_batches
    )


def validates_within(trainer: pl.Trainer, batches: int) -> bool:
    """Whether a validation is scheduled to follow one of the next few training batches."""
    counts, every, epochs = (
        trainer.fit_loop.epoch_loop.batch_progress,
        trainer.val_check_batch,
        trainer.check_val_every_n_epoch,
    )
    if not every or not trainer.enable_validation or (epochs and (trainer.current_epoch + 1) % epochs):
        return False
    return bool(every - (counts.current if epochs else counts.total).ready % every <= batches)


def is_scheduled_validation(trainer: pl.Trainer) -> bool:
    """Whether a run that is not stopped here would validate here too."""
    if trainer.state.fn != TrainerFn.FITTING or trainer.sanity_checking:
        return False
    loop, every = trainer.fit_loop.epoch_loop, trainer.val_check_batch
    taken = 1 + (loop.total_batch_idx if trainer.check_val_every_n_epoch is None else loop.batch_idx)
    return not trainer.should_stop or bool(every and taken % every == 0)


def _all(count: int) -> dict[str, int]:
    return dict.fromkeys(("ready", "started", "processed", "completed"), count)
