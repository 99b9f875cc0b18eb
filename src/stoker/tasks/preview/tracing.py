"""Watching rows of a batch go through the real pipeline, without changing what it does to them."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.loading.delivery import Delivery
from stoker.loading.fetch import Fetcher
from stoker.loading.sampler import Job
from stoker.media.lazy import Lazy, Spatial
from stoker.media.raster import Picture
from stoker.steps.column import Column, PerRow
from stoker.steps.pipeline import Pipeline, Step
from stoker.steps.sample import Sample
from stoker.steps.transform import Stage, Transform
from stoker.tasks.preview.colors import Colors, follow


class Snapshot(NamedTuple):
    """A copy of one row after `step`, or as read if that is None. `colors` has an entry for each picture's key."""

    step: Step | None
    sample: Sample
    colors: dict[str, Colors | None]


class Trace(NamedTuple):
    batch: dict[str, Any]
    rows: dict[int, list[Snapshot]]


def trace(fetcher: Fetcher, job: Job, rows: Collection[int], each_step: bool, device: torch.device) -> Trace:
    """The batch of `job`, and each of `rows` after the last step, or after each."""
    snapshots: dict[int, list[Snapshot]] = {row: [] for row in rows}
    steps = fetcher.pipeline.steps
    # In the first step's own stage: a new sample step would make a column source take another path.
    watched = [Step("preview", _Watcher(None, steps[0].transform.stage if steps else "batch", snapshots, each_step))]
    for step in steps:
        watched += [step, Step("preview", _Watcher(step, step.transform.stage, snapshots, each_step))]
    fetcher = dataclasses.replace(fetcher, pipeline=Pipeline(watched))
    delivery = Delivery(fetcher, device)
    return Trace(delivery.receive(delivery.send(fetcher(job))), snapshots)


class _Watcher(Transform):
    def __init__(self, step: Step | None, stage: Stage, snapshots: dict[int, list[Snapshot]], keeps_all: bool) -> None:
        self.stage = stage
        self._step = step
        self._snapshots = snapshots
        self._keeps_all = keeps_all
        self._calls = 0

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        for row, earlier in self._snapshots.items():
            if self.stage != "sample" or row == self._calls:
                copy = _copied(sample) if self.stage == "sample" else _copied(sample, row, len(sample["index"]))
                earlier.append(Snapshot(self._step, copy, _colors(copy, earlier[-1] if earlier else None)))
                if not self._keeps_all:
                    del earlier[:-1]
        self._calls += 1
        return sample


def _colors(sample: Sample, last: Snapshot | None) -> dict[str, Colors | None]:
    earlier = dict(_first_pictures(last.sample)) if last else {}
    colors = {}
    for key, picture in _first_pictures(sample):
        if last and key in earlier:
            colors[key] = follow(earlier[key], last.colors[key], picture)
        else:
            colors[key] = Colors() if picture.dtype == np.uint8 else None
    return colors


def _first_pictures(sample: Sample) -> Iterator[tuple[str, Picture]]:
    """One picture for each key, since the views of an image are normalised alike."""
    return iter({key: picture for _, key, picture in reversed(sample.find(Picture))}.items())


def _copied(sample: Sample, row: int | None = None, count: int = 0) -> Sample:
    """A sample, or one `row` of a batch of `count`. Undecoded media stay so: a whole video may be huge."""

    def copied(value: Any, row: int | None) -> Any:
        if isinstance(value, Column) and row is not None:
            return copied(value.rows[row], None)
        if isinstance(value, Spatial):
            if value.tensor is None and row is None:
                return value
            return value.holding(copied(value.read() if value.tensor is None else value.tensor, row))
        if isinstance(value, Lazy):
            return value if row is None else copied(value.read(), row)
        if isinstance(value, Sample):
            return _copied(value, row, count)
        if type(value) is PerRow and row is not None:
            return copied(value[row], None)
        if isinstance(value, list) and value and isinstance(value[0], Sample):
            return [_copied(part, row, count) for part in value]
        if isinstance(value, list | torch.Tensor | np.ndarray) and row is not None and _has_rows(value, count):
            value = value[row]
        if isinstance(value, torch.Tensor):  # NumPy has no bfloat16
            return value.detach().to("cpu", torch.float32 if value.dtype == torch.bfloat16 else None, copy=True)
        return value

    return Sample({key: copied(sample.raw(key), row) for key in sample})


def _has_rows(value: Any, count: int) -> bool:
    return getattr(value, "ndim", 1) > 0 and len(value) == count
