"""What the datamodule needs of a root, be it in VOC's layout or in COCO's."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

import stoker

from ..media_files import IMAGES
from .annotations import Annotations

SUBSETS: Mapping[str, str | None] = {"train": "trainval", "val": None, "test": "test"}
"""The defaults."""

_BEFORE_ID = re.compile(r"^(.*/)?JPEGImages/", re.IGNORECASE)


class CocoIds(NamedTuple):
    """What results must call the images and the classes of one file."""

    images: NDArray[np.str_]
    """As JSON, since some are numbers and some strings."""
    categories: Mapping[str, int | str]
    """By the folded name."""


@dataclass(frozen=True)
class Listing:
    """One split's images. A file that is missing has the path that it should have."""

    subset: str
    ids: list[str]
    images: list[Path]
    annotations: Callable[[Sequence[str]], Annotations]
    """Reads them, for the given classes."""
    missing: stoker.DataError | None
    """Set if most annotations are missing, as those of a challenge's test set are."""
    coco_ids: CocoIds | None = None
    stated_sizes: NDArray[np.int64] | None = None
    """Heights and widths [N,2] or 0, where a file states them even without annotations."""


class Layout(Protocol):
    root: Path

    def splits(self) -> list[str]: ...

    def classes(self) -> list[str]:
        """For when `dataset.classes` is not set."""

    def listing(self, split: str) -> Listing: ...

    def ids(self, subset: str) -> list[str]:
        """A subset's images in their order, repeats included; none if there is no such subset."""


def image_id(listed: str) -> str:
    """The id in what a list calls an image, which may be a file name or a path."""
    path = image_path(listed)
    return path.rpartition(".")[0] if IMAGES.fits(path) else path


def image_path(listed: str) -> str:
    """From the folder of images on."""
    return _BEFORE_ID.sub("", listed.replace("\\", "/"))


def mostly_missing(found: Sequence[object]) -> bool:
    """A few missing files are faults of their samples, which can be skipped. Most is another kind of fault."""
    return 2 * sum(not path for path in found) > len(found)
