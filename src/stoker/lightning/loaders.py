"""What a Lightning `Trainer` iterates. It takes its epoch and position from the trainer, so it resumes."""

import dataclasses
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytorch_lightning as pl
import torch

from stoker.base import randomness, ranks
from stoker.base.errors import ConfigError
from stoker.lightning import progress
from stoker.loading.cursor import Cursor

if TYPE_CHECKING:
    from stoker.lightning.datamodule import DataModule

_BATCHES_BEFORE_VALIDATION = 3


class EvalLoader:
    """Always epoch 0, so that any random step gives every evaluation the same samples."""

    def __init__(self, data: "DataModule", split: str) -> None:
        self._data = data
        self._split = split
        self._length = len(data.sampler(split))

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[dict[str, Any]]:
        data, split = self._data, self._split
        return _all_of(data, split, data.stream(split, 0, _device(data)), 0, self._length)

    def expect(self) -> None:
        """Begin the first batches now."""
        passes = self._data.loader(self._split).passes
        passes.feed.expect(passes.jobs(0), _device(self._data))


class TrainLoader:
    """Without a trainer, each iteration is the next epoch, or the rest of the one whose state was loaded."""

    def __init__(self, data: "DataModule") -> None:
        self._data = data
        self._length = len(data.sampler("train"))
        self._passes = dataclasses.replace(data.loader("train").passes, cursor=Cursor())

    def __len__(self) -> int:
        return self._length

    def set_epoch(self, epoch: int) -> None:
        self._passes.set_epoch(epoch)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # A generator, because Lightning makes the iterator before it restores its progress.
        data, cursor, trainer = self._data, self._passes.cursor, self._data.trainer
        if trainer is None or not trainer.training:
            epoch, start = cursor.begin(moves_on=True)
            yield from cursor.counting(data.stream("train", epoch, _device(data), start), self._length)
            return
        cursor.load(trainer.current_epoch, progress.next_batch(trainer))
        if cursor.position < trainer.num_training_batches:  # or only the epoch's last hooks were left to run
            yield from cursor.counting(self._for_trainer(trainer, *cursor.begin()), self._length)

    def _for_trainer(self, trainer: pl.Trainer, epoch: int, start: int) -> Iterator[dict[str, Any]]:
        data, device, stop = self._data, _device(self._data), int(trainer.num_training_batches)
        batches = data.stream("train", epoch, device, start, stop, last=epoch + 1 == trainer.max_epochs)
        asked = time.perf_counter()
        for position, batch in enumerate(_all_of(data, "train", batches, start, self._length), start):
            if progress.validates_within(trainer, _BATCHES_BEFORE_VALIDATION):
                _expect_validation(trainer)
            # Dropout then depends on the position alone, and needs no state in the checkpoint.
            key = data.seed, epoch, position, ranks.position()[0], "model"
            randomness.seed_torch(randomness.generator(*key), device)
            data.waited_s += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def state_dict(self) -> dict[str, Any]:
        return self._passes.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if (trainer := self._data.trainer) and not trainer.state.stopped:
            return  # it knows its own position, and the datamodule has checked the order
        if state.keys() == {"epoch"}:  # format 1 had only the last epoch begun
            self._passes.cursor.load(state["epoch"] + 1, 0)
        else:
            self._passes.load_state_dict(state)


def _expect_validation(trainer: pl.Trainer) -> None:
    if isinstance(loader := trainer.val_dataloaders, EvalLoader):
        loader.expect()


def _all_of(
    data: "DataModule", split: str, batches: Iterator[dict[str, Any]], start: int, length: int
) -> Iterator[dict[str, Any]]:
    """A trainer stops at the `length` that it was told. If there are more batches by now, that is an error."""
    has_grown = data.trainer is not None and len(data.sampler(split)) > length
    for count, batch in enumerate(batches, start + 1):
        if has_grown and count == length:  # no sooner, since Lightning's Tuner takes a few batches in this state
            raise ConfigError(
                "The batch size was lowered after the trainer had made its loaders. "
                "Give it reload_dataloaders_every_n_epochs=1."
            )
        yield batch


def _device(data: "DataModule") -> torch.device:
    return data.trainer.strategy.root_device if data.trainer else torch.device("cpu")
