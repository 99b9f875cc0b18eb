"""What a Lightning `Trainer` iterates. It takes its epoch and position from the trainer, so it resumes."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytorch_lightning as pl
import torch

from stoker.base import randomness, ranks
from stoker.base.errors import ConfigError
from stoker.lightning import lightning_private
from stoker.loader.cursor import Cursor

if TYPE_CHECKING:
    from stoker.lightning.datamodule import DataModule


class _SplitLoader:
    def __init__(self, data: "DataModule", split: str) -> None:
        self._data = data
        self._split = split
        self._length = len(data.sampler(split))

    def __len__(self) -> int:
        return self._length

    def _device(self) -> torch.device:
        return trainer.strategy.root_device if (trainer := self._data.trainer) else torch.device("cpu")

    def _all_of(self, batches: Iterator[dict[str, Any]], start: int) -> Iterator[dict[str, Any]]:
        """A trainer stops at the length that it was told. If there are more batches by now, that is an error."""
        has_grown = self._data.trainer is not None and len(self._data.sampler(self._split)) > self._length
        for count, batch in enumerate(batches, start + 1):
            if has_grown and count == self._length:  # no sooner: Lightning's Tuner takes a few batches in this state
                raise ConfigError(
                    "The batch size was lowered after the trainer had made its loaders. "
                    "Give it reload_dataloaders_every_n_epochs=1."
                )
            yield batch


class EvalLoader(_SplitLoader):
    """Always epoch 0, so that any random step gives every evaluation the same samples."""

    def __iter__(self) -> Iterator[dict[str, Any]]:
        batches, trainer = self._all_of(self._data.stream(self._split, 0, self._device()), 0), self._data.trainer
        # A rank that has no samples must take a step, since DDP shares the buffers in the first.
        keeps_empty = trainer is None or (self._data.shards_evaluation and not trainer.predicting)
        return (batch for batch in batches if keeps_empty or len(batch["index"]))

    def expect(self) -> None:
        """Begin the first batches now."""
        epochs = self._data.loader(self._split).epochs
        epochs.engine.expect(epochs.jobs(0), self._device())


class TrainLoader(_SplitLoader):
    """Without a trainer, each iteration is the next epoch, or the rest of the one whose state was loaded."""

    def __init__(self, data: "DataModule") -> None:
        super().__init__(data, "train")
        self._epochs = dataclasses.replace(data.loader("train").epochs, cursor=Cursor())

    def set_epoch(self, epoch: int) -> None:
        self._epochs.set_epoch(epoch)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # A generator, because Lightning makes the iterator before it restores its progress.
        cursor, trainer = self._epochs.cursor, self._data.trainer
        if trainer is None or not trainer.training:
            epoch, start = cursor.begin()
            yield from cursor.counting(self._data.stream("train", epoch, self._device(), start), self._length)
            return
        cursor.load(trainer.current_epoch, lightning_private.next_batch(trainer))
        if cursor.position < trainer.num_training_batches:  # or only the epoch's last hooks were left to run
            yield from cursor.counting(self._for_trainer(trainer, *cursor.begin()), self._length)

    def _for_trainer(self, trainer: pl.Trainer, epoch: int, start: int) -> Iterator[dict[str, Any]]:
        data, device, stop = self._data, self._device(), int(trainer.num_training_batches)
        batches = data.stream("train", epoch, device, start, stop, last=epoch + 1 == trainer.max_epochs)
        data.waiting.start(device)
        for position, batch in enumerate(self._all_of(batches, start), start):
            validation = trainer.val_dataloaders
            if isinstance(validation, EvalLoader) and lightning_private.validates_soon(trainer):
                validation.expect()
            # Dropout then depends on the position alone, and needs no state in the checkpoint.
            key = data.seed, epoch, position, ranks.position()[0], "model"
            randomness.seed_torch(randomness.generator(*key), device)
            data.waiting.stop()
            yield batch
            data.waiting.start(device)

    def state_dict(self) -> dict[str, Any]:
        return self._epochs.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if (trainer := self._data.trainer) and not trainer.state.stopped:
            return  # it knows its own position, and the datamodule has checked the order
        if state.keys() == {"epoch"}:  # the first release saved only the last epoch begun
            self._epochs.cursor.load(state["epoch"] + 1, 0)
        else:
            self._epochs.load_state_dict(state)


def refuse_choosing_by_test_data(trainer: pl.Trainer) -> None:
    """For when val is the test split: stop if a callback or a scheduler follows a score that may be val's."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    watchers = [(one, getattr(one, "monitor", None)) for one in callbacks]
    watchers += [(one.scheduler, one.monitor) for one in trainer.lr_scheduler_configs if one.reduce_on_plateau]
    for watcher, monitor in watchers:
        if isinstance(monitor, str) and "train" not in monitor and monitor not in ("step", "epoch"):
            raise ConfigError(
                f"{type(watcher).__name__} follows {monitor}, but val is the test split, which must choose nothing.\n"
                "Set dataset.val_fraction=0.1 to validate on part of train, or follow a score with `train` in its "
                "name. A run that began this way can go on with score_trained=true."
            )
