"""VOC's XML files, parsed once into flat arrays."""

import difflib
import functools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

import stoker

from ..paths import identity_of
from .annotations import Index

MAX_XML_BYTES = 4 << 20  # VOC's largest have about 20 KB

_INDEX_VERSION = 2
_FLAGS = dict.fromkeys(("", "0", "0.0", "false", "no", "unspecified"), False) | dict.fromkeys(
    ("1", "1.0", "true", "yes"), True
)
_SYNONYMS = {"isdifficult": "difficult"}


class Instance(NamedTuple):
    name: str
    box: tuple[float, float, float, float]
    """x1, y1, x2, y2 on pixel edges."""
    difficult: bool


class _Builder(ElementTree.TreeBuilder):
    def doctype(self, *_: object) -> None:
        raise ValueError("has a DOCTYPE, whose entities could expand without limit. Remove it")


@functools.lru_cache(maxsize=1024)
def _plain(tag: str) -> str:
    """Without its namespace, letter case and separators."""
    name = re.sub(r"[-_.]", "", tag.rpartition("}")[2].lower())
    return _SYNONYMS.get(name, name)


@functools.lru_cache(maxsize=1024)
def _meant(tag: str) -> str | None:
    """The tag that this one is a slip for, among those that may be absent and so would not be missed."""
    close = difflib.get_close_matches(tag[:40], ("object", "difficult"), 1, 0.8)
    return close[0] if close and tag not in ("object", "objects", "objectid", "subject", "difficult") else None


def read_annotation(path: Path) -> tuple[stoker.Size, list[Instance]]:
    """The image size that a file states, or (0, 0), and its objects. Parts of objects are not objects."""
    if (size := stoker.file_identity(path)[1]) > MAX_XML_BYTES:
        raise stoker.DataError(path, f"has {size:,} bytes; the limit for an annotation is {MAX_XML_BYTES:,}")
    try:
        with path.open("rb") as file:
            root = ElementTree.parse(file, ElementTree.XMLParser(target=_Builder())).getroot()
        for node in root.iter():
            node.tag = _plain(node.tag)
        if (tag := root.tag) != "annotation":
            raise ValueError(f"is not a VOC annotation: it starts with <{tag[:40]}>, not <annotation>")
        height, width = (_stated_side(root, side) for side in ("height", "width"))
        objects = _objects(root)
        return (height, width), [_instance(node, f"object {number}") for number, node in enumerate(objects, 1)]
    except (ElementTree.ParseError, LookupError) as error:
        raise stoker.DataError(path, f"is malformed XML: {error}") from None
    except ValueError as error:
        raise stoker.DataError(path, str(error)) from None
    except OSError as error:
        raise stoker.DataError(path, f"cannot be read: {error.strerror}") from None


def _text(node: ElementTree.Element, *tags: str) -> str:
    """Of a child or an attribute, at the end of a path of `tags`. Repeats must agree."""
    *above, tag = tags
    texts = set()
    for parent in node.findall(above[0]) if above else [node]:
        texts |= {" ".join((child.text or "").split()) for child in parent.findall(tag)}
        texts |= {value.strip() for name, value in parent.items() if _plain(name) == tag}
    if len(texts := texts - {""}) > 1:
        raise ValueError(f"has two <{tag}> in one <{node.tag}> that differ. Give each box an <object> of its own")
    return texts.pop() if texts else ""


def _objects(root: ElementTree.Element) -> list[ElementTree.Element]:
    objects = [
        node for child in root for node in (child if child.tag == "objects" else [child]) if node.tag == "object"
    ]
    for parent in (root, *objects):
        for child in parent:
            if (meant := _meant(child.tag)) and (meant == "object") == (parent is root):
                raise ValueError(f"has a tag <{child.tag[:40]}>, which would be passed over. Is it <{meant}>?")
    boxes = {box for node in objects for own in (node, *node.iter("part")) for box in own.findall("bndbox")}
    if not boxes.issuperset(root.iter("bndbox")):
        raise ValueError(
            "has a <bndbox> that would be passed over. Put each in an <object> directly below <annotation>"
        )
    return objects


def _number(text: str, what: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not abs(number) <= stoker.MAX_PIXELS:
        raise ValueError(f"{what} is {repr(text[:40]) if text else 'missing'}; expected a number of pixels")
    return number


def _stated_side(root: ElementTree.Element, side: str) -> int:
    return round(_number(_text(root, "size", side) or "0", f"<{side}>"))


def _instance(node: ElementTree.Element, which: str) -> Instance:
    name, flag = _text(node, "name"), _text(node, "difficult").lower()
    if not 0 < len(name) <= 200:
        raise ValueError(f"{which} needs a <name> of 1 to 200 characters")
    if flag not in _FLAGS:
        raise ValueError(f"<difficult> of {which} is {flag[:40]!r}; expected 0 or 1")
    tags = ("xmin", "ymin", "xmax", "ymax")
    x1, y1, x2, y2 = (_number(_text(node, "bndbox", tag), f"<{tag}> of {which}") for tag in tags)
    if x2 < x1 or y2 < y1:
        raise ValueError(f"{which} ({name}) ends before it starts: x is {x1:g} to {x2:g}, y {y1:g} to {y2:g}")
    if max(x2, y2) <= 1 and (x2 % 1 or y2 % 1):
        raise ValueError(f"{which} ({name}) has its box as shares of the image, from 0 to 1. VOC's are in pixels")
    return Instance(name, (x1 - 1, y1 - 1, x2, y2), _FLAGS[flag])  # the file counts whole pixels from 1


def read_index(paths: Sequence[Path], cache: stoker.Cache) -> Index:
    key = _INDEX_VERSION, [identity_of(path) for path in paths]
    return cache.arrays("annotations", key, lambda: _index(paths))


def _index(paths: Sequence[Path]) -> Index:
    sizes, ends = np.zeros((len(paths), 2), np.int64), np.zeros(len(paths) + 1, np.int64)
    objects: list[Instance] = []
    faults: dict[int, str] = {}
    for row, path in enumerate(stoker.read_ahead(paths)):
        try:
            sizes[row], found = read_annotation(path)
            objects += found
        except stoker.DataError as error:
            faults[row] = error.reason
        ends[row + 1] = len(objects)
    names, name_of = np.unique(np.array([instance.name for instance in objects], str), return_inverse=True)
    return {
        "sizes": sizes,
        "offsets": ends,
        "boxes": np.array([instance.box for instance in objects], np.float32).reshape(-1, 4),
        "difficult": np.array([instance.difficult for instance in objects], bool),
        "names": names,
        "name_of": name_of,
        "faulty": np.array(list(faults), np.int64),
        "faults": np.array(list(faults.values()), str),
    }
