"""Stoker against the fastest peer on one workload, by the method of docs/performance.md."""

import dataclasses
import itertools
import logging
import shutil
import statistics
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import stoker
from benchmarks.contender import Contender, Entry
from benchmarks.workload import Workload

log = logging.getLogger(__name__)


def compare(base: Entry, rounds: int, counts: Sequence[int]) -> list[dict[str, Any]]:
    """One row of figures, and for video a second one with the decoded cache."""
    workload, rows, peers = base.workload(), [], []
    for side in workload.peers:
        best = _fastest([dataclasses.replace(base, side=side, workers=count) for count in counts], workload)
        peers.append((Contender(best, workload), Contender(best, workload, huge_pages=True)))
    setups = [(count, "threads") for count in counts] + [(count, "processes") for count in counts if count > 1]
    for name, overrides in base.variants().items():
        trials = [dataclasses.replace(base, workers=count, mode=mode, overrides=overrides) for count, mode in setups]
        best = _fastest(trials, workload)
        shutil.rmtree(base.cache, ignore_errors=True)  # so that the first epoch builds its indexes
        own = Contender(best, workload)
        sides = [own, *itertools.chain.from_iterable(peers)]
        for side_in_turn in sides:
            side_in_turn.rates.clear()
        for side_in_turn in sides * rounds:
            side_in_turn.round()
        floor = _floor(workload.floor if name == base.dataset else None, best, workload)
        extras = {"floor_per_core": floor, "cache_mb": _megabytes(base.cache / "media")}
        rows.append({"workload": name, "files": workload.files, **_figures(own, peers), **extras})
        own.close()
    for peer in itertools.chain.from_iterable(peers):
        peer.close()
    shutil.rmtree(base.cache, ignore_errors=True)
    return rows


def _fastest(entries: Iterable[Entry], workload: Workload) -> Entry:
    """In turns, so that a slow spell of the machine cannot make one setting look worse than it is."""
    contenders = [Contender(entry, workload) for entry in entries]
    for contender in contenders * 2:
        contender.round()
    for contender in contenders:
        contender.close()
        entry, rate = contender.entry, max(contender.rates)
        log.info("%s: %s with %d %s: %.0f samples/s", entry.dataset, entry.side, entry.workers, entry.mode, rate)
    return max(contenders, key=lambda contender: max(contender.rates)).entry


def _figures(own: Contender, peers: Sequence[tuple[Contender, Contender]]) -> dict[str, Any]:
    """`peers` has each peer in the default environment and with huge pages."""

    def ratio(peer: Contender) -> dict[str, float]:
        return _spread([mine / theirs for mine, theirs in zip(own.rates, peer.rates, strict=True)])

    plain, huge = (sorted(group, key=lambda peer: ratio(peer)["median"]) for group in zip(*peers, strict=True))
    return {
        "stoker": _side(own),
        "peer": _side(plain[0]),
        "ratio": ratio(plain[0]),
        "ratio_huge_pages": ratio(huge[0]),
        "slower_peers": {peer.entry.side: ratio(peer) for peer in plain[1:]},
    }


def _side(side: Contender) -> dict[str, Any]:
    return {
        "name": side.entry.side,
        "workers": side.entry.workers,
        "mode": side.entry.mode,
        "samples_per_s": _spread(side.rates),
        "first_batch_s": side.first_batch_s,
        "first_epoch_s": side.first_epoch_s,
        "first_epoch_samples_per_s": side.first_epoch_rate,
        "memory_mb": side.memory_mb(),
    }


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

    def rate() -> float:
        began = time.perf_counter()
        return float(decode()) / (time.perf_counter() - began)

    return max(rate() for _ in range(5))  # each is short, and may meet a slow moment


def _tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, dict | list):
        return [tensor for part in (value.values() if isinstance(value, dict) else value) for tensor in _tensors(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def _megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.glob("*/*")) / 1e6
