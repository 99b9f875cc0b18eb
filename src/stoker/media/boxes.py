"""Boxes that follow the picture they lie on."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.lazy import Spatial
from stoker.media.window import Size, Window


class Boxes(Spatial):
    """float32 [N,4]: x1, y1, x2, y2 on the pixel edges of a picture of `size`.

    Geometry clips boxes and never drops one, so rows stay in step with their labels and scores.
    A box that left the picture has no area.
    """

    def __init__(self, corners: NDArray[Any] | torch.Tensor, size: Size) -> None:
        self._corners = corners
        self._size = size
        self.tensor = corners if isinstance(corners, torch.Tensor) else None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._corners.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32)

    @property
    def size(self) -> Size:
        return self._size

    def holding(self, tensor: torch.Tensor) -> Self:
        return type(self)(tensor, self._size)

    def write(self, out: NDArray[Any]) -> None:
        out[...] = self._array()

    def warp(self, window: Window) -> Self:
        corners = self._array()
        moved = np.empty(corners.shape, np.float32)
        for first, axis in enumerate((window.x, window.y)):
            ends = (first, first + 2)
            for column, end in zip(ends, ends if axis.step > 0 else ends[::-1], strict=True):
                position = (corners[..., end].astype(np.float64) - axis.start) / axis.step
                moved[..., column] = np.minimum(np.maximum(position, axis.low), axis.high)
        return type(self)(moved, window.size)

    def _array(self) -> NDArray[Any]:
        return self._corners.numpy() if isinstance(self._corners, torch.Tensor) else self._corners
