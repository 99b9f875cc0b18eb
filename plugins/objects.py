"""Steps for learning from boxes, and for scoring boxes and masks on the picture as it was read."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import PositiveFloat

import stoker

from ._steps import BatchStep, require, unstacked

_PER_OBJECT = ("boxes", "labels", "crowd", "difficult")


@stoker.register("pad_objects")
@dataclass
class PadObjects(BatchStep):
    """Drop `boxes` that the steps left under `min_size` pixels, and pad the rest to the batch's most objects.

    `labels`, `crowd` and `difficult` are kept in step. Padding has the label -1.

    Args:
        min_size: The least width and height of a box that stays.
    """

    min_size: PositiveFloat = 1

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        if "boxes" not in sample:  # a split without annotations
            return sample
        columns: dict[str, Any] = {key: unstacked(sample, key) for key in _PER_OBJECT if key in sample}
        kept = [(own.corners[:, 2:] - own.corners[:, :2] >= self.min_size).all(1) for own in columns["boxes"].rows]
        for key, column in columns.items():
            pairs = zip(column.rows, kept, strict=True)
            rows = [own.at(own.corners[keep], own.size) if key == "boxes" else own[keep] for own, keep in pairs]
            sample[key] = stoker.Column(key, rows, column.indices).pad(fill=-(key == "labels"))
        return sample


class _Frame(stoker.Boxes):
    """Two points of the original picture. They are not clipped, so they tell how to undo any crop, scale or flip.

    They span a quarter of it, since a box around all of it is the same after a flip or a clipped rotation.
    """

    def warp(self, window: stoker.Window | stoker.Projection) -> Self:
        is_known = isinstance(window, stoker.Window)
        return type(self)(window.moved(self.corners.reshape(2, 2)).ravel() * (is_known or np.nan), window.size)

    def at(self, corners: NDArray[Any] | torch.Tensor, size: stoker.Size) -> Self:
        """Another library has had them. If it moved them, it may have clipped or swapped them."""
        old, new = torch.as_tensor(self.corners if self.tensor is None else self.tensor), torch.as_tensor(corners)
        is_same = (size, new.shape) == (self.size, old.shape) and new.allclose(old, atol=0.01)
        return type(self)(corners if is_same else corners * np.nan, size)

    def holding(self, tensor: torch.Tensor) -> Self:
        return type(self)(tensor, self.size)


@stoker.register("keep_original")
class KeepOriginal(stoker.Transform):
    """Remember a sample as it was read, so that a model can predict and be scored there. Put it first.

    `original` is a dict of the image's `size` and of all other values, as arrays. `frame` [4] follows the steps: it
    has x and y of the image's upper left corner and of its centre, or NaN after a step that cannot be undone.
    """

    draws = False

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        require(sample, "image")
        height, width = size = sample.raw("image").size
        copy = stoker.Sample({key: sample.raw(key) for key in sample if key != "image"})
        sample["original"] = {"size": size, **{key: np.array(copy[key], copy=None) for key in copy}}
        sample["frame"] = _Frame(np.array([0, 0, width / 2, height / 2], np.float32), size)
        return sample
