"""Where a sample's time goes: batches are made on the calling thread, with a stopwatch on each change of step."""

import itertools
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import torch
from matplotlib.figure import Figure

from stoker.base import activity
from stoker.engine.delivery import Delivery
from stoker.engine.threads import one_torch_thread
from stoker.engine.window import BlockWindow
from stoker.lightning.datamodule import DataModule
from stoker.pipeline.transform import Geometric
from stoker.tasks.preview.sheet import plain_style, printable, save


class Part(NamedTuple):
    """`kind` is `source`, `collate`, `decode`, `transfer` or a step's stage. `ms` and `cpu_ms` are for one sample."""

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
    deadline = time.perf_counter() + seconds
    with one_torch_thread(), ExitStack() as stack:
        stack.callback(activity.report_to, activity.current())
        activity.report_to(watch)
        window = stack.enter_context(closing(BlockWindow(fetcher.source)))  # or each sample would read a whole block
        jobs = (job for epoch in itertools.count(1) for job in window.planned(sampler.jobs(epoch)))
        while not samples or time.perf_counter() < deadline:
            fetched = fetcher(next(jobs))
            window.finish_job()
            watch.awaited = None if device.type == "cpu" else device
            delivery(fetched)
            activity.begin("")
            watch.awaited = None
            data.skips.add(split, len(fetcher.source), fetched.skipped)
            samples += len(fetched.job.indices)
    rows, wall, cpu = _rows(data, split, device, watch), watch.seconds, watch.cpu_seconds
    scale, total = 1e3 / samples, sum(wall[name] for name, _, _ in rows)
    return [Part(own, kind, wall[own] * scale, cpu[own] * scale, wall[own] / total, note) for own, kind, note in rows]


def _rows(data: DataModule, split: str, device: torch.device, watch: _Stopwatch) -> list[tuple[str, str, str]]:
    """The name, kind and note of each part. Indexing and decoding appear only where they happened."""
    sample, batch, on_device = (
        [(name, stage, "fused: only chooses a window" * isinstance(step, Geometric)) for name, step in steps]
        for stage, steps in data.pipeline(split).stages.items()
    )
    rows = [
        ("read", "source", ""),
        ("index", "source", "once for each video, then cached"),
        *sample,
        ("collate", "collate", "stacking"),
        *batch,
        ("decode", "decode", "or reading it from the cache" if data.cache.keeps_media else "with reading the file"),
        ("render", "decode", "the pixel work of the fused steps"),
        ("transfer", "transfer", "no copy: the device is the CPU" if device.type == "cpu" else f"to {device}"),
        *on_device,
    ]
    return [row for row in rows if row[0] in watch.seconds]


def as_table(parts: list[Part]) -> str:
    total = Part("total", "", sum(part.ms for part in parts), 0, 1, "")
    width = max(len(part.name) for part in [*parts, total])
    rows = [f"  {own.name:{width}}  {own.ms:9.4f}  {own.share:6.1%}  {own.note}".rstrip() for own in [*parts, total]]
    return "\n".join([f"  {'part':{width}}  ms/sample   share", *rows])


def draw_chart(parts: list[Part], title: str, path: Path) -> None:
    with plain_style():
        figure = Figure((10, 0.3 * len(parts) + 1.2), dpi=100, layout="constrained")
        figure.suptitle(printable(title, 110), x=0.01, ha="left", size=13, weight="bold")
        axes = figure.add_subplot(xlabel="milliseconds that one worker takes for each sample")
        bars = axes.barh([printable(part.name, 40) for part in parts], [part.ms for part in parts])
        axes.bar_label(bars, [f"{part.share:.0%}  {part.note}" for part in parts], padding=4)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        save(figure, path)
