"""torchvision's augmentations for classifiers, with draws that follow each sample's key."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

import stoker

from ._arguments import Probability, check_range
from ._keys import require


def _v2() -> Any:
    """Slow to import, so only for those who use these steps."""
    from torchvision.transforms import v2

    return v2


def _only_pictures(sample: stoker.Sample) -> list[tuple[stoker.Sample, str, stoker.Picture]]:
    if others := [*sample.find(stoker.Mask), *sample.find(stoker.Boxes)]:
        raise stoker.ConfigError(f"This step is for classification: {others[0][1]!r} would not follow the picture.")
    return sample.pictures()


class _OnEachSample(stoker.Transform):
    """Gives `transform` each picture as frames [N,3,H,W], which it treats alike."""

    per_row = True
    uses_global_rng = True
    transform: Any

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        for holder, key, picture in _only_pictures(sample):
            frames = holder[key].transpose(picture.channel_axis, -3)
            if frames.is_floating_point() and not isinstance(self, RandomErasing):
                raise stoker.ConfigError("This step cannot work on normalised values. Put it before normalize.")
            changed = self.transform(frames.reshape(-1, *frames.shape[-3:]))
            holder[key] = changed.reshape(frames.shape).transpose(picture.channel_axis, -3).contiguous()
        return sample


@stoker.register("rand_augment")
@dataclass
class RandAugment(_OnEachSample):
    """RandAugment (Cubuk et al.): `count` random changes of colour or shape, each of a `magnitude` up to 30."""

    count: PositiveInt = 2
    magnitude: Annotated[int, Field(ge=0, le=30)] = 9
    fill: Annotated[int, Field(ge=0, le=255)] = 128

    def __post_init__(self) -> None:
        bilinear = _v2().InterpolationMode.BILINEAR
        self.transform = _v2().RandAugment(self.count, self.magnitude, interpolation=bilinear, fill=self.fill)


@stoker.register("trivial_augment")
@dataclass
class TrivialAugment(_OnEachSample):
    """TrivialAugment (Müller and Hutter): one random change of colour or shape, of a random magnitude."""

    fill: Annotated[int, Field(ge=0, le=255)] = 128

    def __post_init__(self) -> None:
        self.transform = _v2().TrivialAugmentWide(interpolation=_v2().InterpolationMode.BILINEAR, fill=self.fill)


@stoker.register("random_erasing")
@dataclass
class RandomErasing(_OnEachSample):
    """With probability `p`, fill a rectangle of a share `scale` of the area with `value`. Put it after `normalize`."""

    p: Probability = 0.25
    scale: tuple[Probability, Probability] = (0.02, 0.33)
    ratio: tuple[PositiveFloat, PositiveFloat] = (0.3, 3.3)
    value: float | Literal["random"] = 0
    stage = "device"

    def __post_init__(self) -> None:
        check_range("scale", self.scale)
        check_range("ratio", self.ratio)
        self.transform = _v2().RandomErasing(self.p, self.scale, self.ratio, self.value)


@stoker.register("mixup_cutmix")
@dataclass
class MixUpCutMix(stoker.Transform):
    """Mix a share `p` of the batches by one of the two, each with its alpha (0 is off). `label` becomes [B,classes]."""

    mixup: NonNegativeFloat = 0.2
    cutmix: NonNegativeFloat = 1
    p: Probability = 1
    stage = "device"
    uses_global_rng = True

    def __post_init__(self) -> None:
        alphas = {_v2().MixUp: self.mixup, _v2().CutMix: self.cutmix}
        self._mixers = [kind(alpha=float(alpha)) for kind, alpha in alphas.items() if alpha]
        self._classes = 0

    def setup(self, info: stoker.Info) -> None:
        self._classes = len(info.get("classes") or ())

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        pictures = _only_pictures(sample)
        require(sample, "label")
        if not self._classes:
            raise stoker.ConfigError("This step needs the classes. Give a Loader info={'classes': [...]}.")
        if not all(holder[key].is_floating_point() for holder, key, _ in pictures):
            raise stoker.ConfigError("This step needs floats. Put it after normalize.")
        label = sample["label"]
        label = label if label.ndim == 2 else torch.nn.functional.one_hot(label, self._classes).float()
        if self._mixers and rng.random() < self.p:
            planes = [_v2().functional.to_image(holder[key].flatten(1, -3)) for holder, key, _ in pictures]
            planes, label = self._mixers[rng.integers(len(self._mixers))](planes, label)
            for (holder, key, picture), mixed in zip(pictures, planes, strict=True):
                holder[key] = mixed.as_subclass(torch.Tensor).view(picture.shape)
        sample["label"] = label
        return sample
