"""Boxes that follow the picture they lie on."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.base import tensors
from stoker.media.geometry.projection import Projection
from stoker.media.geometry.window import Size, Window
from stoker.media.lazy import Spatial


class Boxes(Spatial):
    """Bounding boxes that geometric steps move together with their picture.

    A step clips boxes and never drops one, so rows stay in step with their labels and scores. A box that left the
    picture has no area.

    Args:
        corners: [N,4], as x1, y1, x2, y2 on pixel edges. The model gets them as float32.
        size: The picture's height and width.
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
        return self.at(tensor, self._size)

    def at(self, corners: NDArray[Any] | torch.Tensor, size: Size) -> Self:
        """New boxes of this class.

        Args:
            corners: [N,4], as x1, y1, x2, y2.
            size: The height and width of their picture.
        """
        return type(self)(corners, size)

    def borrowed(self) -> Self:
        return self if self.tensor is None else self.at(tensors.borrowed(self.tensor), self._size)

    def write(self, out: NDArray[Any]) -> None:
        out[...] = self.corners

    def warp(self, window: Window | Projection) -> Self:
        if isinstance(window, Projection):
            points = window.moved(self.corners[..., [[0, 1], [2, 1], [2, 3], [0, 3]]])
            enclosing = np.concatenate([points.min(-2), points.max(-2)], -1)
            return self.at(enclosing.clip(0, window.size[::-1] * 2).astype(np.float32), window.size)
        # As rows of x1, y1, x2, y2, since NumPy is slow over an inner axis of four.
        corners, (y, x) = self.corners, window[:2]
        order = [2 * (x.step < 0), 1 + 2 * (y.step < 0), 2 * (x.step > 0), 1 + 2 * (y.step > 0)]
        start, step, _, low, high = np.array([x, y, x, y]).T[..., None]
        rows = (corners.reshape(-1, 4).T[order] - start) / step
        moved = np.minimum(np.maximum(rows, low), high).T.astype(np.float32, order="C").reshape(corners.shape)
        return self.at(moved, window.size)

    @property
    def corners(self) -> NDArray[Any]:
        """The coordinates [N,4], without a copy. Do not change them."""
        return tensors.as_array(self._corners) if isinstance(self._corners, torch.Tensor) else self._corners
