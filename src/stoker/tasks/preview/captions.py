"""Samples and batches in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from stoker.base import tensors
from stoker.media import Lazy
from stoker.pipeline.sample import Sample
from stoker.tasks.preview.sheet import printable

_MOST_CLASSES = 6


def class_name(number: int, classes: Sequence[object]) -> str:
    return printable(classes[number], 40) if 0 <= number < len(classes) else str(number)


def caption(sample: Sample, classes: Sequence[object], with_shapes: bool = False) -> list[str]:
    """The sample's labels by name, its single values, and which of its keys hold NaN or infinity."""
    parts = []
    for key in sample:
        value = sample.raw(key)
        shape = tuple(getattr(value, "shape", ()))
        if key == "index" or isinstance(value, list):
            continue
        if key in ("label", "labels") and not isinstance(value, Lazy) and (named := _named(sample[key], classes)):
            parts.append(f"{key}: {named}")
        elif not shape:
            single = value.item() if hasattr(value, "item") else value
            parts.append(f"{key}: {single:.4g}" if isinstance(single, float) else f"{key}: {printable(single, 80)}")
        elif with_shapes:
            parts.append(f"{key} {_shape(shape)}")
        tensor = getattr(value, "tensor", value)
        if isinstance(tensor, torch.Tensor) and not tensor.isfinite().all():
            parts.append(f"{key} HAS NaN OR INFINITY")
    return [printable(part) for part in parts]


def contents(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """A line for each key of a batch or sample, with its type, shape and range. Of views, the first's."""
    for key, value in values.items():
        name = printable(prefix + key, 40)
        if isinstance(value, list) and value and isinstance(value[0], Mapping):
            yield from contents(value[0], f"{name}[0 of {len(value)}].")
        elif isinstance(value, torch.Tensor):
            yield f"{name:24} {str(value.dtype).removeprefix('torch.'):8} {_shape(value.shape):20} {_range(value)}"
        else:
            yield f"{name:24} {type(value).__name__:8} {printable(value, 80)}"


def _shape(shape: Sequence[int]) -> str:
    return f"[{','.join(map(str, shape))}]"


def _range(tensor: torch.Tensor) -> str:
    """NaN or infinity anywhere shows as a bound."""
    if tensor.is_complex() or not tensor.numel():
        return ""
    values, style = tensors.as_array(tensor), ".4g" if tensor.is_floating_point() else "d"
    return f"{values.min().item():{style}} to {values.max().item():{style}}"


def _named(label: Any, classes: Sequence[object]) -> str | None:
    """A class number, or a weight for each class, such as MixUp's or one-hot; or a few values to regress."""
    values = np.asarray(label)
    if not classes and values.dtype.kind == "f" and values.ndim == 1 and len(values) <= _MOST_CLASSES:
        return ", ".join(f"{value:.4g}" for value in values)
    if not classes or values.dtype.kind not in "biuf":
        return None
    if values.ndim == 0 and values.dtype.kind != "f":
        return f"{class_name(int(values), classes)} ({values})"
    if values.ndim != 1 or len(values) < len(classes) or (len(values) > len(classes) and values.dtype.kind != "f"):
        return None
    present = sorted(np.flatnonzero(values > 0).tolist(), key=lambda number: -float(values[number]))
    names = [class_name(n, classes) + ("" if values[n] == 1 else f" {values[n]:.2g}") for n in present]
    return ", ".join(names[:_MOST_CLASSES] + ["…"] * (len(names) > _MOST_CLASSES)) or "none"
