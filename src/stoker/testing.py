"""For a plugin's own tests: `check_plugin` fails, with the reason, where a plugin breaks one of Stoker's promises."""

import dataclasses
import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from stoker.base import randomness
from stoker.base.info import Info
from stoker.lightning.datamodule import DataModule
from stoker.loading.delivery import Delivery
from stoker.loading.fetch import Fetcher
from stoker.loading.sampler import Job
from stoker.media.boxes import Boxes
from stoker.media.image import Image, Mask
from stoker.media.lazy import Spatial
from stoker.media.raster import Picture
from stoker.media.video import Video
from stoker.sources.source import Source
from stoker.sources.splits import SPLITS
from stoker.steps.pipeline import Pipeline
from stoker.steps.sample import Sample
from stoker.steps.transform import Transform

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
    """Raise `AssertionError` unless a step, or a datamodule with its pipelines, is sound in three ways.

    - Repeatable: its output depends on neither earlier calls nor the global generators.
    - Picklable: a copy, such as a spawned worker gets, gives the same output.
    - Aligned: masks and boxes still lie on the object that they marked.

    A step is set up with `info` and tried `draws` times on `sample`, which by default has an `image`, a mask called
    `label` and `boxes`. A datamodule is tried on that many samples of each split.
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
    fetcher = dataclasses.replace(fetcher, seeds_globals=any(map(fetcher.draws_globally, jobs)))
    expected = dict(_batches(fetcher, jobs, global_seed=0))
    for job, batch in _batches(fetcher, jobs[::-1], global_seed=1):
        if difference := _difference(batch, expected[job]):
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
    for job, batch in _batches(copy, jobs, global_seed=0):
        if difference := _difference(batch, expected[job]):
            raise AssertionError(f"{subject} gives other output once it has been pickled: {difference}")


def _batches(fetcher: Fetcher, jobs: Sequence[Job], global_seed: int) -> list[tuple[Job, dict[str, Any]]]:
    delivery = Delivery(fetcher, "cpu")
    with randomness.global_generators(np.random.default_rng(global_seed), torch.device("cpu")):
        return [(job, delivery.receive(delivery.send(fetcher(job)))) for job in jobs]


def _difference(left: Any, right: Any, where: str = "batch") -> str:
    if isinstance(left, torch.Tensor | np.ndarray):
        try:
            torch.testing.assert_close(left, right, rtol=0, atol=0, equal_nan=True)
        except AssertionError:
            return f"{where} differs for the same seed, epoch and index."
        return ""
    if isinstance(left, dict) and left.keys() == right.keys():
        differences = (_difference(left[key], right[key], f"{where}[{key!r}]") for key in left)
    elif isinstance(left, list | tuple) and len(left) == len(right):
        differences = (_difference(left[row], right[row], f"{where}[{row}]") for row in range(len(left)))
    else:
        is_same = not isinstance(left, dict | list | tuple) and left == right
        return "" if is_same else f"{where} differs for the same seed, epoch and index."
    return next(filter(None, differences), "")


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
            for left, top, right, bottom in (
                holder[key].reshape(-1, 4).unique(dim=0).round().clamp(min=0).int().tolist()
            ):
                covered[top:bottom, left:right] = True
            yield key, covered
