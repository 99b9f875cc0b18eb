"""The pixel pass without a compiler. It is the definition of what the kernel does, and gives the same bits.

The filter is a triangle that widens with the shrink: torchvision's and Pillow's antialiased bilinear.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from stoker.media.grid import PIXEL, Grid
from stoker.media.window import Size

Mixing = tuple[tuple[int, ...], ...]
"""For each of three channels, a factor for each input and then an offset, all with `MIX_BITS` binary places."""

MIX_BITS = 13
_ROWS_AT_ONCE = 10_000
_WEIGHT_BITS = 14
_SPARE_BITS = 7  # binary places that are kept between the two passes


class Plan(NamedTuple):
    """How to resample planes of one size."""

    spans: tuple[slice, slice]
    rows: Any
    columns: Any
    nearest: bool


def plan(size: Size, y: Grid, x: Grid, nearest: bool) -> Plan:
    (height, width), weigh = size, _nearest if nearest else _weights
    spans = y.span(height), x.span(width)
    rows, columns = (
        weigh(grid.moved(-span.start), span.stop - span.start) for grid, span in zip((y, x), spans, strict=True)
    )
    return Plan(spans, rows, columns, nearest)


def _centres(grid: Grid) -> NDArray[np.int64]:
    return grid.first + grid.step * np.arange(grid.length, dtype=np.int64)


def _nearest(grid: Grid, available: int) -> NDArray[np.int64]:
    return (_centres(grid) // PIXEL).clip(0, available - 1)


def _weights(grid: Grid, available: int) -> Any:
    """A sparse matrix [outputs, inputs]. Rounding the running sum makes each row add up to exactly one."""
    from scipy.sparse import csr_array  # slow to import, and not needed beside the kernel

    centres, reach = _centres(grid)[:, None], max(abs(grid.step), PIXEL)
    first = ((centres - reach + PIXEL // 2) // PIXEL).clip(0, available - 1)
    last = ((centres + reach - PIXEL // 2 - 1) // PIXEL).clip(0, available - 1)
    inputs = first + np.arange((last - first).max() + 1)
    used = inputs <= last
    nearness = (reach - np.abs(inputs * PIXEL + PIXEL // 2 - centres)).clip(1) * used
    sums = nearness.cumsum(1, np.float64)
    due = ((sums * ((2 << _WEIGHT_BITS) / sums[:, -1:])).astype(np.int32) + 1) >> 1
    weights = np.diff(due, prepend=0).astype(np.float32)
    return csr_array((weights[used], inputs[used], np.append(0, used.sum(1).cumsum())), (grid.length, available))


def resample(plan: Plan, pixels: NDArray[Any], out: NDArray[Any]) -> None:
    """`pixels` [..., h, w] of any type into `out` [..., H, W]."""
    region = pixels[..., *plan.spans]
    if plan.nearest:
        out[...] = region.take(plan.rows, -2).take(plan.columns, -1)
        return
    blend = _blend_bytes if pixels.dtype == np.uint8 else _blend_numbers
    for index in np.ndindex(out.shape[:-2]):
        out[index] = blend(plan, region[index])


def _blend_bytes(plan: Plan, plane: NDArray[np.uint8]) -> NDArray[Any]:
    shift = _WEIGHT_BITS - _SPARE_BITS
    lines = (plan.rows @ plane.astype(np.float32)).astype(np.int32)  # exact: the sums stay below 2**24
    lines = cv2.transpose((lines + (1 << shift - 1)) >> shift)
    shift = _WEIGHT_BITS + _SPARE_BITS
    sums = plan.columns.astype(np.int32) @ lines
    return np.asarray(cv2.transpose(((sums + (1 << shift - 1)) >> shift).astype(np.uint8)))


def _blend_numbers(plan: Plan, plane: NDArray[Any]) -> NDArray[Any]:
    """In the plane's own type, so that a picture comes out the same whichever others share its batch."""
    wide = np.result_type(plane.dtype, np.float32)
    lines = plan.rows @ (plane.astype(wide) / (1 << _WEIGHT_BITS))
    sampled: NDArray[Any] = (plan.columns @ (lines.T / (1 << _WEIGHT_BITS))).T
    return (sampled if plane.dtype.kind == "f" else np.rint(sampled)).astype(plane.dtype)


def copy(pixels: NDArray[Any], out: NDArray[Any], mirrored: bool) -> None:
    out[...] = pixels[..., ::-1] if mirrored else pixels


def mix(pixels: NDArray[np.uint8], mixing: Mixing) -> None:
    """Convert the colours of `pixels` [3, ..., h, w] in place."""
    for index in np.ndindex(pixels.shape[1:-2]):
        planes = pixels[:, *index]
        first, second, third = planes.astype(np.int32)
        for plane, (a, b, c, offset) in zip(planes, mixing, strict=True):
            plane[...] = ((a * first + b * second + c * third + offset) >> MIX_BITS).clip(0, 255)


def take(table: NDArray[Any], rows: NDArray[np.int64], out: NDArray[Any]) -> None:
    if not rows.size:
        return
    if rows.min() < 0:
        raise IndexError("a row is not in the table")
    # Gathering narrow rows and widening them while they are in the CPU's cache halves the time.
    step = max(_ROWS_AT_ONCE // rows[0].size, 1)
    for start in range(0, len(out), step):
        out[start : start + step] = table.take(rows[start : start + step], 0)
