"""Where a window's pixels lie in the picture, in integers.

A part of a grid, or the same grid over a part of the picture, has exactly the same centres. So cropping before
or after resampling gives the same bits, and so do the cached and the uncached path.
"""

from typing import NamedTuple

from stoker.media.geometry.window import Axis

PIXEL = 1 << 32
_LONGEST_STEP = 1 << 28


class Grid(NamedTuple):
    """Output pixel i has its centre at `first + step * i` in the input, whose pixels are `PIXEL` wide."""

    first: int
    step: int
    length: int
    cubic: bool = False

    @classmethod
    def of(cls, axis: Axis, visible: slice, cubic: bool = False) -> "Grid":
        start, step = axis.start, axis.step
        first = round((start + step * (visible.start + 0.5)) * PIXEL)
        if abs(step) > _LONGEST_STEP:  # past any picture, so that at most one pixel is visible
            step = _LONGEST_STEP
        return cls(first, round(step * PIXEL), visible.stop - visible.start, cubic)

    @classmethod
    def over(cls, span: slice) -> "Grid":
        """These pixels as they are."""
        return cls(span.start * PIXEL + PIXEL // 2, PIXEL, span.stop - span.start)

    @classmethod
    def resizing(cls, available: int, length: int) -> "Grid":
        return cls.of(Axis(0, available / length, length, 0, length), slice(0, length))

    @property
    def is_whole_pixels(self) -> bool:
        return abs(self.step) == PIXEL and self.first % PIXEL == PIXEL // 2

    def then(self, crop: "Grid") -> "Grid":
        """The pixels of this grid that `crop`, which takes whole pixels, picks."""
        first = self.first + self.step * (crop.first // PIXEL)
        return Grid(first, self.step * (crop.step // PIXEL), crop.length, self.cubic)

    def moved(self, pixels: float) -> "Grid":
        return Grid(self.first + round(pixels * PIXEL), self.step, self.length, self.cubic)

    def reduced(self, factor: int) -> "Grid":
        """The same places in a picture whose pixels are `factor` times as large."""
        return Grid(self.first // factor, self.step // factor, self.length, self.cubic)

    def mirrored(self, available: int) -> "Grid":
        """The same pixels, counted from the input's other end."""
        return Grid(available * PIXEL - self.first, -self.step, self.length, self.cubic)

    def span(self, available: int) -> slice:
        """The input pixels that resampling reads."""
        first, step, length, cubic = self
        last, reach = first + step * (length - 1), (max(abs(step), PIXEL) << cubic) - PIXEL // 2
        if step < 0:
            first, last = last, first
        low, high = (first - reach) // PIXEL, (last + reach - 1) // PIXEL
        return slice(min(max(low, 0), available - 1), min(max(high, 0), available - 1) + 1)
