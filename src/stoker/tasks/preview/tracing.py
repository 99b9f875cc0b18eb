"""Watching rows of a batch go through the real pipeline, without changing what it does to them."""

import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.engine.delivery import Delivery
from stoker.engine.fetch import Fetcher
from stoker.engine.sampler import Job
from stoker.media import Picture
from stoker.pipeline.collate import split_rows
from stoker.pipeline.pipeline import Pipeline, Step
from stoker.pipeline.sample import Sample, map_tensors
from stoker.pipeline.transform import Stage, Transform
from stoker.tasks.preview.colors import Colors, follow


class Snapshot(NamedTuple):
    """A copy of one row after `step`, or as read if that is None. `colors` has an entry for each picture's key."""

    step: Step | None
    sample: Sample
    colors: dict[str, Colors | None]


def trace(
    fetcher: Fetcher, job: Job, rows: Collection[int], device: torch.device | str = "cpu"
) -> tuple[dict[str, Any], dict[int, list[Snapshot]]]:
    """The batch of `job`, and each of `rows` as it was read and after each step."""
    snapshots: dict[int, list[Snapshot]] = {row: [] for row in rows}
    steps = fetcher.pipeline.steps
    # In the first step's own stage: a new sample step would make a column source take another path.
    watched = [Step("preview", _Watcher(None, steps[0].transform.stage if steps else "batch", snapshots))]
    for step in steps:
        watched += [step, Step("preview", _Watcher(step, step.transform.stage, snapshots))]
    fetcher = dataclasses.replace(fetcher, pipeline=Pipeline(watched))
    return Delivery(fetcher, device)(fetcher(job)), snapshots


class _Watcher(Transform):
    """A step that copies the wanted rows. Undecoded media stay so: a whole video may be huge."""

    def __init__(self, step: Step | None, stage: Stage, snapshots: dict[int, list[Snapshot]]) -> None:
        self.stage, self._step, self._snapshots, self._rows_seen = stage, step, snapshots, 0

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        for row in [sample] if self.stage == "sample" else split_rows(sample, len(sample["index"])):
            if (earlier := self._snapshots.get(self._rows_seen)) is not None:
                copy = map_tensors(row, _on_cpu)
                earlier.append(Snapshot(self._step, copy, _colors(copy, earlier[-1] if earlier else None)))
            self._rows_seen += 1
        return sample


def _on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """A copy that NumPy can read, which has no bfloat16."""
    return tensor.detach().to("cpu", torch.float32 if tensor.dtype == torch.bfloat16 else None, copy=True)


def _colors(sample: Sample, last: Snapshot | None) -> dict[str, Colors | None]:
    earlier = _first_pictures(last.sample) if last else {}
    known = last.colors if last else {}
    return {key: follow(earlier.get(key), known.get(key), own) for key, own in _first_pictures(sample).items()}


def _first_pictures(sample: Sample) -> dict[str, Picture]:
    """One picture for each key, since the views of an image are normalised alike."""
    return {key: picture for _, key, picture in reversed(sample.find(Picture))}
