"""torchvision's v1 and v2 transforms as changes to a pending picture.

Each rule draws from the global generators exactly as its transform does, so one seed gives both the same parameters.
"""

import functools
import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torchvision import transforms as v1
from torchvision.models import ResNet18_Weights
from torchvision.transforms import v2

from stoker.media import Edit, Policy, Projection, Size, Window
from stoker.pipeline.fuse.pending import CHOICES, Pending, translates

_PILLOWS_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}
_SHRINK_THAT_DECODES_LESS = 12
_CROP_TRIES = 10
_STRONGEST = 3  # a larger factor magnifies the original's own rounding to more than a level


def both(name: str) -> tuple[type, type]:
    return getattr(v1, name), getattr(v2, name)


def is_v2(transform: Any) -> bool:
    return isinstance(transform, v2.Transform)


def filter_of(interpolation: Any) -> Any:
    return _PILLOWS_FILTERS.get(interpolation) or getattr(interpolation, "value", interpolation)


def _happens(p: float) -> bool:
    return torch.rand(()).item() < p


def _uniform(*ranges: Sequence[float]) -> list[float]:
    """The numbers that a `uniform_` for each range would draw, from one call."""
    return [
        low + (high - low) * share for (low, high), share in zip(ranges, torch.rand(len(ranges)).tolist(), strict=True)
    ]


def _below(count: int) -> int:
    return int(torch.randint(count, ()))


def _fill(transform: Any) -> Any:
    """None unless it is one colour of whole numbers."""
    fill = 0 if transform.fill is None else transform.fill
    values = list(fill) if isinstance(fill, list | tuple) else [fill]
    is_plain = len(values) in (1, 3) and all(isinstance(own, int | float) and own in range(256) for own in values)
    return tuple(values) if is_plain else None


def _sides(size: int | Sequence[int]) -> Size:
    return (size, size) if isinstance(size, int) else (size[0], size[-1])


CHOICES.update(dict.fromkeys(both("Compose"), lambda own: own.transforms))
CHOICES.update(dict.fromkeys(both("RandomApply"), lambda own: own.transforms if _happens(own.p) else ()))
CHOICES[v1.RandomChoice] = lambda own: random.choices(own.transforms, weights=own.p)
CHOICES[v2.RandomChoice] = lambda own: [own.transforms[int(torch.multinomial(torch.tensor(own.p), 1))]]
CHOICES[torch.nn.Sequential] = list
CHOICES[v2.RandomOrder] = lambda own: [own.transforms[index] for index in torch.randperm(len(own.transforms))]


@functools.cache
def _preset(resize: Any, crop: Any, mean: Any, std: Any, interpolation: Any, antialias: bool) -> list[Any]:
    """What the `transforms()` of a classifier's weights does."""
    geometry = [v1.Resize(resize, interpolation, antialias=antialias), v1.CenterCrop(crop)]
    return [*geometry, v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(mean, std), v2.ToPureTensor()]


CHOICES[type(ResNet18_Weights.DEFAULT.transforms())] = lambda own: _preset(
    *map(tuple, (own.resize_size, own.crop_size, own.mean, own.std)), own.interpolation, own.antialias
)


# Resizing, cropping and flipping


def _resamples(transform: Any, pending: Pending) -> bool:
    antialiases = bool(transform.antialias) or not pending.is_tensor  # Pillow always does
    return filter_of(transform.interpolation) in ("bilinear", "bicubic") and antialiases and transform.size is not None


def resized_crop(pending: Pending, box: Sequence[int], to: Size, interpolation: Any) -> None:
    """The crop comes first, so that the filter sees nothing around it. Under a great shrink that hardly shows."""
    top, left, height, width = box
    height, width = max(height, 1), max(width, 1)
    if min(height / to[0], width / to[1]) < _SHRINK_THAT_DECODES_LESS and (height, width) != pending.size:
        pending.apply(Window.crop(pending.size, top, left, height, width))
        top = left = 0
    window = Window.crop(pending.size, top, left, height, width, to)
    pending.apply(window._replace(cubic=filter_of(interpolation) == "bicubic", separate=True))


