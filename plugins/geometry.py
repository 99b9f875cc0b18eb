"""Resizes, crops and flips. Each only chooses a window, which images, videos, masks and boxes all follow."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

import stoker
from stoker import Size, Window

from ._arguments import Probability, Range, Sides, sides

Filter = Literal["bilinear", "bicubic"]

_CROP_TRIES = 10


@stoker.register("resize")
@dataclass
class Resize(stoker.Geometric):
    """Resize to [height, width], or with one number make the short side that long.

    Args:
        size: The [height, width], or the length of the short side.
        interpolation: How pictures are resampled. Masks take the nearest label.
    """

    size: Sides
    interpolation: Filter = "bilinear"
    draws = False

    def window(self, size: Size, rng: np.random.Generator) -> Window | None:
        to = sides(self.size)
        if isinstance(self.size, int):
            to = (size[0] * self.size // min(size), size[1] * self.size // min(size))
        return Window.resize(size, to, fixed=True)._replace(cubic=self.interpolation == "bicubic")


@stoker.register("random_crop")
@dataclass
class RandomCrop(stoker.Geometric):
    """Crop at a random place. A smaller picture is padded with `fill`, and its masks with void.

    Args:
        size: The result's [height, width], or one number for a square.
        fill: The value of the padding, or its [red, green, blue].
    """

    size: Sides
    fill: float | tuple[float, float, float] = 0

    def window(self, size: Size, rng: np.random.Generator) -> Window:
        crop = sides(self.size)
        top, left = (_random_offset(have - want, rng) for have, want in zip(size, crop, strict=True))
        return Window.crop(size, top, left, *crop, fill=self.fill)


def _random_offset(spare: int, rng: np.random.Generator) -> int:
    return min(spare, 0) + int(rng.random() * (abs(spare) + 1))


@stoker.register("center_crop")
@dataclass
class CenterCrop(stoker.Geometric):
    """Crop the centre, rounding the offsets down. A smaller picture is padded with `fill`.

    Args:
        size: The result's [height, width], or one number for a square.
        fill: The value of the padding, or its [red, green, blue].
    """

    size: Sides
    fill: float | tuple[float, float, float] = 0
    draws = False

    def window(self, size: Size, rng: np.random.Generator) -> Window:
        height, width = sides(self.size)
        top, left = int((size[0] - height) / 2), int((size[1] - width) / 2)
        return Window.crop(size, top, left, height, width, fill=self.fill)


@stoker.register("random_resized_crop")
@dataclass
class RandomResizedCrop(stoker.Geometric):
    """Crop a random share (`scale`) of the area with a random width-to-height `ratio`, and resize it.

    Args:
        size: The result's [height, width], or one number for a square.
        scale: The smallest and the largest share of the picture's area.
        ratio: The smallest and the largest width over height.
        interpolation: How pictures are resampled. Masks take the nearest label.
    """

    size: Sides
    scale: Range = (0.08, 1.0)
    ratio: Range = (3 / 4, 4 / 3)
    interpolation: Filter = "bilinear"

    def window(self, size: Size, rng: np.random.Generator) -> Window:
        for _ in range(_CROP_TRIES):
            area = size[0] * size[1] * rng.uniform(*self.scale)
            ratio = math.exp(rng.uniform(math.log(self.ratio[0]), math.log(self.ratio[1])))
            height, width = math.sqrt(area / ratio), math.sqrt(area * ratio)
            if height <= size[0] and width <= size[1]:
                break
        else:  # the largest crop of an allowed ratio
            height, width = min(size[0], size[1] / self.ratio[0]), min(size[1], size[0] * self.ratio[1])
        top, left = rng.random() * (size[0] - height), rng.random() * (size[1] - width)
        window = Window.crop(size, top, left, height, width, to=sides(self.size))
        return window._replace(cubic=True) if self.interpolation == "bicubic" else window


@stoker.register("random_stretch")
@dataclass
class RandomStretch(stoker.Geometric):
    """Scale the height and the width by independent random factors.

    Args:
        scale: The smallest and the largest factor.
    """

    scale: Range = (0.5, 1.5)

    def window(self, size: Size, rng: np.random.Generator) -> Window:
        low, high = self.scale
        height, width = (max(round(side * (low + (high - low) * rng.random())), 1) for side in size)
        return Window.resize(size, (height, width))


@stoker.register("hflip")
@dataclass
class HorizontalFlip(stoker.Geometric):
    """Mirror left and right with probability `p`.

    Args:
        p: The probability of changing a sample.
    """

    p: Probability = 0.5

    def window(self, size: Size, rng: np.random.Generator) -> Window | None:
        return Window.flip(size) if rng.random() < self.p else None


@stoker.register("vflip")
@dataclass
class VerticalFlip(stoker.Geometric):
    """Mirror top and bottom with probability `p`.

    Args:
        p: The probability of changing a sample.
    """

    p: Probability = 0.5

    def window(self, size: Size, rng: np.random.Generator) -> Window | None:
        return Window.flip(size, vertical=True) if rng.random() < self.p else None
