"""The SIFT Flow datamodule."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np

import stoker

from .demo import write_demo
from .labels import Numbering
from .layout import Folders, find_layout
from .source import Scenes
from .torch_file import TorchFile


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
        self.lists = Path(lists).expanduser().absolute() if lists else None

    @cached_property
    def _layout(self) -> Folders | TorchFile:
        return find_layout(self.root, self.labels, self.lists)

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
        return self._scenes(split, self.info.classes)

    def write_demo(self, folder: Path) -> None:
        write_demo(folder)

    def _scenes(self, split: str, classes: Sequence[str]) -> Scenes:
        return Scenes(self._layout.pairs(split), Numbering(self._layout.legend, classes, self.root), self.cache)
