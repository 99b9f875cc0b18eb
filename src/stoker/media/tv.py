"""torchvision's `tv_tensors` as Stoker's media. Each reaches the model in the layout and type that it came in."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torchvision import tv_tensors

from stoker.base import tensors
from stoker.base.errors import ConfigError
from stoker.media.boxes import Boxes
from stoker.media.geometry.projection import Projection
from stoker.media.geometry.window import Size, Window
from stoker.media.image.image import Image, Mask
from stoker.media.lazy import Spatial
from stoker.media.video.video import Video

_STAND_IN = np.zeros((3, 1, 1, 1), np.uint8)


def media_of(value: torch.Tensor) -> Spatial | None:
    plain = value.as_subclass(torch.Tensor)
    # Through `holding`, since torchvision fixes the axes and the constructors would guess them.
    if isinstance(value, tv_tensors.Image):
        return Image(_STAND_IN[:, 0]).holding(plain)
    if isinstance(value, tv_tensors.Video):
        return _FramesFirst(_STAND_IN).like(plain)
    if isinstance(value, tv_tensors.Mask):
        return _TypedMask(plain)
    if isinstance(value, tv_tensors.BoundingBoxes | tv_tensors.KeyPoints):
        return Coordinates(plain, value.canvas_size, type(value), vars(value))
    return None


class _FramesFirst(Video):
    def like(self, plain: torch.Tensor) -> Self:
        return self.holding(plain.transpose(-4, -3))

    def plain(self) -> torch.Tensor | None:
        return None if self.tensor is None else self.tensor.transpose(-4, -3).contiguous()


class _TypedMask(Mask):
    def __init__(self, labels: torch.Tensor) -> None:
        # One plane of 0 and 1 for each object has no void.
        marks_objects = labels.dtype == torch.bool or (labels.ndim == 3 and not bool((labels > 1).any()))
        super().__init__(labels, 0 if marks_objects else 255)
        self._original_type = labels.dtype

    def holding(self, tensor: torch.Tensor) -> Self:
        other = super().holding(tensor)
        if tensors.as_array(torch.empty(0, dtype=tensor.dtype)).dtype != self.dtype:  # a step has cast it
            other._original_type = tensor.dtype
        return other

    def plain(self) -> torch.Tensor | None:
        return None if self.tensor is None else self.tensor.to(self._original_type)


class Coordinates(Boxes):
    """Boxes in any of torchvision's formats, or its key points."""

    def __init__(self, values: NDArray[Any] | torch.Tensor, size: Size, kind: Any, options: dict[str, Any]) -> None:
        super().__init__(values, (int(size[0]), int(size[1])))
        self._kind = kind
        self._options = options

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.corners.dtype

    def at(self, corners: NDArray[Any] | torch.Tensor, size: Size) -> Self:
        return type(self)(corners, size, self._kind, self._options)

    def wrapped(self, tensor: torch.Tensor) -> torch.Tensor:
        wrapped: torch.Tensor = self._kind(tensor, **{**self._options, "canvas_size": self.size})
        return wrapped

    def warp(self, window: Window | Projection) -> Self:
        values = self.corners.astype(np.float64)
        if self._kind is tv_tensors.KeyPoints:  # they name pixels, whose centres lie half a pixel in
            moved = window.moved(values + 0.5) - 0.5
        else:
            there, back = self._conversions()
            moved = Boxes(values @ there, self.size).warp(window).corners @ back
        return self.at((moved if self.dtype.kind == "f" else moved.round()).astype(self.dtype), window.size)

    def _conversions(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The matrices from this format to x1, y1, x2, y2, and back."""
        name = self._options["format"].name
        if name not in _TO_CORNERS:
            raise ConfigError(
                f"This step cannot move rotated boxes ({name}). Use torchvision's v2 transforms for them."
            )
        there = np.kron(np.array(_TO_CORNERS[name]), np.eye(2))
        return there, np.linalg.inv(there)


_TO_CORNERS = {"XYXY": [[1.0, 0], [0, 1]], "XYWH": [[1.0, 1], [0, 1]], "CXCYWH": [[1, 1], [-0.5, 0.5]]}
