"""A pipeline: named steps that run by stage, then in the order they were written."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, get_args

import torch

from stoker.base import activity, randomness
from stoker.base.errors import ConfigError, suggest
from stoker.base.info import Info
from stoker.config.instantiate import call, check_value, instantiate_nested, locate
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
    def build(cls, steps: Steps, where: str = "transforms") -> "Pipeline":
        named = steps if isinstance(steps, Mapping) else _named(steps)
        built = [Step(name, _transform(name, spec, f"{where}.{name}")) for name, spec in named.items()]
        for name, spec in named.items():
            for side in ("_before_", "_after_"):
                if isinstance(spec, Mapping) and spec.get(side) is not None:
                    _place(built, name, side, spec[side], f"{where}.{name}.{side}")
        return cls(built)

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


def _named(transforms: Sequence[Callable[..., Any]]) -> dict[str, Any]:
    # Registered names, so that objects draw exactly what the same steps draw from YAML.
    named: dict[str, Any] = {}
    for transform in transforms:
        name = registry.name_of(transform)
        named[f"{name}_{len(named)}" if name in named else name] = transform
    return named


def _transform(name: str, spec: Any, where: str) -> Transform:
    if callable(spec):
        return _adapted(spec)
    if not isinstance(spec, Mapping):
        raise ConfigError(
            f"{where}: got {spec!r}; expected the step's arguments. Write {{}} for none, "
            f"or remove the step with '~{where}'."
        )
    arguments = {
        key: instantiate_nested(value, f"{where}.{key}")
        for key, value in spec.items()
        if key not in ("_name_", "_target_", "_before_", "_after_", "_stage_")
    }
    named = spec.get("_name_", name)
    target = locate(spec["_target_"], where) if "_target_" in spec else registry.lookup(named, where)
    transform = _adapted(call(target, arguments, where))
    transform.stage = check_value(spec.get("_stage_", transform.stage), Stage, f"{where}._stage_")
    return transform


def _adapted(transform: Callable[..., Any]) -> Transform:
    if isinstance(transform, Transform):
        return transform
    from stoker.steps.foreign import Foreign

    return Foreign(transform)


def _place(steps: list[Step], name: str, side: str, anchor: str, where: str) -> None:
    by_name = {step.name: step for step in steps}
    moved = by_name.pop(name)
    if anchor not in by_name:
        raise ConfigError(f"{where}: this pipeline has no step {anchor!r}. {suggest(str(anchor), by_name)}")
    own, other = moved.transform.stage, by_name[anchor].transform.stage
    if own != other and (STAGES.index(own) < STAGES.index(other)) != (side == "_before_"):
        raise ConfigError(
            f"{where}: {name} is a {own} step and {anchor} a {other} step, and stages run in the order "
            f"{', '.join(STAGES)}. Give {name} _stage_: {other} if it can run there."
        )
    if own == other:
        steps.remove(moved)
        steps.insert(steps.index(by_name[anchor]) + (side == "_after_"), moved)
