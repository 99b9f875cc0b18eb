"""Training on the loader against training on one held batch, which is as fast as the model can go."""

import itertools
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.app.runs import Run
from stoker.lightning.datamodule import DataModule

Batch = dict[str, Any]

_WARM_UP_STEPS = 3


class _Stretch(NamedTuple):
    """`batches` has the epoch, the indices and the number of values of each."""

    seconds: float
    blocked_s: float
    batches: list[tuple[int, torch.Tensor, int]]

    @property
    def samples_per_s(self) -> float:
        return sum(len(indices) for _, indices, _ in self.batches) / self.seconds


class _Finished(Exception):
    """Leaves `fit` before the epoch's end, where a scheduler might ask for a validation score."""


def compare_training(run: Run, device: torch.device, seconds: float) -> dict[str, float]:
    """Train a new model on one device, with the run's precision and optimiser. Nothing is saved."""
    model, feed = run.model(), _Feed(run.data, device, seconds)
    alone = {"devices": [device.index or 0] if device.type == "cuda" else 1, "num_nodes": 1, "strategy": "auto"}
    endless = {"max_epochs": 1, "max_steps": -1, "max_time": None, "limit_train_batches": None}
    quiet = {"logger": False, "enable_progress_bar": False, "limit_val_batches": 0, "val_check_interval": None}
    settings: dict[str, Any] = alone | endless | quiet
    # The user's own callbacks might write checkpoints, or stop early.
    run.config["trainer"].pop("callbacks", None)
    with suppress(_Finished):
        run.trainer(**settings).fit(model, train_dataloaders=feed, val_dataloaders=[])
    loaded, held = feed.stretches
    blocked = loaded.blocked_s / loaded.seconds
    # A GPU may work off its queue while the host is blocked. A model on the CPU surely waits.
    least = blocked if device.type == "cpu" else 0.0
    return {
        "train_samples_per_s": loaded.samples_per_s,
        "held_batch_samples_per_s": held.samples_per_s,
        "wait_share": max(1 - loaded.samples_per_s / held.samples_per_s, least),
        "blocked_share": blocked,
    }


class _Feed:
    """What the trainer iterates: the loader's batches, one of them over and over, and the loader's again."""

    def __init__(self, data: DataModule, device: torch.device, seconds: float) -> None:
        self._data = data
        self._device = device
        self._seconds = seconds
        self.stretches: list[_Stretch] = []

    def __len__(self) -> int:
        return 10**9  # without a length, Lightning fetches a batch ahead

    def __iter__(self) -> Iterator[Batch]:
        # The loader comes before and after, so that a machine that slows down or speeds up favours neither.
        first = yield from self._on_loader(0)
        epoch, indices = _typical(first.batches)
        batch = self._data.batch("train", indices, epoch, self._device)
        held = yield from self._timed(((epoch, dict(batch)) for _ in itertools.count()), _WARM_UP_STEPS, self._seconds)
        second = yield from self._on_loader(first.batches[-1][0] + 1)
        both = first.seconds + second.seconds, first.blocked_s + second.blocked_s, first.batches + second.batches
        self.stretches = [_Stretch(*both), held]
        raise _Finished

    def _on_loader(self, first_epoch: int) -> Generator[Batch, None, _Stretch]:
        data, epochs = self._data, itertools.count(first_epoch)
        # The first step is slow, and the batches that pile up meanwhile would hide a slow loader.
        warm_up = _WARM_UP_STEPS + data.workers("train").count
        with closing((epoch, batch) for epoch in epochs for batch in data.batches("train", epoch, self._device)) as own:
            return (yield from self._timed(own, warm_up, self._seconds / 2))

    def _timed(
        self, batches: Iterable[tuple[int, Batch]], warm_up: int, seconds: float
    ) -> Generator[Batch, None, _Stretch]:
        batches = iter(batches)
        for _, batch in itertools.islice(batches, warm_up):
            yield batch
        seen, blocked = [], 0.0
        began = asked = self._when_idle()
        for epoch, batch in batches:
            blocked += time.perf_counter() - asked
            seen.append((epoch, batch["index"], _values(batch)))
            yield batch
            if (asked := time.perf_counter()) - began > seconds:
                break
        return _Stretch(self._when_idle() - began, blocked, seen)

    def _when_idle(self) -> float:
        if self._device.type != "cpu":
            torch.accelerator.synchronize(self._device)
        return time.perf_counter()


def _typical(batches: list[tuple[int, torch.Tensor, int]]) -> tuple[int, list[int]]:
    """The full batch that is nearest to the mean size, since sizes may vary and the model's time with them."""
    most = max(len(indices) for _, indices, _ in batches)
    full = [batch for batch in batches if len(batch[1]) == most]
    sizes = np.array([size for _, _, size in full])
    epoch, indices, _ = full[int(np.abs(sizes - sizes.mean()).argmin())]
    return epoch, indices.tolist()


def _values(value: Any) -> int:
    if isinstance(value, Mapping | list):
        return sum(map(_values, value.values() if isinstance(value, Mapping) else value))
    return value.numel() if isinstance(value, torch.Tensor) else 0
