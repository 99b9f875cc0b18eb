"""The images datamodule."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import stoker

from ..classification.datamodule import ClassificationData, Files
from ..classification.folders import ClassFolders
from ..media_files import IMAGES
from .demo import write_demo


class Photographs(Files):
    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"image": stoker.Image.open(self.file(index), self._cache, upright=True), **self._label(index)}


class Images(ClassificationData):
    """Image classification. A sample has `image` [3,H,W], turned upright, and `label`."""

    name = "images"
    kind = IMAGES
    source_type = Photographs

    def find_layout(self, known: Sequence[str] | None) -> ClassFolders:
        return ClassFolders(self.root, IMAGES, known, "A table of paths and labels is read with dataset.manifest=FILE.")

    def default_val_fraction(self) -> float:
        return 0.2 if "train" in self.splits() and "val" not in self.splits() else 0.0

    def write_demo(self, folder: Path) -> None:
        write_demo(folder)
