"""From bytes to floats, and erasing in them: what is done to a whole batch once it is on its device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from stoker.base import buffers
from stoker.base.errors import ConfigError


def to_floats(pixels: torch.Tensor, axis: int, terms: torch.Tensor, reverses: bool = False) -> torch.Tensor:
    """Normalise pixels to float32: multiply each of three channels by its gain, and add its offset.

    Args:
        pixels: On any device.
        axis: That of the channels, counted from the end.
        terms: [2,3]: the gains, then the offsets.
        reverses: Whether the channels then come in the opposite order.
    """
    if pixels.shape[axis] != 3:
        raise ConfigError(f"Normalising needs three channels; got shape {tuple(pixels.shape)}.")
    if not pixels.is_cpu or pixels.dtype != torch.uint8:
        if reverses:
            pixels, terms = pixels.flip(axis), terms.flip(1)
        gain, offset = _sent(terms.float(), pixels.device).view(2, 3, *[1] * (-axis - 1))
        return torch.addcmul(offset, pixels, gain, out=pixels.new_empty(pixels.shape, dtype=torch.float32))
    (gains, offsets), channels = terms.tolist(), (2, 1, 0) if reverses else (0, 1, 2)
    # OpenCV casts, scales and shifts at the speed of a copy; NumPy and torch each need several passes.
    floats = buffers.empty(pixels.shape, np.float32)
    source = pixels.contiguous().numpy()
    if len(set(gains)) == len(set(offsets)) == 1 and not reverses:
        _scale_plane(source, gains[0], offsets[0], floats)
        return torch.from_numpy(floats)
    grouped = (-1, 3, *pixels.shape[axis + 1 :])
    for planes, targets in zip(source.reshape(grouped), floats.reshape(grouped), strict=True):
        for target, channel in zip(targets, channels, strict=True):
            _scale_plane(planes[channel], gains[channel], offsets[channel], target)
    return torch.from_numpy(floats)


def _scale_plane(plane: NDArray[Any], gain: float, offset: float, out: NDArray[Any]) -> None:
    rows = plane.reshape(-1, plane.shape[-1])
    cv2.addWeighted(rows, gain, rows, 0, offset, out.reshape(rows.shape), cv2.CV_32F)


@dataclass
class Erasures:
    """The rectangles that random erasing fills, at most one for each row of a batch. Make them with `of`.

    Args:
        boxes: [B,4], as top, left, height and width.
        values: The contents of all rectangles, as [3,height,width] each, flattened and joined.
    """

    boxes: torch.Tensor
    values: torch.Tensor

    @classmethod
    def of(cls, patches: Sequence[tuple[int, int, torch.Tensor] | None]) -> "Erasures":
        """Collect the rectangles of a batch.

        Args:
            patches: For each row, the top, the left and the contents [3,height,width], or None to leave it.
        """
        boxes = [(*patch[:2], *patch[2].shape[1:]) if patch else (0, 0, 0, 0) for patch in patches]
        return cls(
            torch.tensor(boxes), torch.cat([torch.empty(0), *(patch[2].flatten() for patch in patches if patch)])
        )

    def apply(self, pixels: torch.Tensor) -> None:
        """Fill the rectangles in place, alike in all frames.

        Args:
            pixels: [B,3,...,H,W], on any device.
        """
        boxes, values = _sent(self.boxes, pixels.device), _sent(self.values, pixels.device).to(pixels.dtype)
        if not len(values):
            return
        frames = [pixels[:, :, *frame] for frame in np.ndindex(pixels.shape[2:-2])]
        (_erase_row_by_row if pixels.is_cpu else _erase_at_once)(frames, boxes, values)


def _erase_row_by_row(frames: Sequence[torch.Tensor], boxes: torch.Tensor, values: torch.Tensor) -> None:
    patches = values.split((3 * boxes[:, 2] * boxes[:, 3]).tolist())
    for row, (top, left, height, width) in enumerate(boxes.tolist()):
        for frame in frames if height else ():
            frame[row, :, top : top + height, left : left + width] = patches[row].view(3, height, width)


def _erase_at_once(frames: Sequence[torch.Tensor], boxes: torch.Tensor, values: torch.Tensor) -> None:
    top, left, height, width = boxes.T[..., None, None, None]
    y, x = (torch.arange(side, device=boxes.device) for side in frames[0].shape[-2:])
    inside = (y[:, None] >= top) & (y[:, None] < top + height) & (x >= left) & (x < left + width)
    for frame in frames:
        frame.copy_(frame.masked_scatter(inside, values))


def _sent(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A copy from pageable memory would wait for the device."""
    return (tensor.pin_memory() if device.type == "cuda" and tensor.is_cpu else tensor).to(device, non_blocking=True)
