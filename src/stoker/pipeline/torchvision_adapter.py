"""torchvision v2 transforms as steps."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from stoker.base.errors import ConfigError
from stoker.media import Boxes, Image, Mask, Spatial, Video
from stoker.media.tv import Coordinates
from stoker.pipeline import convert
from stoker.pipeline.fuse.fused import finished, run
from stoker.pipeline.fuse.pending import Pending
from stoker.pipeline.sample import Sample
from stoker.pipeline.transform import Transform

_OLD_TRANSFORMS = ("torchvision.transforms.transforms", "torchvision.transforms.autoaugment")


class TorchvisionAdapter(Transform):
    """A callable as a step, with the global generators seeded by key.

    What `stoker.fuse` knows is fused. Anything else gets the sample as a dict of `tv_tensors`.
    """

    uses_global_rng = True

    def __init__(self, transform: Callable[[Any], Any]) -> None:
        self.transform = transform
        parts = list(_parts(transform))
        mixes = any(isinstance(part, v2.MixUp | v2.CutMix) for part in parts)
        self.stage = "device" if mixes else "sample"
        # v2 draws once for whatever it is given.
        self.per_row = not mixes and all(map(_is_torchvisions, parts)) and any(map(_may_draw, parts))
        self._wants_pillow = any(type(part).__name__ in ("ToTensor", "PILToTensor") for part in parts)
        self._may_fuse = all(_is_torchvisions(part) and type(part).__name__ != "Lambda" for part in parts)
        self._wants_arrays = any(isinstance(part, v2.ToImage) for part in parts)
        self.is_v2 = isinstance(transform, v2.Transform)
        for part in parts:
            if isinstance(part, v2.ToDtype) and isinstance(part.dtype, dict):
                part.dtype = _ByBaseType(part.dtype)

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        if self._may_fuse and self.stage == "sample" and (pending := Pending.of(sample)):
            pending.form = "pillow" if self._wants_pillow else "tensor"
            return cast(Sample, finished(run(self.transform, pending, self._as_it_is)))
        return self._as_it_is(self.transform, sample)

    def _as_it_is(self, transform: Any, sample: Sample) -> Sample:
        if old := [part for part in _parts(transform) if type(part).__module__ in _OLD_TRANSFORMS]:
            raise ConfigError(
                f"{type(old[0]).__name__} takes a lone picture, and a step is given the whole sample. "
                "Import it from torchvision.transforms.v2, or leave it in the data set's own transform."
            )
        if any(type(part) is v2.ToTensor for part in _parts(transform)) and sample.find(Image):
            raise ConfigError("ToTensor would leave these pictures uint8. Use v2.ToDtype(torch.float32, scale=True).")
        takes_arrays = self._wants_arrays and not sample.find(Image)  # only in an array are the channels last
        arrays = [key for key, own in sample.raw_items() if takes_arrays and type(own) is np.ndarray and own.ndim == 3]
        sample = Sample(sample).load()
        # v2 would take the first plain tensor for the image.
        index = {"index": sample.pop("index")} if "index" in sample else {}
        given = _wrapped(sample) | {key: sample[key].numpy() for key in arrays}
        if self.is_v2 and sample.form and type(sample.form.blank) in (tuple, list):  # v2 seeks labels by position
            result = transform(tuple(given.values()))
            result = dict(zip(given, result, strict=True)) if isinstance(result, tuple | list) else result
        else:
            result = transform(given)
        if not isinstance(result, Mapping):
            raise ConfigError(
                f"{type(transform).__name__} returned a {type(result).__name__}. A _target_ step takes and "
                "returns a dict, as torchvision.transforms.v2 does."
            )
        return convert.from_step({**dict(_unwrapped(result, sample).raw_items()), **index}, sample.with_values({}))


class _ByBaseType(dict[Any, Any]):
    """Options by type, in which `tv_tensors.Mask` also stands for the subclasses below."""

    def __contains__(self, kind: object) -> bool:
        return super().__contains__(_base(kind))

    def __getitem__(self, kind: Any) -> Any:
        return super().__getitem__(_base(kind))


def _base(kind: Any) -> Any:
    return next((own.__base__ for own in (_Labels, _Corners) if own in getattr(kind, "__mro__", ())), kind)


def _parts(transform: Any) -> Iterator[Any]:
    """A transform and all that it is composed of."""
    yield transform
    for part in getattr(transform, "transforms", None) or () if _is_torchvisions(transform) else ():
        yield from _parts(part)


def _is_torchvisions(transform: Any) -> bool:
    return type(transform).__module__.startswith("torchvision.")


def _may_draw(transform: Any) -> bool:
    kind, names = type(transform), ("forward", "make_params")
    has_own = any(getattr(kind, name, None) is not getattr(v2.Transform, name) for name in names)
    return has_own and not isinstance(transform, v2.Compose)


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


def _wrapped(value: Any) -> Any:
    if isinstance(value, Sample):
        return {key: _wrapped(part) for key, part in value.raw_items()}
    if isinstance(value, list):
        return list(map(_wrapped, value))
    if not isinstance(value, Spatial) or (tensor := value.tensor) is None:
        return value
    if isinstance(value, Image):
        return tv_tensors.Image(tensor)
    if isinstance(value, Video):
        return tv_tensors.Video(tensor.transpose(-4, -3))
    if isinstance(value, Mask):
        return _labels_with(value.void)(tensor)
    if isinstance(value, Coordinates):
        return value.wrapped(tensor.flatten(0, -2))
    if isinstance(value, Boxes):
        return _Corners(tensor.reshape(-1, 4), format="XYXY", canvas_size=value.size)
    return tensor


def _unwrapped(new: Any, old: Any) -> Any:
    """Media get back the types that they had. Whatever is new is converted later."""
    if isinstance(old, Sample) and isinstance(new, Mapping):
        return old.with_values({key: _unwrapped(new[key], old.raw(key) if key in old else None) for key in new})
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return type(old)(map(_unwrapped, new, old))
    if not isinstance(old, Spatial):
        return new
    if not isinstance(new, torch.Tensor):
        raise ConfigError(f"A _target_ step turned a tensor into a {type(new).__name__}; it must stay a tensor.")
    tensor = new.as_subclass(torch.Tensor)
    if isinstance(old, Coordinates) and isinstance(new, tv_tensors.BoundingBoxes) and len(old.shape) == 2:
        return new  # its format may have changed
    if isinstance(old, Boxes):
        height, width = getattr(new, "canvas_size", old.size)
        return old.at(tensor if len(old.shape) == 2 else tensor.reshape(old.shape), (height, width))
    return old.holding((tensor.transpose(-4, -3) if isinstance(old, Video) else tensor).contiguous())
