"""The SIFT Flow datamodule."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import NDArray

import stoker

from ..given import picture
from ..labelled import ClassData
from ..paths import required
from ..pictures import Orientation, Pictures
from .demo import write_demo
from .labels import Numbering
from .layout import Folders, find_layout, images_alone
from .source import Images, Pairs, Scenes
from .torch_file import TorchFile

log = logging.getLogger(__name__)


class SiftFlow(ClassData):
    """Scene labelling. A sample has `image` [3,H,W] and `label` [H,W]: classes from 0, and 255 for void."""

    name = "siftflow"

    def __init__(
        self,
        root: str | Path | None = None,
        labels: Literal["semantic", "geometric"] = "semantic",
        lists: str | Path | None = None,
        orientation: Orientation = "auto",
        bit_depth: int | None = None,
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        super().__init__(root, **options)
        self.pictures = Pictures(orientation, bit_depth)
        if labels not in ("semantic", "geometric"):
            raise stoker.ConfigError(f"dataset.labels: got {labels!r}; expected 'semantic' or 'geometric'.")
        self.labels = labels
        self.lists = lists
        self._palettes = stoker.Palettes()
        self._pairs_by_split: dict[str, Pairs] = {}

    @cached_property
    def _layout(self) -> Folders | TorchFile:
        if self.has_trained_info and (unlabelled := images_alone(self.root, self.class_names)):
            return unlabelled
        lists = required("dataset.lists", self.lists, self.root, "folder") if self.lists else None
        return find_layout(self.root, self.labels, lists)

    def splits(self) -> Sequence[str]:
        return self._layout.splits()

    def default_val_fraction(self) -> float:
        return 0.2 if self.splits() == ["train"] else 0.0

    def find_classes(self) -> list[str]:
        return self._layout.legend.classes

    def count_classes(self) -> NDArray[np.int64]:
        scenes = self._scenes("train")
        return scenes.pixel_counts(self.without_held_out(np.arange(len(scenes))))[: len(self.class_names)]

    def missing_labels(self, split: str) -> stoker.DataError | None:
        return self._pairs(split).missing

    def open(self, split: str) -> stoker.Source:
        if not self.check_labels(split):
            return Images(self._pairs(split), self.cache, self.pictures)
        scenes = self._scenes(split)
        if (file := self._layout.legend.assumed_in) and scenes.is_one_class_and_void():
            self._doubt_void(split, file)
        return scenes

    def sample_of(self, given: Any) -> dict[str, Any]:
        upright = self.pictures.orientation != "stored"
        return {"image": picture(given, stoker.Image, lambda file: self.pictures.open(file, self.cache, upright))}

    def write_demo(self, folder: Path) -> None:
        write_demo(folder)

    def _pairs(self, split: str) -> Pairs:
        if split not in self._pairs_by_split:
            self._pairs_by_split[split] = self._layout.pairs(split)
        return self._pairs_by_split[split]

    def _scenes(self, split: str) -> Scenes:
        numbering = Numbering(self._layout.legend, self.class_names, self.root)
        return Scenes(self._pairs(split), numbering, self.cache, self.pictures, self._palettes)

    def _doubt_void(self, split: str, file: Path) -> None:
        """Masks of 0 and 255 would lose their foreground, and any model would then score perfectly."""
        reason = (
            f"the {split} masks hold one class and void, and nothing else. If 255 is a class, give each row its "
            "value, as in '0 background' and '255 thing'. If it is void, do the same and add '255 void'"
        )
        other = split != "train" and "train" in self.splits() and self._scenes("train")
        if not other or other.is_one_class_and_void():
            raise stoker.DataError(file, reason)
        log.warning("%s: %s.", file, reason)  # train is sound, and a small split can be so by chance
