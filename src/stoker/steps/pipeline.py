"""A pipeline: named steps that run by stage, then in the order they were written."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, get_args

import torch

from stoker.base import activity, randomness
from stoker.base.info import Info
from stoker.steps import registry
from stoker.steps.sample import Sample
from stoker.steps.transform import Geometric, Stage, Transform

STAGES: tuple[Stage, ...] = get_args(Stage)
_CPU = torch.device("cpu")
_PROBED_SIZE, _PROBES = (480, 640), 20

Steps = Mapping[str, Any] | Sequence[Callable[..., Any]]
"""Transform objects, or a mapping from step name to an object or to its arguments."""


class Step(NamedTuple):
    name: str
    transform: Transform


class Pipeline:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.stages = {stage: [step for step in steps if step.transform.stage == stage] for stage in STAGES}

    @classmethod
    def of(cls, transforms: Steps) -> "Pipeline":
        return cls([Step(name, adapted(transform)) for name, transform in named(transforms).items()])

    @property
    def steps(self) -> list[Step]:
        return [step for stage in STAGES for step in self.stages[stage]]

    def setup(self, info: Info, measure: Callable[[str], Mapping[str, Any]] = lambda name: {}) -> None:
        for step in self.steps:
            for name in step.transform.needs:
                if name not in info:
                    info.update(measure(name))
            step.transform.setup(info)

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
        if (window := resize.window(_PROBED_SIZE, rng)) is None or not window.fixed:
            return None
        cropped = [crop.window(window.size, rng) for _ in range(_PROBES)]
        return (first, second) if all(later and later.pads for later in cropped) else None

    def run(
        self,
        stage: Stage,
        sample: Sample,
        seed: int,
        epoch: int,
        index: int | tuple[int, ...],
        device: torch.device = _CPU,
    ) -> Sample:
        """Apply one stage to a sample, or to the batch of the samples that `index` lists."""
        for name, transform in self.stages[stage]:
            activity.begin(name, index if isinstance(index, int) else activity.WHOLE_BATCH)
            draws = transform.draws or transform.uses_global_rng
            rng = randomness.generator(seed, epoch, index, name) if draws else randomness.WITHHELD
            if transform.uses_global_rng:
                with randomness.global_generators(rng, device):
                    result = transform(sample, rng)
            else:
                result = transform(sample, rng)
            sample = result if type(result) is Sample else _as_sample(result, sample, name)
        return sample

    def __str__(self) -> str:
        parts = (f"{stage}: {', '.join(step.name for step in steps)}" for stage, steps in self.stages.items() if steps)
        return " | ".join(parts) or "no steps"


def _as_sample(result: object, before: Sample, name: str) -> Sample:
    """A step may return a plain dict. Its images, masks and boxes keep the types they had."""
    if not isinstance(result, Mapping):
        raise TypeError(f"step {name!r} returned {type(result).__name__}; it must return the sample")
    sample = Sample({key: before.raw(key) for key in result if key in before})
    sample.update(result)
    return sample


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
    from stoker.steps.foreign import Foreign

    return Foreign(transform)
