"""From bytes to floats, in one pass after the transfer."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from pydantic import PositiveFloat

import stoker

from ._steps import EncodingStep


@stoker.register("normalize")
@dataclass
class Normalize(EncodingStep):
    """Turn pictures into float32: (value * scale - mean) / std, where the values are RGB of 0 to 255.

    Args:
        mean: One number, or one for each channel.
        std: Likewise. None does not divide.
        scale: A factor that comes first, such as 1/255 for a `mean` and `std` of 0 to 1.
        order: The order of the result's channels.
    """

    mean: float | tuple[float, float, float] = 0
    std: PositiveFloat | tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    scale: PositiveFloat = 1
    order: Literal["rgb", "bgr"] = "rgb"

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
            holder[key] = stoker.to_floats(
                holder[key], picture.channel_axis, torch.from_numpy(self._terms), self.order == "bgr"
            )
        return sample


@stoker.register("batch_standardize")
@dataclass
class BatchStandardize(EncodingStep):
    """Standardise each channel by the batch's own mean and std. A sample then depends on its batch.

    Args:
        epsilon: It is added to the std, so that a plain batch is not divided by zero.
    """

    epsilon: PositiveFloat = 1e-3

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        for holder, key, picture in sample.pictures():
            pixels, axis = holder[key], picture.channel_axis
            moments = [torch.stack(torch.std_mean(plane.float(), correction=0)) for plane in pixels.unbind(axis)]
            std, mean = torch.stack(moments, 1).to(torch.float64 if pixels.is_cpu else torch.float32)
            gains = 1 / (std + self.epsilon)
            holder[key] = stoker.to_floats(pixels, axis, torch.stack([gains, -mean * gains]), reverses=False)
        return sample
