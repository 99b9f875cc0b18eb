"""Starting a data set in a new process, and what that costs beyond the imports."""

import importlib
import itertools
import multiprocessing
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import stoker


class Start(NamedTuple):
    first_batch_s: float
    samples_per_s: list[float]
    private_mb: float


def measure(dataset: str, overrides: Sequence[str], spans_s: Sequence[float] = ()) -> Start:
    """Take the first batch, and then batches for each of `spans_s` in turn."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_start, dataset, overrides, spans_s).result()


def private_mb() -> float:
    """What no file on disk backs, in this process and its workers. Mapped files are the page cache, which all share."""
    own = psutil.Process()
    rollups = (
        Path(f"/proc/{process.pid}/smaps_rollup").read_text() for process in (own, *own.children(recursive=True))
    )
    return sum(int(kib) for text in rollups for kib in re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", text)) * 1024 / 1e6


def _start(dataset: str, overrides: Sequence[str], spans_s: Sequence[float]) -> Start:
    multiprocessing.set_start_method("fork", force=True)  # as in a user's own process
    for module in ("stoker._api", "stoker.plugins", f"stoker.datamodules.{dataset}"):
        importlib.import_module(module)
    before, began = private_mb(), time.perf_counter()
    data = stoker.load(dataset, *overrides)
    batches = itertools.chain.from_iterable(data.batches("train", epoch) for epoch in itertools.count())
    next(batches)
    first = time.perf_counter() - began
    start = Start(first, [_rate(batches, seconds) for seconds in spans_s], private_mb() - before)
    data.close()
    return start


def _rate(batches: Iterator[dict[str, Any]], seconds: float) -> float:
    began, samples = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        samples += len(next(batches)["index"])
    return samples / (time.perf_counter() - began)
