"""The detection datamodule."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Unpack, cast

import numpy as np
from numpy.typing import NDArray

import stoker

from ..labelled import ClassData
from ..lists import read_classes
from ..paths import identity_of, required
from ..pictures import Orientation, Pictures, upright_size
from .annotations import Annotations, no_annotation
from .coco import Coco
from .coco_files import find_coco_files
from .demo import write_demo
from .layout import Voc
from .listing import SUBSETS, Layout, Listing
from .preview import add_objects
from .proposals import Grid, Index, open_proposals

log = logging.getLogger(__name__)

Split = Literal["train", "val", "test"]


class Detection(ClassData):
    """Images with box proposals and image labels; objects' boxes are there for scoring.

    `subsets` names each split's list in `ImageSets/Main`, or its COCO JSON file. `classes` is a list or a file of
    names: by default COCO's categories, the root's `classes.txt`, or else VOC's. `proposals` is one or more files,
    folders or patterns, or `grid`; by default they are looked for near the root.
    """

    name = "detection"

    def __init__(
        self,
        root: str | Path | None = None,
        proposals: str | Path | Sequence[str | Path] | None = None,
        subsets: Mapping[Split, str | None] | None = None,
        classes: str | Path | Sequence[str] | None = None,
        orientation: Orientation = "auto",
        bit_depth: int | None = None,
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        super().__init__(root, **options)
        self.pictures = Pictures(orientation, bit_depth)
        if unknown := set(subsets or ()) - set(SUBSETS):
            raise stoker.ConfigError(f"dataset.subsets has train, val and test; got {', '.join(sorted(unknown))}.")
        self.proposals = [str(proposals)] if isinstance(proposals, str | Path) else list(map(str, proposals or ()))
        given = {split: (subsets or {}).get(cast(Split, split), default) for split, default in SUBSETS.items()}
        self.subsets = {split: name for split, name in given.items() if name}
        self.classes = classes
        self._listings: dict[str, Listing] = {}

    @cached_property
    def _layout(self) -> Layout:
        voc = partial(Voc, self.root, self.subsets, self.has_trained_info, self.cache)
        if not (files := find_coco_files(self.root, self.subsets, self.has_trained_info)):
            return voc()
        coco = Coco(self.root, files, self.classes is not None, self.cache)
        # A run's config keeps the files that it names when only dataset.root is overridden.
        with suppress(stoker.ConfigError):
            if self.has_trained_info and (new_images := voc()).unlisted and not coco.has_images():
                log.warning("No COCO file lists the images in %s, so all of that folder is read.", self.root)
                return new_images
        return coco

    def splits(self) -> Sequence[str]:
        return self._layout.splits()

    def default_val_fraction(self) -> float:
        if not isinstance(self._layout, Coco) or "val" in (splits := self.splits()):
            return 0
        return 0 if "test" in splits and self.has_labels("test") else 0.2

    def describe(self) -> dict[str, Any]:
        facts = super().describe()
        if isinstance(self._layout, Coco):
            facts["category_ids"] = self._layout.category_ids(facts["classes"])
        return facts

    def find_classes(self) -> list[str]:
        if self.classes is None:
            return self._layout.classes()
        if isinstance(self.classes, str | Path):
            file = required(
                "dataset.classes", self.classes, self._layout.root, "file", "Give a file of names, or a list: [a,b]."
            )
            return [row.name for row in read_classes(file)]
        names = list(self.classes)
        if not 0 < len(names) == len(set(map(stoker.FileFinder.fold, names))):
            raise stoker.ConfigError(f"dataset.classes: expected one or more names, each once; got {names[:30]}.")
        return names

    def count_classes(self) -> NDArray[np.int64]:
        labels = self._listing("train").annotations(self.class_names).labels
        counts: NDArray[np.int64] = (self.without_held_out(labels) == 1).sum(0)
        return counts

    def missing_labels(self, split: str) -> stoker.DataError | None:
        return self._listing(split).missing

    def open(self, split: str) -> stoker.Source:
        listing, classes = self._listing(split), self.class_names
        annotations = listing.annotations(classes) if self.check_labels(split) else None
        proposals = open_proposals(self._layout, listing, self.proposals, self.cache) if listing.ids else Grid()
        return Photographs(listing, annotations, proposals, len(classes), self.cache, self.pictures)

    def write_demo(self, folder: Path) -> None:
        write_demo(folder)

    def _listing(self, split: str) -> Listing:
        if split not in self._listings:
            self._listings[split] = self._layout.listing(split)
        return self._listings[split]


class Photographs(stoker.Source):
    """`image` and `rois` follow the geometric steps. `roi_originals`, `size` and `gt_boxes` stay as in the file."""

    draws = False

    def __init__(
        self,
        listing: Listing,
        annotations: Annotations | None,
        proposals: Grid | Index,
        class_count: int,
        cache: stoker.Cache,
        pictures: Pictures,
    ) -> None:
        self._pictures = pictures
        self.subset, self.coco_ids = listing.subset, listing.coco_ids
        self._ids = np.array(listing.ids)
        self._files = np.array([str(path) for path in listing.images])
        self._stated_sizes = listing.stated_sizes
        self._annotations = annotations
        self._unannotated = no_annotation(class_count)
        self._proposals = proposals
        self._cache = cache

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: int) -> dict[str, Any]:
        image = self._pictures.open(self.file(index), self._cache, upright=False)
        if image.orientation > 1 and self._is_upright(index, image):
            image = self._pictures.open(self.file(index), self._cache, upright=True)
        size = image.size
        truth = self._annotations.read(index, size) if self._annotations else self._unannotated
        boxes, scores = self._proposals.read(index, size)
        return {
            "image": image,
            "flipped": False,
            "size": np.array(size, np.int64),
            "rois": stoker.Boxes(boxes, size),
            "roi_originals": boxes,
            "roi_scores": scores,
            **truth,
        }

    def _is_upright(self, index: int, image: stoker.Image) -> bool:
        """By the stated size, or else by where the boxes lie. A picture that nothing refers to is upright."""
        if not self._annotations and self._stated_sizes is None and isinstance(self._proposals, Grid):
            return self._pictures.orientation != "stored"
        sizes = image.size, upright_size(image.size, image.orientation)
        if self._annotations:
            fits = [self._annotations.fits(index, size) for size in sizes]
        elif self._stated_sizes is not None and all(stated := tuple(self._stated_sizes[index])):
            fits = [size == stated for size in sizes]
        else:
            fits = [self._proposals.fits(index, size) for size in sizes]
        return self._pictures.is_upright(self.file(index), image.orientation, fits[0], fits[1], "boxes were")

    def name(self, index: int) -> str:
        return str(self._ids[index])

    def file(self, index: int) -> str:
        return str(self._files[index])

    def fingerprint(self) -> object:
        sizes = np.array([identity_of(file)[1] for file in self._files.tolist()], np.int64)
        truth = self._annotations.fingerprint() if self._annotations else None
        return self._ids.tolist(), sizes.tobytes(), truth, self._proposals.fingerprint()

    def preview(self, sample: stoker.Sample, info: stoker.Info, panel: object) -> None:
        add_objects(sample, info.classes)
