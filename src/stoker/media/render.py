"""Applying a window to pixels: one pass over each plane, written straight into the destination."""

import math
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from stoker.media.window import Axis, Window

_TIE = 1e-3  # a centre that falls on an edge takes the later pixel, as nearest-exact does
_WARPABLE = (np.uint8, np.uint16, np.int16, np.float32, np.float64)


def render(pixels: NDArray[Any], window: Window, out: NDArray[Any], nearest: bool = False) -> None:
    """Show `pixels` [..., h, w] through `window` in `out` [..., H, W]. Padding is left as it is."""
    rows, columns = window.y.visible, window.x.visible
    target = out[..., rows, columns]
    if target.size == 0:
        return
    y, x = _from(window.y, rows), _from(window.x, columns)
    if y.is_whole_pixels and x.is_whole_pixels:
        _copy(pixels, y, x, target)
    elif nearest and pixels.dtype not in _WARPABLE:
        target[...] = pixels.take(_centres(y), -2, mode="clip").take(_centres(x), -1, mode="clip")
    else:
        resample = Resampler(pixels.shape[-2:], y, x, nearest)
        for plane, destination in zip(planes(pixels), planes(target), strict=True):
            resample(plane, destination)


def planes(array: NDArray[Any]) -> Iterable[NDArray[Any]]:
    """Views of each [h, w] plane."""
    if array.ndim <= 3:
        return [array] if array.ndim == 2 else list(array)
    return [plane for part in array for plane in planes(part)]


class Resampler:
    """Bilinear or nearest sampling of planes of one shape.

    Bilinear sampling skips pixels when it shrinks by more than two, so such planes are averaged down first.
    """

    def __init__(self, shape: tuple[int, ...], y: Axis, x: Axis, nearest: bool = False) -> None:
        height, width = shape
        self._averaged = None
        if not nearest and max(abs(y.step), abs(x.step)) > 2:
            self._averaged = _averaged_length(width, x), _averaged_length(height, y)
        columns, rows = self._averaged or (width, height)
        across, down = columns / width, rows / height
        # OpenCV counts from pixel centres.
        shift = _TIE - 0.5 if nearest else -0.5
        self._matrix = np.array(
            [
                [x.step * across, 0, (x.start + x.step / 2) * across + shift],
                [0, y.step * down, (y.start + y.step / 2) * down + shift],
            ]
        )
        self._size = x.length, y.length
        self._flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_NEAREST if nearest else cv2.INTER_LINEAR)

    def __call__(self, plane: NDArray[Any], out: NDArray[Any]) -> None:
        if self._averaged:
            plane = cv2.resize(plane, self._averaged, interpolation=cv2.INTER_AREA)
        cv2.warpAffine(plane, self._matrix, self._size, out, self._flags, cv2.BORDER_REPLICATE)


def _averaged_length(length: int, axis: Axis) -> int:
    return math.ceil(length / math.ceil(abs(axis.step) / 2))


def _from(axis: Axis, visible: slice) -> Axis:
    length = visible.stop - visible.start
    return Axis(axis.start + axis.step * visible.start, axis.step, length, 0, length)


def _centres(axis: Axis) -> NDArray[np.intp]:
    return np.floor(axis.start + axis.step * (np.arange(axis.length) + 0.5) + _TIE).astype(np.intp)


def _span(axis: Axis) -> slice:
    first = round(axis.start) - (axis.length if axis.step < 0 else 0)
    return slice(first, first + axis.length)


def _copy(pixels: NDArray[Any], y: Axis, x: Axis, out: NDArray[Any]) -> None:
    region = pixels[..., _span(y), _span(x)][..., :: int(y.step), :]
    if x.step > 0 or out.dtype not in _WARPABLE:
        out[...] = region[..., :: int(x.step)]
        return
    # NumPy reverses a row byte by byte; copying it forwards and letting OpenCV turn it is much faster.
    out[...] = region
    for plane in [out.reshape(-1, x.length)] if out.flags.c_contiguous else planes(out):
        cv2.flip(plane, 1, plane)
