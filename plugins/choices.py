"""Steps that are made of other steps. In YAML, write those as a pipeline is written: each name with its arguments."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat, PositiveInt

import stoker

from ._arguments import Probability


@stoker.register("random_apply")
@dataclass
class RandomApply(stoker.Composite):
    """With probability `p`, run all of `steps`, and otherwise none.

    Args:
        steps: A list of sample steps, or in YAML each name with its arguments.
        p: The probability of running them.
    """

    p: Probability = 0.5

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        return self.run(self.parts, sample, rng) if rng.random() < self.p else sample


@stoker.register("random_choice")
@dataclass
class RandomChoice(stoker.Composite):
    """Run one of `steps`, chosen at random or in proportion to `weights`.

    Args:
        steps: A list of sample steps, or in YAML each name with its arguments.
        weights: One for each step. By default they are equal.
    """

    weights: Sequence[PositiveFloat] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        weights = np.array([1] * len(self.parts) if self.weights is None else self.weights, float)
        if not len(weights) == len(self.parts) > 0:
            raise ValueError(f"there are {len(self.parts)} steps and {len(weights)} weights; expected as many of each")
        self._shares = weights / weights.sum()

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        return self.run([self.parts[rng.choice(len(self.parts), p=self._shares)]], sample, rng)


@stoker.register("random_views")
@dataclass
class RandomViews(stoker.Composite):
    """Add `count` views of the picture `key`, each through `steps`, to the list `to`. They share one decode.

    The picture itself is dropped, unless `keep` leaves it for a later step.

    Args:
        steps: A list of sample steps, or in YAML each name with its arguments.
        count: How many views to make.
        key: The picture to make them of.
        to: The key of the list of views.
        keep: Leave the picture in the sample.
    """

    count: PositiveInt = 2
    key: str = "image"
    to: str = "views"
    keep: bool = False

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        picture = sample.raw(self.key)
        views = [self.run(self.parts, stoker.Sample({self.key: picture}), rng).raw(self.key) for _ in range(self.count)]
        earlier = sample.raw(self.to) if self.to in sample and self.to != self.key else []
        if not self.keep and self.to != self.key:
            del sample[self.key]
        sample[self.to] = [*earlier, *views]
        return sample
