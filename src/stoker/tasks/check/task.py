"""`task=check`."""

import itertools
import logging
import math
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import PositiveInt
from rich.console import Console
from rich.progress import track

from stoker.app.runs import Run
from stoker.base.errors import DataError
from stoker.engine.sampler import Job
from stoker.lightning.datamodule import DataModule
from stoker.tasks.check.inspection import Findings, Inspector, unrepeatable_steps

log = logging.getLogger(__name__)

_SAMPLES_IN_JOB = 8
_FAULTS_SHOWN = 30
_FOR_A_STEP = "It must draw only from its rng and keep no state, or set uses_global_rng = True."
_FOR_A_SOURCE = "The source must keep no state, and may draw only from the global generators, with draws = True."


@dataclass
class Check:
    """Read every sample, and report bad files, leaks between splits and steps that are not repeatable.

    Args:
        repeat_samples: How many samples of each split go through each step twice.
        seek_videos: In how many videos of each split seeking is compared with a decode from the start.
    """

    repeat_samples: PositiveInt = 16
    seek_videos: PositiveInt = 50

    def __call__(self, run: Run) -> dict[str, float]:
        data, found, bad = run.data, {}, set()
        for split in data.distinct_splits():
            try:
                found[split] = self._read(data, split)
                bad |= {findings.fault for findings in found[split] if findings.fault}
            except DataError as error:
                bad.add((error.file, error.reason))
        summaries = {split: _summary(data, split, findings) for split, findings in found.items()}
        leaks = [leak for pair in itertools.combinations(found, 2) for leak in _leaks(data, found, *pair)]
        steps = list(dict.fromkeys(name for split in found for name in self._unrepeatable(data, split, found[split])))
        faults = [f"{file}: {reason}" for file, reason in sorted(bad)]
        for leak in leaks:
            faults.append(f"{' and '.join(leak['splits'])} share {leak['what']}: {' and '.join(leak['samples'])}")
        for name in steps:
            remedy = _FOR_A_SOURCE if name == "read" else _FOR_A_STEP
            faults.append(f"Step {name!r} gives two results for one sample. {remedy}")
        for number, fault in enumerate(faults):
            log.info("Fault: %s", fault, extra={"file_only": number >= _FAULTS_SHOWN})
        run.result |= {
            "samples": {split: len(findings) for split, findings in found.items()},
            "skipped": [{"file": file, "reason": reason} for file, reason in sorted(bad)],
            "check": {"splits": summaries, "leaks": leaks, "unrepeatable_steps": steps},
        }
        if not faults:
            log.info("The check found no fault.")
        else:
            run.fault = f"The check found {len(faults)} fault(s), all listed in {run.folder / 'run.log'}."
            if any(findings.fault for split in found.values() for findings in split):
                share = f"loader.max_bad_fraction={data.settings.max_bad_fraction:g} of a split"
                run.fault += f"\nMend or remove the bad files, or set loader.on_error=skip, which allows {share}."
        return {"bad_files": len({file for file, _ in bad}), "leaks": len(leaks), "unrepeatable_steps": len(steps)}

    def _read(self, data: DataModule, split: str) -> list[Findings]:
        source = data.source(split)
        indices = range(size := len(source))
        has_own_files = size > 1 and len(set(map(source.file, indices)) - {None}) == size
        options: dict[str, Any] = {"has_own_files": has_own_files, "seek_every": math.ceil(size / self.seek_videos)}
        inspector = Inspector(source, data.pipeline(split), split, data.seed, **options)
        jobs = [Job(0, tuple(indices[start : start + _SAMPLES_IN_JOB])) for start in indices[::_SAMPLES_IN_JOB]]
        console = Console(stderr=True)
        with closing(data.settings.start_workers(inspector)) as workers:
            done = (fetched.batch["findings"] for fetched in workers.map(jobs))
            shown = track(done, f"Reading {split}", len(jobs), console=console, disable=not console.is_terminal)
            return list(itertools.chain.from_iterable(shown))

    def _unrepeatable(self, data: DataModule, split: str, findings: list[Findings]) -> list[str]:
        if not (good := [index for index, sample in enumerate(findings) if not sample.fault]):
            return []
        log.info("Running each step of %s twice.", split)
        # Several epochs where the split is small, so that a coin flip cannot agree by chance.
        count, size = self.repeat_samples, min(data.settings.batch_size, len(good), 4)
        chosen = np.resize(good[:: max(len(good) // count, 1)], (math.ceil(count / size), size)).tolist()
        return unrepeatable_steps(data.fetcher(split), [Job(epoch, tuple(own)) for epoch, own in enumerate(chosen)])


def _summary(data: DataModule, split: str, findings: list[Findings]) -> dict[str, Any]:
    """Log what a split holds, and return it for `result.json`."""
    log.info("%s: %d samples, %d of them bad", split, len(findings), sum(bool(sample.fault) for sample in findings))
    keys = dict.fromkeys(key for sample in findings for key in sample.shapes)
    shapes = {key: _shape_range([sample.shapes[key] for sample in findings if key in sample.shapes]) for key in keys}
    for key, shape in shapes.items():
        log.info("  %s: %s", key, shape)
    balance = _balance(data, split, findings)
    if present := [f"{name} ({share:.1%})" for share, name in sorted((v, k) for k, v in balance.items() if v)]:
        log.info("  %d of %d classes, from %s to %s", len(present), len(balance), present[0], present[-1])
    slow = [data.source(split).name(index) for index, sample in enumerate(findings) if sample.seeks is False]
    if tried := sum(sample.seeks is not None for sample in findings):
        log.info("  seeking matches a plain decode in %d of %d videos tried", tried - len(slow), tried)
    if slow:
        log.warning("These cannot seek, so each clip is decoded from the start: %s", ", ".join(slow[:5]))
    return {"shapes": shapes, "class_balance": balance, "videos_that_cannot_seek": slow}


def _shape_range(shapes: list[tuple[int, ...]]) -> str:
    axes = itertools.zip_longest(*shapes, fillvalue=1)
    return " x ".join(str(min(axis)) if min(axis) == max(axis) else f"{min(axis)}..{max(axis)}" for axis in axes)


def _balance(data: DataModule, split: str, findings: list[Findings]) -> dict[str, float]:
    """Each class's share: counted from `label`, or else as the data set states it for train."""
    counts: Counter[int] = Counter()
    for sample in findings:
        counts.update(sample.labels)
    names = [str(name) for name in data.info.get("classes") or range(max(counts, default=-1) + 1)]
    if counts:
        return {name: counts[number] / counts.total() for number, name in enumerate(names)}
    return dict(zip(names, data.info.get("class_frequencies") or [], strict=False)) if split == "train" else {}


def _leaks(data: DataModule, found: dict[str, list[Findings]], first: str, second: str) -> list[dict[str, Any]]:
    sources = data.source(first), data.source(second)
    marks: dict[str, Any] = {"identical data": [[sample.content for sample in found[own]] for own in (first, second)]}
    groups = [source.groups() for source in sources]
    if groups[0] is not None and groups[1] is not None:
        marks["a group"] = [groups[0].tolist(), groups[1].tolist()]
    leaks = []
    for what, (left, right) in marks.items():
        holder = {mark: index for index, mark in enumerate(left) if mark is not None}
        for index, mark in enumerate(right):
            if mark in holder:
                names = [sources[0].name(holder.pop(mark)), sources[1].name(index)]
                leaks.append({"splits": [first, second], "what": what, "samples": names})
    return leaks
