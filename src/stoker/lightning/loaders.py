"""What a Lightning `Trainer` iterates. It takes its epoch and position from the trainer, so it resumes."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from stoker.base import randomness, ranks
from stoker.base.errors import ConfigError
from stoker.lightning import progress

if TYPE_CHECKING:
    from stoker.lightning.datamodule import DataModule


class EvalLoader:
    """Always epoch 0, so that any random step gives every evaluation the same samples."""

    def __init__(self, data: "DataModule", split: str) -> None:
        self._data = data
        self._split = split
        self._length = len(data.sampler(split))

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return _all_of(self._data, self._split, 0, 0, self._length)


class TrainLoader:
    """Without a trainer, each iteration is the next epoch."""

    def __init__(self, data: "DataModule") -> None:
        self._data = data
        self._length = len(data.sampler("train"))
        self._epoch = -1

    def __len__(self) -> int:
        return self._length

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch - 1

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # A generator, because Lightning makes the iterator before it restores its progress.
        data, device = self._data, _device(self._data)
        trainer = data.trainer
        if trainer is None or not trainer.training:
            self._epoch += 1
            yield from data.stream("train", self._epoch, device)
            return
        start, epoch = progress.next_batch(trainer), trainer.current_epoch
        self._epoch = epoch
        if start >= trainer.num_training_batches:  # only the epoch's last hooks were left to run
            return
        asked = time.perf_counter()
        for position, batch in enumerate(_all_of(data, "train", epoch, start, self._length), start):
            # Dropout then depends on the position alone, and needs no state in the checkpoint.
            key = data.seed, epoch, position, ranks.position()[0], "model"
            randomness.seed_torch(randomness.generator(*key), device)
            data.waited_s += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self._epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._epoch = state["epoch"]


def _all_of(data: "DataModule", split: str, epoch: int, start: int, length: int) -> Iterator[dict[str, Any]]:
    """A trainer stops at the `length` that it was told. If there are more batches by now, that is an error."""
    has_grown = data.trainer is not None and len(data.sampler(split)) > length
    for count, batch in enumerate(data.stream(split, epoch, _device(data), start), start + 1):
        if has_grown and count == length:  # no sooner, since Lightning's Tuner takes a few batches in this state
            raise ConfigError(
                "The batch size was lowered after the trainer had made its loaders. "
                "Give it reload_dataloaders_every_n_epochs=1."
            )
        yield batch


def _device(data: "DataModule") -> torch.device:
    return data.trainer.strategy.root_device if data.trainer else torch.device("cpu")
