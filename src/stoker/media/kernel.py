"""Resampling, copying and mixing colours: in C where it was compiled and the pixels are bytes, or else in NumPy."""

import importlib
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stoker.media import numpy_kernel
from stoker.media.geometry.grid import Grid
from stoker.media.geometry.window import Size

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


def _suits(array: NDArray[Any]) -> bool:
    return array.dtype == _BYTES and array.strides[-1] == 1


class Resampler:
    """Samples planes of one `size` at the centres of two grids."""

    def __init__(self, size: Size, y: Grid, x: Grid, nearest: bool = False) -> None:
        self._arguments = size, y, x, nearest
        self._compiled: object = None
        self._numpy: numpy_kernel.Plan | None = None

    def __call__(self, pixels: NDArray[Any], out: NDArray[Any]) -> None:
        if compiled and _suits(pixels) and _suits(out):
            self._compiled = self._compiled or compiled.plan(*self._arguments)
            compiled.resample(self._compiled, pixels, out)
        else:
            self._numpy = self._numpy or numpy_kernel.plan(*self._arguments)
            numpy_kernel.resample(self._numpy, pixels, out)


def copy(pixels: NDArray[Any], out: NDArray[Any], mirrored: bool) -> None:
    (compiled.copy if compiled and _suits(pixels) and _suits(out) else numpy_kernel.copy)(pixels, out, mirrored)


def mix(pixels: NDArray[np.uint8], mixing: numpy_kernel.Mixing) -> None:
    fits = max(abs(factor) for row in mixing for factor in row[:3]) < 2**15
    (compiled.mix if compiled and _suits(pixels) and fits else numpy_kernel.mix)(pixels, mixing)


def look_up(pixels: NDArray[np.uint8], table: NDArray[np.uint8]) -> None:
    (compiled.look_up if compiled else numpy_kernel.look_up)(pixels, table)


def turn_hue(pixels: NDArray[np.uint8], shift: float, in_steps: bool) -> None:
    (compiled.turn_hue if compiled else numpy_kernel.turn_hue)(pixels, shift, in_steps)


def project(pixels: NDArray[Any], out: NDArray[Any], matrix: list[float], taps: int, reach: float, fills: Any) -> None:
    if compiled and _suits(pixels) and _suits(out):
        compiled.project(pixels, out, matrix, taps, reach, fills.astype(np.uint8).tobytes())
    else:
        numpy_kernel.project(pixels, out, matrix, taps, reach, fills)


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
