"""The UCF101 datamodule."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import NDArray

import stoker

from .demo import write_demo
from .layout import ClassFolders, Entry, OfficialLists, find_layout

_GROUP = re.compile(r"(.*_g\d+)_c\d+\.\w+$", re.IGNORECASE)


class UCF101(stoker.DataModule):
    """Action recognition from videos. A sample has `video` [3,T,H,W] and `label`; `clip` adds `frames`."""

    name = "ucf101"

    def __init__(
        self,
        root: str | Path | None = None,
        fold: Literal[1, 2, 3] = 1,
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        super().__init__(root, **options)
        self.fold = fold

    @cached_property
    def _layout(self) -> OfficialLists | ClassFolders:
        return find_layout(self.root, self.fold)

    def splits(self) -> Sequence[str]:
        return self._layout.splits()

    def default_val_fraction(self) -> float:
        return 0.2 if isinstance(self._layout, ClassFolders) and self.splits() == ["train"] else 0.0

    def describe(self) -> dict[str, Any]:
        if len(self._layout.classes) < 2:
            raise stoker.ConfigError(
                f"dataset.root: {self.root} has only the class {self._layout.classes[0]!r}. "
                "Give the folder that has a folder of videos for each class."
            )
        names = [entry.class_name for entry in self._layout.entries("train")] if "train" in self.splits() else []
        labels = _labels(names, self._layout.classes, self.root)
        counts = np.bincount(labels, minlength=len(self._layout.classes))
        return {"classes": self._layout.classes, "class_frequencies": (counts / max(len(labels), 1)).tolist()}

    def open(self, split: str) -> stoker.Source:
        entries = self._layout.entries(split)
        labels = _labels([entry.class_name for entry in entries], self.info.classes, self.root)
        return Videos(self._layout.videos, entries, labels, self.cache)

    def write_demo(self, folder: Path) -> None:
        write_demo(folder)


def _labels(names: Sequence[str], classes: Sequence[str], root: Path) -> NDArray[np.int64]:
    number_of = {name: number for number, name in enumerate(classes)}
    folded = {stoker.FileFinder.fold(name): number for name, number in number_of.items()}
    number_of = {
        name: folded[key] for name in set(names) if (key := stoker.FileFinder.fold(name)) in folded
    } | number_of
    if unknown := sorted(set(names) - number_of.keys()):
        raise stoker.DataError(root, f"has classes that the model was not trained on: {', '.join(unknown[:5])}")
    return np.array([number_of[name] for name in names], np.int64)


class Videos(stoker.Source):
    def __init__(self, folder: Path, entries: Sequence[Entry], labels: NDArray[np.int64], cache: stoker.Cache) -> None:
        self._folder = str(folder)
        self._names = np.array([entry.name for entry in entries])
        self._labels = labels
        self._cache = cache

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"video": stoker.Video.open(self.file(index), self._cache), "label": int(self._labels[index])}

    def name(self, index: int) -> str:
        return str(self._names[index])

    def file(self, index: int) -> str:
        return f"{self._folder}/{self._names[index]}"

    def groups(self) -> NDArray[np.str_]:
        """Clips of one `_gNN` share an actor and a scene. Any other video is a group of its own."""
        return np.array([_GROUP.sub(r"\1", name).casefold() for name in self._names.tolist()])

    def classes(self) -> NDArray[np.int64]:
        return self._labels

    def fingerprint(self) -> object:
        sizes = [stoker.file_identity(self.file(index))[1] for index in range(len(self))]
        return self._names.tolist(), self._labels.tobytes(), sizes
