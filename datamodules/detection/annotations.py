"""The objects of a list of images, in flat arrays."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker

from .bounds import far_outside

Index = Mapping[str, NDArray[Any]]
"""For each image: `sizes` [N,2] as stated, or 0, and `offsets` [N+1] into the objects.
For each object: `boxes` [G,4], `name_of` (its place in `names`), `difficult` and perhaps `crowd`.
`faults` has what is wrong with the images at `faulty`."""

_CLASS_REMEDY = "List every class in classes.txt in the root, or in dataset.classes"


class Annotations:
    """What is wrong with an image's objects is raised when it is read, as a fault of its file in `paths`.

    With `shared`, one file has the objects of all images, and `paths` are the images.
    """

    def __init__(self, index: Index, paths: Sequence[Path], classes: Sequence[str], shared: Path | None = None) -> None:
        index = {name: np.array(array) for name, array in index.items()}
        self._paths, self._shared = np.array([str(path) for path in paths]), shared
        self._sizes, self._offsets = index["sizes"], index["offsets"]
        self._boxes, self._difficult, self._crowd = index["boxes"], index["difficult"], index.get("crowd")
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
            raise self._error(row, self._faults[row])
        height, width = self._sizes[row].tolist()
        if height and width and (height, width) != size:
            raise self._error(
                row,
                f"is for an image of {width}x{height}, but the image is stored as {size[1]}x{size[0]}. "
                f"Was it {'rotated' if (width, height) == size else 'resized'} after it was annotated?",
            )
        if fault := far_outside(self._extents[row].tolist(), size):
            doubt = " Is each bbox x, y, width, height?" if self._shared else ""
            raise self._error(row, f"{fault}. Was the image resized after it was annotated?{doubt}")
        own = slice(self._offsets[row], self._offsets[row + 1])
        return {
            "labels": self.labels[row].astype(np.float32),
            "gt_boxes": self._boxes[own],
            "gt_labels": self._classes[own],
            "gt_difficult": self._difficult[own],
            **({} if self._crowd is None else {"gt_crowd": self._crowd[own]}),
        }

    def fits(self, row: int, size: stoker.Size) -> bool:
        stated = tuple(self._sizes[row].tolist())
        return (not all(stated) or stated == size) and not far_outside(self._extents[row].tolist(), size)

    def _error(self, row: int, reason: str) -> stoker.DataError:
        return stoker.DataError(
            str(self._paths[row]), f"its entry in {self._shared} {reason}" if self._shared else reason
        )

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
