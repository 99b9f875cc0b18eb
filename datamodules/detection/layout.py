"""Where a VOC folder keeps its lists, images and annotations."""

import logging
import posixpath
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import stoker

from ..lists import list_rows, read_classes, warn_of_overlap, without_repeats
from ..media_files import IMAGES, distinct_stems, files_below, warn_of_unused
from ..paths import contents
from .annotations import Annotations
from .listing import SUBSETS, Listing, image_id, image_path, mostly_missing
from .voc_xml import read_index

log = logging.getLogger(__name__)

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip

_OWN_FILES = (".xml", ".mat", ".json", ".txt")


class _Row(NamedTuple):
    id: str
    file: str
    """From the folder of images on; empty if it is missing."""

    @property
    def key(self) -> str:
        """Equal for all rows that mean one image."""
        return self.file or _same_image(self.id)


class Voc:
    """A model that `is_trained` needs no lists. Every subset is then all the images, which may lie in the root."""

    def __init__(self, root: Path, subsets: Mapping[str, str], is_trained: bool, cache: stoker.Cache) -> None:
        self.root, self._subsets, self._cache = root, subsets, cache
        self._finder = stoker.FileFinder(root)
        images = self._finder.find("JPEGImages")
        self._images = images or root
        self._read: dict[str, list[_Row]] = {}
        self.unlisted: list[str] = []
        if is_trained and root.is_dir() and not self._finder.find("ImageSets"):
            self.unlisted = list(filter(IMAGES.fits, self._files))
            if not images and any("/jpegimages/" in name.casefold() for name in self.unlisted):
                self.unlisted = []  # a folder above a VOC root
        if images is None and not self.unlisted:
            inside = sorted(found.parent for depth in ("*", "*/*") for found in root.glob(f"{depth}/JPEGImages"))
            remedy = f"Did you mean {' or '.join(map(str, inside[:3]))}?" if inside else contents(root)
            raise stoker.ConfigError(
                f"dataset.root: {root} has no JPEGImages folder, as VOC has, and no COCO JSON file. {remedy}".rstrip()
            )

    @cached_property
    def _files(self) -> list[str]:
        return files_below(self._images)

    @cached_property
    def _id_of(self) -> dict[str, str]:
        names = list(filter(IMAGES.fits, self._files))
        return dict(zip(names, distinct_stems(names), strict=True))

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self._id_of:
            found.setdefault(stoker.FileFinder.fold(name.rpartition(".")[0]), []).append(name)
        return found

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
        """The rows of a list, repeats included. Without such a list, all images."""
        return [row.id for row in self._rows(subset)]

    def folded_ids(self, subset: str) -> list[str]:
        return [row.key for row in self._rows(subset)]

    def _rows(self, subset: str) -> list[_Row]:
        if subset not in self._read:
            path = self.list_file(subset)
            rows = (self._resolved(image_path(row)) for _, row in list_rows(path)) if path else None
            self._read[subset] = list(rows or (_Row(self._id_of[name], name) for name in self.unlisted))
        return self._read[subset]

    def _resolved(self, row: str) -> _Row:
        """The id is as the file spells it, so that a list in another letter case gives the same results."""
        bare = image_id(row)
        files = self._by_stem.get(_same_image(bare)) or self._by_stem.get(_same_image(row))
        if not files:
            return _Row(bare, "")
        if len(files) == 1:
            return _Row(files[0].rpartition(".")[0], files[0])
        files = [name for name in files if name.rpartition(".")[0] == bare] or files
        files = [name for name in files if _same_image(name) == _same_image(row)] or files
        file = min(files, key=lambda name: IMAGES.suffixes.index(f".{name.rpartition('.')[2].lower()}"))
        if len(files) > 1:
            other = next(name for name in files if name != file)
            reason = f"is read for the row {row!r}, and {other} is not. List the whole name of each that is meant"
            stoker.doubt(self._images / file, reason, "namesakes")
        return _Row(self._id_of[file] if bare != row else file.rpartition(".")[0], file)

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
            warn_of_overlap(list(map(image_id, trained - held)), list(map(image_id, ids)), file)
        return self._listing(subset, without=held)

    def _listing(self, subset: str, without: Collection[str] = ()) -> Listing:
        """`without` has the ids to leave out, as `folded_ids` gives them."""
        rows = without_repeats(self._rows(subset), self.list_file(subset) or self.root, lambda row: row.key)
        rows = [row for row in rows if row.key not in without]
        if mostly_missing([row.file for row in rows]):
            missing = [row.id for row in rows if not row.file]
            raise stoker.DataError(
                self.list_file(subset) or self.root,
                f"{len(missing)} of {len(rows)} listed images are missing from {self._images}, "
                f"such as {missing[0][:80]!r}. Each row must be one image's name",
            )
        if self.unlisted:
            others = (name for name in self._files if name not in self._id_of)
            warn_of_unused(self._images, (name for name in others if not name.lower().endswith(_OWN_FILES)), "images")
        ids, images = [row.id for row in rows], [self._images / (row.file or f"{row.id}.jpg") for row in rows]
        paths, lack = self._annotations(ids)
        return Listing(subset, ids, images, partial(_read_annotations, paths, self._cache), lack)

    def _annotations(self, ids: list[str]) -> tuple[list[Path], stoker.DataError | None]:
        folder = self._finder.find("Annotations") or self.root / "Annotations"
        finder = stoker.FileFinder(folder)
        found = [finder.find(f"{name}.xml") or finder.find(f"{image_id(name)}.xml") for name in ids]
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
