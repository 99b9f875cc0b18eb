"""An albumentations transform or pipeline as a step."""

import copy
import random
from collections.abc import Iterator
from typing import Any

import albumentations
import numpy as np
import torch
from numpy.typing import NDArray
from torchvision.tv_tensors import BoundingBoxFormat

from stoker.base.errors import ConfigError
from stoker.media import Boxes, Mask, Video
from stoker.media.tv import Coordinates
from stoker.pipeline.sample import Sample
from stoker.pipeline.transform import Transform

_PADDING = -(2.0**23)  # no label, so that each mask can get its own void there


class AlbumentationsAdapter(Transform):
    """Gives it the sample's picture with all masks and boxes, and seeds its generators by key.

    As with Stoker's own steps, masks are padded with void, and a box that is dropped keeps its row and has no area.
    """

    per_row = True
    uses_global_rng = True  # which keeps it out of threads: they would share its generators

    def __init__(self, transform: Any) -> None:
        if not albumentations.__version__.startswith("2.0."):  # AlbumentationsX has the same import name
            raise ConfigError("A step needs albumentations 2.0, not AlbumentationsX. Run: pip install albumentations")
        transform = copy.deepcopy(transform)
        for part in _parts(transform):
            if getattr(part, "fill_mask", None) == 0:
                part.fill_mask = _PADDING
            if hasattr(part, "transforms"):
                part.transforms = [own for own in part.transforms if type(own).__name__ != "ToTensorV2"]
        given = getattr(transform, "processors", {}).get("bboxes")
        options = vars(given.params) if given else {}  # such as min_visibility
        options = options | {"format": "pascal_voc", "label_fields": None, "clip": True}
        # Without a part that takes boxes, Compose would warn.
        self.transform = albumentations.Compose([transform, albumentations.NoOp()], bbox_params=options)

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        pictures, masks, boxes = sample.load().pictures(), sample.find(Mask), sample.find(Boxes)
        if len(pictures) != 1:
            raise ConfigError(f"An albumentations step takes one image or video, and the sample has {len(pictures)}.")
        ((holder, key, picture),), size = pictures, sample.size
        name = "images" if isinstance(picture, Video) else "image"
        given = {name: holder[key].movedim(0, -1).contiguous().numpy()}
        planes = [own[place].reshape(-1, *size).float() for own, place, _ in masks]
        if sum(map(len, planes)):
            given["mask"] = torch.cat(planes).movedim(0, -1).squeeze(-1).contiguous().numpy()
        corners = np.concatenate([np.empty((0, 4)), *(_corners(value) for _, _, value in boxes)])
        if boxes:  # a fifth column says which row each box was
            has_area = (corners[:, 2:].clip(0, size[::-1]) > corners[:, :2].clip(0, size[::-1])).all(1)
            given["bboxes"] = np.column_stack([corners, np.arange(len(corners))])[has_area]

        self.transform.set_random_state(rng, random.Random(int(rng.integers(2**63))))
        result = self.transform(**given)

        holder[key] = torch.from_numpy(np.moveaxis(np.atleast_3d(result[name]), -1, 0).copy())
        size = holder.raw(key).size
        labels = torch.from_numpy(np.atleast_3d(result.get("mask", np.empty((*size, 0)))).copy()).movedim(-1, 0)
        for (own, place, mask), new in zip(masks, labels.split(list(map(len, planes))) if masks else (), strict=True):
            new = new.masked_fill(new == _PADDING, mask.void).reshape(*own[place].shape[:-2], *size)
            own[place] = new.to(own[place].dtype).contiguous()
        moved = np.reshape(result.get("bboxes", ()), (-1, 5))
        if len(set(rows := moved[:, 4].astype(int))) < len(rows):
            raise ConfigError("albumentations made several boxes of one. Use a constant border_mode, and no shuffle.")
        corners[:], corners[rows] = 0, moved[:, :4]
        for own, place, value in boxes:
            new_corners, corners = np.split(corners, [value.corners.size // 4])
            own[place] = value.at(new_corners.astype(value.dtype).reshape(value.shape), size)
        return sample


def _parts(transform: Any) -> Iterator[Any]:
    yield transform
    for part in getattr(transform, "transforms", ()):
        yield from _parts(part)


def _corners(boxes: Boxes) -> NDArray[Any]:
    wrapped = boxes.wrapped(torch.as_tensor(boxes.corners)) if isinstance(boxes, Coordinates) else None
    if wrapped is not None and getattr(wrapped, "format", None) != BoundingBoxFormat.XYXY:
        raise ConfigError("An albumentations step moves boxes in the XYXY format, and no other boxes or key points.")
    return boxes.corners.reshape(-1, 4)
