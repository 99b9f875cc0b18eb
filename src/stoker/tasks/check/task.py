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
from stoker.lightning.datamodule import DataModule
from stoker.loading.sampler import Job
from stoker.tasks.check.inspection import Findings, Inspector
from stoker.tasks.check.repeatability import unrepeatable_steps

log = logging.getLogger(__name__)

_SAMPLES_IN_JOB = 8
_SHOWN = 5
_FAULTS_SHOWN = 30


@dataclass
class Check:
    """Read every sample, and report bad files, leaks between splits and steps that are not repeatable."""

    repeat_samples: PositiveInt = 16
    seek_videos: PositiveInt = 50

    def __call__(self, run: Run) -> dict[str, float]:
        data, found, bad = run.data, {}, set()
        for split in data.distinct_splits():
            try:
                found[split] = self._read(data, split)
            except DataError as error:
                bad.add((error.file, error.reason))
                continue
            bad |= {findings.fault for findings in found[split] if findings.fault}
        summaries = {split: _summary(data, split, findings) for split, findings in found.items()}
        leaks = [leak for pair in itertools.combinations(found, 2) for leak in _leaks(data, found, *pair)]
        steps = self._unrepeatable(data, found)
        faults = [f"{file}: {reason}" for file, reason in sorted(bad)]
        faults += [
            f"{' and '.join(leak['splits'])} share {leak['what']}: {' and '.join(leak['samples'])}" for leak in leaks
        ]
        faults += [
            f"Step {name!r} gives two results for one sample. It must draw only from its rng and keep no state, "
            "or set uses_global_rng = True."
            for name in steps
        ]
        for number, fault in enumerate(faults):
            log.info("Fault: %s", fault, extra={"file_only": number >= _FAULTS_SHOWN})
        in_doubt = _in_doubt(found)
        run.result |= {
            "samples": {split: len(findings) for split, findings in found.items()},
            "skipped": [{"file": file, "reason": reason} for file, reason in sorted(bad)],
            "check": {"splits": summaries, "leaks": leaks, "unrepeatable_steps": steps, "doubts": in_doubt},
        }
        if faults:
            run.fault = f"The check found {len(faults)} fault(s), all listed in {run.folder / 'run.log'}."
            if any(findings.fault for split in found.values() for findings in split):
                run.fault += (
                    "\nMend or remove the bad files, or go on without them with loader.on_error=skip, which allows "
                    f"loader.max_bad_fraction={data.settings.max_bad_fraction:g} of a split."
                )
        elif not in_doubt:
            log.info("The check found no fault.")
        if in_doubt:
            count = len({doubt["file"] for doubt in in_doubt})
            log.info("%d file(s) may not be read as they were meant, all listed in %s.", count, run.folder / "run.log")
        return {"bad_files": len({file for file, _ in bad}), "leaks": len(leaks), "unrepeatable_steps": len(steps)}

    def _read(self, data: DataModule, split: str) -> list[Findings]:
        source = data.source(split)
        size = len(source)
        files = {source.file(index) for index in range(size)}
        inspector = Inspector(
            source,
            data.pipeline(split),
            split,
            data.seed,
            has_own_files=size > 1 and len(files - {None}) == size,
            seek_every=math.ceil(size / self.seek_videos),
        )
        jobs = [
            Job(0, tuple(range(size)[start : start + _SAMPLES_IN_JOB])) for start in range(0, size, _SAMPLES_IN_JOB)
        ]
        console = Console(stderr=True)
        with closing(data.settings.start_workers(inspector)) as workers:
            done = (fetched.batch["findings"] for fetched in workers.map(jobs))
            shown = track(done, f"Reading {split}", len(jobs), console=console, disable=not console.is_terminal)
            return list(itertools.chain.from_iterable(shown))

    def _unrepeatable(self, data: DataModule, found: dict[str, list[Findings]]) -> list[str]:
        if found:
            log.info("Running each step twice.")
        names: list[str] = []
        for split, findings in found.items():
            good = [sample.index for sample in findings if not sample.fault]
            # Several epochs where the split is small, so that a coin flip cannot agree by chance.
            count, size = self.repeat_samples, min(data.settings.batch_size, len(good), 4)
            if not good:
                continue
            chosen = np.resize(np.array(good[:: max(len(good) // count, 1)]), (math.ceil(count / size), size))
            jobs = [Job(epoch, tuple(map(int, indices))) for epoch, indices in enumerate(chosen)]
            names += unrepeatable_steps(data.fetcher(split), jobs)
        return list(dict.fromkeys(names))


def _in_doubt(found: dict[str, list[Findings]]) -> list[dict[str, str]]:
    """The terminal has had the first file of each kind. The log gets them all."""
    each = (doubt for findings in found.values() for sample in findings for doubt in sample.in_doubt)
    doubts = sorted({(doubt.file, doubt.kind): doubt for doubt in each}.values())
    for doubt in doubts:
        log.info("In doubt: %s: %s.", doubt.file, doubt.reason, extra={"file_only": True})
    return [{"file": doubt.file, "reason": doubt.reason} for doubt in doubts]


def _summary(data: DataModule, split: str, findings: list[Findings]) -> dict[str, Any]:
    """Log what a split holds, and return it for `result.json`."""
    good = [sample for sample in findings if not sample.fault]
    log.info("%s: %d samples, %d of them bad", split, len(findings), len(findings) - len(good))
    keys = dict.fromkeys(key for sample in good for key in sample.shapes)
    shapes = {key: _shape_range([sample.shapes[key] for sample in good if key in sample.shapes]) for key in keys}
    for key, shape in shapes.items():
        log.info("  %s: %s", key, shape)
    balance = _balance(data, split, good)
    if present := sorted((share, name) for name, share in balance.items() if share):
        (least, rarest), (most, commonest) = present[0], present[-1]
        log.info(
            "  %d of %d classes, from %s (%.1f%%) to %s (%.1f%%)",
            len(present),
            len(balance),
            rarest,
            100 * least,
            commonest,
            100 * most,
        )
    sought = [sample for sample in good if sample.seeks is not None]
    slow = [data.source(split).name(sample.index) for sample in sought if not sample.seeks]
    if sought:
        log.info("  seeking matches a plain decode in %d of %d videos tried", len(sought) - len(slow), len(sought))
    if slow:
        log.warning("These cannot seek, so each clip is decoded from the start: %s", ", ".join(slow[:_SHOWN]))
    return {"shapes": shapes, "class_balance": balance, "videos_that_cannot_seek": slow}


def _shape_range(shapes: list[tuple[int, ...]]) -> str:
    axes = itertools.zip_longest(*shapes, fillvalue=1)
    return " x ".join(str(min(axis)) if min(axis) == max(axis) else f"{min(axis)}..{max(axis)}" for axis in axes)


def _balance(data: DataModule, split: str, good: list[Findings]) -> dict[str, float]:
    """Each class's share: counted from `label`, or else as the data set states it for train."""
    counts: Counter[int] = Counter()
    for sample in good:
        counts.update(sample.labels)
    names = [str(name) for name in data.info.get("classes") or range(max(counts, default=-1) + 1)]
    if counts:
        return {name: counts[number] / counts.total() for number, name in enumerate(names)}
    return dict(zip(names, data.info.get("class_frequencies") or [], strict=False)) if split == "train" else {}


def _leaks(data: DataModule, found: dict[str, list[Findings]], first: str, second: str) -> list[dict[str, Any]]:
    sources = data.source(first), data.source(second)
    contents = [[sample.content or None for sample in found[split]] for split in (first, second)]
    marks: dict[str, list[Any]] = {"identical data": contents}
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
