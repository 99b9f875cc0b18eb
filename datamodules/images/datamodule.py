"""The images datamodule."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Unpack

import stoker

from ..classification.columns import Columns
from ..classification.datamodule import ClassificationData, Globs, LabelledFiles, TargetName
from ..readers.files import IMAGES
from ..readers.pictures import MediaOpener, as_picture
from .demo import write_demo

_NEED_EXTRAS = (rb"\.(heic|heif|hif)\0", rb"\.jxl\0")


class ImageFiles(LabelledFiles):
    """A split of images."""

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"image": self._opener.photograph(self._files.content(index)), **self._label(index)}


class Images(ClassificationData):
    """Images to classify, from a folder for each class or from a table.

    A sample has `image` [3,H,W], as a viewer shows it, and `label`.

    Args:
        root: Class folders, or `train`, `val` and `test` folders of them. Without it, demo data is used.
        manifest: A CSV file with `path` and `label`, and perhaps `split` and `group`.
        include: A glob or several, from the root: the files that are samples. One that starts with `!` excludes.
        columns: The table's own titles for those columns. `label` may be a list, for tags or values.
        target: What a label is: one of the `classes`, which is the default, several `tags`, or numeric `values`.
        bit_depth: How many bits 16-bit images use, such as 12.
        accept: The names of probable mistakes to read on past. Each error gives its own.
    """

    name = "images"
    kind = IMAGES
    write_demo = staticmethod(write_demo)

    def __init__(
        self,
        root: str | Path | None = None,
        *,
        manifest: str | Path | None = None,
        include: Globs = None,
        columns: Columns | None = None,
        target: TargetName | None = None,
        bit_depth: int | None = None,
        accept: Sequence[str] = (),
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        super().__init__(root, manifest, include, columns, target, accept, **options)
        self._opener = MediaOpener(self.cache, self.accept, bit_depth)

    def open(self, split: str) -> stoker.Source:
        source = ImageFiles(files := self.index(split), self.labels(split), self.label_kind, self._opener)
        for suffix in _NEED_EXTRAS:  # a missing package shows now, and not when the first such file is drawn
            if match := re.search(suffix, files.names.block, re.IGNORECASE):
                with suppress(stoker.DataError):
                    _ = source[files.names.block.count(b"\0", 1, match.start())]["image"].shape
        return source

    def step_options(self) -> dict[str, Any]:
        return {"target": self.target}

    def sample_of(self, value: Any) -> dict[str, Any]:
        return {"image": as_picture(value, stoker.Image, self._opener.photograph)}
