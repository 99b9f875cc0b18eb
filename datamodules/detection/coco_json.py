"""A COCO JSON file, parsed once into flat arrays."""

import functools
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired

import numpy as np
import pydantic
from pydantic_core import PydanticCustomError
from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12

import stoker

from ..documents import checked, read_json, shown
from .annotations import Index

log = logging.getLogger(__name__)

_INDEX_VERSION = 2
_CORNERS = 0  # as Detectron2's bbox_mode


def _id(value: object) -> int | str:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if type(value) is int or (type(value) is str and len(value) <= 255):
        return value
    raise PydanticCustomError("id", "a whole number or a short string")


_Id = Annotated[int | str, pydantic.PlainValidator(_id)]
_Side = Annotated[float, pydantic.Field(ge=0, le=stoker.MAX_PIXELS)]


class _Image(TypedDict):
    id: _Id
    file_name: Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
    height: NotRequired[_Side | None]
    width: NotRequired[_Side | None]


class _Object(TypedDict):
    image_id: _Id
    category_id: _Id
    bbox: NotRequired[list[float | None] | None]
    iscrowd: NotRequired[bool | None]
    ignore: NotRequired[bool | None]
    difficult: NotRequired[bool | None]
    bbox_mode: NotRequired[Literal[0, 1] | None]


class _Category(TypedDict):
    id: _Id
    name: Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class _Document(TypedDict):
    images: list[_Image]
    annotations: NotRequired[list[_Object] | None]
    categories: NotRequired[list[_Category] | None]


_SPELLINGS = {
    key.replace("_", ""): key for kind in (_Image, _Object, _Category, _Document) for key in kind.__annotations__
}
_USUAL = {*_SPELLINGS.values(), "segmentation", "keypoints", "num_keypoints", "area", "size", "counts"}


def read_index(path: Path, cache: stoker.Cache) -> Index:
    """It also has the images' `files` and `image_ids`, and the `category_ids` of `names`. Ids are in JSON."""
    index = cache.arrays("coco", (_INDEX_VERSION, stoker.file_identity(path)), lambda: _index(path))
    if strays := int(index["strays"][0]):
        log.warning("%s has %d annotation(s) of images that it does not list. They are left out.", path, strays)
    return index


def _without_shapes(fields: dict[str, Any]) -> dict[str, Any]:
    """Outlines are nine tenths of a file, and would take gigabytes as Python's numbers."""
    if not fields.keys() <= _USUAL:
        fields = {_spelt(key): value for key, value in fields.items()} | fields
        if isinstance(own := fields.get("attributes"), dict) and "bbox" in fields:  # CVAT's
            fields.setdefault("difficult", own.get("difficult") in (1, "1", "true", "True"))
            if own.get("rotation") and isinstance(fields["bbox"], list):
                fields["bbox"] = [*fields["bbox"], own["rotation"]]  # refused, as any box with an angle is
    fields.pop("segmentation", None)
    fields.pop("keypoints", None)
    return fields


@functools.lru_cache(maxsize=1024)
def _spelt(key: str) -> str:
    """COCO's own spelling of `isCrowd` or `Image_ID`."""
    return _SPELLINGS.get(key.strip().lower().replace("_", ""), key)


