"""YOLO's files: a text file of boxes for each image, and a `data.yaml` that names the classes and the splits."""

import posixpath
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NotRequired

import yaml
from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12

import stoker

from .annotations import BoxedObject, ImageAnnotation
from .documents import checked
from .files import IMAGES, SPLITS, FileIndex, media_below
from .lists import list_rows

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?")
_EXPECTED = "a class number and then the box's centre, width and height, as shares of the image from 0 to 1"
_MAX_DEPTH = 100
_ROBOFLOW_MAY_LACK = ("../valid/images", "../test/images")  # it names them whether or not they exist


class _Content(TypedDict):
    names: list[str] | dict[int, str]
    path: NotRequired[str]
    train: NotRequired[str | list[str]]
    val: NotRequired[str | list[str]]
    test: NotRequired[str | list[str]]
    kpt_shape: NotRequired[list[int]]


class DataYaml:
    """The `names` of the classes by their numbers, and each split's `images` as paths from the file's folder.

    Args:
        file: Ultralytics' `data.yaml`.
        accept: `dataset.accept`.
    """

    def __init__(self, file: Path, accept: Collection[str]) -> None:
        try:  # every value as text, or a class called `no` would be False
            content = checked(file, yaml.load(stoker.read_text(file), yaml.BaseLoader), _Content)
        except (yaml.YAMLError, RecursionError) as error:
            raise stoker.DataError(file, f"is not valid YAML: {' '.join(str(error).split())}") from None
        self._file, self._files, self._accept = file, FileIndex(file.parent), accept
        self.names: dict[int, str] = dict(enumerate(own)) if isinstance(own := content["names"], list) else own
        self.has_keypoints, self.images = "kpt_shape" in content, dict[str, list[str]]()
        for split in SPLITS:
            entries = own if isinstance(own := content.get(split, []), list) else [own]
            found = (self._images_of(content.get("path", ""), entry) for entry in entries if entry not in ("", "null"))
            if images := list(dict.fromkeys(image for some in found for image in some)):
                self.images[split] = images

    def _images_of(self, start: str, entry: str) -> list[str]:
        """Those in a folder, or those that a text file lists. A missing one is reported when it is read."""
        if folder := self._locate(start, entry.rstrip("/\\") + "/"):
            return [folder + name for name in media_below(self._files.root / folder, IMAGES, self._accept)]
        if listed := self._locate(start, entry):
            return [
                self._locate(posixpath.dirname(listed), row) or row for _, row in list_rows(self._files.root / listed)
            ]
        if entry not in _ROBOFLOW_MAY_LACK:
            raise stoker.DataError(self._file, f"names {entry[:200]}, which is not there. {self._files.contents()}")
        return []

    def _locate(self, start: str, path: str) -> str:
        """As it is written, or else its longest end that is in the root: tools write another machine's paths."""
        parts = posixpath.join(start, path).replace("\\", "/").split("/")[-_MAX_DEPTH:]
        ends = ("/".join(parts[first:]) for first in range(len(parts)))
        found = filter(None, (self._files.find(end) for end in ends if end and (end != "images/" or end == path)))
        if (first := next(found, "")).startswith(("/", "../")) and (own := set(found) - {first}):
            reason = f"names {path}, which could be {first} or its own {max(own, key=len)}"
            raise stoker.DataError(self._file, f"{reason}. Write it from this file's folder, with no 'path:' line")
        return first


def read_labels(file: str, names: Mapping[int, str], has_keypoints: bool) -> ImageAnnotation:
    """One file's objects, with boxes as shares of the image, or its fault. An outline gives the box around it."""
    try:
        rows = stoker.read_lines(file)
        return ImageAnnotation(objects=[_object(file, line, row, names, has_keypoints) for line, row in rows])
    except stoker.DataError as error:
        return ImageAnnotation(fault=error.reason)


def _object(file: str, line: int, row: str, names: Mapping[int, str], has_keypoints: bool) -> BoxedObject:
    number, *cells = row.split()[: 5 if has_keypoints else None]
    values = [float(cell) for cell in cells] if all(map(_NUMBER.fullmatch, [number, *cells])) else []
    if len(values) < 4 or len(values) % 2 or max(values) > 2 or (len(values) == 4 and min(values[2:]) < 0):
        raise stoker.DataError(file, f"line {line} is {row[:80]!r}; expected {_EXPECTED}")
    if float(number) not in names:
        raise stoker.DataError(file, f"line {line} has the class {number}, which is not among the {len(names)} named")
    xs, ys = values[::2], values[1::2]
    if len(values) == 4:
        xs, ys = ([centre - side / 2, centre + side / 2] for centre, side in (xs, ys))
    return BoxedObject(names[int(float(number))], (min(xs), min(ys), max(xs), max(ys)), difficult=False)
