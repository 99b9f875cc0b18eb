"""One split's images, from a root in any layout."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import stoker

from ..readers.annotations import AnnotationArrays, read_each
from ..readers.files import IMAGES, stem
from ..readers.voc_xml import IF_NO_OBJECTS, read_annotation

DEFAULT_SUBSETS: Mapping[str, str | None] = {"train": "trainval", "val": None, "test": "test"}


class CocoIds(NamedTuple):
    """What results must call the images and the classes of one COCO file."""

    images: NDArray[np.str_]
    """As JSON, since some are numbers and some strings."""
    categories: Mapping[str, int | str]
    """By the folded name."""


class ImageList(NamedTuple):
    """One split's images. A file that is missing has the path that it should have."""

    subset: str
    ids: list[str]
    files: list[str]
    annotation_files: list[str]
    """One for each image, or one for all."""
    read_annotations: Callable[[], AnnotationArrays]
    missing_labels: stoker.DataError | None
    """Set if most annotations are missing, as those of a challenge's test set are."""
    coco_ids: CocoIds | None = None
    has_shares: bool = False
    """Whether boxes are shares of the image, as YOLO's are."""
    groups: NDArray[np.str_] | None = None


def read_xml(
    paths: list[str], found: list[str], cache: stoker.Cache, accept: Collection[str]
) -> tuple[Callable[[], AnnotationArrays], stoker.DataError | None]:
    """`read_annotations` and `missing_labels` for a VOC XML file for each image. `found` has "" for a missing one."""
    missing, to_read = None, paths
    if "unwritten" in accept and any(found):
        to_read = [name and path for name, path in zip(found, paths, strict=True)]
    elif mostly_missing(found):
        reason = f"is missing. There is no XML file for {found.count('')} of {len(found)} images"
        missing, to_read = stoker.DataError(paths[found.index("")], reason + IF_NO_OBJECTS), [""] * len(found)
    return partial(read_each, to_read, cache, read_annotation), missing


def image_path(listed: str) -> str:
    """What a file calls an image, from the folder of images on."""
    return re.sub(r"(?i)^(.*/)?JPEGImages/", "", listed.replace("\\", "/"))


def image_id(listed: str) -> str:
    """The same without its suffix."""
    return stem(path) if IMAGES.fits(path := image_path(listed)) else path


def mostly_missing(found: Sequence[str]) -> bool:
    """A few missing files are faults of their samples, which can be skipped. Most is another kind of fault."""
    return 2 * found.count("") > len(found)
