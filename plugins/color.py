"""Steps that change the colours of every image and video in a sample."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat

import stoker

from ._arguments import Probability
from ._color_rows import Change, adjust_rows
from ._steps import EncodingStep

_FACTORS = ("brightness", "contrast", "saturation")


@stoker.register("color_jitter")
@dataclass
class ColorJitter(stoker.Transform):
    """Change brightness, contrast, saturation and hue by random amounts, the same for all frames of a clip.

    Args:
        brightness: The factor is drawn from 1 minus this to 1 plus this.
        contrast: Likewise.
        saturation: Likewise.
        hue: The largest turn around the colour circle, either way, where 0.5 is half of it.
        p: The probability of changing a sample.
    """

    brightness: NonNegativeFloat = 0
    contrast: NonNegativeFloat = 0
    saturation: NonNegativeFloat = 0
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0
    p: Probability = 1

    def __post_init__(self) -> None:
        self._has_checked_range = False

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        is_batch = self.stage != "sample"
        drawn = [self._draw(row) for row in (stoker.row_generators(rng) if is_batch else [rng])]
        for holder, key, picture in sample.pictures() if any(drawn) else []:
            if is_batch or picture.dtype != np.uint8:
                pixels = holder[key].transpose(picture.channel_axis, -3)
                self._check_range(pixels)
                adjust_rows(pixels if is_batch else pixels[None], drawn)
            else:
                for name, amount in drawn[0]:
                    options = () if name == "brightness" else (True,)  # like tensors, as at the later stages
                    holder[key] = picture = picture.edit(getattr(stoker.Edit, name)(amount, *options))
        return sample

    def _check_range(self, pixels: torch.Tensor) -> None:
        """On a device only once, since the host must wait for the answer."""
        if pixels.is_floating_point() and (pixels.is_cpu or not self._has_checked_range):
            if not 0 <= pixels.min() <= pixels.max() <= 1:
                raise stoker.ConfigError("color_jitter cannot work on normalised values. Put it before normalize.")
            self._has_checked_range = True

    def _draw(self, rng: np.random.Generator) -> list[Change]:
        """The adjustments to make, in order."""
        if rng.random() >= self.p:
            return []
        limits = {name: getattr(self, name) for name in _FACTORS}
        changes = [(name, rng.uniform(max(1 - limit, 0), 1 + limit)) for name, limit in limits.items() if limit]
        if self.hue:
            changes.append(("hue", rng.uniform(-self.hue, self.hue)))
        return [changes[position] for position in rng.permutation(len(changes))]


@stoker.register("channel_order")
@dataclass
class ChannelOrder(EncodingStep):
    """Reorder the channels to `bgr`, for weights from Caffe. Put it after `normalize`, whose arguments are RGB.

    Args:
        order: `rgb` changes nothing.
    """

    order: Literal["rgb", "bgr"] = "bgr"

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        if self.order == "bgr":
            for holder, key, picture in sample.pictures():
                holder[key] = holder[key].flip(picture.channel_axis)
        return sample
