"""Stoker against the fastest peer on one workload, by the method of docs/performance.md."""

import dataclasses
import logging
import operator
import os
import shutil
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import stoker
from benchmarks.contender import ROUND_S, Contender, Entry
from benchmarks.workload import Workload

log = logging.getLogger(__name__)

_TRIAL_S = 0.5


@dataclasses.dataclass(frozen=True)
class Effort:
    first_epochs: int = 3
    rounds: int = 3
    round_s: float = ROUND_S


@dataclasses.dataclass
class _Side:
    """A contender that stays for the timed rounds, and the first epochs of it and its forerunners."""

    contender: Contender
    first_batch_s: list[float]
    first_epoch_s: list[float]
    first_epoch_rates: list[float]


def compare(base: Entry, effort: Effort, counts: Sequence[int]) -> list[dict[str, Any]]:
    """A row of figures, and one more for each cache. Each side takes its best of the worker `counts`."""
    workload = base.workload()
    modes = [(0, "threads")] * (0 in counts) + [(count, "processes") for count in counts if count > 1]
    modes += [(statistics.median_high(counts), "threads")]
    setups = modes if len(counts) > 1 else [(counts[0], "auto")]
    trials = {
        side: [
            dataclasses.replace(base, side=side, workers=n)
            for n in (counts if peer.workers is None else [peer.workers])
        ]
        for side, peer in workload.peers.items()
    }
    for name, overrides in base.variants().items():
        trials[name] = [dataclasses.replace(base, workers=n, mode=mode, overrides=overrides) for n, mode in setups]
    best = {name: _fastest(entries, workload) for name, entries in trials.items()}
    sides = _started(best, workload, effort.first_epochs)
    huge = [Contender(best[name], workload, huge_pages=True) for name in workload.peers]
    everybody = [*(side.contender for side in sides.values()), *huge]
    for _ in range(effort.rounds):
        for name, side in sides.items():
            _read_through(base.cache_of(name) / "media")
            side.contender.round(effort.round_s)
        for contender in huge:
            contender.round(effort.round_s)
    rows = [
        {
            "workload": name,
            "files": workload.files,
            **_figures(sides[name], [sides[peer] for peer in workload.peers], huge),
            "read_from_disk_mb": sides[name].contender.read_from_disk_mb,
            "floor_per_core": _floor(workload.floor if name == base.dataset else None, best[name], workload),
            "cache_mb": _megabytes(base.cache_of(name) / "media"),
        }
        for name in base.variants()
    ]
    for contender in everybody:
        contender.close()
    shutil.rmtree(base.cache, ignore_errors=True)
    return rows


def _read_through(folder: Path) -> None:
    """The method has files in the page cache, and some virtual machines drop pages that lie idle for a few seconds."""
    block = bytearray(1 << 20)
    for path in folder.glob("*/*"):
        with path.open("rb", buffering=0) as file:
            while file.readinto(block):
                pass


def _started(entries: Mapping[str, Entry], workload: Workload, turns: int) -> dict[str, _Side]:
    """First epochs in turns, each in a new process and from an empty cache."""
    starts: dict[str, list[Contender]] = {name: [] for name in entries}
    for turn in range(1, turns + 1):
        for name, entry in entries.items():
            shutil.rmtree(entry.cache_of(name), ignore_errors=True)
            starts[name].append(Contender(entry, workload))
            if turn < turns:
                starts[name][-1].close()
                shutil.rmtree(entry.cache_of(name), ignore_errors=True)
            os.sync()  # or the next side would pay for writing this one's cache
    return {
        name: _Side(
            own[-1], [c.first_batch_s for c in own], [c.first_epoch_s for c in own], [c.first_epoch_rate for c in own]
        )
        for name, own in starts.items()
    }


def _fastest(entries: Sequence[Entry], workload: Workload) -> Entry:
    """In turns, so that a slow spell of the machine cannot make one setting look worse than it is."""
    if len(entries) == 1:
        return entries[0]
    contenders = [Contender(entry, workload) for entry in entries]
    for contender in contenders * 2:
        contender.round(_TRIAL_S)
    for contender in contenders:
        contender.close()
        entry, rate = contender.entry, max(contender.rates)
        log.info("%s: %s with %d %s: %.0f samples/s", entry.dataset, entry.side, entry.workers, entry.mode, rate)
    return max(contenders, key=lambda contender: max(contender.rates)).entry


def _figures(own: _Side, peers: Sequence[_Side], huge: Sequence[Contender]) -> dict[str, Any]:
    """Each ratio is to the peer that is fastest at that."""

    def later(peer: Contender) -> dict[str, float]:
        return _ratio(own.contender.rates, peer.rates)

    median = operator.itemgetter("median")
    fastest, *slower = sorted(peers, key=lambda peer: median(later(peer.contender)))
    quickest = max(peers, key=lambda peer: statistics.median(peer.first_epoch_rates))
    return {
        "stoker": _side(own),
        "peer": _side(fastest),
        "first_epoch_peer": _side(quickest),
        "ratio": later(fastest.contender),
        "ratio_first_epoch": _ratio(own.first_epoch_rates, quickest.first_epoch_rates),
        "ratio_huge_pages": min(map(later, huge), key=median),
        "slower_peers": {peer.contender.entry.side: later(peer.contender) for peer in slower},
    }


def _side(side: _Side) -> dict[str, Any]:
    entry = side.contender.entry
    return {
        "name": entry.side,
        "workers": entry.workers,
        "mode": entry.mode,
        "samples_per_s": _spread(side.contender.rates),
        "first_batch_s": statistics.median(side.first_batch_s),
        "first_epoch_s": statistics.median(side.first_epoch_s),
        "first_epoch_samples_per_s": statistics.median(side.first_epoch_rates),
        "memory_mb": side.contender.memory_mb(),
    }


def _ratio(own: Sequence[float], peer: Sequence[float]) -> dict[str, float]:
    return _spread([mine / theirs for mine, theirs in zip(own, peer, strict=True)])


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
