"""The pixel pass: compiled where `pip install` found a compiler and the pixels are bytes, and otherwise plain."""

import importlib
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stoker.media import plain
from stoker.media.grid import Grid
from stoker.media.window import Size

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
    return hasattr(compiled, "decode_jpeg") and compiled.instructions() == "AVX2"


def _suits(array: NDArray[Any]) -> bool:
    return array.dtype == _BYTES and array.strides[-1] == 1


class Resampler:
    """Samples planes of one `size` at the centres of two grids."""

    def __init__(self, size: Size, y: Grid, x: Grid, nearest: bool = False) -> None:
        self._arguments = size, y, x, nearest
        self._compiled: object = None
        self._plain: plain.Plan | None = None

    def __call__(self, pixels: NDArray[Any], out: NDArray[Any]) -> None:
        if compiled and _suits(pixels) and _suits(out):
            self._compiled = self._compiled or compiled.plan(*self._arguments)
            compiled.resample(self._compiled, pixels, out)
        else:
            self._plain = self._plain or plain.plan(*self._arguments)
            plain.resample(self._plain, pixels, out)


def copy(pixels: NDArray[Any], out: NDArray[Any], mirrored: bool) -> None:
    (compiled.copy if compiled and _suits(pixels) and _suits(out) else plain.copy)(pixels, out, mirrored)


def mix(pixels: NDArray[np.uint8], mixing: plain.Mixing) -> None:
    (compiled.mix if compiled and _suits(pixels) else plain.mix)(pixels, mixing)


def take(table: NDArray[Any], rows: NDArray[np.int64], out: NDArray[Any]) -> None:
    """`out[...] = table[rows]` for rows from 0. It is quickest from uint16, such as tokens, to int64."""
    if out.shape != rows.shape + table.shape[1:]:
        raise ValueError(f"out has shape {out.shape}; expected {rows.shape + table.shape[1:]}")
    suits = (table.dtype, rows.dtype, out.dtype) == _TAKEN and table.ndim == 2 and out.size
    if (
        hasattr(compiled, "take")
        and suits
        and all(a.flags.c_contiguous and a.flags.aligned for a in (table, rows, out))
    ):
        compiled.take(table, table.shape[1], rows, out)
    else:
        plain.take(table, rows, out)
