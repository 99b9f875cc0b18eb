"""Scales given as a largest height and width, and several views of one image from one decode."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import AfterValidator, Field, PositiveInt

import stoker
from stoker import Size, Window

from ._steps import BatchStep, require


def _within_limit(size: Size) -> Size:
    if size[0] * size[1] > stoker.MAX_PIXELS:
        raise ValueError(f"no more than the limit of {stoker.MAX_PIXELS:,} pixels")
    return size


Limit = Annotated[tuple[PositiveInt, PositiveInt], AfterValidator(_within_limit)]
Limits = Annotated[list[Limit], Field(min_length=1)]


def _fitted(size: Size, limit: Limit) -> Size:
    """The largest size of the same shape within `limit`, which is not turned for upright images."""
    factor = min(limit[0] / size[0], limit[1] / size[1])
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


@stoker.register("fit")
@dataclass
class Fit(stoker.Geometric):
    """Resize, keeping the aspect ratio, to just fit within `size`.

    Args:
        size: The largest [height, width].
    """

    size: Limit
    draws = False

    def window(self, size: Size, rng: np.random.Generator) -> Window:
        return Window.resize(size, _fitted(size, self.size))


@stoker.register("random_scale")
@dataclass
class RandomScale(stoker.Geometric):
    """Resize, keeping the aspect ratio, to just fit within one of `scales`, chosen at random.

    Args:
        scales: A list of [height, width].
    """

    scales: Limits

    def window(self, size: Size, rng: np.random.Generator) -> Window:
        return Window.resize(size, _fitted(size, self.scales[int(rng.random() * len(self.scales))]))


@stoker.register("views")
@dataclass
class Views(BatchStep):
    """Replace `image` with a list of `views`: one at each of `scales`, or as it is, and with `mirror` also flipped.

    A view has `image` [B,3,H,W], padded right and below, `size` [B,2], `flipped` [B] and `rois` [B,R,4].

    Args:
        scales: A list of the largest [height, width] of each view, or None.
        mirror: Add a flipped copy of each view.
    """

    scales: Limits | None = None
    mirror: bool = False

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        require(sample, "image")
        indices = sample["index"].tolist()
        rows = {key: _rows(sample, key) for key in ("image", "rois") if key in sample}
        flipped = sample.pop("flipped").numpy() if "flipped" in sample else np.zeros(len(indices), bool)
        del sample["image"]
        limits: list[Limit | None] = [*self.scales] if self.scales else [None]
        sample["views"] = [
            _view(rows, indices, flipped, limit, mirrored)
            for mirrored in (False, True)[: 1 + self.mirror]
            for limit in limits
        ]
        return sample


def _rows(batch: stoker.Sample, key: str) -> list[Any]:
    value = batch.raw(key)
    if isinstance(value, stoker.Column):
        return list(value.rows)
    return [value.holding(row) for row in batch[key]]  # an earlier batch step has stacked them


def _view(
    rows: dict[str, list[Any]], indices: list[int], flipped: np.ndarray, limit: Limit | None, mirrored: bool
) -> stoker.Sample:
    if limit or mirrored:
        windows = [_window(image.size, limit, mirrored) for image in rows["image"]]
        rows = {key: [row.warp(w) for row, w in zip(values, windows, strict=True)] for key, values in rows.items()}
    view = stoker.Sample({key: stoker.Column(key, values, indices).pad() for key, values in rows.items()})
    view["size"] = torch.from_numpy(np.array([image.size for image in rows["image"]], np.int64))
    view["flipped"] = torch.from_numpy(flipped ^ mirrored)
    return view


def _window(size: Size, limit: Limit | None, mirrored: bool) -> Window:
    window = Window.resize(size, _fitted(size, limit) if limit else size)
    return window.then(Window.flip(window.size)) if mirrored else window


@stoker.register("zero_padding")
class ZeroPadding(stoker.Transform):
    """Set the padding of each view to zero again, after normalising has moved it."""

    stage = "device"
    draws = False

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        require(sample, "views")
        if len(sample["index"]) > 1:
            for view in sample["views"]:
                _clear_outside(view["image"], view["size"])
        return sample


def _clear_outside(images: torch.Tensor, sizes: torch.Tensor) -> None:
    if images.device.type == "cpu":
        for image, (height, width) in zip(images, sizes.tolist(), strict=True):
            image[:, height:] = 0
            image[:, :height, width:] = 0
    else:  # reading the sizes would wait for the device
        rows, columns = (torch.arange(side, device=images.device) for side in images.shape[-2:])
        heights, widths = sizes.T[:, :, None, None, None]
        images.masked_fill_((rows[:, None] >= heights) | (columns >= widths), 0)
