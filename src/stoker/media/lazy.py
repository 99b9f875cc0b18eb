"""Values that know their shape before they are read, and are read straight into their place in a batch."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.base import buffers
from stoker.media.geometry.projection import Projection
from stoker.media.geometry.window import Size, Window


class Lazy:  # not an ABC, whose `isinstance` is several times slower and would run for every value
    """An array that is read only when its batch is made, straight into its place there.

    To make one of your own, give a subclass `shape`, `dtype` and `write`.
    """

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]: ...

    @abstractmethod
    def write(self, out: NDArray[Any]) -> None:
        """Read the values into an array.

        Args:
            out: It has this shape. It may be a slice of a larger array, or have a wider type.
        """

    def read(self) -> torch.Tensor:
        """Read the values into a new tensor."""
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
    def warp(self, window: Window | Projection) -> Self:
        """This value cropped, resized or flipped. Nothing is decoded, and the original is unchanged.

        Args:
            window: What to do to it.
        """

    @abstractmethod
    def holding(self, tensor: torch.Tensor) -> Self:
        """A copy of this value with other contents.

        Args:
            tensor: The new contents, which the copy owns.
        """

    def borrowed(self) -> Self:
        """A read-only view of this value, so that a step which works in place changes a copy."""
        return self

    def plain(self) -> torch.Tensor | None:
        """The tensor as the model gets it."""
        return self.tensor

    def __repr__(self) -> str:
        contents = "unread" if self.tensor is None else f"{self.tensor.dtype}, {list(self.tensor.shape)}"
        return f"{type(self).__name__}({contents})"
