"""Choosing a crop, and resizing it."""

import math
import random
from typing import Any, NamedTuple

import cv2
from numpy.typing import NDArray


class Crop(NamedTuple):
    top: int
    left: int
    height: int
    width: int
    is_flipped: bool

    def shrunk(self, factor: int) -> "Crop":
        return Crop(self.top // factor, self.left // factor, self.height // factor, self.width // factor, self[4])

    def write(self, pixels: NDArray[Any], out: NDArray[Any], interpolation: int = cv2.INTER_LINEAR) -> None:
        part = pixels[self.top : self.top + self.height, self.left : self.left + self.width]
        cv2.resize(part, (out.shape[1], out.shape[0]), out, interpolation=interpolation)
        if self.is_flipped:
            cv2.flip(out, 1, out)


def random_resized(height: int, width: int) -> Crop:
    """From 8% to all of the area, with sides from 3:4 to 4:3."""
    for _ in range(10):
        area, ratio = height * width * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if rows <= height and columns <= width:
            break
    else:
        rows, columns = min(height, width * 4 // 3), min(width, height * 4 // 3)
    return _anywhere(height, width, rows, columns)


def ucf101(height: int, width: int) -> Crop:
    """What a random crop of 112 would show after a resize to 171x128."""
    return _anywhere(height, width, round(height * 112 / 128), round(width * 112 / 171))


def _anywhere(height: int, width: int, rows: int, columns: int) -> Crop:
    top, left = random.randint(0, height - rows), random.randint(0, width - columns)
    return Crop(top, left, rows, columns, random.random() < 0.5)
