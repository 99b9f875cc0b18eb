"""Trying worker counts and modes. The batches are the same in each, so only the speed can change."""

import itertools
import statistics
from collections.abc import Callable
from typing import NamedTuple

import torch

from stoker.lightning.datamodule import DataModule
from stoker.tasks.bench.throughput import steady_rate

_NOISE = 1.05  # a smaller gain is not worth a change
_REMATCHES = 2


class Setting(NamedTuple):
    num_workers: int
    mode: str

    @property
    def overrides(self) -> list[str]:
        return [f"loader.num_workers={self.num_workers}", f"loader.mode={self.mode}"]


class Trial(NamedTuple):
    setting: Setting
    samples_per_s: float

    @property
    def label(self) -> str:
        count, mode = self.setting
        if not count:
            return "no workers"
        return f"{count} { ({'threads': 'thread', 'processes': 'process'}[mode] if count == 1 else mode) }"


class Tuning(NamedTuple):
    """`trials` start with the configured setting. `before` and `best` are the same where nothing beats it."""

    trials: list[Trial]
    before: Trial
    best: Trial

    @property
    def gain(self) -> float:
        return self.best.samples_per_s / self.before.samples_per_s


def tune(data: DataModule, split: str, device: torch.device, seconds: float, cpus: int) -> Tuning:
    """Try each setting for `seconds`, on a rank that has `cpus` to itself."""
    configured, pipeline = data.settings, data.pipeline(split)
    count = data.workers(split).count
    current = Setting(count, "processes" if configured.uses_processes(pipeline, count) else "threads")
    modes = ["processes"] if pipeline.drawing_globally("sample", "batch") else ["threads", "processes"]
    first_epochs = itertools.count(1000, 1000)  # new samples, which no earlier trial has left in a cache

    def rate(setting: Setting) -> float:
        data.configure(**setting._asdict())
        return steady_rate(data, split, device, seconds, next(first_epochs))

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
    trials = [Trial(*entry) for entry in rates.items()]
    # Without workers nothing is fetched while the model computes, which a loader timed alone cannot show.
    ahead = {setting: value for setting, value in rates.items() if setting.num_workers}
    good = [setting for setting, value in ahead.items() if value * _NOISE >= max(ahead.values())]
    if current not in good:
        # The fastest of many trials was partly lucky, so the gain comes from new measurements, taken in turn.
        pair = current, min(good, key=lambda setting: (setting.num_workers, setting.mode != "threads"))
        rounds = [[rate(setting) for setting in pair] for _ in range(_REMATCHES)]
        before, best = map(Trial, pair, map(statistics.mean, zip(*rounds, strict=True)))
        if best.samples_per_s > before.samples_per_s * _NOISE or not current.num_workers:
            return Tuning(trials, before, best)
    return Tuning(trials, trials[0], trials[0])
