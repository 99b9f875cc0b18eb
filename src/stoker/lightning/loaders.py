"""What a Lightning `Trainer` iterates. It takes its epoch and position from the trainer, so it resumes."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import pytorch_lightning as pl
import torch

from stoker.base import randomness, ranks
from stoker.base.errors import ConfigError
from stoker.config.assembly import Assembly
from stoker.lightning import progress
from stoker.loading.cursor import Cursor

Attached = Callable[[], pl.Trainer | None]
"""Gives the trainer that has the datamodule just now."""

_BATCHES_BEFORE_VALIDATION = 3


class _SplitLoader:
    def __init__(self, data: Assembly, trainer: Attached, split: str) -> None:
        self._data = data
        self._trainer = trainer
        self._split = split
        self._length = len(data.sampler(split))

    def __len__(self) -> int:
        return self._length

    def _device(self) -> torch.device:
        return trainer.strategy.root_device if (trainer := self._trainer()) else torch.device("cpu")

    def _all_of(self, batches: Iterator[dict[str, Any]], start: int) -> Iterator[dict[str, Any]]:
        """A trainer stops at the length that it was told. If there are more batches by now, that is an error."""
        has_grown = self._trainer() is not None and len(self._data.sampler(self._split)) > self._length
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
        return self._all_of(self._data.stream(self._split, 0, self._device()), 0)

    def expect(self) -> None:
        """Begin the first batches now."""
        passes = self._data.loader(self._split).passes
        passes.feed.expect(passes.jobs(0), self._device())


class TrainLoader(_SplitLoader):
    """Without a trainer, each iteration is the next epoch, or the rest of the one whose state was loaded."""

    def __init__(self, data: Assembly, trainer: Attached) -> None:
        super().__init__(data, trainer, "train")
        self._passes = dataclasses.replace(data.loader("train").passes, cursor=Cursor())

    def set_epoch(self, epoch: int) -> None:
        self._passes.set_epoch(epoch)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # A generator, because Lightning makes the iterator before it restores its progress.
        cursor, trainer = self._passes.cursor, self._trainer()
        if trainer is None or not trainer.training:
            epoch, start = cursor.begin(moves_on=True)
            yield from cursor.counting(self._data.stream("train", epoch, self._device(), start), self._length)
            return
        cursor.load(trainer.current_epoch, progress.next_batch(trainer))
        if cursor.position < trainer.num_training_batches:  # or only the epoch's last hooks were left to run
            yield from cursor.counting(self._for_trainer(trainer, *cursor.begin()), self._length)

    def _for_trainer(self, trainer: pl.Trainer, epoch: int, start: int) -> Iterator[dict[str, Any]]:
        data, device, stop = self._data, self._device(), int(trainer.num_training_batches)
        batches = data.stream("train", epoch, device, start, stop, last=epoch + 1 == trainer.max_epochs)
        data.waiting.start(device)
        for position, batch in enumerate(self._all_of(batches, start), start):
            validation = trainer.val_dataloaders
            if isinstance(validation, EvalLoader) and progress.validates_within(trainer, _BATCHES_BEFORE_VALIDATION):
                validation.expect()
            # Dropout then depends on the position alone, and needs no state in the checkpoint.
            key = data.seed, epoch, position, ranks.position()[0], "model"
            randomness.seed_torch(randomness.generator(*key), device)
            data.waiting.stop()
            yield batch
            data.waiting.start(device)

    def state_dict(self) -> dict[str, Any]:
        return self._passes.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if (trainer := self._trainer()) and not trainer.state.stopped:
            return  # it knows its own position, and the datamodule has checked the order
        if state.keys() == {"epoch"}:  # format 1 had only the last epoch begun
            self._passes.cursor.load(state["epoch"] + 1, 0)
        else:
            self._passes.load_state_dict(state)
