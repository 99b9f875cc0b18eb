"""The SIFT Flow datamodule."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np

import stoker

from ..paths import locate
from .demo import write_demo
from .labels import Numbering
from .layout import Folders, find_layout
from .source import Scenes
from .torch_file import TorchFile

log = logging.getLogger(__name__)


class SiftFlow(stoker.DataModule):
    """Scene labelling. A sample has `image` [3,H,W] and `label` [H,W]: classes from 0, and 255 for void."""

    name = "siftflow"

    def __init__(
        self,
        root: str | Path | None = None,
        labels: Literal["semantic", "geometric"] = "semantic",
        lists: str | Path | None = None,
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        super().__init__(root, **options)
        if labels not in ("semantic", "geometric"):
            raise stoker.ConfigError(f"dataset.labels: got {labels!r}; expected 'semantic' or 'geometric'.")
        self.labels = labels
        self.lists = lists

    @cached_property
    def _layout(self) -> Folders | TorchFile:
        lists = locate(self.lists, self.root, Path.is_dir) if self.lists else None
        if self.lists and lists is None:
            raise stoker.ConfigError(f"dataset.lists: there is no folder {self.lists}, in {self.root} or here.")
        return find_layout(self.root, self.labels, lists)

    def splits(self) -> Sequence[str]:
        return self._layout.splits()

    def default_val_fraction(self) -> float:
        return 0.2 if self.splits() == ["train"] else 0.0

    def describe(self) -> dict[str, Any]:
        classes = self._layout.legend.classes
        counts = np.zeros(len(classes), np.int64)
        if "train" in self.splits():
            counts = self._scenes("train", classes).pixel_counts()[: len(classes)]
        return {"classes": classes, "class_frequencies": (counts / max(counts.sum(), 1)).tolist()}

    def open(self, split: str) -> stoker.Source:
        scenes = self._scenes(split, self.info.classes)
        if (file := self._layout.legend.assumed_in) and scenes.is_one_class_and_void():
            self._doubt_void(split, file)
        return scenes

    def write_demo(self, folder: Path) -> None:
        write_demo(folder)

    def _scenes(self, split: str, classes: Sequence[str]) -> Scenes:
        return Scenes(self._layout.pairs(split), Numbering(self._layout.legend, classes, self.root), self.cache)

    def _doubt_void(self, split: str, file: Path) -> None:
        """Masks of 0 and 255 would lose their foreground, and any model would then score perfectly."""
        reason = (
            f"the {split} masks hold one class and void, and nothing else. If 255 is a class, give each row its "
            "value, as in '0 background' and '255 thing'. If it is void, do the same and add '255 void'"
        )
        other = split != "train" and "train" in self.splits() and self._scenes("train", self.info.classes)
        if not other or other.is_one_class_and_void():
            raise stoker.DataError(file, reason)
        log.warning("%s: %s.", file, reason)  # train is sound, and a small split can be so by chance