@translates(*both("Resize"), takes="scaled", when=_resamples)
def _resize(transform: Any, pending: Pending) -> None:
    size, to = pending.size, _sides(transform.size)
    if isinstance(transform.size, int) or len(transform.size) == 1:
        short, long = to[0], int(to[0] * max(size) / min(size))
        if transform.max_size is not None and long > transform.max_size:
            short, long = int(transform.max_size * short / long), transform.max_size
        to = (long, short) if size[1] <= size[0] else (short, long)
    resized_crop(pending, (0, 0, *size), to, transform.interpolation)


@translates(*both("RandomResizedCrop"), takes="scaled", when=_resamples)
def _random_resized_crop(transform: Any, pending: Pending) -> None:
    box = _random_box(*pending.size, transform.scale, transform.ratio)
    resized_crop(pending, box, _sides(transform.size), transform.interpolation)


def _random_box(height: int, width: int, scale: Sequence[float], ratio: Sequence[float]) -> Sequence[int]:
    """torchvision's own `get_params` takes a tenth of a sample's time."""
    for _ in range(_CROP_TRIES):
        share, shape = _uniform(scale, [math.log(bound) for bound in ratio])
        rows, columns = (round(math.sqrt(height * width * share * math.exp(sign * shape))) for sign in (-1, 1))
        if 0 < rows <= height and 0 < columns <= width:
            return _below(height - rows + 1), _below(width - columns + 1), rows, columns
    rows, columns = min(height, round(width / min(ratio))), min(width, round(height * max(ratio)))
    return (height - rows) // 2, (width - columns) // 2, rows, columns


@translates(*both("CenterCrop"), takes="scaled")
def _center_crop(transform: Any, pending: Pending) -> None:
    size, crop = pending.size, _sides(transform.size)
    spares = (have - want for have, want in zip(size, crop, strict=True))
    top, left = (round(spare / 2) if spare > 0 else int(spare / 2) for spare in spares)
    pending.apply(Window.crop(size, top, left, *crop))


def _pads_plainly(transform: Any, _: Pending) -> bool:
    return transform.padding_mode == "constant" and _fill(transform) is not None


def _pad(pending: Pending, padding: int | Sequence[int], fill: Any) -> None:
    left, top, right, bottom = np.resize(padding, 4).tolist()
    height, width = pending.size
    pending.apply(Window.crop((height, width), -top, -left, height + top + bottom, width + left + right, fill=fill))


@translates(*both("Pad"), when=_pads_plainly)
def _pad_sides(transform: Any, pending: Pending) -> None:
    _pad(pending, transform.padding, _fill(transform))


@translates(*both("RandomCrop"), when=_pads_plainly)
def _random_crop(transform: Any, pending: Pending) -> None:
    if is_v2(transform):
        drawn = transform.make_params([pending.stand_in()])
        _pad(pending, drawn["padding"], _fill(transform))
        box = drawn["top"], drawn["left"], *transform.size
    else:
        _pad(pending, transform.padding or 0, _fill(transform))
        if transform.pad_if_needed:
            lacking = [max(want - have, 0) for want, have in zip(transform.size, pending.size, strict=True)]
            _pad(pending, lacking[::-1], _fill(transform))
        box = transform.get_params(pending.stand_in(), transform.size)
    pending.apply(Window.crop(pending.size, *box))


@translates(*both("RandomHorizontalFlip"), *both("RandomVerticalFlip"), takes="scaled")
def _flip(transform: Any, pending: Pending) -> None:
    if _happens(transform.p):
        pending.apply(Window.flip(pending.size, vertical="Vertical" in type(transform).__name__))


# Rotation, shear and perspective


def _projects(transform: Any, pending: Pending) -> bool:
    # With a fixed angle or scale, whole rows may fall just between two pixels, where tensors take either.
    is_fixed = any(
        own and own[0] == own[1] not in (0, 1)
        for own in (getattr(transform, name, None) for name in ("degrees", "scale"))
    )
    if is_fixed and pending.is_tensor and filter_of(transform.interpolation) == "nearest":
        return False
    is_known = filter_of(transform.interpolation) in _PILLOWS_FILTERS.values() and _fill(transform) is not None
    return is_known and not getattr(transform, "expand", False)


