"""Where a VOC folder keeps its lists, images and annotations."""

import logging
import posixpath
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import stoker

from ..lists import list_rows, read_classes, warn_of_overlap, without_repeats
from ..paths import contents
from .annotations import Annotations
from .listing import SUBSETS, Listing, image_id, mostly_missing
from .voc_xml import read_index

log = logging.getLogger(__name__)

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")


class Voc:
    """A model that `is_trained` needs no lists. Every subset is then all the images, which may lie in the root."""

    def __init__(self, root: Path, subsets: Mapping[str, str], is_trained: bool, cache: stoker.Cache) -> None:
        self.root, self._subsets, self._cache = root, subsets, cache
        self._finder = stoker.FileFinder(root)
        images = self._finder.find("JPEGImages")
        self.unlisted: list[str] = []
        if is_trained and root.is_dir() and not self._finder.find("ImageSets"):
            entries = stoker.visible_entries(images or root)
            self.unlisted = [path.stem for path in entries if path.suffix.casefold() in _IMAGE_SUFFIXES]
        if images is None and not self.unlisted:
            inside = sorted(found.parent for depth in ("*", "*/*") for found in root.glob(f"{depth}/JPEGImages"))
            remedy = f"Did you mean {' or '.join(map(str, inside[:3]))}?" if inside else contents(root)
            raise stoker.ConfigError(
                f"dataset.root: {root} has no JPEGImages folder, as VOC has, and no COCO JSON file. {remedy}".rstrip()
            )
        self._images = stoker.FileFinder(images or root)

    def splits(self) -> list[str]:
        if self.unlisted and "test" in self._subsets:
            return ["test"]
        present = [split for split, subset in self._subsets.items() if self.list_file(subset)]
        for split, subset in self._subsets.items():
            if split not in present and (not present or subset not in SUBSETS.values()):
                raise stoker.ConfigError(
                    f"dataset.subsets.{split}: {self.root} has no ImageSets/Main/{subset}.txt. "
                    f"Its lists are: {', '.join(self.subsets()[:10]) or 'none'}."
                )
        return present

    def classes(self) -> list[str]:
        file = self._finder.find("classes.txt")
        return [row.name for row in read_classes(file)] if file else list(VOC_CLASSES)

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

    def listing(self, split: str) -> Listing:
        return self._train_listing() if split == "train" else self._listing(self._subsets[split])

    def _train_listing(self) -> Listing:
        """Without val's images if it is `trainval`. Scoring the training list itself, for CorLoc, is deliberate."""
        subset = self._subsets["train"]
        scored: dict[str, tuple[list[str], Path]] = {}
        for split, other in self._subsets.items():
            if (file := self.list_file(other)) and file != self.list_file(subset):
                with suppress(stoker.DataError):  # raised if that split is asked for
                    scored[split] = self.folded_ids(other), file
        held = set(scored["val"][0]) if "val" in scored and subset.casefold() == "trainval" else set()
        trained = set(self.folded_ids(subset))
        if trained & held:
            log.info("train is %s without the %d images of %s.", subset, len(trained & held), self._subsets["val"])
        for ids, file in scored.values():
            warn_of_overlap(trained - held, ids, file)
        return self._listing(subset, without=held)

    def _listing(self, subset: str, without: Collection[str] = ()) -> Listing:
        """`without` has the ids to leave out, as `folded_ids` gives them."""
        rows = without_repeats(self.ids(subset), self.list_file(subset) or self.root, _same_image)
        listed = [name for name in rows if _same_image(name) not in without]
        found = [self._image(name) for name in listed]
        if mostly_missing(found):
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
        paths, lack = self._annotations(ids)
        return Listing(subset, ids, images, partial(_read_annotations, paths, self._cache), lack)

    def _image(self, name: str) -> Path | None:
        return next(filter(None, (self._images.find(name + suffix) for suffix in _IMAGE_SUFFIXES)), None)

    def _annotations(self, ids: list[str]) -> tuple[list[Path], stoker.DataError | None]:
        folder = self._finder.find("Annotations") or self.root / "Annotations"
        finder = stoker.FileFinder(folder)
        found = [finder.find(f"{name}.xml") for name in ids]
        paths = [path or folder / f"{name}.xml" for name, path in zip(ids, found, strict=True)]
        if not mostly_missing(found):
            return paths, None
        reason = f"has no XML file for {found.count(None)} of {len(ids)} images, such as {ids[found.index(None)]}"
        return paths, stoker.DataError(folder, reason)


def _read_annotations(paths: Sequence[Path], cache: stoker.Cache, classes: Sequence[str]) -> Annotations:
    return Annotations(read_index(paths, cache), paths, classes)


def _same_image(name: str) -> str:
    """Equal for all spellings of one id."""
    return posixpath.normpath(stoker.FileFinder.fold(name))
