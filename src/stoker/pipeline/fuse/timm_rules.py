"""The transforms of timm's `create_transform` as changes to a pending picture. timm's own code makes the draws."""

import copy
import functools
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from timm.data import auto_augment, random_erasing, transforms
from torchvision import transforms as v1

from stoker.media import Edit, Projection
from stoker.pipeline.fuse.pending import CHOICES, RULES, Pending, translates
from stoker.pipeline.fuse.torchvision_rules import filter_of, resized_crop

_LEVELS = np.arange(256)

_EDITS: dict[Any, Callable[..., Edit]] = {
    auto_augment.auto_contrast: Edit.autocontrast,
    auto_augment.equalize: Edit.equalize,
    auto_augment.invert: Edit.invert,
    auto_augment.solarize: Edit.solarize,
    auto_augment.solarize_add: lambda add: Edit.lookup(_LEVELS + add * (_LEVELS < 128)),
    auto_augment.posterize: Edit.posterize,
    auto_augment.contrast: Edit.contrast,
    auto_augment.color: Edit.saturation,
    auto_augment.desaturate: lambda factor: Edit.saturation(min(max(1 - factor, 0), 1)),
    auto_augment.brightness: Edit.brightness,
    auto_augment.sharpness: Edit.sharpness,
}
# The entry of the matrix that each sets, and the side of the picture that its amount is a share of.
_ENTRIES: dict[Any, tuple[tuple[int, int], int | None]] = {
    auto_augment.shear_x: ((0, 1), None),
    auto_augment.shear_y: ((1, 0), None),
    auto_augment.translate_x_abs: ((0, 2), None),
    auto_augment.translate_y_abs: ((1, 2), None),
    auto_augment.translate_x_rel: ((0, 2), 1),
    auto_augment.translate_y_rel: ((1, 2), 0),
}


def _filters(interpolation: Any) -> set[str]:
    return set(map(filter_of, interpolation if isinstance(interpolation, list | tuple) else [interpolation]))


def _one_of(interpolation: Any) -> Any:
    return filter_of(random.choice(interpolation) if isinstance(interpolation, list | tuple) else interpolation)


def _rand_augment(transform: Any) -> list[Any]:
    weights = transform.choice_weights
    chosen = np.random.choice(len(transform.ops), transform.num_layers, replace=weights is None, p=weights)
    return [transform.ops[index] for index in chosen]


CHOICES[auto_augment.RandAugment] = _rand_augment
CHOICES[auto_augment.AutoAugment] = lambda own: random.choice(own.policy)
RULES[transforms.MaybeToTensor] = RULES[v1.ToTensor]
RULES[transforms.MaybePILToTensor] = RULES[v1.PILToTensor]


@translates(
    transforms.RandomResizedCropAndInterpolation,
    when=lambda own, _: _filters(own.interpolation) <= {"bilinear", "bicubic"},
)
def _random_resized_crop(transform: Any, pending: Pending) -> None:
    box = transform.get_params(pending.stand_in(), transform.scale, transform.ratio)
    resized_crop(pending, box, transform.size, _one_of(transform.interpolation))


def _is_known(operation: Any, _: Pending) -> bool:
    is_geometry = operation.aug_fn in _ENTRIES or operation.aug_fn is auto_augment.rotate
    has_style = _filters(operation.kwargs["resample"]) <= {"nearest", "bilinear", "bicubic"}
    return operation.aug_fn in _EDITS or (is_geometry and has_style and np.shape(operation.kwargs["fillcolor"]) == (3,))


@translates(auto_augment.AugmentOp, takes="pillow", when=_is_known)
def _augment(transform: Any, pending: Pending) -> None:
    operation = copy.copy(transform)
    operation.aug_fn = functools.partial(_operate, transform.aug_fn)
    operation(pending)


def _operate(function: Any, pending: Pending, *amounts: float, fillcolor: Any, resample: Any) -> None:
    if function in _EDITS:
        pending.apply(_EDITS[function](*amounts))
        return
    style: dict[str, Any] = {"interpolation": _one_of(resample), "fill": tuple(fillcolor)}
    if function is auto_augment.rotate:
        pending.apply(Projection.affine(pending.size, -amounts[0], **style))
        return
    matrix, (entry, side) = np.eye(3), _ENTRIES[function]
    matrix[entry] = amounts[0] * (1 if side is None else pending.size[side])
    pending.apply(Projection(matrix, pending.size, **style))


class _Erasable:
    """As much of a tensor as `RandomErasing` uses, to note what it would write."""

    dtype = torch.float32

    def __init__(self, pending: Pending) -> None:
        self._pending = pending

    def size(self) -> tuple[int, ...]:
        return 3, *self._pending.size

    def __setitem__(self, place: tuple[slice, slice, slice], patch: torch.Tensor) -> None:
        _, rows, columns = place
        whole = patch.expand(3, rows.stop - rows.start, columns.stop - columns.start)
        self._pending.erased = rows.start, columns.start, whole


@translates(
    random_erasing.RandomErasing, takes="floats", when=lambda own, _: own.max_count == 1 and own.device == "cpu"
)
def _erase(transform: Any, pending: Pending) -> None:
    transform(_Erasable(pending))
