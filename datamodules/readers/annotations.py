"""The objects in a list of images, whatever format they came in. Boxes are x1, y1, x2, y2 on pixel edges."""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import stoker

from .files import fold, identity_of

_INDEX_VERSION = 4

Box = tuple[float, float, float, float]

AnnotationArrays = dict[str, NDArray[Any]]
"""For each image: `sizes` [N,2] and `offsets` [N+1] into the objects. For each object: `boxes` [G,4], `name_of` (its
place in `names`), `difficult` and `crowd`. `faults` is the JSON of what is wrong with some images, by position."""


class BoxedObject(NamedTuple):
    """One object in an image."""

    name: str
    box: Box
    difficult: bool
    crowd: bool = False


class ImageAnnotation(NamedTuple):
    """What a file says of one image. Its `size` is 0 where it is not stated."""

    size: stoker.Size = (0, 0)
    objects: Sequence[BoxedObject] = ()
    fault: str = ""


def enclosing(box: Box, degrees: float, size: stoker.Size) -> Box:
    """The upright box around one that is turned about its centre, cut off at the edges of an image of `size`."""
    if not degrees % 180:
        return box
    (x1, y1, x2, y2), cos, sin = box, abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    half = np.array([[cos, sin], [sin, cos]]) @ (x2 - x1, y2 - y1) / 2
    corners = np.add((x1 + x2, y1 + y2), [-2 * half, 2 * half]) / 2
    x1, y1, x2, y2 = corners.clip(0, size[::-1] if all(size) else None).ravel().tolist()
    return x1, y1, x2, y2


def read_each(
    paths: Sequence[str], cache: stoker.Cache, read: Callable[..., ImageAnnotation], *options: object
) -> AnnotationArrays:
    """`read(path, *options)` for each image, parsed once into the cache. An image whose path is "" has no objects."""
    key = _INDEX_VERSION, read.__name__, ascii(options), [path and identity_of(path) for path in paths]
    images = (read(path, *options) if path else ImageAnnotation() for path in stoker.read_ahead(paths))
    return cache.arrays("annotations", key, lambda: to_arrays(list(images)))


def to_arrays(images: Sequence[ImageAnnotation]) -> AnnotationArrays:
    """The flat form, which the cache can hold and forked workers do not copy."""
    objects = [own for image in images for own in image.objects]
    number_of = {name: number for number, name in enumerate(dict.fromkeys(own.name for own in objects))}
    return {
        "sizes": np.array([image.size for image in images], np.int64).reshape(-1, 2),
        "offsets": np.cumsum([0, *(len(image.objects) for image in images)]),
        "boxes": np.array([own.box for own in objects], np.float32).reshape(-1, 4),
        "names": np.array(list(number_of), str),
        "name_of": np.array([number_of[own.name] for own in objects], np.int64),
        "difficult": np.array([own.difficult for own in objects], bool),
        "crowd": np.array([own.crowd for own in objects], bool),
        "faults": np.array([json.dumps([(row, image.fault) for row, image in enumerate(images) if image.fault])]),
    }


class Annotations:
    """Each image's objects, with their classes as numbers.

    Args:
        arrays: From `to_arrays`.
        classes: The names, in the order of their numbers. Letter case is ignored.
        drop_others: Whether objects of other classes are left out. If not, each is a fault of its image.
        has_shares: Whether the boxes are shares of the image, from 0 to 1, and not in pixels.
    """

    def __init__(self, arrays: AnnotationArrays, classes: Sequence[str], drop_others: bool, has_shares: bool) -> None:
        self._has_shares = has_shares
        number_of = {fold(name): number for number, name in enumerate(classes)}
        names, name_of = arrays["names"].tolist(), arrays["name_of"]
        numbers = np.array([number_of.get(fold(name), -1) for name in names], np.int64)[name_of]
        is_known, self.sizes = numbers >= 0, np.array(arrays["sizes"])
        image_of = np.repeat(np.arange(len(self.sizes)), np.diff(arrays["offsets"]))
        self._faults: dict[int, str] = dict(json.loads(arrays["faults"].item()))
        for place in () if drop_others else np.flatnonzero(~is_known):
            remedy = "List every class in classes.txt in the root, or in dataset.classes"
            self._faults.setdefault(int(image_of[place]), f"has the unknown class {names[name_of[place]]!r}. {remedy}")
        kept = is_known | (not drop_others)
        self.image_of, self.classes = image_of[kept], numbers[kept]
        self.boxes, self.difficult, self.crowd = (arrays[key][kept] for key in ("boxes", "difficult", "crowd"))
        self.offsets = self.image_of.searchsorted(np.arange(len(self.sizes) + 1))
        self._extents = np.tile(np.array([np.inf, np.inf, 0, 0], np.float32), (len(self.sizes), 1))
        np.minimum.at(self._extents[:, :2], self.image_of, self.boxes[:, :2])
        np.maximum.at(self._extents[:, 2:], self.image_of, self.boxes[:, 2:])

    def of(self, row: int) -> slice:
        """The image's part of `boxes`, `classes`, `difficult` and `crowd`."""
        return slice(self.offsets[row], self.offsets[row + 1])

    def in_pixels(self, boxes: NDArray[np.float32], size: stoker.Size) -> NDArray[np.float32]:
        """Some of `boxes`, for an image of `size`."""
        return boxes * np.array(size[::-1] * 2, np.float32) if self._has_shares else boxes

    def fault(self, row: int, size: stoker.Size) -> str:
        """What is wrong with the annotation, for an image of `size`."""
        height, width = self.sizes[row].tolist()
        if height and width and (height, width) != size:
            change = "rotated" if (width, height) == size else "resized"
            return f"is for an image of {width}x{height}, not {size[1]}x{size[0]}. Was the image {change} since?"
        outside = far_outside(self.in_pixels(self._extents[row], size).tolist(), size)
        return self._faults.get(row) or (outside and f"{outside}. Was the image resized, or is a box in another form?")


def overhang(extent: Sequence[float], size: stoker.Size) -> float:
    """By how many pixels x1, y1, x2, y2 leaves an image of `size`; 0 or less if it does not."""
    return max(-extent[0], -extent[1], extent[2] - size[1], extent[3] - size[0])


def far_outside(extent: Sequence[float], size: stoker.Size) -> str:
    """The fault, if boxes that span `extent` leave the image by more than rounding and a careless hand explain."""
    if overhang(extent, size) <= 2 + max(size) / 100:
        return ""
    left, top, right, bottom = extent
    return f"has boxes far outside the {size[1]}x{size[0]} image: x is {left:g} to {right:g}, y {top:g} to {bottom:g}"
