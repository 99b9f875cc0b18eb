"""torchvision v2 transforms as steps."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from stoker.errors import ConfigError
from stoker.lazy import Spatial
from stoker.media.boxes import Boxes
from stoker.media.image import Image, Mask
from stoker.media.video import Video
from stoker.sample import Sample
from stoker.transform import Stage, Transform


class Foreign(Transform):
    """Gives a callable the sample as a dict of `tv_tensors`, with the global generators seeded by key."""

    uses_global_rng = True

    def __init__(self, transform: Callable[[dict[str, Any]], Any], stage: Stage | None = None) -> None:
        self.transform = transform
        self.stage = stage or ("device" if isinstance(transform, v2.MixUp | v2.CutMix) else "sample")

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        sample = sample.map(lambda value: value)
        index = sample.pop("index")  # v2 would take the first plain tensor for the image
        result = self.transform(_to_torchvision(sample))
        if not isinstance(result, Mapping):
            raise ConfigError(
                f"{type(self.transform).__name__} returned a {type(result).__name__}. A _target_ step takes and "
                "returns a dict, as torchvision.transforms.v2 does."
            )
        return Sample({**_from_torchvision(result, sample), "index": index})


class _CentredMask(tv_tensors.Mask):  # type: ignore[misc]
    """v2 resizes masks with `nearest`, which moves them up to a pixel against the image. These stay put."""


def _resize_mask(mask: _CentredMask, size: list[int], max_size: int | None = None, **_: Any) -> Any:
    planes = mask.as_subclass(torch.Tensor).unsqueeze(0)
    resized = v2.functional.resize(planes, size, v2.InterpolationMode.NEAREST_EXACT, max_size)
    return tv_tensors.wrap(resized.squeeze(0), like=mask)


def _resized_crop_mask(
    mask: _CentredMask, top: int, left: int, height: int, width: int, size: list[int], **_: Any
) -> Any:
    return _resize_mask(v2.functional.crop(mask, top, left, height, width), size)


v2.functional.register_kernel("resize", _CentredMask)(_resize_mask)
v2.functional.register_kernel("resized_crop", _CentredMask)(_resized_crop_mask)


def _to_torchvision(sample: Sample) -> dict[str, Any]:
    return {key: _wrapped(sample.raw(key), sample[key]) for key in sample}


def _wrapped(value: Any, tensor: Any) -> Any:
    if isinstance(value, Image):
        return tv_tensors.Image(tensor)
    if isinstance(value, Video):
        return tv_tensors.Video(tensor.transpose(-4, -3))
    if isinstance(value, Mask):
        return _CentredMask(tensor)
    if isinstance(value, Boxes):
        return tv_tensors.BoundingBoxes(tensor.reshape(-1, 4), format="XYXY", canvas_size=value.size)
    if isinstance(value, list):
        return [_to_torchvision(part) if isinstance(part, Sample) else part for part in value]
    return tensor


def _from_torchvision(result: Mapping[str, Any], before: Sample) -> dict[str, Any]:
    return {key: _unwrapped(new, before.raw(key) if key in before else None) for key, new in result.items()}


def _unwrapped(new: Any, old: Any) -> Any:
    if isinstance(old, list) and old and isinstance(old[0], Sample):
        return [Sample(_from_torchvision(*pair)) for pair in zip(new, old, strict=True)]
    if not isinstance(old, Spatial):
        return new
    if not isinstance(new, torch.Tensor):
        raise ConfigError(f"A _target_ step turned a tensor into a {type(new).__name__}; it must stay a tensor.")
    tensor = new.as_subclass(torch.Tensor)
    if isinstance(old, Boxes):
        height, width = getattr(new, "canvas_size", old.size)
        return Boxes(tensor.reshape(*old.shape[:-2], -1, 4), (height, width))
    return old.holding((tensor.transpose(-4, -3) if isinstance(old, Video) else tensor).contiguous())
