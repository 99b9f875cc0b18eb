"""From bytes to floats, in one pass after the transfer."""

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
        self._terms = np.array([self.scale / std, -np.asarray(self.mean) / std])

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        for holder, key, picture in sample.pictures():
            holder[key] = _scaled(holder[key], picture.channel_axis, torch.from_numpy(self._terms), self.order == "bgr")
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
        for holder, key, picture in sample.pictures():
            pixels, axis = holder[key], picture.channel_axis
            moments = [torch.stack(torch.std_mean(plane.float(), correction=0)) for plane in pixels.unbind(axis)]
            std, mean = torch.stack(moments, 1).to(torch.float64 if pixels.is_cpu else torch.float32)
            gains = 1 / (std + self.epsilon)
            holder[key] = _scaled(pixels, axis, torch.stack([gains, -mean * gains]), reverses=False)
        return sample


def _scaled(pixels: torch.Tensor, axis: int, terms: torch.Tensor, reverses: bool) -> torch.Tensor:
    """Each channel times its gain plus its offset, as float32. `terms` has three of each. The host never waits."""
    if pixels.shape[axis] != 3:
        raise stoker.ConfigError(f"Normalising needs three channels; got shape {tuple(pixels.shape)}.")
    if not pixels.is_cpu or pixels.dtype != torch.uint8:
        if reverses:
            pixels, terms = pixels.flip(axis), terms.flip(1)
        gain, offset = terms.float().to(pixels.device, non_blocking=True).view(2, 3, *[1] * (-axis - 1))
        return torch.addcmul(offset, pixels, gain, out=pixels.new_empty(pixels.shape, dtype=torch.float32))
    (gains, offsets), channels = terms.tolist(), (2, 1, 0) if reverses else (0, 1, 2)
    # OpenCV casts, scales and shifts at the speed of a copy; NumPy and torch each need several passes.
    floats = stoker.empty(pixels.shape, np.float32)
    source = pixels.contiguous().numpy()
    if len(set(gains)) == len(set(offsets)) == 1 and not reverses:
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
