"""Timing a loader from the consumer's side."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import psutil
import torch

from stoker.lightning.datamodule import DataModule


def memory_mb() -> float:
    """The memory of this process and its workers, with shared pages counted once (PSS; RSS off Linux)."""
    total, own = 0, psutil.Process()
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.rss)
    return total / 1e6


def measure(data: DataModule, split: str, device: torch.device, seconds: float) -> dict[str, float]:
    """Warm up on the first epoch, for `seconds` at most, then time later epochs for `seconds`."""
    if data.demo:
        data.root  # noqa: B018 (writing it is no part of the time to the first batch)
    warm_sizes, warm_waits = _timed(_lazily(data, split, [0], device), seconds, device)
    sizes, waits = _timed(_lazily(data, split, itertools.count(1), device), seconds, device)
    return {
        "samples_per_s": sum(sizes) / sum(waits),
        "first_epoch_samples_per_s": sum(warm_sizes) / sum(warm_waits),
        "first_batch_s": warm_waits[0],
        "batch_ms_p50": float(np.percentile(waits, 50)) * 1e3,
        "batch_ms_p99": float(np.percentile(waits, 99)) * 1e3,
        "memory_mb": memory_mb(),
    }


def steady_rate(data: DataModule, split: str, device: torch.device, seconds: float, first_epoch: int) -> float:
    """Samples a second once every worker is under way. They deliver in waves, so whole waves are timed."""
    wave = max(data.workers(split).count, 1)
    batches = _lazily(data, split, itertools.count(first_epoch), device)
    _timed(itertools.islice(batches, 2 * wave), math.inf, device)
    samples, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds or not samples:
        samples += sum(_timed(itertools.islice(batches, wave), math.inf, device)[0])
    return samples / elapsed


def _lazily(data: DataModule, split: str, epochs: Iterable[int], device: torch.device) -> Iterator[dict[str, Any]]:
    for epoch in epochs:
        yield from data.batches(split, epoch, device)


def _timed(batches: Iterable[dict[str, Any]], seconds: float, device: torch.device) -> tuple[list[int], list[float]]:
    sizes, times = [], [time.perf_counter()]
    for batch in batches:
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        sizes.append(len(batch["index"]))
        times.append(time.perf_counter())
        if times[-1] - times[1] > seconds:
            break
    return sizes, np.diff(times).tolist()
