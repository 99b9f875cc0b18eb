"""From bytes to floats, in one pass after the transfer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
import torch
from pydantic import PositiveFloat

import stoker


@stoker.register("normalize")
@dataclass
class Normalize(stoker.Transform):
    """Give float32 (value * scale - mean) / std. `mean` and `std` are in RGB order and, unscaled, of 0 to 255."""

    mean: float | tuple[float, float, float] = 0
    std: PositiveFloat | tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    scale: PositiveFloat = 1
    order: Literal["rgb", "bgr"] = "rgb"
    stage = "device"
    encodes = True
    draws = False

    def __post_init__(self) -> None:
        if self.scale == 1 and 0 < np.max(self.mean) < 1:
            raise ValueError(
                f"mean {self.mean} looks meant for values of 0 to 1, but pixels are 0 to 255. "
                "Multiply mean and std by 255, or add scale: 0.003921569"
            )
        std = np.broadcast_to(self.std or 1, 3)
        self._gains: list[float] = (self.scale / std).tolist()
        self._offsets: list[float] = (-np.asarray(self.mean) / std).tolist()

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        channels = (0, 1, 2) if self.order == "rgb" else (2, 1, 0)
        for holder, key, picture in sample.find(stoker.Picture):
            holder[key] = _scaled(holder[key], picture.channel_axis, channels, self._gains, self._offsets)
        return sample


@stoker.register("batch_standardize")
@dataclass
class BatchStandardize(stoker.Transform):
    """Standardise each channel by the batch's own mean and std. A sample then depends on its batch."""

    epsilon: PositiveFloat = 1e-3
    stage = "device"
    encodes = True
    draws = False

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        for holder, key, picture in sample.find(stoker.Picture):
            pixels = holder[key]
            moments = [torch.std_mean(plane.float(), correction=0) for plane in pixels.unbind(picture.channel_axis)]
            gains = [1 / (float(std) + self.epsilon) for std, _ in moments]
            offsets = [-float(mean) * gain for (_, mean), gain in zip(moments, gains, strict=True)]
            holder[key] = _scaled(pixels, picture.channel_axis, (0, 1, 2), gains, offsets)
        return sample


def _scaled(
    pixels: torch.Tensor, axis: int, channels: Sequence[int], gains: Sequence[float], offsets: Sequence[float]
) -> torch.Tensor:
    """float32, in which channel i is input channel `channels[i]` times its gain, plus its offset."""
    if pixels.shape[axis] != 3:
        raise stoker.ConfigError(f"Normalising needs three channels; got shape {tuple(pixels.shape)}.")
    if pixels.device.type != "cpu" or pixels.dtype != torch.uint8:
        out = torch.empty(pixels.shape, dtype=torch.float32, device=pixels.device)
        for plane, channel in zip(out.unbind(axis), channels, strict=True):
            plane.copy_(pixels.select(axis, channel)).mul_(gains[channel]).add_(offsets[channel])
        return out
    # OpenCV casts, scales and shifts at the speed of a copy; NumPy and torch each need several passes.
    floats = stoker.empty(pixels.shape, np.float32)
    source = pixels.contiguous().numpy()
    if len(set(gains)) == len(set(offsets)) == 1 and channels[0] == 0:
        _scale_plane(source, gains[0], offsets[0], floats)
        return torch.from_numpy(floats)
    grouped = (-1, 3, *pixels.shape[axis + 1 :])
    for planes, targets in zip(source.reshape(grouped), floats.reshape(grouped), strict=True):
        for target, channel in zip(targets, channels, strict=True):
            _scale_plane(planes[channel], gains[channel], offsets[channel], target)
    return torch.from_numpy(floats)


def _scale_plane(plane: np.ndarray, gain: float, offset: float, out: np.ndarray) -> None:
    rows = plane.reshape(-1, plane.shape[-1])
    cv2.addWeighted(rows, gain, rows, 0, offset, out.reshape(rows.shape), cv2.CV_32F)
