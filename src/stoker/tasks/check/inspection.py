"""Examining samples for `task=check`: their faults, their contents, and whether each step gives the same twice."""

import hashlib
import pickle
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
import xxhash

from stoker.base import activity
from stoker.base.errors import DataError
from stoker.engine.fetch import Fetched, Fetcher
from stoker.engine.sampler import Job
from stoker.media import Image, Lazy, Mask, Video
from stoker.pipeline.column import Column
from stoker.pipeline.pipeline import Pipeline, Step
from stoker.pipeline.sample import Sample, map_tensors
from stoker.storage import known_path

_LONGEST_VIDEO_COMPARED = 64


@dataclass
class Findings:
    """What one sample turned out to be."""

    fault: tuple[str, str] | None = None
    """The bad file, and what is wrong with it."""
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    labels: Counter[int] = field(default_factory=Counter)
    content: bytes | None = None
    seeks: bool | None = None
    """Whether seeking in its video gave the frames of a plain decode, if that was tried."""


@dataclass(frozen=True)
class Inspector(Fetcher):
    """Fetches `Findings` in place of samples, on the loader's own workers."""

    has_own_files: bool = False
    """Whether each sample has a file to itself, so that equal files mean equal samples."""
    seek_every: int = 1

    def __call__(self, job: Job, finish: bool = False) -> Fetched:
        return Fetched(job, Sample({"findings": [self._inspect(index) for index in job.indices]}))

    def _inspect(self, index: int) -> Findings:
        try:
            self.batch(Job(0, (index,)))
            found = Findings(labels=_labels(sample := self.read(index)))
            activity.begin("check", index)
            for key, value in sample.raw_items():
                if isinstance(value, Lazy | np.ndarray) and value.shape:
                    found.shapes[key] = tuple(value.shape)
                if isinstance(value, Image | Video):
                    value.verify()
                if isinstance(value, Video) and index % self.seek_every == 0:
                    found.seeks = value.seeks_exactly()
            path = known_path(self.source.file(index) or "")
            if self.has_own_files and "frames" not in sample and path.is_file():
                with path.open("rb") as file:
                    found.content = hashlib.file_digest(file, xxhash.xxh3_128).digest()
            found.content = found.content or contents(sample)
        except DataError as error:
            return Findings((error.file, error.reason))
        return found


def unrepeatable_steps(fetcher: Fetcher, jobs: list[Job]) -> list[str]:
    """Run each step twice on the samples of `jobs`. The source counts as a step called `read`."""
    culprits: set[str] = set()

    class Twice(Step):
        def apply(self, sample: Sample, *key: Any) -> Sample:
            first, second = (Step.apply(self, map_tensors(sample, torch.clone), *key) for _ in range(2))
            if contents(first) != contents(second):
                culprits.add(self.name)
            return first

    twice = replace(fetcher, pipeline=Pipeline([Twice(*step) for step in fetcher.pipeline.steps]))
    for job in jobs:
        with suppress(DataError):  # bad files are reported by the pass that reads them all
            twice(job, finish=True)
            if any(contents(twice.read(own, job.epoch)) != contents(twice.read(own, job.epoch)) for own in job.indices):
                culprits.add("read")
    return [name for name in ("read", *(step.name for step in fetcher.pipeline.steps)) if name in culprits]


def _labels(sample: Sample) -> Counter[int]:
    """The sample's class, or the pixels of each class in its mask."""
    label = sample.raw("label") if "label" in sample else None
    if isinstance(label, Mask):
        classes, counts = np.unique(label.read().numpy(), return_counts=True)
        return Counter({int(c): int(n) for c, n in zip(classes, counts, strict=True) if c != label.void})
    return Counter([int(label)] if isinstance(label, int | np.integer) else [])


def contents(sample: Sample) -> bytes:
    """A digest of everything in a sample or batch. Of a long video, only the start is read."""
    values = dict(sample.raw_items())
    for key, value in values.items():
        if isinstance(value, Sample):
            values[key] = contents(value)
        if isinstance(value, Column):  # its rows need not stack yet
            values[key] = [Sample({key: row}) for row in value.rows]
        if isinstance(value, Video) and len(value.shape) == 4 and value.length > _LONGEST_VIDEO_COMPARED:
            values[key] = value.select(np.arange(_LONGEST_VIDEO_COMPARED))
    return digest(Sample(values).to_dict())


def digest(value: Any) -> bytes:
    """Equal for equal values, in any nesting of dicts, lists and tuples."""
    if isinstance(value, dict | list | tuple):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return xxhash.xxh3_128_digest(repr(sorted((repr(key), digest(part)) for key, part in parts)).encode())
    if isinstance(value, torch.Tensor):
        content = value.contiguous().flatten().view(torch.uint8).numpy()
        return f"{value.dtype}{value.shape}".encode() + xxhash.xxh3_128_digest(content.data)
    return xxhash.xxh3_128_digest(pickle.dumps(value))
