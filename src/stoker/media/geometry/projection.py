"""Rotations, shears and changes of perspective: the geometry that a `Window` cannot hold."""

import math
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stoker.media.geometry.window import Fill, Size

Interpolation = Literal["nearest", "bilinear", "bicubic"]


class Projection(NamedTuple):
    """A rotation, shear or change of perspective of a picture. Make one with `affine` or `perspective`.

    Its pixels are Pillow's. Masks take the nearest label, and boxes become those that enclose their moved corners.

    Args:
        matrix: [3,3]. It takes x, y, 1 of a point in the result to the point of the picture that is shown there.
        size: The result's height and width.
        interpolation: `nearest`, `bilinear` or `bicubic`.
        fill: The colour of what lies outside the picture.
        soft_edges: Whether the picture blends into `fill`, as it does in torchvision's tensors.
    """

    matrix: NDArray[np.float64]
    size: Size
    interpolation: Interpolation = "bilinear"
    fill: Fill = 0
    soft_edges: bool = False

    @classmethod
    def affine(
        cls,
        size: Size,
        angle: float = 0,
        shift: tuple[float, float] = (0, 0),
        scale: float = 1,
        shear: tuple[float, float] = (0, 0),
        center: tuple[float, float] | None = None,
        **options: Any,
    ) -> Self:
        """Shear, turn and scale a picture about a centre, and then move it, as torchvision's `affine` does.

        Args:
            size: The picture's height and width.
            angle: Degrees clockwise.
            shift: Pixels to the right and down.
            scale: How much larger it becomes.
            shear: Degrees along x and along y.
            center: Its x and y. By default the picture's centre.
            **options: `interpolation`, `fill` and `soft_edges`.
        """
        x, y = (size[1] / 2, size[0] / 2) if center is None else center
        cos, sin = math.cos(math.radians(angle)) / scale, math.sin(math.radians(angle)) / scale
        across, down = (math.tan(math.radians(degrees)) for degrees in shear)
        c, d = down * cos - sin, down * sin + cos
        a, b = cos + across * c, sin + across * d
        left, top = x + shift[0], y + shift[1]
        return cls(
            np.array([[a, b, x - a * left - b * top], [c, d, y - c * left - d * top], [0, 0, 1]]), size, **options
        )

    @classmethod
    def perspective(cls, size: Size, points: ArrayLike, to: ArrayLike, **options: Any) -> Self:
        """Move four points of a picture to four others.

        Args:
            size: The picture's height and width.
            points: Four of x, y.
            to: Where each goes.
            **options: `interpolation`, `fill` and `soft_edges`.
        """
        rows = []
        for (u, v), (x, y) in zip(np.asarray(points), np.asarray(to), strict=True):
            rows += [(x, y, 1, 0, 0, 0, -u * x, -u * y), (0, 0, 0, x, y, 1, -v * x, -v * y)]
        terms = np.linalg.lstsq(np.array(rows, float), np.ravel(points))[0]
        return cls(np.append(terms, 1).reshape(3, 3), size, **options)

    def moved(self, points: NDArray[Any]) -> NDArray[np.float64]:
        """Where `points` [..., 2] of the picture, as x and y, lie in the result."""
        forward = np.linalg.inv(self.matrix)
        scaled = points @ forward[:, :2].T + forward[:, 2]
        return np.asarray(scaled[..., :2] / scaled[..., 2:])