def _style(transform: Any, pending: Pending) -> dict[str, Any]:
    interpolation = filter_of(transform.interpolation)
    return {"interpolation": interpolation, "fill": _fill(transform), "soft_edges": pending.is_tensor}


@translates(*both("RandomRotation"), when=_projects)
def _rotate(transform: Any, pending: Pending) -> None:
    angle = v1.RandomRotation.get_params(transform.degrees)
    pending.apply(Projection.affine(pending.size, -angle, center=transform.center, **_style(transform, pending)))


@translates(*both("RandomAffine"), when=_projects)
def _affine(transform: Any, pending: Pending) -> None:
    ranges = transform.degrees, transform.translate, transform.scale, transform.shear
    angle, shift, scale, shear = v1.RandomAffine.get_params(*ranges, pending.size[::-1])
    style = _style(transform, pending)
    pending.apply(Projection.affine(pending.size, angle, shift, scale, shear, transform.center, **style))


@translates(*both("RandomPerspective"), when=_projects)
def _perspective(transform: Any, pending: Pending) -> None:
    if _happens(transform.p):
        points, to = v1.RandomPerspective.get_params(*pending.size[::-1], transform.distortion_scale)
        pending.apply(Projection.perspective(pending.size, points, to, **_style(transform, pending)))


# Colour


@translates(*both("ColorJitter"), when=lambda own, _: not own.saturation or own.saturation[1] <= _STRONGEST)
def _color_jitter(transform: Any, pending: Pending) -> None:
    ranges = transform.brightness, transform.contrast, transform.saturation, transform.hue
    order, used = torch.randperm(4).tolist(), [turn for turn in range(4) if ranges[turn] is not None]
    amounts = dict(zip(used, _uniform(*(ranges[turn] for turn in used)), strict=True))
    for turn in order:
        if (amount := amounts.get(turn)) is not None:
            make = (None, Edit.contrast, Edit.saturation, Edit.hue)[turn]
            pending.apply(make(amount, pending.is_tensor) if make else Edit.brightness(amount))


def _sometimes(name: str, make: Callable[[Any, Pending], Edit]) -> None:
    @translates(*both(name), when=lambda own, _: getattr(own, "sharpness_factor", 1) <= _STRONGEST)
    def translate(transform: Any, pending: Pending) -> None:
        if _happens(transform.p):
            pending.apply(make(transform, pending))


_sometimes("RandomGrayscale", lambda own, pending: Edit.saturation(0, pending.is_tensor))
_sometimes("RandomInvert", lambda own, _: Edit.invert())
_sometimes("RandomSolarize", lambda own, _: Edit.solarize(own.threshold))
_sometimes("RandomPosterize", lambda own, _: Edit.posterize(own.bits))
_sometimes("RandomAutocontrast", lambda own, _: Edit.autocontrast())
_sometimes("RandomEqualize", lambda own, _: Edit.equalize())
_sometimes("RandomAdjustSharpness", lambda own, _: Edit.sharpness(own.sharpness_factor))


@translates(*both("Grayscale"), when=lambda own, _: own.num_output_channels == 3)
def _grayscale(transform: Any, pending: Pending) -> None:
    pending.apply(Edit.saturation(0, pending.is_tensor))


@translates(*both("GaussianBlur"))
def _gaussian_blur(transform: Any, pending: Pending) -> None:
    pending.apply(Edit.blur(_uniform(transform.sigma)[0], transform.kernel_size))


# Policies


