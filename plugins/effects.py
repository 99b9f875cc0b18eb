"""Single changes of colour or sharpness. Each is made on the bytes of the cropped picture, alike for a whole clip."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

import stoker
from stoker import Edit

from ._arguments import Probability, Range


@dataclass
class _Effect(stoker.Transform):
    p: Probability = 0.5
    per_row = True

    @abstractmethod
    def edit(self, rng: np.random.Generator) -> Edit: ...

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        return sample.edit(self.edit(rng)) if rng.random() < self.p else sample


@stoker.register("grayscale")
class Grayscale(_Effect):
    """With probability `p`, make all three channels grey.

    Args:
        p: The probability of changing a sample.
    """

    def edit(self, rng: np.random.Generator) -> Edit:
        return Edit.saturation(0)


@stoker.register("invert")
class Invert(_Effect):
    """With probability `p`, invert the colours.

    Args:
        p: The probability of changing a sample.
    """

    def edit(self, rng: np.random.Generator) -> Edit:
        return Edit.invert()


@stoker.register("equalize")
class Equalize(_Effect):
    """With probability `p`, flatten each channel's histogram.

    Args:
        p: The probability of changing a sample.
    """

    def edit(self, rng: np.random.Generator) -> Edit:
        return Edit.equalize()


@stoker.register("autocontrast")
class Autocontrast(_Effect):
    """With probability `p`, stretch each channel to reach from 0 to 255.

    Args:
        p: The probability of changing a sample.
    """

    def edit(self, rng: np.random.Generator) -> Edit:
        return Edit.autocontrast()


@stoker.register("solarize")
@dataclass
class Solarize(_Effect):
    """With probability `p`, invert the values from `threshold` on.

    Args:
        p: The probability of changing a sample.
        threshold: The lowest value to invert, of 0 to 255.
    """

    threshold: Annotated[int, Field(ge=0, le=256)] = 128

    def edit(self, rng: np.random.Generator) -> Edit:
        return Edit.solarize(self.threshold)


@stoker.register("posterize")
@dataclass
class Posterize(_Effect):
    """With probability `p`, keep the highest `bits` of each value.

    Args:
        p: The probability of changing a sample.
        bits: How many of the 8 to keep.
    """

    bits: Annotated[int, Field(ge=0, le=8)] = 4

    def edit(self, rng: np.random.Generator) -> Edit:
        return Edit.posterize(self.bits)


@stoker.register("sharpness")
@dataclass
class Sharpness(_Effect):
    """With probability `p`, sharpen by a `factor` above 1, or soften by one below.

    Args:
        p: The probability of changing a sample.
        factor: 0 blurs, 1 changes nothing, and 2 doubles the sharpness.
    """

    factor: NonNegativeFloat = 2

    def edit(self, rng: np.random.Generator) -> Edit:
        return Edit.sharpness(self.factor)


@stoker.register("gaussian_blur")
@dataclass
class GaussianBlur(_Effect):
    """With probability `p`, blur by a random `sigma` in pixels. The kernel has an odd `size`.

    Args:
        p: The probability of changing a sample.
        sigma: The smallest and the largest standard deviation.
        size: The kernel's width and height.
    """

    sigma: Range = (0.1, 2.0)
    size: PositiveInt = 9

    def __post_init__(self) -> None:
        if self.size % 2 == 0:
            raise ValueError(f"size is {self.size}; expected an odd number")

    def edit(self, rng: np.random.Generator) -> Edit:
        return Edit.blur(rng.uniform(*self.sigma), (self.size, self.size))
