"""Applying a window to pixels: one pass over each plane, written straight into the destination."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.base import buffers
from stoker.media import kernel
from stoker.media.geometry.grid import PIXEL, Grid
from stoker.media.geometry.projection import Projection
from stoker.media.geometry.window import Window
from stoker.media.numpy_kernel import BORDER

_TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4}
_TIE = 1e-3  # a centre that falls on an edge takes the later pixel, as nearest-exact does
_SQUEEZE = 16  # rows are blended first, which is wasteful for a picture that gets this much taller and narrower


def render(pixels: NDArray[Any], window: Window, out: NDArray[Any], nearest: bool = False) -> None:
    """Show `pixels` [..., h, w] through `window` in `out` [..., H, W]. Padding is left as it is."""
    y, x, target = visible_part(window, out)
    if target.size:
        sample(pixels, y, x, target, nearest)


def visible_part(window: Window, out: NDArray[Any]) -> tuple[Grid, Grid, NDArray[Any]]:
    """The part of `out` that is not padding, after its grids."""
    rows, columns = window.y.visible, window.x.visible
    return Grid.of(window.y, rows, window.cubic), Grid.of(window.x, columns, window.cubic), out[..., rows, columns]


def sample(pixels: NDArray[Any], y: Grid, x: Grid, out: NDArray[Any], nearest: bool = False) -> None:
    height, width = pixels.shape[-2:]
    if y.is_whole_pixels and x.is_whole_pixels:
        picked = pixels[..., y.span(height), x.span(width)][..., :: y.step // PIXEL, :]
        kernel.suiting(picked, out).copy(picked, out, x.step < 0)
        return
    if nearest:
        y, x = y.moved(_TIE), x.moved(_TIE)
    if abs(y.step) * _SQUEEZE < PIXEL < abs(x.step) // _SQUEEZE:
        narrowed = np.empty((*pixels.shape[:-1], x.length), pixels.dtype)
        kernel.resample(pixels, Grid.over(slice(0, height)), x, narrowed, nearest)
        pixels, x = narrowed, Grid.over(slice(0, x.length))
    kernel.resample(pixels, y, x, out, nearest)


def project(pixels: NDArray[Any], projection: Projection, out: NDArray[Any], fill: Any, nearest: bool = False) -> None:
    """Show `pixels` [..., h, w] through `projection` in `out` [..., H, W]. `fill` is broadcast to the planes."""
    taps = 1 if nearest else _TAPS[projection.interpolation]
    is_soft, (height, width) = projection.soft_edges and taps > 1, pixels.shape[-2:]
    fills = np.full((*pixels.shape[:-2], 1, 1), fill, pixels.dtype)
    framed = buffers.empty((*pixels.shape[:-2], height + 2 * BORDER, width + 2 * BORDER), pixels.dtype)
    framed[..., BORDER:-BORDER, BORDER:-BORDER] = pixels
    for planes in (framed, framed.swapaxes(-1, -2)):
        planes[..., :BORDER] = fills if is_soft else planes[..., BORDER, None]
        planes[..., -BORDER:] = fills if is_soft else planes[..., -BORDER - 1, None]
    target = out if out.flags.c_contiguous and out.dtype == pixels.dtype else buffers.empty(out.shape, pixels.dtype)
    flat = framed.reshape(-1, *framed.shape[-2:]), target.reshape(-1, *out.shape[-2:])
    kernel.suiting(*flat).project(*flat, projection.matrix.ravel().tolist(), taps, 0.5 * is_soft, fills.ravel())
    if target is not out:
        out[...] = target
