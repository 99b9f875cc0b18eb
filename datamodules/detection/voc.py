"""A root in PASCAL VOC's layout, as VOC and CVAT write it."""

from collections.abc import Collection, Mapping
from pathlib import Path

import stoker

from ..readers.errors import first_few
from ..readers.files import IMAGES, SPLIT_FOLDERS, SPLITS, FileIndex, ImageIds, media_below, stem
from ..readers.lists import listed_images, read_classes
from ..readers.voc_xml import read_label_map
from .image_list import DEFAULT_SUBSETS, ImageList, image_id, mostly_missing, read_xml

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog"),
    *("horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
_OTHER_LISTS = SPLIT_FOLDERS | {"train": (*SPLIT_FOLDERS["train"], "default")}  # CVAT's name, if it is given none


class VocFolder:
    """`JPEGImages/`, `Annotations/` and the lists in `ImageSets/Main/`.

    Args:
        root: The folder that holds those.
        subsets: The name of each split's list. Where there is no `trainval`, lists are known by their names.
        cache: For the parsed annotations.
        accept: `dataset.accept`.
    """

    def __init__(self, root: Path, subsets: Mapping[str, str], cache: stoker.Cache, accept: Collection[str]) -> None:
        self.root, self.subsets, self._cache, self._accept = root, dict(subsets), cache, accept
        self._files = FileIndex(root)
        if (folder := self._files.first("JPEGImages/", "images/")) is None:
            raise stoker.ConfigError(f"dataset.root: {root} has no JPEGImages folder. {self._files.contents()}")
        self._folder, self._images = folder, ImageIds(media_below(folder, IMAGES, ["unused"]))
        for split, names in _OTHER_LISTS.items() if subsets.get("train") == "trainval" else ():
            if not self._list("trainval") and subsets.get(split) == DEFAULT_SUBSETS[split]:
                if len(present := list(filter(self._list, names))) > 1:
                    raise stoker.ConfigError(f"dataset.subsets.{split}: choose one of {' and '.join(present)}.")
                self.subsets |= {split: present[0]} if present else {}

    def splits(self) -> list[str]:
        present = [split for split in SPLITS if split in self.subsets and self._list(self.subsets[split])]
        for split, subset in self.subsets.items():
            if split not in present and (not present or subset not in DEFAULT_SUBSETS.values()):
                lists = [stem(name) for name in self._files.names("ImageSets/Main/")]
                lists = [name for name in lists if "_" not in name or name.rpartition("_")[2] not in lists]  # a class's
                reason = f"{self.root} has no ImageSets/Main/{subset}.txt. Its lists are: {first_few(lists, 10)}"
                raise stoker.ConfigError(f"dataset.subsets.{split}: {reason}")
        return present

    def classes(self) -> list[str]:
        """For when `dataset.classes` is not set. None are known if only the XML names them."""
        if file := self._files.first("classes.txt"):
            return [row.name for row in read_classes(file)]
        file = self._files.first("labelmap.txt")
        return [name for name in read_label_map(file) if name != "background"] if file else []

    def ids(self, subset: str) -> list[str]:
        """The images of a list in its order, repeats included."""
        return [id_ for id_, _ in self._rows(subset)]

    def read(self, split: str) -> ImageList:
        """A split's images, each once. `trainval` trains without those of a val list."""
        subset, val = self.subsets[split], self.subsets.get("val")
        rows = dict(self._rows(subset))
        if split == "train" and subset.casefold() == "trainval" and val and self._list(val) != self._list(subset):
            for id_ in self.ids(val):
                rows.pop(id_, "")
        if mostly_missing(files := list(rows.values())):
            reason = f"{files.count('')} of {len(files)} listed images are missing from {self._folder}"
            example = f"such as {list(rows)[files.index('')][:80]!r}. Each row must be one image's name"
            raise stoker.DataError(self._list(subset) or self.root, f"{reason}, {example}")
        folder = self._files.first("Annotations/") or self.root / "Annotations"
        index = FileIndex(folder)
        found = [index.find(f"{id_}.xml") or index.find(f"{stem(file)}.xml") for id_, file in rows.items()]
        paths = [f"{folder}/{name or f'{id_}.xml'}" for id_, name in zip(rows, found, strict=True)]
        images = [f"{self._folder}/{file or f'{id_}.jpg'}" for id_, file in rows.items()]
        return ImageList(subset, list(rows), images, paths, *read_xml(paths, found, self._cache, self._accept))

    def _list(self, subset: str) -> Path | None:
        return self._files.first(f"ImageSets/Main/{subset}.txt")

    def _rows(self, subset: str) -> list[tuple[str, str]]:
        """Each row's id, as the file spells it, and its file or "" if that is missing."""
        rows = listed_images(file, self._images) if (file := self._list(subset)) else []
        return [(self._images.id_of.get(name) or image_id(row), name) for _, row, name in rows]
