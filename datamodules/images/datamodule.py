"""The images datamodule."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import stoker

from ..classification.datamodule import ClassificationData, Files
from ..classification.folders import ClassFolders
from ..given import picture
from ..media_files import IMAGES
from ..pictures import Pictures
from .demo import write_demo


class Photographs(Files):
    bit_depth: int | None = None

    def __getitem__(self, index: int) -> dict[str, Any]:
        image = stoker.Image.open(self.file(index), self._cache, upright=True, bit_depth=self.bit_depth)
        return {"image": image, **self._label(index)}


class Images(ClassificationData):
    """Image classification. A sample has `image` [3,H,W], turned upright, and `label`."""

    name = "images"
    kind = IMAGES
    source_type = Photographs

    def __init__(
        self,
        root: str | Path | None = None,
        *,
        manifest: str | Path | None = None,
        bit_depth: int | None = None,
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        super().__init__(root, manifest=manifest, **options)
        self.pictures = Pictures("upright", bit_depth)

    def open(self, split: str) -> stoker.Source:
        source = super().open(split)
        assert isinstance(source, Photographs)
        source.bit_depth = self.pictures.bit_depth
        return source

    def find_layout(self, known: Sequence[str] | None) -> ClassFolders:
        return ClassFolders(self.root, IMAGES, known, "A table of paths and labels is read with dataset.manifest=FILE.")

    def sample_of(self, given: Any) -> dict[str, Any]:
        return {"image": picture(given, stoker.Image, lambda file: self.pictures.open(file, self.cache, upright=True))}

    def default_val_fraction(self) -> float:
        return 0.2 if "train" in self.splits() and "val" not in self.splits() else 0.0

    def write_demo(self, folder: Path) -> None:
        write_demo(folder)
