"""Stoker against the fastest peer on one workload, by the method of docs/performance.md."""

import dataclasses
import logging
import shutil
import statistics
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import stoker
from benchmarks.contender import STOKER, Contender, Entry
from benchmarks.workload import Workload
from stoker.workers import usable_cpus

log = logging.getLogger(__name__)


def compare(base: Entry, rounds: int) -> list[dict[str, Any]]:
    """One row of figures, and for video a second one with the decoded cache."""
    workload = base.workload()
    cpus = usable_cpus()
    counts = sorted({0, max(cpus // 2, 1), cpus, cpus + max(cpus // 2, 1)})
    entries = [dataclasses.replace(base, side=side, workers=count) for side in workload.peers for count in counts]
    peer = _fastest(entries, workload)
    peers = [Contender(peer, workload), Contender(peer, workload, huge_pages=True)]
    cache, rows = base.cache, []
    for name, overrides in base.variants().items():
        own = dataclasses.replace(base, side=STOKER, overrides=overrides)
        best = _fastest([dataclasses.replace(own, workers=count) for count in counts], workload)
        shutil.rmtree(cache, ignore_errors=True)  # so that the first epoch builds its indexes
        sides = [Contender(best, workload), *peers]
        for side in sides:
            side.rates.clear()
        for _ in range(rounds):
            for side in sides:
                side.round()
        floor = _floor(workload.floor if name == base.dataset else None, best, workload)
        rows.append(_row(name, workload, sides) | {"floor_per_core": floor, "cache_mb": _megabytes(cache / "media")})
        sides[0].close()
    for side in peers:
        side.close()
    shutil.rmtree(cache, ignore_errors=True)
    return rows


def _fastest(entries: Iterable[Entry], workload: Workload) -> Entry:
    """In turns, so that a slow spell of the machine cannot make one setting look worse than it is."""
    contenders = [Contender(entry, workload) for entry in entries]
    for contender in contenders * 2:
        contender.round()
    for contender in contenders:
        contender.close()
        entry = contender.entry
        log.info(
            "%s: %s with %d workers: %.0f samples/s", entry.dataset, entry.side, entry.workers, max(contender.rates)
        )
    return max(contenders, key=lambda contender: max(contender.rates)).entry


def _row(name: str, workload: Workload, sides: list[Contender]) -> dict[str, Any]:
    own, peer, huge = sides
    row: dict[str, Any] = {"workload": name, "files": workload.files}
    for key, side in (("stoker", own), ("peer", peer), ("peer_huge_pages", huge)):
        row[key] = {
            "name": side.entry.side,
            "workers": side.entry.workers,
            "samples_per_s": _spread(side.rates),
            "first_batch_s": side.first_batch_s,
            "first_epoch_s": side.first_epoch_s,
            "first_epoch_samples_per_s": side.first_epoch_rate,
            "memory_mb": side.memory_mb(),
        }
    for key, side in (("ratio", peer), ("ratio_huge_pages", huge)):
        row[key] = _spread([mine / theirs for mine, theirs in zip(own.rates, side.rates, strict=True)])
    return row


def _spread(values: list[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "low": min(values), "high": max(values)}


def _floor(decode: Any, entry: Entry, workload: Workload) -> float:
    """Samples a second on one core, of decoding alone or else of copying a batch's bytes once."""
    if decode is None:
        size = f"loader.batch_size={workload.batch_size}"
        data = stoker.load(workload.dataset, *workload.overrides, size, *entry.overrides)
        sources = [tensor.numpy() for tensor in _tensors(next(data.batches("train")))]
        targets = [source.copy() for source in sources]
        data.close()

        def decode() -> int:
            for _ in range(20):
                for source, target in zip(sources, targets, strict=True):
                    np.copyto(target, source)
            return 20 * workload.batch_size

    began = time.perf_counter()
    return float(decode()) / (time.perf_counter() - began)


def _tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, dict | list):
        return [tensor for part in (value.values() if isinstance(value, dict) else value) for tensor in _tensors(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def _megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.glob("*/*")) / 1e6
