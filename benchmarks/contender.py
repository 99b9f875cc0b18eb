"""One side of the comparison, in a process of its own so that its environment and memory are its own."""

import importlib
import itertools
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

STOKER = "Stoker"
_SHORTEST_ROUND_S = 1.5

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
        module = importlib.import_module(f"benchmarks.workloads.{self.dataset}")
        workload: Workload = module.prepare(self.scratch / self.dataset, self.data)
        return workload

    @property
    def cache(self) -> Path:
        return self.scratch / "cache"

    def variants(self) -> dict[str, tuple[str, ...]]:
        """Stoker's overrides for each row of figures. Video is measured with and without the decoded cache."""
        place = f"cache.dir={self.cache}"
        cached = {"ucf101, cached": (place, "dataset.cache=true")} if self.dataset == "ucf101" else {}
        return {self.dataset: (place,), **cached}


def context(huge_pages: bool) -> Any:
    """Where contenders start. torch reads `THP_MEM_ALLOC_ENABLE` once, so that needs a fresh interpreter."""
    if huge_pages:
        os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
        return multiprocessing.get_context("spawn")
    os.environ.pop("THP_MEM_ALLOC_ENABLE", None)
    server = multiprocessing.get_context("forkserver")
    server.set_forkserver_preload(["stoker._api", "stoker.plugins", "benchmarks.contender"])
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

    def round(self) -> float:
        self._link.send(True)
        self.rates.append(self._link.recv())
        return self.rates[-1]

    def memory_mb(self) -> float:
        own = psutil.Process(self.pid)
        return sum(process.memory_full_info().pss for process in (own, *own.children(recursive=True))) / 1e6

    def close(self) -> None:
        self._link.send(False)
        self._process.join()


def _serve(link: Connection, entry: Entry, workload: Workload) -> None:
    multiprocessing.set_start_method("fork", force=True)
    began = time.perf_counter()
    epoch, size = (_stoker if entry.side == STOKER else _peer)(entry, workload)
    times = [time.perf_counter() - began for _ in epoch(0)]
    link.send((times[0], times[-1], size / times[-1]))
    numbers = itertools.count(1)
    while link.recv():
        began, samples = time.perf_counter(), 0
        while time.perf_counter() - began < _SHORTEST_ROUND_S:  # whole epochs, and enough of them to time
            for _ in epoch(next(numbers)):
                pass
            _finish(entry.device)
            samples += size
        link.send(samples / (time.perf_counter() - began))


def _finish(device: str) -> None:
    import torch

    if device != "cpu":
        torch.accelerator.synchronize()


def _stoker(entry: Entry, workload: Workload) -> tuple[Epoch, int]:
    import stoker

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
