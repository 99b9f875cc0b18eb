"""The policies and batch-level augmentations of the usual recipes for classifiers."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt

import stoker

from ._arguments import Colour, Interpolation, Probability, Range, ShareRange
from ._steps import require

_ERASING_TRIES = 10


def _v2() -> Any:
    """Slow to import, so only for those who use these steps."""
    from torchvision.transforms import v2

    return v2


def _only_pictures(sample: stoker.Sample) -> list[tuple[stoker.Sample, str, stoker.Picture]]:
    if others := [*sample.find(stoker.Mask), *sample.find(stoker.Boxes)]:
        raise stoker.ConfigError(f"This step is for classification: {others[0][1]!r} would not follow the picture.")
    return sample.pictures()


def _operated(
    policy: stoker.Policy, name: str, level: int, sample: stoker.Sample, rng: np.random.Generator
) -> stoker.Sample:
    return sample.apply(policy.change(name, level, 1 if rng.random() < 0.5 else -1, sample.size))


def _any_of(policy: stoker.Policy, rng: np.random.Generator) -> str:
    return policy.names[rng.integers(len(policy.names))]


@stoker.register("rand_augment")
@dataclass
class RandAugment(stoker.Transform):
    """RandAugment (Cubuk et al.): `count` random changes of colour or shape, each of a `magnitude` up to 30.

    Args:
        count: How many changes each sample gets.
        magnitude: Their strength, from 0 to 30.
        fill: The colour of what a rotation or a shear brings into view.
        interpolation: How pictures are resampled. Masks take the nearest label.
    """

    count: PositiveInt = 2
    magnitude: Annotated[int, Field(ge=0, le=30)] = 9
    fill: Colour = 128
    interpolation: Interpolation = "bilinear"
    per_row = True

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        policy = stoker.Policy(interpolation=self.interpolation, fill=self.fill)
        for _ in range(self.count):
            sample = _operated(policy, _any_of(policy, rng), self.magnitude, sample, rng)
        return sample


@stoker.register("trivial_augment")
@dataclass
class TrivialAugment(stoker.Transform):
    """TrivialAugment (Müller and Hutter): one random change of colour or shape, of a random magnitude.

    Args:
        fill: The colour of what a rotation or a shear brings into view.
        interpolation: How pictures are resampled. Masks take the nearest label.
    """

    fill: Colour = 128
    interpolation: Interpolation = "bilinear"
    per_row = True

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        policy = stoker.Policy(wide=True, interpolation=self.interpolation, fill=self.fill)
        return _operated(policy, _any_of(policy, rng), int(rng.integers(policy.bins)), sample, rng)


@stoker.register("auto_augment")
@dataclass
class AutoAugment(stoker.Transform):
    """AutoAugment (Cubuk et al.): one of the pairs of changes that were learned on the data set `policy`.

    Args:
        policy: The data set that the pairs were learned on.
        fill: The colour of what a rotation or a shear brings into view.
        interpolation: How pictures are resampled. Masks take the nearest label.
    """

    policy: Literal["imagenet", "cifar10", "svhn"] = "imagenet"
    fill: Colour = 128
    interpolation: Interpolation = "bilinear"
    per_row = True

    def __post_init__(self) -> None:
        from torchvision import transforms

        self._pairs = transforms.AutoAugment(transforms.AutoAugmentPolicy(self.policy)).policies

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        policy = stoker.Policy(bins=10, interpolation=self.interpolation, fill=self.fill)
        for name, p, level in self._pairs[rng.integers(len(self._pairs))]:
            if rng.random() < p:
                sample = _operated(policy, name, level or 0, sample, rng)
        return sample


@stoker.register("random_erasing")
@dataclass
class RandomErasing(stoker.Transform):
    """With probability `p`, fill a random rectangle of the picture with `value`. Put it after `normalize`.

    Args:
        p: The probability of changing a sample.
        scale: The smallest and the largest share of the picture's area.
        ratio: The smallest and the largest height over width.
        value: A number, or `random` for normal noise.
    """

    p: Probability = 0.25
    scale: ShareRange = (0.02, 0.33)
    ratio: Range = (0.3, 3.3)
    value: float | Literal["random"] = 0
    stage = "device"

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        is_batch = str(self.stage) != "sample"
        rows = stoker.row_generators(rng) if is_batch else [rng]
        for holder, key, picture in _only_pictures(sample):
            pixels = holder[key] if is_batch else holder[key][None]
            erasures = stoker.Erasures.of([self._patch(picture.size, row) for row in rows])
            erasures.apply(pixels.movedim(picture.channel_axis, 1))
        return sample

    def _patch(self, size: stoker.Size, rng: np.random.Generator) -> tuple[int, int, torch.Tensor] | None:
        for _ in range(_ERASING_TRIES if rng.random() < self.p else 0):
            area, ratio = size[0] * size[1] * rng.uniform(*self.scale), math.exp(rng.uniform(*np.log(self.ratio)))
            shape = 3, round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if shape[1] < size[0] and shape[2] < size[1]:
                top, left = rng.integers(np.subtract(size, shape[1:]) + 1).tolist()
                is_noise = self.value == "random"
                values = rng.standard_normal(shape, np.float32) if is_noise else np.full(shape, self.value, np.float32)
                return top, left, torch.from_numpy(values)
        return None


@stoker.register("mixup_cutmix")
@dataclass
class MixUpCutMix(stoker.Transform):
    """Mix a batch's samples by MixUp or CutMix, chosen at random. An alpha of 0 is off. `label` becomes [B,classes].

    Args:
        mixup: MixUp's alpha. It blends two samples.
        cutmix: CutMix's alpha. It pastes a rectangle of one sample into another.
        p: The probability of mixing a batch.
    """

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
