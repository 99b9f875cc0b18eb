"""Windows: any chain of resizes, crops, pads and flips as one mapping.

Coordinates lie on pixel edges: pixel i covers [i, i + 1). They stay fractional, because rounding a window to
whole pixels moves the picture against its masks and boxes.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Size = tuple[int, int]
"""A height and a width."""

Fill = float | tuple[float, ...]


class Axis(NamedTuple):
    """Output position x shows input position `start + step * x`. Outside `low`..`high` lies padding."""

    start: float
    step: float
    length: int
    low: float
    high: float

    @classmethod
    def showing(cls, available: int, start: float, extent: float, length: int) -> "Axis":
        step = extent / length
        low, high = _clipped(-start / step, (available - start) / step, 0.0, length)
        return cls(start, step, length, low, high)

    def then(self, later: "Axis") -> "Axis":
        start, step, length, first, last = later
        low, high = _clipped((self.low - start) / step, (self.high - start) / step, first, last)
        return Axis(self.start + self.step * start, self.step * step, length, low, high)

    @property
    def visible(self) -> slice:
        """The output pixels whose centres show the input."""
        return slice(math.ceil(self.low - 0.5), math.ceil(self.high - 0.5))

    @property
    def is_whole_pixels(self) -> bool:
        return abs(self.step) == 1 and self.start == round(self.start)


def _clipped(one: float, other: float, first: float, last: float) -> tuple[float, float]:
    """Two ends in order, within `first`..`last`. It runs ten times a sample, so it avoids calling min and max."""
    low, high = (one, other) if one < other else (other, one)
    return (
        first if low < first else last if low > last else low,
        first if high < first else last if high > last else high,
    )


class Window(NamedTuple):
    """A crop, resize, pad or flip of a picture, or any chain of them. Make one with `resize`, `crop` or `flip`.

    Args:
        y: Which rows of the picture the result shows.
        x: Which columns.
        fill: The colour of padding.
        fixed: Whether it is a resize that is the same in every epoch.
        cubic: Whether pictures are sampled bicubically, and not bilinearly.
        separate: Whether the geometry before it is rendered first, and not joined with it into one pass.
    """

    y: Axis
    x: Axis
    fill: Fill = 0
    """The colour of padding in images and videos. Masks are padded with their void label."""
    fixed: bool = False
    """A resize that is the same in every epoch. When it comes first, the cache keeps its result."""
    cubic: bool = False
    separate: bool = False

    @classmethod
    def resize(cls, size: Size, to: Size, fixed: bool = False) -> Self:
        """The window that resizes a whole picture.

        Args:
            size: The picture's height and width.
            to: The result's height and width.
            fixed: Set it if `to` is the same in every epoch, so that the cache may keep the result.
        """
        (height, width), (rows, columns) = size, to
        y, x = Axis(0.0, height / rows, rows, 0.0, rows), Axis(0.0, width / columns, columns, 0.0, columns)
        return cls(y, x, 0, fixed)

    @classmethod
    def crop(
        cls,
        size: Size,
        top: float,
        left: float,
        height: float,
        width: float,
        to: Size | None = None,
        fill: Fill = 0,
    ) -> Self:
        """The window that cuts out a rectangle. Whatever of it lies outside the picture is padding.

        Args:
            size: The picture's height and width.
            top: The rectangle's upper edge, in pixels. Like the next three, it may be a fraction.
            left: Its left edge.
            height: Its height.
            width: Its width.
            to: A height and width to resize it to.
            fill: The colour of padding: one number, or one for each channel.
        """
        rows, columns = to or (round(height), round(width))
        return cls(Axis.showing(size[0], top, height, rows), Axis.showing(size[1], left, width, columns), fill)

    @classmethod
    def flip(cls, size: Size, vertical: bool = False) -> Self:
        """The window that mirrors a picture.

        Args:
            size: The picture's height and width.
            vertical: Swap top and bottom, and not left and right.
        """
        height, width = size
        if vertical:
            return cls.crop(size, height, 0, -height, width, to=size)
        return cls.crop(size, 0, width, height, -width, to=size)

    def then(self, later: "Window") -> "Window":
        """One window with the effect of two.

        Args:
            later: A window over this one's result.
        """
        fill = later.fill if later.pads else self.fill
        return Window(self.y.then(later.y), self.x.then(later.x), fill, False, self.cubic or later.cubic)

    def moved(self, points: NDArray[Any]) -> NDArray[np.float64]:
        """Where `points` [..., 2] of the picture, as x and y, lie in the result."""
        return np.asarray((points - (self.x.start, self.y.start)) / (self.x.step, self.y.step))

    @property
    def size(self) -> Size:
        """The height and width of the result."""
        return self.y.length, self.x.length

    @property
    def pads(self) -> bool:
        """Whether any of the result lies outside the picture."""
        y, x = self.y, self.x
        return y.low > 0.5 or x.low > 0.5 or y.high <= y.length - 0.5 or x.high <= x.length - 0.5

    @property
    def only_picks_pixels(self) -> bool:
        """Whether it only crops and flips, with nothing to interpolate and no padding."""
        return self.y.is_whole_pixels and self.x.is_whole_pixels and not self.pads

    @property
    def mirrors(self) -> bool:
        """Whether left and right are swapped."""
        return self.x.step < 0
