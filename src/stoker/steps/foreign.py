"""torchvision v2 transforms as steps."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from stoker.base.errors import ConfigError
from stoker.media.boxes import Boxes
from stoker.media.image import Image, Mask
from stoker.media.lazy import Spatial
from stoker.media.video import Video
from stoker.steps.sample import Sample
from stoker.steps.transform import Stage, Transform


class Foreign(Transform):
    """Gives a callable the sample as a dict of `tv_tensors`, with the global generators seeded by key."""

    uses_global_rng = True

    def __init__(self, transform: Callable[[dict[str, Any]], Any], stage: Stage | None = None) -> None:
        self.transform = transform
        self.stage = stage or ("device" if isinstance(transform, v2.MixUp | v2.CutMix) else "sample")

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        sample = Sample(sample).load()
        index = sample.pop("index")  # v2 would take the first plain tensor for the image
        result = self.transform(_to_torchvision(sample))
        if not isinstance(result, Mapping):
            raise ConfigError(
                f"{type(self.transform).__name__} returned a {type(result).__name__}. A _target_ step takes and "
                "returns a dict, as torchvision.transforms.v2 does."
            )
        return Sample({**_from_torchvision(result, sample), "index": index})


class _Labels(tv_tensors.Mask):  # type: ignore[misc]
    """A mask that stays on its image and is padded with void.

    v2 resizes its own with `nearest`, which moves them by up to a pixel, and pads them with 0, which is a class.
    """

    void: int


@functools.cache
def _labels_with(void: int) -> type[_Labels]:
    """A class for each void label, since v2 keeps a tensor's type but not its attributes."""
    return type("Mask", (_Labels,), {"void": void})


def _padding_with_void(functional: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    def kernel(mask: _Labels, *arguments: Any, **options: Any) -> Any:
        def swapped(labels: torch.Tensor) -> torch.Tensor:
            """Its own inverse, which makes void 0: some kernels can pad with nothing else."""
            labels = labels.as_subclass(torch.Tensor)
            return labels if labels.is_floating_point() or labels.dtype == torch.bool else labels ^ mask.void

        options.pop("fill", None)
        return tv_tensors.wrap(swapped(functional(tv_tensors.Mask(swapped(mask)), *arguments, **options)), like=mask)

    return kernel


def _resize_mask(mask: _Labels, size: list[int], max_size: int | None = None, **_: Any) -> Any:
    planes = mask.as_subclass(torch.Tensor).unsqueeze(0)
    resized = v2.functional.resize(planes, size, v2.InterpolationMode.NEAREST_EXACT, max_size)
    return tv_tensors.wrap(resized.squeeze(0), like=mask)


def _resized_crop_mask(mask: _Labels, top: int, left: int, height: int, width: int, size: list[int], **_: Any) -> Any:
    return _resize_mask(v2.functional.crop(mask, top, left, height, width), size)


class _Corners(tv_tensors.BoundingBoxes):  # type: ignore[misc]
    """Where v2's centre crop pads by an odd amount, it can move its own boxes a pixel off the image. These stay put."""


def _center_crop_corners(boxes: _Corners, output_size: int | list[int]) -> Any:
    height, width = np.broadcast_to(output_size, 2).tolist()
    spare = boxes.canvas_size[0] - height, boxes.canvas_size[1] - width
    top, left = (round(side / 2) if side > 0 else int(side / 2) for side in spare)
    return v2.functional.crop(boxes, top, left, height, width)


v2.functional.register_kernel("center_crop", _Corners)(_center_crop_corners)
for _name in ("affine", "center_crop", "crop", "elastic", "pad", "perspective", "rotate"):
    v2.functional.register_kernel(_name, _Labels)(_padding_with_void(getattr(v2.functional, _name)))
v2.functional.register_kernel("resize", _Labels)(_resize_mask)
v2.functional.register_kernel("resized_crop", _Labels)(_resized_crop_mask)


def _to_torchvision(sample: Sample) -> dict[str, Any]:
    return {key: _wrapped(sample.raw(key), sample[key]) for key in sample}


def _wrapped(value: Any, tensor: Any) -> Any:
    if isinstance(value, Image):
        return tv_tensors.Image(tensor)
    if isinstance(value, Video):
        return tv_tensors.Video(tensor.transpose(-4, -3))
    if isinstance(value, Mask):
        return _labels_with(value.void)(tensor)
    if isinstance(value, Boxes):
        return _Corners(tensor.reshape(-1, 4), format="XYXY", canvas_size=value.size)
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
