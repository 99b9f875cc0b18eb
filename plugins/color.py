"""Steps that change the colours of every image and video in a sample."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat
from torchvision.transforms.v2 import functional

import stoker

from ._arguments import Probability


@stoker.register("color_jitter")
@dataclass
class ColorJitter(stoker.Transform):
    """Change brightness, contrast, saturation and hue by up to these amounts, alike for a whole clip."""

    brightness: NonNegativeFloat = 0
    contrast: NonNegativeFloat = 0
    saturation: NonNegativeFloat = 0
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0
    p: Probability = 1

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        is_batch = self.stage != "sample"
        drawn = [self._draw(row) for row in (stoker.row_generators(rng) if is_batch else [rng])]
        for holder, key, picture in sample.find(stoker.Picture) if any(drawn) else []:
            pixels = holder[key].transpose(picture.channel_axis, -3)
            if pixels.is_floating_point() and not 0 <= pixels.min() <= pixels.max() <= 1:
                raise stoker.ConfigError("color_jitter cannot work on normalised values. Put it before normalize.")
            for frames, changes in zip(pixels if is_batch else [pixels], drawn, strict=True):
                for adjust, amount in changes:
                    frames.copy_(adjust(frames, amount))
        return sample

    def _draw(self, rng: np.random.Generator) -> list[tuple[Any, float]]:
        """The adjustments to make, in order."""
        if rng.random() >= self.p:
            return []
        factors = [
            (functional.adjust_brightness, self.brightness),
            (functional.adjust_contrast, self.contrast),
            (functional.adjust_saturation, self.saturation),
        ]
        changes = [(adjust, rng.uniform(max(1 - limit, 0), 1 + limit)) for adjust, limit in factors if limit]
        if self.hue:
            changes.append((functional.adjust_hue, rng.uniform(-self.hue, self.hue)))
        return [changes[position] for position in rng.permutation(len(changes))]


@stoker.register("channel_order")
@dataclass
class ChannelOrder(stoker.Transform):
    """Give the channels as `bgr`, for weights from Caffe. Put it after `normalize`, whose values are RGB."""

    order: Literal["rgb", "bgr"] = "bgr"
    stage = "device"
    encodes = True
    draws = False

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        if self.order == "bgr":
            for holder, key, picture in sample.find(stoker.Picture):
                holder[key] = holder[key].flip(picture.channel_axis)
        return sample