def _operate(transform: Any, pending: Pending, name: str, level: int | None, is_negative: bool | None = None) -> None:
    """A `level` or a sign that is not given is drawn, where the operation has one."""
    wide, bins = "Trivial" in type(transform).__name__, getattr(transform, "num_magnitude_bins", 10)
    if level is None:
        level = _below(bins) if wide and name not in ("Identity", "AutoContrast", "Equalize") else 0
    if is_negative is None and name in Policy.signed:
        is_negative = torch.rand(()).item() <= 0.5 if is_v2(transform) else bool(_below(2))
    style = filter_of(transform.interpolation), _fill(transform), pending.is_tensor
    policy = Policy(wide, bins, *style, 2 if is_v2(transform) else 1)
    pending.apply(policy.change(name, level, -1 if is_negative else 1, pending.size))


@translates(*both("RandAugment"), *both("TrivialAugmentWide"), when=_projects)
def _rand_augment(transform: Any, pending: Pending) -> None:
    for _ in range(getattr(transform, "num_ops", 1)):
        _operate(transform, pending, Policy.names[_below(len(Policy.names))], getattr(transform, "magnitude", None))


@translates(v1.AutoAugment, when=_projects)
def _auto_augment_v1(transform: Any, pending: Pending) -> None:
    chosen, chances, signs = transform.get_params(len(transform.policies))
    for (name, p, level), chance, sign in zip(transform.policies[chosen], chances, signs, strict=True):
        if chance <= p:
            _operate(transform, pending, name, level, bool(sign == 0))


_AUTO_POLICIES = {policy: v1.AutoAugment(policy).policies for policy in v1.AutoAugmentPolicy}


@translates(v2.AutoAugment, when=_projects)
def _auto_augment_v2(transform: Any, pending: Pending) -> None:
    policies = _AUTO_POLICIES[transform.policy]
    for name, p, level in policies[_below(len(policies))]:
        if torch.rand(()).item() <= p:
            _operate(transform, pending, name, level)


# From bytes to floats

_UNIT = np.array([[1 / 255] * 3, [0] * 3])


@translates(
    *both("ToTensor"), takes="pillow", when=lambda *_: torch.get_default_dtype() == torch.float32, changes_type=True
)
def _to_tensor(transform: Any, pending: Pending) -> None:
    pending.form, pending.terms = "tensor", _UNIT


@translates(*both("PILToTensor"), takes="pillow", changes_type=True)
def _pil_to_tensor(transform: Any, pending: Pending) -> None:
    pending.form = "tensor"


@translates(v2.ToImage, changes_type=True)
def _to_image(transform: Any, pending: Pending) -> None:
    pending.form = "tv_tensor"


@translates(v2.ToPureTensor, takes="any", changes_type=True)
def _to_pure_tensor(transform: Any, pending: Pending) -> None:
    pending.form = "tensor" if pending.is_tensor else "pillow"


@translates(v2.Identity, v2.RGB, takes="any")
def _identity(transform: Any, pending: Pending) -> None:
    pass


@translates(
    v2.ToDtype,
    *both("ConvertImageDtype"),
    takes="tensor",
    when=lambda own, _: own.dtype in (torch.uint8, torch.float32),
    changes_type=True,
)
def _to_dtype(transform: Any, pending: Pending) -> None:
    if transform.dtype == torch.float32:
        pending.terms = _UNIT if getattr(transform, "scale", True) else _UNIT * 255


@translates(
    *both("Normalize"),
    takes="floats",
    when=lambda own, _: {np.asarray(own.mean).size, np.asarray(own.std).size} <= {1, 3} and np.all(np.asarray(own.std)),
    changes_type=True,
)
def _normalize(transform: Any, pending: Pending) -> None:
    assert pending.terms is not None
    mean, std = (np.asarray(own, float).ravel() for own in (transform.mean, transform.std))
    pending.terms = np.array([pending.terms[0], pending.terms[1] - mean]) / std


@translates(*both("RandomErasing"), takes="floats")
def _erase(transform: Any, pending: Pending) -> None:
    if _happens(transform.p):
        value, stand_in = transform.value, pending.stand_in()
        values = None if value is None or isinstance(value, str) else np.ravel(value).astype(float).tolist()
        top, left, height, width, patch = v1.RandomErasing.get_params(
            stand_in, transform.scale, transform.ratio, values
        )
        if patch is not stand_in:
            pending.erased = top, left, patch.expand(3, height, width)
