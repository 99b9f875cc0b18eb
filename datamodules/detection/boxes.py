"""The datamodule for learning from boxes, and what it shares with the one for weak supervision."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

import stoker

from ..base import ClassData, class_numbers
from ..readers.annotations import Annotations
from ..readers.files import FileIndex, fold
from ..readers.lists import read_classes
from ..readers.pictures import MediaOpener, Orientation, as_picture, copies_of_one_picture
from .coco import CocoFiles
from .coco_files import find_coco_files
from .demo import write_demo
from .folders import AnnotatedFolders
from .image_list import DEFAULT_SUBSETS, ImageList
from .source import ImagesWithBoxes
from .voc import VOC_CLASSES, VocFolder

log = logging.getLogger(__name__)


class Boxes(ClassData[ImageList]):
    """Images with a box and a class for each object, from COCO JSON, VOC XML or YOLO labels.

    A sample has `image` [3,H,W] and `boxes` [G,4], which follow the steps, and `labels`, `crowd` and `difficult` [G].

    Args:
        root: The data's folder, a COCO JSON file or YOLO's `data.yaml`. Without it, demo data is used.
        subsets: Each split's list in `ImageSets/Main`, or its COCO JSON file.
        classes: A list of names, or a file of them. By default those that the files name.
        orientation: Whether boxes were drawn on the stored pixels or on the picture that a viewer shows.
        bit_depth: How many bits 16-bit images use, such as 12.
        accept: The names of probable mistakes to read on past. Each error gives its own.
    """

    name = target = "boxes"
    write_demo = staticmethod(write_demo)

    def __init__(
        self,
        root: str | Path | None = None,
        subsets: Mapping[str, str | None] | None = None,
        classes: str | Path | Sequence[str] | None = None,
        orientation: Orientation = "auto",
        bit_depth: int | None = None,
        accept: Sequence[str] = (),
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        super().__init__(root, accept, **options)
        if unknown := set(subsets or ()) - set(DEFAULT_SUBSETS):
            raise stoker.ConfigError(f"dataset.subsets has train, val and test; got {', '.join(sorted(unknown))}.")
        self.subsets = {split: name for split, name in {**DEFAULT_SUBSETS, **(subsets or {})}.items() if name}
        self.classes = classes
        self._opener = MediaOpener(self.cache, accept, bit_depth, orientation)

    @cached_property
    def _layout(self) -> VocFolder | CocoFiles | AnnotatedFolders:
        has_lists = self.root.is_dir() and FileIndex(self.root).find("ImageSets/")
        if not (files := find_coco_files(self.root, self.subsets, self.has_trained_info)):
            return VocFolder(self.root, self.subsets, self.cache, self.accept) if has_lists else self._folders()
        coco = CocoFiles(self.root, files, self.cache)
        # A run's config keeps the files that it names when only dataset.root is overridden.
        with suppress(stoker.ConfigError):
            if self.has_trained_info and not has_lists and not coco.has_images():
                log.info("No COCO file lists the images in %s, so all of that folder is read.", self.root)
                return self._folders()
        return coco

    def _folders(self) -> AnnotatedFolders:
        named = [split for split, name in self.subsets.items() if name != DEFAULT_SUBSETS[split]]
        if named and not self.has_trained_info:
            raise stoker.ConfigError(f"dataset.subsets.{named[0]}: {self.root} has no ImageSets/ and no COCO file.")
        return AnnotatedFolders(
            self.root, self._configured_classes(self.root), self.has_trained_info, self.cache, self.accept
        )

    def splits(self) -> Sequence[str]:
        return self._layout.splits()

    def default_val_fraction(self) -> float:
        return 0 if "val" in (splits := self.splits()) or ("test" in splits and self.has_labels("test")) else 0.2

    def read_index(self, split: str) -> ImageList:
        images = self._layout.read(split)
        return images._replace(groups=copies_of_one_picture(images.ids)) if split == "train" else images

    def describe(self) -> dict[str, Any]:
        facts = super().describe()
        if isinstance(self._layout, CocoFiles):
            facts["category_ids"] = self._layout.category_ids(facts["classes"])
        return facts

    def find_classes(self) -> list[str]:
        if names := self._configured_classes(self._layout.root) or self._layout.classes():
            return names
        names = self.index(self.splits()[0]).read_annotations()["names"].tolist()
        found = {fold(name): name for name in reversed(names)}
        if self._is_like_voc and found.keys() <= set(VOC_CLASSES):
            return list(VOC_CLASSES)
        if not found:
            raise stoker.DataError(self.root, f"has no object in any XML file of its {self.splits()[0]} split")
        return [found[name] for name in sorted(found)]

    @property
    def _is_like_voc(self) -> bool:
        """Whether it has VOC's lists, under the names that `subsets` gives."""
        return isinstance(self._layout, VocFolder) and self._layout.subsets == self.subsets

    def _configured_classes(self, root: Path) -> list[str]:
        if isinstance(self.classes, str | Path):
            return [row.name for row in read_classes(FileIndex(root).option("dataset.classes", self.classes))]
        names = list(self.classes or ())
        if self.classes is not None and not 0 < len(names) == len(set(map(fold, names))):
            raise stoker.ConfigError(f"dataset.classes: expected one or more names, each once; got {names[:30]}.")
        return names

    def count_classes(self) -> NDArray[np.int64]:
        truth = self._annotations("train")
        trained = np.isin(truth.image_of, self.without_held_out(np.arange(len(truth.sizes))))
        return np.bincount(truth.classes[trained & (truth.classes >= 0)], minlength=len(self.class_names))

    def open(self, split: str) -> stoker.Source:
        return ImagesWithBoxes(self.index(split), self._annotations(split), self._opener)

    def sample_of(self, value: Any) -> dict[str, Any]:
        return {"image": as_picture(value, stoker.Image, self._opener.image)}

    def _annotations(self, split: str) -> Annotations:
        images, classes = self.index(split), self.class_names
        arrays = images.read_annotations()
        if images.coco_ids and self.classes is None:
            remedy = ". Mend their names, or list the classes to use in dataset.classes"
            class_numbers(arrays["names"].tolist(), classes, images.annotation_files[0], remedy)
        return Annotations(arrays, classes, drop_others=images.coco_ids is not None, has_shares=images.has_shares)
