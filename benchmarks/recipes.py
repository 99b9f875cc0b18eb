"""The transforms that people train with, as they write them."""

from collections.abc import Callable
from typing import Any

import torch
from timm.data.transforms_factory import create_transform
from torchvision import transforms as v1
from torchvision.transforms import v2

import stoker

_STATISTICS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _floats() -> list[Any]:
    return [v1.ToTensor(), v1.Normalize(*_STATISTICS)]


def trivial_augment(floats: bool = True) -> Any:
    augment = v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR)
    end = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(*_STATISTICS), v2.RandomErasing(0.1)]
    return v2.Compose([v2.RandomResizedCrop(176), v2.RandomHorizontalFlip(), augment, v2.PILToTensor(), *end * floats])


def jitter(floats: bool = True, side: int = 224, scale: tuple[float, float] = (0.08, 1)) -> Any:
    return v1.Compose(
        [
            v1.RandomResizedCrop(side, scale, interpolation=v1.InterpolationMode.BICUBIC),
            v1.RandomHorizontalFlip(),
            v1.RandomApply([v1.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            v1.RandomGrayscale(0.2),
            v1.RandomApply([v1.GaussianBlur(9)], 0.5),
            v1.RandomSolarize(128, 0.2),
            *(_floats() if floats else [v1.PILToTensor()]),
        ]
    )


def timm(side: int = 224) -> Any:
    policy = "rand-m9-mstd0.5-inc1"
    return create_transform(
        side, is_training=True, auto_augment=policy, interpolation="bicubic", re_prob=0.25, re_mode="pixel"
    )


class MultiCrop:
    """Two large views and six small ones, as in DINO."""

    def __init__(self, fuse: bool = False) -> None:
        views = [jitter(scale=(0.4, 1))] * 2 + [jitter(side=96, scale=(0.05, 0.4))] * 6
        self.views = list(map(stoker.fuse, views)) if fuse else views

    def __call__(self, image: Any) -> list[torch.Tensor]:
        return [view(image) for view in self.views]


RECIPES: dict[str, Callable[[], Any]] = {
    "basic": lambda: v1.Compose([v1.RandomResizedCrop(224), v1.RandomHorizontalFlip(), *_floats()]),
    "evaluation": lambda: v1.Compose([v1.Resize(256), v1.CenterCrop(224), *_floats()]),
    "trivial_augment": trivial_augment,
    "timm": timm,
    "jitter": jitter,
    "multi_crop": MultiCrop,
}
