"""The base class of steps that are made of other steps."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker.base.info import Info
from stoker.pipeline import convert
from stoker.pipeline.pipeline import adapted, named
from stoker.pipeline.sample import Sample
from stoker.pipeline.transform import Transform


@dataclass
class Composite(Transform):
    """The base class of a step that holds other steps. Define `__call__`, and pass those that it chooses to `run`.

    Args:
        steps: Sample steps: a list of objects, or in YAML each name with its arguments, as in a pipeline.
    """

    steps: Any
    per_row = True

    def __post_init__(self) -> None:
        self.parts = [adapted(step) for step in named(self.steps).values()]
        """The steps, in their order."""
        if late := [step for step in self.parts if step.stage != "sample"]:
            raise ValueError(f"{type(late[0]).__name__} is a {late[0].stage} step, so it must stand by itself")
        self.uses_global_rng = any(step.uses_global_rng for step in self.parts)
        self.needs = tuple(name for step in self.parts for name in step.needs)

    def setup(self, info: Info) -> None:
        for step in self.parts:
            step.setup(info)

    def run(self, parts: Iterable[Transform], sample: Sample, rng: np.random.Generator) -> Sample:
        """Put a sample through some steps, and return it.

        Args:
            parts: Some of `self.parts`, in the order to run them.
            sample: The sample.
            rng: The generator, which the steps use in turn.
        """
        for step in parts:
            sample = convert.from_step(step(sample, rng), sample)
        return sample
