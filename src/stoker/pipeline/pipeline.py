"""A pipeline: named steps that run by stage, then in the order they were written."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, get_args

import torch

from stoker.base import activity, randomness
from stoker.base.errors import ConfigError
from stoker.base.info import Info
from stoker.media import Window
from stoker.pipeline import convert, registry
from stoker.pipeline.collate import collate, split_rows
from stoker.pipeline.sample import Sample
from stoker.pipeline.transform import Geometric, Stage, Transform

STAGES: tuple[Stage, ...] = get_args(Stage)
_CPU = torch.device("cpu")
_PROBED_SIZE, _PROBES = (480, 640), 20

Steps = Mapping[str, Any] | Sequence[Callable[..., Any]]
"""Transform objects, or a mapping from step name to an object or to its arguments."""

Rows = int | tuple[int, ...]
"""A number for one sample, or one for each sample of a batch."""


class Step(NamedTuple):
    name: str
    transform: Transform

    def apply(self, sample: Sample, seed: int, epoch: int, index: Rows, device: torch.device, repeat: Rows) -> Sample:
        name, transform = self
        draws = transform.draws or transform.uses_global_rng
        rng = randomness.step_generator(seed, epoch, index, name, repeat) if draws else randomness.NO_DRAWS
        if transform.uses_global_rng:
            with randomness.global_generators(rng, device):
                result = transform(sample, rng)
        elif draws and isinstance(index, tuple) and type(transform).stage == "sample":
            unused = rng.bit_generator.state
            result = transform(sample, rng)
            if rng.bit_generator.state != unused and not randomness.gave_row_generators(rng):
                raise ConfigError(
                    f"{name} was written as a sample step, but runs on whole batches, where all rows would share its "
                    "draws. Set per_row = True on its class, or declare its stage there if it is meant to mix rows."
                )
        else:
            result = transform(sample, rng)
        if type(result) is Sample and type(transform).__call__ is Geometric.__call__:
            return result
        if not isinstance(result, Mapping):
            raise TypeError(f"step {name!r} returned {type(result).__name__}; it must return the sample")
        return convert.from_step(result, sample)


class Pipeline:
    """Steps by their stage. `run` applies one stage."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.stages = {stage: [step for step in steps if step.transform.stage == stage] for stage in STAGES}

    @classmethod
    def of(cls, transforms: Steps) -> "Pipeline":
        """Objects have no `_stage_`, so a v2 transform runs no earlier than the steps that are written before it."""
        steps = [Step(name, adapted(transform)) for name, transform in named(transforms).items()]
        for position, (_, transform) in enumerate(steps, 1):
            if getattr(transform, "is_v2", False):
                transform.stage = max((step.transform.stage for step in steps[:position]), key=STAGES.index)
        return cls(steps)

    @property
    def steps(self) -> list[Step]:
        return [step for stage in STAGES for step in self.stages[stage]]

    def setup(self, info: Info, measure: Callable[[str], Mapping[str, Any]] = lambda name: {}) -> None:
        for step in self.steps:
            for name in step.transform.needs:
                if name not in info:
                    info.update(measure(name))
            step.transform.setup(info)

    @property
    def starts_with_geometry(self) -> bool:
        return bool(self.steps) and isinstance(self.steps[0].transform, Geometric)

    def drawing_globally(self, *stages: Stage) -> list[str]:
        """The steps of `stages` that need the global generators to themselves."""
        return [step.name for stage in stages for step in self.stages[stage] if step.transform.uses_global_rng]

    def encodes_unlike(self, other: "Pipeline") -> list[str]:
        """The steps with `encodes` that only one of the two pipelines has."""
        own, theirs = ([step for step in side.steps if step.transform.encodes] for side in (self, other))
        return sorted({step.name for step in own + theirs if (step in own) != (step in theirs)})

    def crops_beyond_its_resize(self) -> tuple[Step, Step] | None:
        """A leading resize and the step after it, if that one must pad: a sign that only one size was changed."""
        pair = [(step, step.transform) for step in self.stages["sample"] if isinstance(step.transform, Geometric)][:2]
        if len(pair) < 2:
            return None
        ((first, resize), (second, crop)), rng = pair, randomness.generator("probe")
        if not isinstance(window := resize.window(_PROBED_SIZE, rng), Window) or not window.fixed:
            return None
        cropped = [crop.window(window.size, rng) for _ in range(_PROBES)]
        return (first, second) if all(isinstance(later, Window) and later.pads for later in cropped) else None

    def run(
        self,
        stage: Stage,
        sample: Sample,
        seed: int,
        epoch: int,
        index: Rows,
        device: torch.device = _CPU,
        repeat: Rows = 0,
    ) -> Sample:
        """Apply one stage to a sample, or to the batch of the samples that `index` lists.

        `repeat` says how often the epoch has drawn each before.
        """
        for step in self.stages[stage]:
            activity.begin(step.name, index if isinstance(index, int) else activity.WHOLE_BATCH)
            if isinstance(index, int) or not step.transform.per_row:
                sample = step.apply(sample, seed, epoch, index, device, repeat)
                continue
            is_away = isinstance(step.transform, Geometric) and device != _CPU  # windows are rendered on the CPU
            rows = split_rows(sample.map_tensors(torch.Tensor.cpu) if is_away else sample, len(index))
            keys = zip(rows, index, repeat if isinstance(repeat, tuple) and repeat else [0] * len(index), strict=True)
            done = [step.apply(Sample(row), seed, epoch, own, device, again) for row, own, again in keys]
            sample = _rejoined(sample, rows, done, index)
            if device != _CPU:
                sample = sample.map_tensors(lambda tensor: tensor.to(device))
        return sample

    def __str__(self) -> str:
        names = {stage: ", ".join(step.name for step in steps) for stage, steps in self.stages.items()}
        sample, batch, device = (f"{stage}: {own}" * bool(own) for stage, own in names.items())
        return " | ".join(filter(None, ["read", sample, "collate", batch, "decode", device]))


def _rejoined(batch: Sample, rows: list[Sample], done: list[Sample], indices: tuple[int, ...]) -> Sample:
    """Whatever no row changed stays as it was in `batch`."""
    pairs = list(zip(rows, done, strict=True))
    kept = [key for key in batch if all(key in new and new.raw(key) is old.raw(key) for old, new in pairs)]
    changes = [row.with_values({key: value for key, value in row.raw_items() if key not in kept}) for row in done]
    joined = collate(changes, indices)
    return batch.with_values({key: (batch if key in kept else joined).raw(key) for key in done[0]})


def named(transforms: Steps) -> Mapping[str, Any]:
    """Objects get their registered names, so that they draw exactly what the same steps draw from YAML."""
    if isinstance(transforms, Mapping):
        return transforms
    by_name: dict[str, Any] = {}
    for transform in transforms:
        name = registry.name_of(transform)
        by_name[f"{name}_{len(by_name)}" if name in by_name else name] = transform
    return by_name


def adapted(transform: Callable[..., Any]) -> Transform:
    if isinstance(transform, Transform):
        return transform
    if any(kind.__module__.startswith("albumentations.") for kind in type(transform).__mro__):
        from stoker.pipeline.albumentations_adapter import AlbumentationsAdapter

        return AlbumentationsAdapter(transform)
    from stoker.pipeline.torchvision_adapter import TorchvisionAdapter

    return TorchvisionAdapter(transform)
