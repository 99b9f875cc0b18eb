"""Values that know their shape before they are read, and are read straight into their place in a batch."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.base import buffers
from stoker.media.window import Size, Window


class Lazy:  # not an ABC, whose `isinstance` is several times slower and would run for every value
    """An array that has not been read yet."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]: ...

    @abstractmethod
    def write(self, out: NDArray[Any]) -> None:
        """Fill `out`, which has this shape. It may be a window of a larger array, or of a wider type."""

    def read(self) -> torch.Tensor:
        """A new tensor that the caller owns."""
        out = buffers.empty(self.shape, self.dtype)
        self.write(out)
        return torch.from_numpy(out)


class Spatial(Lazy):
    """A value that lies on a picture, and so follows geometric steps. It keeps its type up to the model."""

    tensor: torch.Tensor | None = None
    """The value, once it has been read and no geometry is pending."""

    @property
    @abstractmethod
    def size(self) -> Size:
        """The picture's height and width, after the geometry so far."""

    @abstractmethod
    def warp(self, window: Window) -> Self:
        """This value as seen through `window`. The original is unchanged."""

    @abstractmethod
    def holding(self, tensor: torch.Tensor) -> Self:
        """A value of the same kind with other contents."""

    def borrowed(self) -> Self:
        """This value over an array in place of a tensor, so that a step which works in place gets a copy."""
        return self

    def plain(self) -> torch.Tensor | None:
        """The tensor as the model gets it."""
        return self.tensor

    def __repr__(self) -> str:
        contents = "unread" if self.tensor is None else f"{self.tensor.dtype}, {list(self.tensor.shape)}"
        return f"{type(self).__name__}({contents})"
