from typing import Any

from numpy.typing import NDArray

from stoker.media.geometry.grid import Grid
from stoker.media.numpy_kernel import Mixing

def plan(size: tuple[int, int], y: Grid, x: Grid, nearest: bool, /) -> object: ...
def resample(plan: object, pixels: NDArray[Any], out: NDArray[Any], /) -> None: ...
def copy(pixels: NDArray[Any], out: NDArray[Any], mirrored: bool, /) -> None: ...
def mix(pixels: NDArray[Any], mixing: Mixing, /) -> None: ...
def turn_hue(pixels: NDArray[Any], shift: float, in_steps: bool, /) -> None: ...
def project(
    pixels: NDArray[Any], out: NDArray[Any], matrix: list[float], taps: int, reach: float, fills: bytes, /
) -> None: ...
def take(table: NDArray[Any], width: int, rows: NDArray[Any], out: NDArray[Any], /) -> None: ...
def decode_jpeg(
    content: bytes,
    size: tuple[int, int],
    start: int,
    sampling: tuple[int, int],
    restart_interval: int,
    tables: tuple[tuple[bytes, bytes, bytes], ...],
    reduction: int,
    corner: tuple[int, int],
    out: NDArray[Any],
    checks_all: bool,
    /,
) -> bool: ...
def instructions() -> str: ...
