"""From a picture as it is stored to the picture as it is shown.

An orientation is EXIF's number, for videos too: 1 is upright, 2 to 4 are mirrored or upside down, and 5 to 8 lie
sideways.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from stoker.media.geometry.grid import Grid
from stoker.media.geometry.window import Size

_MIRRORS_Y, _MIRRORS_X = (3, 4, 7, 8), (2, 3, 6, 7)  # of the shown picture
_MOST_STRETCH = 8  # a file that asks for more has nonsense in its header


def is_sideways(orientation: int) -> bool:
    return orientation > 4


def turned(size: Size, orientation: int) -> Size:
    """The shown size of a stored one, or the other way round."""
    return (size[1], size[0]) if is_sideways(orientation) else size


def with_square_pixels(stored: Size, aspect: float) -> Size:
    """The size of a picture whose pixels are `aspect` times as wide as high. As in players, the rows are kept."""
    return (stored[0], max(round(stored[1] * aspect), 1)) if 1 / _MOST_STRETCH <= aspect <= _MOST_STRETCH else stored


def stored_grids(y: Grid, x: Grid, shown: Size, orientation: int) -> tuple[Grid, Grid]:
    """The same pixels in the stored picture. If that lies sideways, what they sample needs a `transpose`."""
    y = y.mirrored(shown[0]) if orientation in _MIRRORS_Y else y
    x = x.mirrored(shown[1]) if orientation in _MIRRORS_X else x
    return (x, y) if is_sideways(orientation) else (y, x)


def transpose(planes: NDArray[np.uint8], out: NDArray[Any]) -> None:
    for source, target in zip(planes, out, strict=True):
        target[...] = cv2.transpose(source)


def reoriented(pixels: NDArray[Any], orientation: int, undo: bool = False) -> NDArray[Any]:
    """Stored pixels [H,W,...] as they are shown, or with `undo` the other way round."""
    orientation = {6: 8, 8: 6}.get(orientation, orientation) if undo else orientation
    pixels = pixels.swapaxes(0, 1) if is_sideways(orientation) else pixels
    down, across = (-1 if orientation in mirrors else 1 for mirrors in (_MIRRORS_Y, _MIRRORS_X))
    return np.ascontiguousarray(pixels[::down, ::across])
