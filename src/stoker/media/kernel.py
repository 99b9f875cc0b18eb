"""Resampling, copying and mixing colours: in C where it was compiled and the pixels are bytes, or else in NumPy."""

import importlib
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stoker.media import numpy_kernel
from stoker.media.geometry.grid import Grid

if TYPE_CHECKING:
    from stoker.media import _kernel

    compiled = _kernel
else:
    try:
        compiled = importlib.import_module("stoker.media._kernel")
    except ModuleNotFoundError:
        compiled = None

_BYTES = np.dtype(np.uint8)
_TAKEN = np.dtype(np.uint16), np.dtype(np.int64), np.dtype(np.int64)


def describe() -> str:
    if compiled:
        jpegs = "which also decodes JPEGs" if decodes_jpeg() else "and JPEGs are decoded whole"
        return f"the compiled kernel ({compiled.instructions()}), {jpegs}"
    return "plain NumPy, which is several times slower. Install a C compiler, then Stoker again"


def decodes_jpeg() -> bool:
    """Without vector instructions, the kernel would be no match for the libraries."""
    return compiled is not None and compiled.instructions() == "AVX2"


def for_bytes() -> Any:
    """The kernel, for a caller whose arrays are always bytes in contiguous rows."""
    return compiled or numpy_kernel


def suiting(pixels: NDArray[Any], out: NDArray[Any]) -> Any:
    """The kernel that can read `pixels` and write `out`."""
    suits = pixels.dtype == out.dtype == _BYTES and pixels.strides[-1] == out.strides[-1] == 1
    return compiled if compiled and suits else numpy_kernel


def resample(pixels: NDArray[Any], y: Grid, x: Grid, out: NDArray[Any], nearest: bool = False) -> None:
    """Sample `pixels` [..., h, w] at the centres of two grids."""
    chosen = suiting(pixels, out)
    chosen.resample(chosen.plan(pixels.shape[-2:], y, x, nearest), pixels, out)


def mix(pixels: NDArray[np.uint8], mixing: numpy_kernel.Mixing) -> None:
    fits = max(abs(factor) for row in mixing for factor in row[:3]) < 2**15
    (suiting(pixels, pixels) if fits else numpy_kernel).mix(pixels, mixing)


def look_up(pixels: NDArray[np.uint8], table: NDArray[np.uint8]) -> None:
    for_bytes().look_up(pixels, table)


def turn_hue(pixels: NDArray[np.uint8], shift: float, in_steps: bool) -> None:
    for_bytes().turn_hue(pixels, shift, in_steps)


def take(table: NDArray[Any], rows: NDArray[np.int64], out: NDArray[Any]) -> None:
    """Copy chosen rows of a table into an array, as `out[...] = table[rows]` does but more quickly.

    Args:
        table: [N, ...]. It is quickest for uint16, such as tokens.
        rows: Row numbers of any shape, none of them negative.
        out: Has the shape of `table[rows]`. It is quickest for int64.
    """
    if out.shape != rows.shape + table.shape[1:]:
        raise ValueError(f"out has shape {out.shape}; expected {rows.shape + table.shape[1:]}")
    suits = (table.dtype, rows.dtype, out.dtype) == _TAKEN and table.ndim == 2 and out.size
    if compiled and suits and all(a.flags.c_contiguous and a.flags.aligned for a in (table, rows, out)):
        compiled.take(table, table.shape[1], rows, out)
    else:
        numpy_kernel.take(table, rows, out)
