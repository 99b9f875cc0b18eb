"""Timing a loader from the consumer's side."""

import itertools
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import psutil
import torch

from stoker.lightning.datamodule import DataModule

Batch = dict[str, Any]


class Timing:
    """The `samples` that a consumer on `device` took in `seconds`, and how long it waited for each batch."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.samples, self.seconds, self.waits = device, 0, 0.0, list[float]()

    @property
    def samples_per_s(self) -> float:
        return self.samples / self.seconds

    def timed(self, batches: Iterator[Batch], seconds: float, warm_up: int = 0, wave: int = 1) -> Iterator[Batch]:
        """Pass on `warm_up` batches, and then time a multiple of `wave` more, for about `seconds`."""
        yield from itertools.islice(batches, warm_up)
        began = asked = self._when_idle()
        for count, batch in enumerate(batches, 1):
            self.waits.append(time.perf_counter() - asked)
            self.samples += len(batch["index"])
            yield batch
            # The first wait may include indexing, which must not use up the time.
            if (asked := time.perf_counter()) - began - self.waits[0] > seconds and count % wave == 0:
                break
        self.seconds += self._when_idle() - began

    def _when_idle(self) -> float:
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)
        return time.perf_counter()


def time_loader(
    data: DataModule, split: str, epochs: Iterable[int], device: torch.device, seconds: float, workers: int = 0
) -> Timing:
    """With a consumer that does nothing. Any `workers` get under way first, and their whole waves are timed."""
    batches = (batch for epoch in epochs for batch in data.batches(split, epoch, device))
    deque((timing := Timing(device)).timed(batches, seconds, 2 * workers, max(workers, 1)), maxlen=0)
    return timing


def measure(data: DataModule, split: str, device: torch.device, seconds: float) -> dict[str, float]:
    """Warm up on the first epoch, for `seconds` at most, then time later epochs for `seconds`."""
    if data.demo:
        data.root  # noqa: B018 (writing it is no part of the time to the first batch)
    first, later = (time_loader(data, split, epochs, device, seconds) for epochs in ([0], itertools.count(1)))
    return {
        "samples_per_s": later.samples_per_s,
        "first_epoch_samples_per_s": first.samples_per_s,
        "first_batch_s": first.waits[0],
        "batch_ms_p50": float(np.percentile(later.waits, 50)) * 1e3,
        "batch_ms_p99": float(np.percentile(later.waits, 99)) * 1e3,
        "memory_mb": memory_mb(),
    }


def memory_mb() -> float:
    """The memory of this process and its workers, with shared pages counted once (PSS; RSS off Linux)."""
    total, own = 0, psutil.Process()
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.rss)
    return total / 1e6
