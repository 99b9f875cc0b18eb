"""For a plugin's own tests: `check_plugin` fails, with the reason, where a plugin breaks one of Stoker's promises."""

import dataclasses
import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from stoker.base import randomness
from stoker.base.info import Info
from stoker.engine.fetch import Fetcher
from stoker.engine.sampler import Job
from stoker.lightning.datamodule import DataModule
from stoker.media import Boxes, Image, Mask, Picture, Spatial, Video
from stoker.pipeline.pipeline import Pipeline
from stoker.pipeline.sample import Sample
from stoker.pipeline.transform import Transform
from stoker.sources.source import Source
from stoker.sources.splits import SPLITS
from stoker.tasks.check.inspection import digest

_SIZE = (96, 128)
_TOP, _LEFT, _BOTTOM, _RIGHT = 24, 36, 56, 76  # off-centre, so that each flip and turn moves it
_FRAMES = 8
_SLACK = 1  # pixels: resampling may blur an edge or round it


def check_plugin(
    plugin: Transform | DataModule,
    sample: Mapping[str, Any] | None = None,
    info: Mapping[str, Any] | None = None,
    draws: int = 16,
) -> None:
    """Test a step, or a datamodule with its pipelines. It raises `AssertionError` unless the plugin is:

    - Repeatable: its output depends on neither earlier calls nor the global generators.
    - Picklable: a copy, such as a spawned worker gets, gives the same output.
    - Aligned: masks and boxes still lie on the object that they marked.

    Args:
        plugin: A step or a datamodule.
        sample: What a step is tried on. By default it has an `image`, a mask called `label` and `boxes`.
        info: The facts that a step is set up with, such as `classes`.
        draws: How often a step is tried, or on how many samples of each split a datamodule is.
    """
    if isinstance(plugin, DataModule):
        fetchers = [plugin.fetcher(split) for split in SPLITS if plugin.has_split(split)]
        subjects = [f"The {fetcher.split} split of {type(plugin).__name__}" for fetcher in fetchers]
    elif isinstance(plugin, Transform):
        pipeline = Pipeline.of([plugin])
        pipeline.setup(Info(info or {}))
        fetchers = [Fetcher(_Copies(sample or _default_sample(), draws), pipeline, "train", seed=0)]
        subjects = [type(plugin).__name__]
    else:
        raise TypeError(f"check_plugin takes a stoker.Transform or stoker.DataModule object; got {plugin!r}")
    for subject, fetcher in zip(subjects, fetchers, strict=True):
        indices = np.linspace(0, len(fetcher.source) - 1, draws).astype(int).tolist()
        # Pairs, for steps that mix rows; of one sample, so that they stack whatever its size.
        jobs = [Job(epoch, (index, index)) for epoch, index in enumerate(indices)]
        try:
            _check_repeats(subject, fetcher, jobs)
        except KeyError as error:
            if isinstance(plugin, Transform) and sample is None:
                error.add_note("The default sample has image, label and boxes. Give another with sample={...}.")
            raise
        _check_alignment(subject, fetcher, draws)


class _Copies(Source):
    def __init__(self, sample: Mapping[str, Any], count: int) -> None:
        self._pickled = pickle.dumps(dict(sample))  # so that a step that works in place changes only its copy
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Mapping[str, Any]:
        return dict(pickle.loads(self._pickled))


def _default_sample() -> dict[str, Any]:
    rng = np.random.default_rng(0)
    return {
        "image": Image(rng.integers(256, size=(3, *_SIZE), dtype=np.uint8)),
        "label": Mask(rng.integers(4, size=_SIZE, dtype=np.uint8)),
        "boxes": Boxes(np.array([[_LEFT, _TOP, _RIGHT, _BOTTOM]], np.float32), _SIZE),
    }


def _check_repeats(subject: str, fetcher: Fetcher, jobs: Sequence[Job]) -> None:
    # As among threads, where only a source that draws has the global generators seeded.
    without_steps = dataclasses.replace(fetcher, pipeline=Pipeline([]))
    fetcher = dataclasses.replace(fetcher, seeds_globals=any(map(without_steps.draws_globally, jobs)))
    expected = _digests(fetcher, jobs, global_seed=0)
    if difference := _difference(_digests(fetcher, jobs[::-1], global_seed=1), expected):
        raise AssertionError(
            f"{subject} is not repeatable: {difference}\nDraw only from `rng`, keep no state between calls, "
            "and set `uses_global_rng = True` on a step that must use a global generator."
        )
    try:
        copy = pickle.loads(pickle.dumps(fetcher))
    except Exception as error:
        raise AssertionError(
            f"{subject} cannot be pickled for spawned workers: {error}\n"
            "Define classes at the top of a module, and hold no lambda, lock or open file."
        ) from error
    if difference := _difference(_digests(copy, jobs, global_seed=0), expected):
        raise AssertionError(f"{subject} gives other output once it has been pickled: {difference}")


