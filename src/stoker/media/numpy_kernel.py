"""The kernel in NumPy, for where there is no compiler. It defines what the C code does, and gives the same bits.

The filter is a triangle or a cubic that widens with the shrink: torchvision's and Pillow's antialiased ones.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from stoker.media.geometry.grid import PIXEL, Grid
from stoker.media.geometry.window import Size

Mixing = tuple[tuple[int, ...], ...]
"""For each of three channels, a factor for each input and then an offset, all with `MIX_BITS` binary places."""

MIX_BITS = 13
BORDER = 2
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

    centres, reach = _centres(grid)[:, None], max(abs(grid.step), PIXEL) << grid.cubic
    first = ((centres - reach + PIXEL // 2) // PIXEL).clip(0, available - 1)
    last = ((centres + reach - PIXEL // 2 - 1) // PIXEL).clip(0, available - 1)
    inputs = first + np.arange((last - first).max() + 1)
    used = inputs <= last
    nearness = (reach - np.abs(inputs * PIXEL + PIXEL // 2 - centres)).clip(1).astype(np.float64)
    if grid.cubic:
        t = 2 - nearness * (2 / reach)
        nearness = np.where(t < 1, (1.5 * t - 2.5) * t * t + 1, ((2.5 - 0.5 * t) * t - 4) * t + 2)
        nearness[(first == last)[:, 0]] = 1
    sums = (nearness * used).cumsum(1)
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
    lines = cv2.transpose(((lines + (1 << shift - 1)) >> shift).clip(max=2**15 - 1))
    shift = _WEIGHT_BITS + _SPARE_BITS
    sums = plan.columns.astype(np.int32) @ lines
    return np.asarray(cv2.transpose(((sums + (1 << shift - 1)) >> shift).clip(0, 255).astype(np.uint8)))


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


def look_up(pixels: NDArray[np.uint8], table: NDArray[np.uint8]) -> None:
    """Replace each of `pixels` [..., h, w] by its entry in a `table` of 256."""
    for index in np.ndindex(pixels.shape[:-2]):
        pixels[index] = cv2.LUT(pixels[index], table)


def turn_hue(pixels: NDArray[np.uint8], shift: float, in_steps: bool) -> None:
    """Turn the colours of `pixels` [3,h,w] in place: by sixths of the circle, or as Pillow does by its 256 steps."""
    r, g, b = planes = pixels.astype(np.float32)
    high = planes.max(0)
    chroma = high - planes.min(0)
    scaled = np.where(high == r, g - b, np.where(high == g, b - r + 2 * chroma, r - g + 4 * chroma))
    scaled += 6 * chroma * (scaled < 0)
    sixths = scaled / chroma.clip(1) + shift
    if in_steps:
        sixths = (np.trunc(scaled * 42.5 / chroma.clip(1)) + shift) % 256 * (np.float32(6) / 255)
        chroma = np.trunc(chroma * 255 / high.clip(1)) * high * (np.float32(1) / 255)
    for plane, start in zip(pixels, (5, 3, 1), strict=True):
        place = (sixths % 6 + start) % 6
        plane[...] = high - chroma * np.minimum(place, 4 - place).clip(0, 1) + (0.5 if in_steps else 0.25)


def project(pixels: NDArray[Any], out: NDArray[Any], matrix: list[float], taps: int, reach: float, fills: Any) -> None:
    """Sample planes [N,h,w] that have a `BORDER` with Pillow's filters of 1, 2 or 4 `taps`, in float32.

    A point that lies further outside the picture than `reach` gets its plane's fill.
    """
    m, (height, width) = np.array(matrix, np.float32), np.subtract(pixels.shape[1:], 2 * BORDER).tolist()
    row, column = np.indices(out.shape[1:], np.float32) + 0.5
    with np.errstate(all="ignore"):
        u, v, depth = (a * column + (b * row + c) for a, b, c in m.reshape(3, 3))
        u, v = u / depth, v / depth
    inside = (u >= -reach) & (u < width + reach) & (v >= -reach) & (v < height + reach)
    (left, across), (top, down) = (
        _taps(np.where(inside, u, 0), width, taps),
        _taps(np.where(inside, v, 0), height, taps),
    )
    for plane, target, fill in zip(pixels, out, fills, strict=True):
        total = np.float32(reach) + np.float32(0.01) if plane.dtype == np.uint8 else 0
        for r, weight in enumerate(down):
            total = total + weight * sum(own * plane[top + r, left + k] for k, own in enumerate(across))
        value = plane[top, left] if taps == 1 else np.clip(total, 0, 255) if plane.dtype == np.uint8 else total
        target[...] = np.where(inside, value, fill)


def _taps(places: NDArray[np.float32], available: int, taps: int) -> tuple[NDArray[np.int32], list[Any]]:
    """The first pixel to read for each place, and a weight for it and for each next one."""
    places = places + (BORDER - 0.5 * (taps > 1))
    whole = np.minimum(places.astype(np.int32), available + 2 * BORDER - 1 - taps // 2)
    d = places - whole.astype(np.float32)
    if taps < 4:
        return whole, [1 - d, d] * (taps - 1)
    return whole - 1, [d * (d * (2 - d) - 1), 1 + d * d * (d - 2), d * (1 + d * (1 - d)), d * d * (d - 1)]


def take(table: NDArray[Any], rows: NDArray[np.int64], out: NDArray[Any]) -> None:
    if not rows.size:
        return
    if rows.min() < 0:
        raise IndexError("a row is not in the table")
    # Gathering narrow rows and widening them while they are in the CPU's cache halves the time.
    step = max(_ROWS_AT_ONCE // rows[0].size, 1)
    for start in range(0, len(out), step):
        out[start : start + step] = table.take(rows[start : start + step], 0)
