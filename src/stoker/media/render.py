"""Applying a window to pixels: one pass over each plane, written straight into the destination."""

import math
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from stoker.media.window import Axis, Window

_TIE = 1e-3  # a centre that falls on an edge takes the later pixel, as nearest-exact does
_OPENCV_TYPES = (np.uint8, np.uint16, np.float32)  # it refuses others, or places them only to 1/32 of a pixel
_BILINEAR = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR


def render(pixels: NDArray[Any], window: Window, out: NDArray[Any], nearest: bool = False) -> None:
    """Show `pixels` [..., h, w] through `window` in `out` [..., H, W]. Padding is left as it is."""
    rows, columns = window.y.visible, window.x.visible
    target = out[..., rows, columns]
    if target.size == 0:
        return
    y, x = _from(window.y, rows), _from(window.x, columns)
    if y.is_whole_pixels and x.is_whole_pixels:
        _copy(pixels, y, x, target)
    elif nearest:
        _pick(pixels, _centres(y), _centres(x), target)
    else:
        _interpolate(pixels, y, x, target)


def _suits_opencv(pixels: NDArray[Any], out: NDArray[Any]) -> bool:
    """Given an `out` of another type, OpenCV writes to a new array and says nothing."""
    return pixels.dtype == out.dtype and out.dtype in _OPENCV_TYPES


def _pick(pixels: NDArray[Any], rows: NDArray[np.intp], columns: NDArray[np.intp], out: NDArray[Any]) -> None:
    chosen = pixels.take(rows, -2, mode="clip")
    if not _suits_opencv(pixels, out):
        out[...] = chosen.take(columns, -1, mode="clip")
        return
    # Columns are picked as rows, which NumPy copies whole. That takes half the time of OpenCV's own sampling.
    for plane, destination in zip(planes(chosen), planes(out), strict=True):
        cv2.transpose(cv2.transpose(plane).take(columns, 0, mode="clip"), destination)


def _interpolate(pixels: NDArray[Any], y: Axis, x: Axis, out: NDArray[Any]) -> None:
    if _suits_opencv(pixels, out):
        resample = Resampler(pixels.shape[-2:], y, x)
        for plane, destination in zip(planes(pixels), planes(out), strict=True):
            resample(plane, destination)
        return
    # In its own type if possible, so that a picture comes out the same whichever others share its batch.
    own = pixels.dtype.newbyteorder("=")
    sampled = np.empty(out.shape, own if own in _OPENCV_TYPES else np.float32)
    _interpolate(pixels.astype(sampled.dtype, copy=False), y, x, sampled)
    if own.kind != "f":  # in float32, the largest int32 is rounded up and out of its range
        sampled = np.rint(sampled, dtype=np.float64).clip(None, float(pixels.max()))
    out[...] = sampled.astype(own)


def planes(array: NDArray[Any]) -> Iterable[NDArray[Any]]:
    """Views of each [h, w] plane."""
    if array.ndim <= 3:
        return [array] if array.ndim == 2 else list(array)
    return [plane for part in array for plane in planes(part)]


class Resampler:
    """Bilinear sampling of planes of one shape.

    It would skip pixels when it shrinks by more than two, so such planes are averaged down first.
    """

    def __init__(self, shape: tuple[int, ...], y: Axis, x: Axis) -> None:
        height, width = shape
        self._averaged = None
        if max(abs(y.step), abs(x.step)) > 2:
            self._averaged = _averaged_length(width, x), _averaged_length(height, y)
        columns, rows = self._averaged or (width, height)
        across, down = columns / width, rows / height
        # OpenCV counts from pixel centres.
        self._matrix = np.array(
            [
                [x.step * across, 0, (x.start + x.step / 2) * across - 0.5],
                [0, y.step * down, (y.start + y.step / 2) * down - 0.5],
            ]
        )
        self._size = x.length, y.length

    def __call__(self, plane: NDArray[Any], out: NDArray[Any]) -> None:
        if self._averaged:
            plane = cv2.resize(plane, self._averaged, interpolation=cv2.INTER_AREA)
        cv2.warpAffine(plane, self._matrix, self._size, out, _BILINEAR, cv2.BORDER_REPLICATE)


def _averaged_length(length: int, axis: Axis) -> int:
    return math.ceil(length / math.ceil(abs(axis.step) / 2))


def _from(axis: Axis, visible: slice) -> Axis:
    length = visible.stop - visible.start
    return Axis(axis.start + axis.step * visible.start, axis.step, length, 0, length)


def _centres(axis: Axis) -> NDArray[np.intp]:
    return (np.arange(0.5, axis.length) * axis.step + (axis.start + _TIE)).astype(np.intp)


def _span(axis: Axis) -> slice:
    first = round(axis.start) - (axis.length if axis.step < 0 else 0)
    return slice(first, first + axis.length)


def _copy(pixels: NDArray[Any], y: Axis, x: Axis, out: NDArray[Any]) -> None:
    region = pixels[..., _span(y), _span(x)][..., :: int(y.step), :]
    if x.step > 0 or out.dtype not in _OPENCV_TYPES:
        out[...] = region[..., :: int(x.step)]
        return
    # NumPy reverses a row byte by byte; copying it forwards and letting OpenCV turn it is much faster.
    out[...] = region
    for plane in [out.reshape(-1, x.length)] if out.flags.c_contiguous else planes(out):
        cv2.flip(plane, 1, plane)