def _digests(fetcher: Fetcher, jobs: Sequence[Job], global_seed: int) -> set[tuple[str, Job, bytes]]:
    """Of each key of each job's batch."""
    with randomness.global_generators(np.random.default_rng(global_seed)):
        return {(key, job, digest(value)) for job in jobs for key, value in fetcher(job, finish=True).batch.items()}


def _difference(left: set[tuple[str, Job, bytes]], right: set[tuple[str, Job, bytes]]) -> str:
    keys = sorted({key for key, _, _ in left ^ right})
    return f"batch[{keys[0]!r}] differs for the same seed, epoch and index." if keys else ""


def _check_alignment(subject: str, fetcher: Fetcher, draws: int) -> None:
    """Put an object in the picture twice, with its dark and bright halves swapped, and run both with the same draws.

    The outputs differ where the object went, whatever the steps did to its colours.
    """
    sample = fetcher.read(0)
    _check_sizes(f"{subject} starts with", sample)
    if not sample.find(Picture) or len(sample.find(Mask)) + len(sample.find(Boxes)) == 0:
        return
    scenes = [Fetcher(_Copies(_scene(sample, swapped), draws), fetcher.pipeline, "train", 0) for swapped in (0, 1)]
    outcomes = []
    for draw in range(draws):
        first, second = (_finished(scene, Job(0, (draw,))) for scene in scenes)
        for (holder, key, _), (other, _, _) in zip(first.find(Picture), second.find(Picture), strict=True):
            _check_sizes(f"{subject} leaves", holder)
            change = (holder[key].float() - other[key].float()).abs()
            outcomes.append((holder, key, change.reshape(-1, *change.shape[-2:]).amax(0)))
    threshold = max((float(change.max()) for _, _, change in outcomes), default=0) / 2
    for holder, key, change in outcomes:
        shown = change > threshold
        for name, marked in _marked(holder):
            near = torch.nn.functional.max_pool2d(marked[None].float(), 2 * _SLACK + 1, 1, _SLACK)[0] > 0
            if (stray := int((shown & ~near).sum())) > 0.01 * int(shown.sum()) + _SLACK:
                raise AssertionError(
                    f"{subject} is not aligned: {stray} of the object's {int(shown.sum())} pixels in {key!r} lie "
                    f"outside {name!r}.\nSubclass stoker.Geometric, or move masks and boxes with the picture."
                )


def _finished(fetcher: Fetcher, job: Job) -> Sample:
    return fetcher.pipeline.run("device", fetcher.batch(job), fetcher.seed, job.epoch, job.indices)


def _check_sizes(claim: str, sample: Sample) -> None:
    sizes = {key: value.size for holder, key, value in sample.find(Spatial) if holder is sample}  # type: ignore[type-abstract]
    if sample.find(Picture) and len(set(sizes.values())) > 1:
        raise AssertionError(f"{claim} pictures, masks or boxes that are not aligned, as their sizes differ: {sizes}")


def _scene(sample: Sample, swapped: int) -> dict[str, Any]:
    """The sample with the object in each of its pictures, marked by each of its masks and boxes."""
    mask = np.zeros(_SIZE, np.uint8)
    mask[_TOP:_BOTTOM, _LEFT:_RIGHT] = 1
    is_bright = (np.arange(_SIZE[1]) < (_LEFT + _RIGHT) // 2) ^ bool(swapped)
    plane = np.where(mask, np.where(is_bright, 208, 48), 128).astype(np.uint8)
    scene = {key: sample.raw(key) for key in sample}
    for key, value in scene.items():
        if isinstance(value, Picture):
            axes = (3, min(value.length, _FRAMES)) if isinstance(value, Video) else (3,)
            scene[key] = type(value)(np.broadcast_to(plane, (*axes, *_SIZE)).copy())
        elif isinstance(value, Mask):
            scene[key] = Mask(mask, value.void)
        elif isinstance(value, Boxes):
            corners = np.array([_LEFT, _TOP, _RIGHT, _BOTTOM], np.float32)
            scene[key] = Boxes(np.broadcast_to(corners, value.shape).copy(), _SIZE)
    return scene


def _marked(holder: Sample) -> Iterator[tuple[str, torch.Tensor]]:
    """The pixels [H,W] that each mask and each set of boxes gives the object."""
    for key in holder:
        value = holder.raw(key)
        if isinstance(value, Mask):
            yield key, (holder[key] != 0).reshape(-1, *value.size).any(0)
        elif isinstance(value, Boxes) and holder[key].numel():
            covered = torch.zeros(value.size, dtype=torch.bool)
            corners = holder[key].reshape(-1, 4).unique(dim=0).round().clamp(min=0).int()
            for left, top, right, bottom in corners.tolist():
                covered[top:bottom, left:right] = True
            yield key, covered
