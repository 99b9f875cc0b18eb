"""Where a sample's time goes: batches are made on the calling thread, with a stopwatch on each change of step."""

import itertools
import time
from collections import defaultdict
from typing import NamedTuple

import torch

from stoker.base import activity
from stoker.lightning.datamodule import DataModule
from stoker.loading.delivery import Delivery
from stoker.steps.transform import Geometric


class Part(NamedTuple):
    """`kind` is `source`, `collate`, `transfer` or a step's stage. `ms` and `cpu_ms` are for one sample."""

    name: str
    kind: str
    ms: float
    cpu_ms: float
    share: float
    note: str


class _Stopwatch(activity.Activity):
    def __init__(self) -> None:
        super().__init__()
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.cpu_seconds: defaultdict[str, float] = defaultdict(float)
        self.awaited: torch.device | None = None
        self._running = "", time.perf_counter(), time.thread_time()

    def begin(self, step: str, index: int) -> None:
        if self.awaited:  # or a device step would only be charged for queueing its kernels
            torch.accelerator.synchronize(self.awaited)
        name, since, cpu_since = self._running
        self.seconds[name] += time.perf_counter() - since
        self.cpu_seconds[name] += time.thread_time() - cpu_since
        super().begin(step, index)
        self._running = step, time.perf_counter(), time.thread_time()


def profile(data: DataModule, split: str, device: torch.device, seconds: float) -> list[Part]:
    """The parts in the order that they run, from batches of the second epoch on, as one worker makes them."""
    data.close()  # or the workers would compete for the cores
    fetcher, sampler = data.fetcher(split), data.sampler(split)
    delivery, watch, samples = Delivery(fetcher, device), _Stopwatch(), 0
    jobs = itertools.chain.from_iterable(map(sampler.jobs, itertools.count(1)))
    usual_activity, usual_threads = activity.current(), torch.get_num_threads()
    activity.report_to(watch)
    torch.set_num_threads(1)
    try:
        deadline = time.perf_counter() + seconds
        for job in jobs:
            fetched = fetcher(job)
            watch.awaited = None if device.type == "cpu" else device
            delivery.receive(delivery.send(fetched))
            activity.begin("")
            watch.awaited = None
            data.skips.add(split, len(fetcher.source), fetched.skipped)
            samples += len(fetched.job.indices)
            if samples and time.perf_counter() > deadline:
                break
    finally:
        activity.report_to(usual_activity)
        torch.set_num_threads(usual_threads)
    rows = _rows(data, split, device, watch)
    total = sum(watch.seconds[name] for name in rows)
    scale = 1e3 / samples
    return [
        Part(
            name, kind, watch.seconds[name] * scale, watch.cpu_seconds[name] * scale, watch.seconds[name] / total, note
        )
        for name, (kind, note) in rows.items()
    ]


def _rows(data: DataModule, split: str, device: torch.device, watch: _Stopwatch) -> dict[str, tuple[str, str]]:
    """The kind and note of each part. Indexing and decoding appear only where they happened."""
    pipeline = data.pipeline(split)
    fused = any(isinstance(step.transform, Geometric) for step in pipeline.steps)
    decoding = "or reading it from the cache" if data.cache.keeps_media else "with reading the file"
    optional = {"index": ("source", "once for each video, then cached"), "decode": ("source", decoding)}
    rows = {"read": ("source", "")} | {name: row for name, row in optional.items() if name in watch.seconds}
    for stage, steps in pipeline.stages.items():
        if stage == "batch":
            rows["collate"] = "collate", "stacking, with the pixel work of the fused steps" if fused else "stacking"
        if stage == "device":
            rows["transfer"] = "transfer", "no copy: the device is the CPU" if device.type == "cpu" else f"to {device}"
        for name, transform in steps:
            rows[name] = stage, "fused: only chooses a window" if isinstance(transform, Geometric) else ""
    return rows