def _index(path: Path) -> Index:
    document = checked(path, read_json(path, _without_shapes), _Document)
    images, objects = document["images"], document.get("annotations") or []
    categories = sorted(document.get("categories") or [], key=lambda category: _order(category["id"]))
    image_of = _places(path, "images", [image["id"] for image in images], [own["image_id"] for own in objects])
    if objects and image_of.max() < 0:
        raise stoker.DataError(
            path, f"has no annotation of an image that it lists: the first has image_id {shown(objects[0]['image_id'])}"
        )
    category_of = _places(path, "categories", [own["id"] for own in categories], [o["category_id"] for o in objects])
    if objects and category_of[unknown := int(category_of.argmin())] < 0:
        raise stoker.DataError(
            path,
            f"annotations[{unknown}] has category_id {shown(objects[unknown]['category_id'])}, which is not among its "
            f"{len(categories)} categories. Add it there, or mend the id",
        )
    boxes, is_sound = _boxes(path, objects)
    faults = {
        int(image_of[place]): f"has the bbox {json.dumps(objects[place].get('bbox'))[:80]} in annotations[{place}]; "
        "expected x, y, width and height in pixels, with no rotation"
        for place in np.flatnonzero(~is_sound & (image_of >= 0))[::-1].tolist()
    }
    order = np.argsort(image_of, kind="stable")
    order = order[(is_sound & (image_of >= 0))[order]]
    crowd = np.array([bool(own.get("iscrowd")) for own in objects], bool)[order]
    ignored = np.array([bool(own.get("ignore") or own.get("difficult")) for own in objects], bool)[order]
    names, category_ids, name_of = _names(categories, np.bincount(category_of, minlength=len(categories)).tolist())
    sizes = [(round(image.get("height") or 0), round(image.get("width") or 0)) for image in images]
    return {
        "files": np.array([image["file_name"] for image in images], str),
        "image_ids": np.array([json.dumps(image["id"]) for image in images], str),
        "sizes": np.array(sizes, np.int64).reshape(-1, 2),
        "offsets": np.searchsorted(image_of[order], np.arange(len(images) + 1)),
        "boxes": boxes[order],
        "difficult": crowd | ignored,
        "crowd": crowd,
        "names": np.array(names, str),
        "category_ids": np.array(category_ids, str),
        "name_of": np.array(name_of, np.int64)[category_of[order]],
        "faulty": np.array(list(faults), np.int64),
        "faults": np.array(list(faults.values()), str),
        "strays": np.array([(image_of < 0).sum()]),
    }


def _order(id_: int | str) -> tuple[float, str]:
    return int(id_) if isinstance(id_, int) or id_.isdecimal() else np.inf, str(id_)


def _places(path: Path, field: str, ids: Sequence[int | str], wanted: Sequence[int | str]) -> Any:
    """The place in `ids` of each that is `wanted`, or -1. Some tools quote an id in one list and not in the other."""
    place_of: dict[str, int] = {}
    for place, id_ in enumerate(ids):
        if place_of.setdefault(str(id_), place) != place:
            raise stoker.DataError(path, f"has two {field} with the id {shown(id_)}. Were two files joined?")
    return np.array([place_of.get(str(id_), -1) for id_ in wanted], np.int64)


def _boxes(path: Path, objects: Sequence[_Object]) -> tuple[Any, Any]:
    """Corners [G,4], and which are sound. COCO's boxes are on pixel edges already."""
    rows = [box if (box := own.get("bbox")) and len(box) == 4 else [None] * 4 for own in objects]
    boxes = np.array(rows, np.float64).reshape(-1, 4)
    has_corners = np.array([own.get("bbox_mode") == _CORNERS for own in objects], bool)
    boxes[has_corners, 2:] -= boxes[has_corners, :2]
    is_sound = (np.abs(boxes) <= stoker.MAX_PIXELS).all(1) & (boxes[:, 2:] >= 0).all(1)
    if objects and not is_sound.any():
        got = json.dumps(objects[0].get("bbox"))[:80]
        raise stoker.DataError(path, f"has no usable box: the first bbox is {got}; expected x, y, width and height")
    boxes[~is_sound] = 0
    if objects and boxes.max() <= 1 and (boxes % 1).any():
        raise stoker.DataError(path, "has boxes as shares of the image, from 0 to 1. COCO's are in pixels")
    boxes[:, 2:] += boxes[:, :2]
    return boxes.astype(np.float32), is_sound


def _names(categories: Sequence[_Category], counts: Sequence[int]) -> tuple[list[str], list[str], list[int]]:
    """The names, their ids, and each category's place among them.

    Roboflow adds a parent category, often with its child's name. Namesakes are one class, with the id in most use.
    """
    folded = [stoker.FileFinder.fold(category["name"]) for category in categories]
    chosen: dict[str, int] = {}
    for place, name in enumerate(folded):
        if counts[place] > counts[chosen.setdefault(name, place)]:
            chosen[name] = place
    number_of = {name: number for number, name in enumerate(chosen)}
    kept = [categories[place] for place in chosen.values()]
    return [own["name"] for own in kept], [json.dumps(own["id"]) for own in kept], [number_of[n] for n in folded]
