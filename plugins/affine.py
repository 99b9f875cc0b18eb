"""Rotations, shears, shifts and changes of perspective, which images, videos, masks and boxes all follow."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

import stoker
from stoker import Projection, Size

from ._arguments import Colour, Interpolation, Probability, Range


@stoker.register("random_affine")
@dataclass
class RandomAffine(stoker.Geometric):
    """Rotate, shear, scale and shift about the centre, each by a random amount.

    Args:
        degrees: The largest rotation, either way.
        translate: The largest shift, as a share of the width and of the height.
        scale: The smallest and the largest factor.
        shear: The largest shear along x and along y, in degrees.
        p: The share of the samples to change.
        interpolation: For pictures. Masks take the nearest label.
        fill: The colour of what comes into view. Masks get void there.
    """

    degrees: Annotated[float, Field(ge=0, le=180)] = 0
    translate: tuple[Probability, Probability] = (0, 0)
    scale: Range = (1, 1)
    shear: tuple[Annotated[float, Field(ge=0, lt=90)], Annotated[float, Field(ge=0, lt=90)]] = (0, 0)
    p: Probability = 1
    interpolation: Interpolation = "bilinear"
    fill: Colour = 0

    def window(self, size: Size, rng: np.random.Generator) -> Projection | None:
        if rng.random() >= self.p:
            return None
        limits = self.degrees, self.translate[0] * size[1], self.translate[1] * size[0], *self.shear
        angle, right, down, along_x, along_y = (rng.uniform(-1, 1, 5) * limits).tolist()
        moves = angle, (round(right), round(down)), rng.uniform(*self.scale), (along_x, along_y)
        return Projection.affine(size, *moves, interpolation=self.interpolation, fill=self.fill)


@stoker.register("random_perspective")
@dataclass
class RandomPerspective(stoker.Geometric):
    """Pull each corner towards the centre by a random amount.

    Args:
        distortion: The largest share of the way to the centre.
        p: The share of the samples to change.
        interpolation: For pictures. Masks take the nearest label.
        fill: The colour of what comes into view. Masks get void there.
    """

    distortion: Annotated[float, Field(ge=0, lt=1)] = 0.5
    p: Probability = 0.5
    interpolation: Interpolation = "bilinear"
    fill: Colour = 0

    def window(self, size: Size, rng: np.random.Generator) -> Projection | None:
        if rng.random() >= self.p:
            return None
        corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * size[::-1]
        pulled = corners + (corners.mean(0) - corners) * rng.uniform(0, self.distortion, (4, 2))
        return Projection.perspective(size, corners, pulled, interpolation=self.interpolation, fill=self.fill)
