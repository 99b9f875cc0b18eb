"""Training on the loader against training on one held batch, which is as fast as the model can go."""

import itertools
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import Any

import numpy as np
import torch

from stoker.app.runs import Run
from stoker.lightning.datamodule import DataModule
from stoker.tasks.bench.throughput import Batch, Timing

_WARM_UP_STEPS = 3


class _Finished(Exception):
    """Leaves `fit` before the epoch's end, where a scheduler might ask for a validation score."""


def compare_training(run: Run, device: torch.device, seconds: float) -> dict[str, float]:
    """Train a new model on one device, with the run's precision and optimiser. Nothing is saved."""
    model, feed = run.model(), _TimedBatches(run.data, device, seconds)
    alone = {"devices": [device.index or 0] if device.type == "cuda" else 1, "num_nodes": 1, "strategy": "auto"}
    endless = {"max_epochs": 1, "max_steps": -1, "max_time": None, "limit_train_batches": None}
    quiet = {"logger": False, "enable_progress_bar": False, "limit_val_batches": 0, "val_check_interval": None}
    settings: dict[str, Any] = alone | endless | quiet
    # The user's own callbacks might write checkpoints, or stop early.
    run.config["trainer"].pop("callbacks", None)
    with suppress(_Finished):
        run.trainer(**settings).fit(model, train_dataloaders=feed, val_dataloaders=[])
    return feed.metrics()


class _TimedBatches:
    """What the trainer iterates: the loader's batches, one of them over and over, and the loader's again."""

    def __init__(self, data: DataModule, device: torch.device, seconds: float) -> None:
        self._data, self._device, self._seconds = data, device, seconds
        self._loaded, self._held, self._epochs = Timing(device), Timing(device), itertools.count()
        self._seen: list[tuple[torch.Tensor, int, int]] = []
        """The samples, the epoch and the number of values of each batch so far."""

    def __len__(self) -> int:
        return 10**9  # without a length, Lightning fetches a batch ahead

    def __iter__(self) -> Iterator[Batch]:
        # The loader comes before and after, so that a machine that slows down or speeds up favours neither.
        yield from self._on_loader()
        batch = self._typical()
        yield from self._held.timed((dict(batch) for _ in itertools.count()), self._seconds, _WARM_UP_STEPS)
        yield from self._on_loader()
        raise _Finished

    def metrics(self) -> dict[str, float]:
        loaded, held = self._loaded.samples_per_s, self._held.samples_per_s
        blocked = sum(self._loaded.waits) / self._loaded.seconds
        # A GPU may work off its queue while the host is blocked. A model on the CPU surely waits.
        share = max(1 - loaded / held, blocked if self._device.type == "cpu" else 0.0)
        rates = {"train_samples_per_s": loaded, "held_batch_samples_per_s": held}
        return rates | {"wait_share": share, "blocked_share": blocked}

    def _on_loader(self) -> Iterator[Batch]:
        # The first step is slow, and the batches that pile up meanwhile would hide a slow loader.
        warm_up = _WARM_UP_STEPS + self._data.workers("train").count
        with closing(self._noted_batches()) as batches:
            yield from self._loaded.timed(batches, self._seconds / 2, warm_up)

    def _noted_batches(self) -> Generator[Batch, None, None]:
        for epoch in self._epochs:
            for batch in self._data.batches("train", epoch, self._device):
                self._seen.append((batch["index"], epoch, _values(batch)))
                yield batch

    def _typical(self) -> Batch:
        """The full batch that is nearest to the mean size, since sizes may vary and the model's time with them."""
        most = max(len(indices) for indices, _, _ in self._seen)
        full = [seen for seen in self._seen if len(seen[0]) == most]
        mean = np.mean([size for _, _, size in full])
        indices, epoch, _ = min(full, key=lambda seen: abs(seen[2] - mean))
        return self._data.batch("train", indices.tolist(), epoch, self._device)


def _values(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_values, value.values() if isinstance(value, dict) else value))
    return value.numel() if isinstance(value, torch.Tensor) else 0
