"""Trying worker counts and modes. The batches are the same in each, so only the speed can change."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from stoker.lightning.datamodule import DataModule
from stoker.tasks.bench.throughput import time_loader

_NOISE = 1.05  # a smaller gain is not worth a change
_REMATCHES = 2


class Setting(NamedTuple):
    num_workers: int
    mode: str

    @property
    def overrides(self) -> list[str]:
        return [f"loader.num_workers={self.num_workers}", f"loader.mode={self.mode}"]


class Tuning(NamedTuple):
    """The `rates` of all that was tried, the configured setting first. It is also `best` if nothing beats it."""

    rates: dict[Setting, float]
    best: Setting
    samples_per_s: float
    gain: float = 1


def tune(data: DataModule, split: str, device: torch.device, seconds: float, cpus: int) -> Tuning:
    """Try each setting for `seconds`, on a rank that has `cpus` to itself."""
    configured, pipeline = data.settings, data.pipeline(split)
    count = data.workers(split).count
    current = Setting(count, "processes" if configured.uses_processes(pipeline, count) else "threads")
    modes = ["processes"] if pipeline.drawing_globally("sample", "batch") else ["threads", "processes"]
    first_epochs = itertools.count(1000, 1000)  # new samples, which no earlier trial has left in a cache

    def rate(setting: Setting) -> float:
        data.configure(**setting._asdict())
        epochs = itertools.count(next(first_epochs))
        return time_loader(data, split, epochs, device, seconds, max(setting.num_workers, 1)).samples_per_s

    try:
        return search(current, modes, cpus, rate)
    finally:
        data.configure(num_workers=configured.num_workers, mode=configured.mode)


def search(current: Setting, modes: list[str], cpus: int, rate: Callable[[Setting], float]) -> Tuning:
    # Up to twice the cores, since workers that wait for a disk leave theirs idle.
    counts = sorted({*(2**power for power in range(cpus.bit_length())), cpus, 2 * cpus})
    rates = {current: rate(current)}
    for mode in modes:
        found: list[float] = []
        for setting in (Setting(count, mode) for count in counts):
            if setting not in rates:
                rates[setting] = rate(setting)
            found.append(rates[setting])
            if len(found) > 2 and max(found[-2:]) < max(found[:-2]):
                break
    # Without workers nothing is fetched while the model computes, which a loader timed alone cannot show.
    ahead = {setting: value for setting, value in rates.items() if setting.num_workers}
    good = [setting for setting, value in ahead.items() if value * _NOISE >= max(ahead.values())]
    if current not in good:
        # The fastest of many trials was partly lucky, so the gain comes from new measurements, taken in turn.
        best = min(good, key=lambda setting: (setting.num_workers, setting.mode != "threads"))
        before, after = np.mean([[rate(current), rate(best)] for _ in range(_REMATCHES)], 0).tolist()
        if after > before * _NOISE or not current.num_workers:
            return Tuning(rates, best, after, after / before)
    return Tuning(rates, current, rates[current])
