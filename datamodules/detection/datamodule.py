"""The detection datamodule."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import NDArray

import stoker

from ..labelled import ClassData
from ..lists import read_classes, warn_of_overlap
from ..paths import identity_of, required
from .annotations import Annotations, no_annotation
from .demo import write_demo
from .layout import VOC_CLASSES, Layout, Listing
from .preview import add_objects
from .proposals import Grid, Index, open_proposals

log = logging.getLogger(__name__)

Split = Literal["train", "val", "test"]
_SUBSETS: Mapping[Split, str | None] = {"train": "trainval", "val": None, "test": "test"}


class Detection(ClassData):
    """Images with box proposals and image labels; objects' boxes are there for scoring.

    `subsets` names each split's list in `ImageSets/Main`. `classes` is a list or a file of names: by default the
    root's `classes.txt`, or else VOC's. `proposals` is one or more files, folders or patterns, or `grid`; by default
    they are looked for near the root.
    """

    name = "detection"

    def __init__(
        self,
        root: str | Path | None = None,
        proposals: str | Path | Sequence[str | Path] | None = None,
        subsets: Mapping[Split, str | None] | None = None,
        classes: str | Path | Sequence[str] | None = None,
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        super().__init__(root, **options)
        if unknown := set(subsets or ()) - set(_SUBSETS):
            raise stoker.ConfigError(f"dataset.subsets has train, val and test; got {', '.join(sorted(unknown))}.")
        self.proposals = [str(proposals)] if isinstance(proposals, str | Path) else list(map(str, proposals or ()))
        self.subsets: dict[str, str] = {split: name for split, name in {**_SUBSETS, **(subsets or {})}.items() if name}
        self.classes = classes
        self._listings: dict[str, Listing] = {}

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self.root, self.has_trained_info)

    def splits(self) -> Sequence[str]:
        if self._layout.unlisted and "test" in self.subsets:
            return ["test"]
        present = [split for split, subset in self.subsets.items() if self._layout.list_file(subset)]
        for split, subset in self.subsets.items():
            if split not in present and (not present or subset not in _SUBSETS.values()):
                raise stoker.ConfigError(
                    f"dataset.subsets.{split}: {self.root} has no ImageSets/Main/{subset}.txt. "
                    f"Its lists are: {', '.join(self._layout.subsets()[:10]) or 'none'}."
                )
        return present

    def find_classes(self) -> list[str]:
        if self.classes is None:
            file = stoker.FileFinder(self.root).find("classes.txt")
            return [row.name for row in read_classes(file)] if file else list(VOC_CLASSES)
        if isinstance(self.classes, str | Path):
            file = required(
                "dataset.classes", self.classes, self.root, "file", "Give a file of names, or a list: [a,b]."
            )
            return [row.name for row in read_classes(file)]
        names = list(self.classes)
        if not 0 < len(names) == len(set(map(stoker.FileFinder.fold, names))):
            raise stoker.ConfigError(f"dataset.classes: expected one or more names, each once; got {names[:30]}.")
        return names

    def count_classes(self) -> NDArray[np.int64]:
        listing = self._listing("train")
        labels = Annotations(listing.annotations, self.class_names, self.cache).labels
        counts: NDArray[np.int64] = (self.without_held_out(labels) == 1).sum(0)
        return counts

    def missing_labels(self, split: str) -> stoker.DataError | None:
        return self._listing(split).missing

    def open(self, split: str) -> stoker.Source:
        listing, classes = self._listing(split), self.class_names
        annotations = Annotations(listing.annotations, classes, self.cache) if self.check_labels(split) else None
        proposals = open_proposals(self._layout, listing, self.proposals, self.cache) if listing.ids else Grid()
        return Photographs(listing, annotations, proposals, len(classes), self.cache)

    def write_demo(self, folder: Path) -> None:
        write_demo(folder)

    def _listing(self, split: str) -> Listing:
        if split not in self._listings:
            listing = self._train_listing() if split == "train" else self._layout.listing(self.subsets[split])
            self._listings[split] = listing
        return self._listings[split]

    def _train_listing(self) -> Listing:
        """Without val's images if it is `trainval`. Scoring the training list itself, for CorLoc, is deliberate."""
        layout, subset = self._layout, self.subsets["train"]
        scored: dict[str, tuple[list[str], Path]] = {}
        for split, other in self.subsets.items():
            if (file := layout.list_file(other)) and file != layout.list_file(subset):
                with suppress(stoker.DataError):  # raised if that split is asked for
                    scored[split] = layout.folded_ids(other), file
        held = set(scored["val"][0]) if "val" in scored and subset.casefold() == "trainval" else set()
        trained = set(layout.folded_ids(subset))
        if trained & held:
            log.info("train is %s without the %d images of %s.", subset, len(trained & held), self.subsets["val"])
        for ids, file in scored.values():
            warn_of_overlap(trained - held, ids, file)
        return layout.listing(subset, without=held)


class Photographs(stoker.Source):
    """`image` and `rois` follow the geometric steps. `roi_originals`, `size` and `gt_boxes` stay as in the file."""

    def __init__(
        self,
        listing: Listing,
        annotations: Annotations | None,
        proposals: Grid | Index,
        class_count: int,
        cache: stoker.Cache,
    ) -> None:
        self.subset = listing.subset
        self._ids = np.array(listing.ids)
        self._files = np.array([str(path) for path in listing.images])
        self._annotations = annotations
        self._unannotated = no_annotation(class_count)
        self._proposals = proposals
        self._cache = cache

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: int) -> dict[str, Any]:
        image = stoker.Image.open(self.file(index), self._cache)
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
