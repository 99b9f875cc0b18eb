"""One side of the comparison, in a process of its own so that its environment and memory are its own."""

import functools
import importlib.util
import itertools
import logging
import multiprocessing
import os
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from benchmarks.workload import Workload
from stoker.tasks.bench.throughput import memory_mb

log = logging.getLogger(__name__)

STOKER = "Stoker"
ROUND_S = 1.5
_IDLE_S = 0.08
_MUCH_DISK_MB = 50
_MEMORY = "memory"

Epoch = Callable[[int], Iterable[Any]]


@dataclass(frozen=True)
class Entry:
    dataset: str
    scratch: Path
    data: Path | None
    side: str
    workers: int
    mode: str = "processes"
    overrides: tuple[str, ...] = ()
    device: str = "cpu"

    def workload(self) -> Workload:
        return _prepared(self.dataset, self.scratch, self.data)

    @property
    def cache(self) -> Path:
        return self.scratch / "cache"

    def variants(self) -> dict[str, tuple[str, ...]]:
        """Stoker's overrides for each row of figures. Each has a cache folder of its own."""
        rows = {self.dataset: (), **{f"{self.dataset}, {name}": own for name, own in self.workload().cached.items()}}
        return {name: (f"cache.dir={self.cache_of(name)}", *own) for name, own in rows.items()}

    def cache_of(self, variant: str) -> Path:
        return self.cache / variant.replace(", ", "_")


@functools.cache
def _prepared(name: str, scratch: Path, data: Path | None) -> Workload:
    module = f"benchmarks.workloads.{name}"
    module = module if importlib.util.find_spec(module) else "benchmarks.workloads.one_line"
    workload: Workload = importlib.import_module(module).prepare(scratch / name, data)
    return workload


def context(huge_pages: bool) -> Any:
    """Where contenders start. torch reads `THP_MEM_ALLOC_ENABLE` once, so that needs a fresh interpreter."""
    if huge_pages:
        os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
        return multiprocessing.get_context("spawn")
    os.environ.pop("THP_MEM_ALLOC_ENABLE", None)
    server = multiprocessing.get_context("forkserver")
    server.set_forkserver_preload(["stoker._api", "stoker.plugins", "pytorch_lightning", "benchmarks.contender"])
    return server


class Contender:
    """Starting one runs its first epoch; `round` times later ones."""

    def __init__(self, entry: Entry, workload: Workload, huge_pages: bool = False) -> None:
        self.entry = entry
        starter = context(huge_pages)
        self._link, theirs = starter.Pipe()
        self._process = starter.Process(target=_serve, args=(theirs, entry, workload))
        self._process.start()
        theirs.close()
        self.pid: int = self._process.pid
        self.first_batch_s, self.first_epoch_s, self.first_epoch_rate = self._link.recv()
        self.rates: list[float] = []
        self.read_from_disk_mb = 0.0
        self._settle()

    def round(self, seconds: float = ROUND_S) -> float:
        """The rate over as many whole epochs as fill `seconds`."""
        before = self._disk_mb()
        self._link.send(seconds)
        self.rates.append(self._link.recv())
        self.read_from_disk_mb += (read := self._disk_mb() - before)
        if read > _MUCH_DISK_MB:
            log.warning(
                "%s: %s read %.0f MB from disk in a round, which slowed it", self.entry.dataset, self.entry.side, read
            )
        self._settle()
        return self.rates[-1]

    def memory_mb(self) -> float:
        """In the middle of an epoch, since workers may end with it."""
        self._link.send(_MEMORY)
        return float(self._link.recv())

    def close(self) -> None:
        self._link.send(None)
        self._process.join()

    def _disk_mb(self) -> float:
        counted = [process for process in self._processes() if hasattr(process, "io_counters")]  # not on macOS
        return sum(process.io_counters().read_bytes for process in counted) / 1e6

    def _processes(self) -> list[psutil.Process]:
        own = psutil.Process(self.pid)
        return [own, *own.children(recursive=True)]

    def _settle(self) -> None:
        """Wait until it has stopped fetching ahead, which would slow the next side down."""
        processes, before = self._processes(), -1.0
        while (used := sum(sum(process.cpu_times()[:2]) for process in processes)) > before + _IDLE_S / 4:
            before = used
            time.sleep(_IDLE_S)


def _serve(link: Connection, entry: Entry, workload: Workload) -> None:
    multiprocessing.set_start_method("fork", force=True)
    for module in _imports(entry, workload):
        importlib.import_module(module)
    began = time.perf_counter()
    epoch, size = (_stoker if entry.side == STOKER else _peer)(entry, workload)
    times = [time.perf_counter() - began for _ in epoch(0)]
    link.send((times[0], times[-1], size / times[-1]))
    numbers = itertools.count(1)
    while seconds := link.recv():
        if seconds == _MEMORY:
            link.send(next(memory_mb() for count, _ in enumerate(epoch(next(numbers))) if count == len(times) // 2))
            continue
        next(numbers)  # Stoker began this epoch while it waited for its turn, off the clock, so nobody gets it
        began, samples = time.perf_counter(), 0
        while time.perf_counter() - began < seconds:
            for _ in epoch(next(numbers)):
                pass
            _finish(entry.device)
            samples += size
        link.send(samples / (time.perf_counter() - began))


def _imports(entry: Entry, workload: Workload) -> Iterable[str]:
    if entry.side != STOKER:
        return ["cv2", "lightning_fabric.utilities", *workload.peers[entry.side].imports]
    return [] if workload.loader else [f"stoker.datamodules.{workload.dataset}"]


def _finish(device: str) -> None:
    import torch

    if device != "cpu":
        torch.accelerator.synchronize()


def _stoker(entry: Entry, workload: Workload) -> tuple[Epoch, int]:
    import stoker

    if workload.loader:
        loader, size = workload.loader(
            batch_size=workload.batch_size, num_workers=entry.workers, mode=entry.mode, device=entry.device
        )

        def epoch(number: int) -> Iterable[Any]:
            loader.set_epoch(number)
            yield from loader

        return epoch, size
    settings = f"loader.batch_size={workload.batch_size}", f"loader.num_workers={entry.workers}"
    data = stoker.load(workload.dataset, *workload.overrides, *settings, f"loader.mode={entry.mode}", *entry.overrides)
    return lambda number: data.batches("train", number, entry.device), len(data.source("train"))


def _peer(entry: Entry, workload: Workload) -> tuple[Epoch, int]:
    import cv2
    from lightning_fabric.utilities import move_data_to_device
    from torch.utils.data import DataLoader

    if entry.workers:
        cv2.setNumThreads(0)
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than CPUs is one of the trials
    peer, on_cpu = workload.peers[entry.side], entry.device == "cpu"
    dataset: Any = peer.dataset()
    loader = DataLoader(
        dataset,
        workload.batch_size,
        shuffle=True,
        num_workers=entry.workers,
        collate_fn=peer.collate,
        persistent_workers=entry.workers > 0,
        pin_memory=not on_cpu,
    )
    return lambda _: loader if on_cpu else (move_data_to_device(batch, entry.device) for batch in loader), len(dataset)
