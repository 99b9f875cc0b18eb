"""Changes of colour and sharpness, made in place on the bytes of a picture once it has been cropped.

Each is on average within one level of Pillow's. Where torchvision's tensors differ, `like_tensors` follows them.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from stoker.media import kernel
from stoker.media.numpy_kernel import MIX_BITS

Frame = NDArray[np.uint8]
"""[3,H,W], each plane contiguous."""

_LEVELS = np.arange(256, dtype=np.float32)
_LUMA = 0.299, 0.587, 0.114
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13
_SAME = np.array([[0, 0, 0], [0, 1, 0], [0, 0, 0]])


class Edit(NamedTuple):
    """A change of a picture's colours, for `Sample.edit`. Make one with a method below.

    In those, a `factor` of 1 changes nothing, and 0 takes all of that quality away. `like_tensors` rounds as
    torchvision does for tensors, and not as Pillow does.

    Args:
        change: Changes uint8 RGB planes [3,H,W] in place. A video calls it for each frame.
        table: The new value for each of the 256, if that is all that it does. Neighbouring tables become one.
    """

    change: Callable[[Frame], None]
    table: NDArray[np.uint8] | None = None

    @classmethod
    def lookup(cls, table: ArrayLike) -> Self:
        """Replace each value by its entry in a `table` of 256, rounded down."""
        entries = _as_table(table)
        return cls(functools.partial(kernel.look_up, table=entries), entries)

    @classmethod
    def brightness(cls, factor: float) -> Self:
        """Multiply each value by `factor`."""
        return cls.lookup(_LEVELS * np.float32(factor))

    @classmethod
    def invert(cls) -> Self:
        """Invert the colours, as in a negative."""
        return cls.solarize(0)

    @classmethod
    def solarize(cls, threshold: float) -> Self:
        """Invert the values from `threshold` on."""
        return cls.lookup(np.where(threshold > _LEVELS, _LEVELS, 255 - _LEVELS))

    @classmethod
    def posterize(cls, bits: int) -> Self:
        """Keep the highest `bits` of each value."""
        return cls.lookup(_LEVELS - _LEVELS % (256 >> min(max(bits, 0), 8)))

    @classmethod
    def contrast(cls, factor: float, like_tensors: bool = False) -> Self:
        """Multiply each value's distance from the mean grey by `factor`."""
        return cls(functools.partial(_contrast, factor, like_tensors))

    @classmethod
    def autocontrast(cls) -> Self:
        """Stretch each channel to reach from 0 to 255."""
        return cls(_autocontrast)

    @classmethod
    def equalize(cls) -> Self:
        """Flatten each channel's histogram."""
        return cls(_equalize)

    @classmethod
    def saturation(cls, factor: float, like_tensors: bool = False) -> Self:
        """Multiply each pixel's distance from its own grey by `factor`."""
        one = 1 << MIX_BITS
        red, _, blue = (round((1 - factor) * share * one) for share in _LUMA)
        own = round(factor * one)
        green = one - own - red - blue  # so that grey stays grey
        # Both libraries round the grey before they blend, Pillow to the nearest and tensors down. The blend is cut.
        offset = round((0.5 * (factor % 1 == 0) - 0.5002 * like_tensors * (1 - factor)) * one)
        mixing = (red + own, green, blue, offset), (red, green + own, blue, offset), (red, green, blue + own, offset)
        return cls(functools.partial(kernel.mix, mixing=mixing))

    @classmethod
    def hue(cls, turns: float, like_tensors: bool = False) -> Self:
        """Turn the colour circle by -0.5 to 0.5 `turns`. Pillow's circle has 256 steps."""
        shift = turns % 1 * 6 if like_tensors else int(turns * 255) % 256
        return cls(functools.partial(kernel.turn_hue, shift=shift, in_steps=not like_tensors))

    @classmethod
    def sharpness(cls, factor: float) -> Self:
        """Multiply each pixel's distance from its smoothed value by `factor`."""
        weights = (factor * _SAME + (1 - factor) * _SMOOTH).astype(np.float32)
        return cls(functools.partial(_sharpen, weights, -0.49 * (factor % 1 > 0)))  # a fraction is rounded down

    @classmethod
    def blur(cls, sigma: float, size: tuple[int, int]) -> Self:
        """A Gaussian blur of `sigma` pixels, which is cut off at an odd width and height `size`."""
        widest = 2 * math.ceil(3.5 * sigma) + 1  # no weight beyond it would change a byte
        across, down = (_gaussian(sigma, min(side, widest)) for side in size)
        return cls(functools.partial(_blur, across, down))

    def after(self, earlier: tuple["Edit", ...]) -> tuple["Edit", ...]:
        if earlier and self.table is not None and earlier[-1].table is not None:
            return *earlier[:-1], Edit.lookup(self.table[earlier[-1].table])
        return *earlier, self


def _as_table(values: ArrayLike) -> NDArray[np.uint8]:
    table: NDArray[Any] = np.minimum(np.maximum(values, 0), 255)
    return table.astype(np.uint8)


def _contrast(factor: float, like_tensors: bool, frame: Frame) -> None:
    mean = sum(share * cv2.mean(plane)[0] for share, plane in zip(_LUMA, frame, strict=True))
    grey = np.float32(mean - 0.5 if like_tensors else int(mean + 0.5))  # tensors round each grey down
    kernel.look_up(frame, _as_table(grey + np.float32(factor) * (_LEVELS - grey)))


def _autocontrast(frame: Frame) -> None:
    for plane in frame:
        low, high = int(plane.min()), int(plane.max())
        if 0 < high - low < 255:
            scale = 255 / (high - low)
            kernel.look_up(plane, _as_table(np.arange(256) * scale - low * scale))


def _equalize(frame: Frame) -> None:
    for plane in frame:
        counts = cv2.calcHist([plane], [0], None, [256], [0, 256]).ravel().astype(np.int64)
        if step := (plane.size - counts[np.flatnonzero(counts)[-1]]) // 255:
            kernel.look_up(plane, _as_table((counts.cumsum() - counts + step // 2) // step))


def _sharpen(weights: NDArray[np.float32], bias: float, frame: Frame) -> None:
    for plane in frame:  # the outermost pixels stay
        plane[1:-1, 1:-1] = cv2.filter2D(plane, -1, weights, delta=bias)[1:-1, 1:-1]


@functools.lru_cache(maxsize=2)
def _gaussian(sigma: float, size: int) -> NDArray[np.float32]:
    """In 256ths, so that float32 holds each sum exactly and all processors agree."""
    sums: NDArray[np.float32] = np.rint(cv2.getGaussianKernel(size, sigma).cumsum() * 256, dtype=np.float32) / 256
    sums[1:] -= sums[:-1]
    return sums


def _blur(across: NDArray[np.float32], down: NDArray[np.float32], frame: Frame) -> None:
    for plane in frame:  # `GaussianBlur` takes three times as long
        cv2.sepFilter2D(plane, -1, across, down, plane)
