"""The datamodule for weakly supervised detection."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

import stoker

from ..readers.annotations import Annotations
from ..readers.files import FileIndex
from ..readers.pictures import Orientation
from .boxes import Boxes
from .folders import AnnotatedFolders
from .image_list import ImageList
from .proposals import open_proposals
from .source import ImagesWithProposals
from .voc import VOC_CLASSES, VocFolder


class Detection(Boxes):
    """Images for weakly supervised detection: each has labels and candidate boxes. Its objects are for scoring.

    Args:
        root: The data's folder, a COCO JSON file or YOLO's `data.yaml`. Without it, demo data is used.
        proposals: Files, folders or patterns, or `grid`. By default they are looked for near the root.
        subsets: Each split's list in `ImageSets/Main`, or its COCO JSON file.
        classes: A list of names, or a file of them. By default those that the files name, or else VOC's 20.
        orientation: Whether boxes were drawn on the stored pixels or on the picture that a viewer shows.
        bit_depth: How many bits 16-bit images use, such as 12.
        accept: The names of probable mistakes to read on past. Each error gives its own.
    """

    name = "detection"
    target = "proposals"
    sample_of = stoker.DataModule.sample_of  # type: ignore[assignment]

    def __init__(
        self,
        root: str | Path | None = None,
        proposals: str | Path | Sequence[str | Path] | None = None,
        subsets: Mapping[str, str | None] | None = None,
        classes: str | Path | Sequence[str] | None = None,
        orientation: Orientation = "auto",
        bit_depth: int | None = None,
        accept: Sequence[str] = (),
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        super().__init__(root, subsets, classes, orientation, bit_depth, accept, **options)
        self.proposals = [str(proposals)] if isinstance(proposals, str | Path) else list(map(str, proposals or ()))

    def default_val_fraction(self) -> float:
        return 0 if self._is_like_voc else super().default_val_fraction()

    def scores_training_data(self, split: str) -> bool:
        """CorLoc is scored on the training images, which `dataset.subsets` then names for `split`."""
        subset = self.subsets.get(split if split in self.splits() else "test")
        return subset in ("trainval", self.subsets.get("train", "")) or super().scores_training_data(split)

    def read_index(self, split: str) -> ImageList:
        images = super().read_index(split)
        if isinstance(self._layout, AnnotatedFolders):  # the subset names the proposals and the results
            is_new = self.has_trained_info and len(self.splits()) == 1
            return images._replace(subset=self.subsets.get("test" if is_new else split, split))
        return images._replace(groups=None)  # they would change what stored runs hold out

    def find_classes(self) -> list[str]:
        is_voc = self._is_like_voc and self.classes is None and not FileIndex(self.root).find("classes.txt")
        return (
            list(VOC_CLASSES) if is_voc and set(self._layout.classes()) <= set(VOC_CLASSES) else super().find_classes()
        )

    def count_classes(self) -> NDArray[np.int64]:
        return np.asarray((self.without_held_out(self._labels("train", self._annotations("train"))) == 1).sum(0))

    def open(self, split: str) -> stoker.Source:
        images, truth = self.index(split), self._annotations(split)
        ids_of = self._layout.ids if isinstance(self._layout, VocFolder) else lambda _: []
        proposals = open_proposals(self._layout.root, images, ids_of, self.proposals, self.cache)
        return ImagesWithProposals(images, truth, self._labels(split, truth), proposals, self._opener)

    def _labels(self, split: str, truth: Annotations) -> NDArray[np.int8]:
        """The image labels that follow from the objects."""
        shape = len(truth.sizes), len(self.class_names)
        labels = np.full(shape, 0 if self.index(split).missing_labels else -1, np.int8)
        for value, chosen in ((0, truth.classes >= 0), (1, (truth.classes >= 0) & ~truth.difficult)):
            labels[truth.image_of[chosen], truth.classes[chosen]] = value
        return labels
