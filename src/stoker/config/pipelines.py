"""Pipelines from config: each step by its registered name or its `_target_`, at its stage and place."""

from collections.abc import Mapping
from typing import Any

from stoker.base.arguments import check_value
from stoker.base.errors import ConfigError, suggest
from stoker.config.instantiate import call, instantiate_nested, locate
from stoker.pipeline import registry
from stoker.pipeline.composite import Composite
from stoker.pipeline.pipeline import STAGES, Pipeline, Step, Steps, adapted, named
from stoker.pipeline.transform import Stage, Transform

_KEYWORDS = ("_name_", "_target_", "_before_", "_after_", "_stage_")


def build_pipeline(steps: Steps, where: str = "transforms") -> Pipeline:
    specs = {name: spec for name, spec in named(steps).items() if spec is not False}
    built = [Step(name, _transform(name, spec, f"{where}.{name}")) for name, spec in specs.items()]
    for name, spec in specs.items():
        for side in ("_before_", "_after_"):
            if isinstance(spec, Mapping) and spec.get(side) is not None:
                _place(built, name, side, spec[side], f"{where}.{name}.{side}")
    return Pipeline(built)


def _transform(name: str, spec: Any, where: str) -> Transform:
    if callable(spec):
        return adapted(spec)
    if not isinstance(spec, Mapping):
        raise ConfigError(
            f"{where}: got {spec!r}; expected the step's arguments. Write {{}} for none, "
            f"or remove the step with '~{where}'."
        )
    chosen = spec.get("_name_", name)
    target = locate(spec["_target_"], where) if "_target_" in spec else registry.lookup(chosen, where)
    arguments = {key: value for key, value in spec.items() if key not in _KEYWORDS}
    for key, value in arguments.items():
        if key == "steps" and isinstance(target, type) and issubclass(target, Composite):
            arguments[key] = dict(build_pipeline(value, f"{where}.steps").steps)
        else:
            arguments[key] = instantiate_nested(value, f"{where}.{key}")
    transform = adapted(call(target, arguments, where))
    if (stage := check_value(spec.get("_stage_", transform.stage), Stage, f"{where}._stage_")) != transform.stage:
        object.__setattr__(transform, "stage", stage)  # it may be a frozen dataclass
    return transform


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
