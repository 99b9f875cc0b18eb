"""VOC's XML files, parsed once into flat arrays."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

import stoker

from ..paths import identity_of
from .bounds import far_outside

MAX_XML_BYTES = 4 << 20  # VOC's largest have about 20 KB

_INDEX_VERSION = 1
_CLASS_REMEDY = "List every class in classes.txt in the root, or in dataset.classes"
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class Instance(NamedTuple):
    name: str
    box: tuple[float, float, float, float]
    """x1, y1, x2, y2 on pixel edges."""
    difficult: bool


class _Builder(ElementTree.TreeBuilder):
    def doctype(self, *_: object) -> None:
        raise ValueError("has a DOCTYPE, whose entities could expand without limit. Remove it")


def read_annotation(path: Path) -> tuple[stoker.Size, list[Instance]]:
    """The image size that a file states, or (0, 0), and its objects. Parts of objects are not objects."""
    if (size := stoker.file_identity(path)[1]) > MAX_XML_BYTES:
        raise stoker.DataError(path, f"has {size:,} bytes; the limit for an annotation is {MAX_XML_BYTES:,}")
    try:
        root = ElementTree.parse(path, ElementTree.XMLParser(target=_Builder())).getroot()
        if (tag := root.tag.rpartition("}")[2]) != "annotation":
            raise ValueError(f"is not a VOC annotation: it starts with <{tag[:40]}>, not <annotation>")
        height, width = (_stated_side(root, side) for side in ("height", "width"))
        objects = root.findall("{*}object")
        return (height, width), [_instance(node, f"object {number}") for number, node in enumerate(objects, 1)]
    except (ElementTree.ParseError, LookupError) as error:
        raise stoker.DataError(path, f"is malformed XML: {error}") from None
    except ValueError as error:
        raise stoker.DataError(path, str(error)) from None
    except OSError as error:
        raise stoker.DataError(path, f"cannot be read: {error.strerror}") from None


def _text(node: ElementTree.Element, *tags: str) -> str:
    return node.findtext("/".join("{*}" + tag for tag in tags), "").strip()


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
    return Instance(name, (x1 - 1, y1 - 1, x2, y2), _FLAGS[flag])  # the file counts whole pixels from 1


def _index(paths: Sequence[Path]) -> dict[str, NDArray[Any]]:
    sizes, ends = np.zeros((len(paths), 2), np.int64), np.zeros(len(paths) + 1, np.int64)
    objects: list[Instance] = []
    faults: dict[int, str] = {}
    for row, path in enumerate(paths):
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


class Annotations:
    """The objects of a list of images. What is wrong with a file is raised when its image is read."""

    def __init__(self, paths: Sequence[Path], classes: Sequence[str], cache: stoker.Cache) -> None:
        key = _INDEX_VERSION, [identity_of(path) for path in paths]
        index = {
            name: np.array(array) for name, array in cache.arrays("annotations", key, lambda: _index(paths)).items()
        }
        self._paths = np.array([str(path) for path in paths])
        self._sizes, self._offsets = index["sizes"], index["offsets"]
        self._boxes, self._difficult = index["boxes"], index["difficult"]
        self._faults: dict[int, str] = dict(zip(index["faulty"].tolist(), index["faults"].tolist(), strict=True))

        number_of = {stoker.FileFinder.fold(name): number for number, name in enumerate(classes)}
        names = index["names"].tolist()
        numbers = np.array([number_of.get(stoker.FileFinder.fold(name), -1) for name in names], np.int64)
        self._classes = numbers[index["name_of"]]
        image_of = np.repeat(np.arange(len(paths)), np.diff(self._offsets))
        known = self._classes >= 0
        for row, name in zip(image_of[~known].tolist(), index["name_of"][~known].tolist(), strict=True):
            self._faults.setdefault(row, f"has the unknown class {names[name]!r}. {_CLASS_REMEDY}")

        self._extents = np.tile(np.array([np.inf, np.inf, -np.inf, -np.inf], np.float32), (len(paths), 1))
        np.minimum.at(self._extents[:, :2], image_of, self._boxes[:, :2])
        np.maximum.at(self._extents[:, 2:], image_of, self._boxes[:, 2:])

        self.labels = np.full((len(paths), len(classes)), -1, np.int8)
        """For each image and class: 1 present, -1 absent, 0 present only as difficult objects."""
        for value, chosen in ((0, known), (1, known & ~self._difficult)):
            self.labels[image_of[chosen], self._classes[chosen]] = value

    def read(self, row: int, size: stoker.Size) -> dict[str, NDArray[Any]]:
        """The sample's keys for an image of `size`."""
        if row in self._faults:
            raise stoker.DataError(str(self._paths[row]), self._faults[row])
        height, width = self._sizes[row].tolist()
        if height and width and (height, width) != size:
            raise stoker.DataError(
                str(self._paths[row]),
                f"is for an image of {width}x{height}, but the image is stored as {size[1]}x{size[0]}. "
                f"Was it {'rotated' if (width, height) == size else 'resized'} after it was annotated?",
            )
        if fault := far_outside(self._extents[row].tolist(), size):
            raise stoker.DataError(str(self._paths[row]), f"{fault}. Was the image resized after it was annotated?")
        own = slice(self._offsets[row], self._offsets[row + 1])
        return {
            "labels": self.labels[row].astype(np.float32),
            "gt_boxes": self._boxes[own],
            "gt_labels": self._classes[own],
            "gt_difficult": self._difficult[own],
        }

    def fingerprint(self) -> object:
        return [array.tobytes() for array in (self._offsets, self._boxes, self._classes, self._difficult)]


def no_annotation(class_count: int) -> dict[str, NDArray[Any]]:
    """The same keys for an image of which nothing is known."""
    return {
        "labels": np.zeros(class_count, np.float32),
        "gt_boxes": np.zeros((0, 4), np.float32),
        "gt_labels": np.zeros(0, np.int64),
        "gt_difficult": np.zeros(0, bool),
    }
