"""Where a VOC folder keeps its lists, images and annotations."""

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import stoker

from ..lists import list_rows, without_repeats

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
_AROUND_ID = re.compile(r"^(.*/)?JPEGImages/|\.(jpe?g|png)$", re.IGNORECASE)


@dataclass(frozen=True)
class Listing:
    """One image list. A file that is missing has the path that it should have."""

    subset: str
    ids: list[str]
    images: list[Path]
    annotations: list[Path]
    missing: stoker.DataError | None
    """Set if most annotations are missing, as those of VOC2012's test set are."""


def image_id(listed: str) -> str:
    """The id in what a list calls an image, which may be a file name or a path."""
    return _AROUND_ID.sub("", listed.replace("\\", "/"))


class Layout:
    """A model that `is_trained` needs no lists. Every subset is then all the images, which may lie in the root."""

    def __init__(self, root: Path, is_trained: bool) -> None:
        self.root = root
        self._finder = stoker.FileFinder(root)
        images = self._finder.find("JPEGImages")
        self.unlisted: list[str] = []
        if is_trained and root.is_dir() and not self._finder.find("ImageSets"):
            entries = stoker.visible_entries(images or root)
            self.unlisted = [path.stem for path in entries if path.suffix.casefold() in _IMAGE_SUFFIXES]
        if images is None and not self.unlisted:
            inside = sorted(found.parent for depth in ("*", "*/*") for found in root.glob(f"{depth}/JPEGImages"))
            remedy = f"Did you mean {' or '.join(map(str, inside[:3]))}?" if inside else "Give a VOC2007 or the like."
            raise stoker.ConfigError(f"dataset.root: {root} has no JPEGImages folder. {remedy}")
        self._images = stoker.FileFinder(images or root)

    def list_file(self, subset: str) -> Path | None:
        return self._finder.find(f"ImageSets/Main/{subset}.txt")

    def subsets(self) -> list[str]:
        """The image lists, without those of single classes."""
        folder = self._finder.find("ImageSets/Main")
        names = [path.stem for path in stoker.visible_entries(folder) if path.suffix == ".txt"] if folder else []
        return [name for name in names if "_" not in name or name.rpartition("_")[2] not in names]

    def ids(self, subset: str) -> list[str]:
        """The rows of a list, repeats included. Without such a list, `unlisted`."""
        path = self.list_file(subset)
        return [image_id(row) for _, row in list_rows(path)] if path else self.unlisted

    def folded_ids(self, subset: str) -> list[str]:
        return list(map(_same_image, self.ids(subset)))

    def listing(self, subset: str, without: Collection[str] = ()) -> Listing:
        """`without` has the ids to leave out, as `folded_ids` gives them."""
        rows = without_repeats(self.ids(subset), self.list_file(subset) or self.root, _same_image)
        listed = [name for name in rows if _same_image(name) not in without]
        found = [self._image(name) for name in listed]
        if _mostly_missing(found):
            missing = [name for name, path in zip(listed, found, strict=True) if path is None]
            raise stoker.DataError(
                self.list_file(subset) or self.root,
                f"{len(missing)} of {len(listed)} listed images are missing from {self._images.root}, "
                f"such as {missing[0][:80]!r}. Each row must be one image's name",
            )
        images = [path or self._images.root / f"{name}.jpg" for name, path in zip(listed, found, strict=True)]
        # As the files spell them, so that a list in another letter case gives the same results.
        ids = [
            "/".join((*path.parts[len(self._images.root.parts) : -1], path.stem)) if path else name
            for name, path in zip(listed, found, strict=True)
        ]
        return Listing(subset, ids, images, *self._annotations(ids))

    def _image(self, name: str) -> Path | None:
        return next(filter(None, (self._images.find(name + suffix) for suffix in _IMAGE_SUFFIXES)), None)

    def _annotations(self, ids: list[str]) -> tuple[list[Path], stoker.DataError | None]:
        folder = self._finder.find("Annotations") or self.root / "Annotations"
        finder = stoker.FileFinder(folder)
        found = [finder.find(f"{name}.xml") for name in ids]
        paths = [path or folder / f"{name}.xml" for name, path in zip(ids, found, strict=True)]
        if not _mostly_missing(found):
            return paths, None
        reason = f"has no XML file for {found.count(None)} of {len(ids)} images, such as {ids[found.index(None)]}"
        return paths, stoker.DataError(folder, reason)


def _same_image(name: str) -> str:
    """Equal for all spellings of one id."""
    return posixpath.normpath(stoker.FileFinder.fold(name))


def _mostly_missing(found: list[Path | None]) -> bool:
    """A few missing files are faults of their samples, which can be skipped. Most is another kind of fault."""
    return 2 * sum(path is None for path in found) > len(found)
