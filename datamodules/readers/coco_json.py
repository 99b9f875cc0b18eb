"""COCO's JSON files of objects."""

import functools
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired

import numpy as np
import pydantic
from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12

import stoker

from .annotations import AnnotationArrays, Box, BoxedObject, ImageAnnotation, enclosing, to_arrays
from .documents import checked, read_json, shown, without_garbage_collection
from .files import fold

_INDEX_VERSION = 4
_CORNERS = 0  # as Detectron2's bbox_mode


def _id(value: object) -> int | str:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if type(value) is int or (type(value) is str and len(value) <= 255):
        return value
    raise ValueError("a whole number or a short string")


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
    cvat_rotation: NotRequired[pydantic.FiniteFloat | None]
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


def read_coco(path: Path, cache: stoker.Cache) -> AnnotationArrays:
    """The annotations of the file's images, parsed once into the cache.

    It also has their `files` and `image_ids`, and the `categories` with their `category_ids`. Ids are in JSON.
    """
    return cache.arrays("coco", (_INDEX_VERSION, stoker.file_identity(path)), lambda: _read(path))


def _without_shapes(fields: dict[str, Any]) -> dict[str, Any]:
    """Outlines are nine tenths of a file, and would take gigabytes as Python's numbers."""
    if not fields.keys() <= _USUAL:
        fields = {_spelt(key): value for key, value in fields.items()} | fields
        if isinstance(own := fields.get("attributes"), dict) and "bbox" in fields:  # CVAT's
            fields.setdefault("difficult", own.get("difficult") in (1, "1", "true", "True"))
            fields["cvat_rotation"] = own.get("rotation")
    fields.pop("segmentation", None)
    fields.pop("keypoints", None)
    return fields


@functools.lru_cache(maxsize=1024)
def _spelt(key: str) -> str:
    """COCO's own spelling of `isCrowd` or `Image_ID`."""
    return _SPELLINGS.get(key.strip().lower().replace("_", ""), key)


@without_garbage_collection()
def _read(path: Path) -> AnnotationArrays:
    document = checked(path, read_json(path, _without_shapes), _Document)
    images, objects = document["images"], document.get("annotations") or []
    categories = sorted(document.get("categories") or [], key=lambda category: _order(category["id"]))
    row_of, category_of = _places(path, "images", images), _places(path, "categories", categories)
    sizes = [(round(image.get("height") or 0), round(image.get("width") or 0)) for image in images]
    found: list[list[BoxedObject]] = [[] for _ in images]
    # Annotations of images that are not listed are left out: that is how people cut a file down.
    faults, uses, repeats = dict[int, str](), [0] * len(categories), Counter(image["file_name"] for image in images)
    for place, own in enumerate(objects):
        if (category := category_of.get(str(own["category_id"]))) is None:
            reason = f"annotations[{place}] has category_id {shown(own['category_id'])}, which no category has"
            raise stoker.DataError(path, f"{reason}. Add one, or mend the id")
        uses[category] += 1
        if (row := row_of.get(str(own["image_id"]))) is not None and (box := _corners(own)):
            box, is_crowd = enclosing(box, own.get("cvat_rotation") or 0, sizes[row]), bool(own.get("iscrowd"))
            is_difficult = is_crowd or bool(own.get("ignore") or own.get("difficult"))
            found[row].append(BoxedObject(categories[category]["name"], box, is_difficult, is_crowd))
        elif row is not None:
            reason = f"has the bbox {json.dumps(own.get('bbox'))[:80]} in annotations[{place}]"
            faults.setdefault(row, f"{reason}; expected x, y, width and height in pixels")
    if objects and not any(found):
        reason = f"the first has image_id {shown(objects[0]['image_id'])} and bbox {objects[0].get('bbox')!s:.80}"
        raise stoker.DataError(path, f"has no usable box of an image that it lists: {reason}")
    for row, image in enumerate(images):
        if objects and repeats[image["file_name"]] > 1:
            faults[row] = "is one of several for this image, so each lacks the others' objects. Give the image one id"
    arrays = to_arrays([ImageAnnotation(sizes[row], own, faults.get(row, "")) for row, own in enumerate(found)])
    extents = arrays["boxes"][:, 2:] - arrays["boxes"][:, :2]
    if objects and max(arrays["boxes"][:, :2].max(), extents.max()) <= 1 and (arrays["boxes"] % 1).any():
        raise stoker.DataError(path, "has boxes as shares of the image, from 0 to 1. COCO's are in pixels")
    # Roboflow adds a parent category, often with its child's name. Namesakes are one class, with the id in most use.
    chosen: dict[str, int] = {}
    for place, name in enumerate(fold(category["name"]) for category in categories):
        chosen[name] = max(chosen.get(name, place), place, key=uses.__getitem__)
    return arrays | {
        "files": np.array([image["file_name"] for image in images], str),
        "image_ids": np.array([json.dumps(image["id"]) for image in images], str),
        "categories": np.array([categories[place]["name"] for place in chosen.values()], str),
        "category_ids": np.array([json.dumps(categories[place]["id"]) for place in chosen.values()], str),
    }


def _order(id_: int | str) -> tuple[float, str]:
    return int(id_) if isinstance(id_, int) or id_.isdecimal() else np.inf, str(id_)


def _places(path: Path, field: str, entries: Sequence[_Image | _Category]) -> dict[str, int]:
    """Each entry's position by its id as text, since some tools quote an id in one list and not in the other."""
    place_of: dict[str, int] = {}
    for place, entry in enumerate(entries):
        if place_of.setdefault(str(entry["id"]), place) != place:
            raise stoker.DataError(path, f"has two {field} with the id {shown(entry['id'])}. Were two files joined?")
    return place_of


def _corners(own: _Object) -> Box | None:
    """None if the box is not sound. COCO's are on pixel edges already."""
    box: Any = own.get("bbox") or ()
    if len(box) != 4 or None in box or not sum(map(abs, box)) <= stoker.MAX_PIXELS:
        return None
    x1, y1, x2, y2 = box if own.get("bbox_mode") == _CORNERS else (*box[:2], box[0] + box[2], box[1] + box[3])
    return (x1, y1, x2, y2) if x1 <= x2 and y1 <= y2 else None
