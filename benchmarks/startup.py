"""Starting a data set in a new process, and what that costs beyond the imports."""

import importlib
import itertools
import multiprocessing
import re
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

import stoker


class Start(NamedTuple):
    first_batch_s: float
    samples_per_s: float
    private_mb: float


def measure(dataset: str, overrides: Sequence[str], timed_s: float = 0) -> Start:
    """Take the first batch, and then batches for `timed_s`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_start, dataset, overrides, timed_s).result()


def private_mb() -> float:
    """What no file on disk backs, in this process and its workers. Mapped files are the page cache, which all share."""
    own = psutil.Process()
    rollups = (
        Path(f"/proc/{process.pid}/smaps_rollup").read_text() for process in (own, *own.children(recursive=True))
    )
    return sum(int(kib) for text in rollups for kib in re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", text)) * 1024 / 1e6


def _start(dataset: str, overrides: Sequence[str], timed_s: float) -> Start:
    multiprocessing.set_start_method("fork", force=True)  # as in a user's own process
    for module in ("stoker._api", "stoker.plugins", f"stoker.datamodules.{dataset}"):
        importlib.import_module(module)
    before, began = private_mb(), time.perf_counter()
    data = stoker.load(dataset, *overrides)
    batches = itertools.chain.from_iterable(data.batches("train", epoch) for epoch in itertools.count())
    next(batches)
    first, samples = time.perf_counter(), 0
    while time.perf_counter() - first < timed_s:
        samples += len(next(batches)["index"])
    start = Start(first - began, samples / (time.perf_counter() - first), private_mb() - before)
    data.close()
    return start
