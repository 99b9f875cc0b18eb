"""The UCF101 datamodule."""

import logging
import operator
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import NDArray

import stoker

from ..labelled import ClassData, class_numbers
from .demo import write_demo
from .folders import ClassFolders, Entry
from .layout import OfficialLists, find_layout

log = logging.getLogger(__name__)

_GROUP = re.compile(r"(.*_g\d+)_c\d+\.\w+$", re.IGNORECASE)


class UCF101(ClassData):
    """Action recognition from videos. A sample has `video` [3,T,H,W] and `label`; `clip` adds `frames`."""

    name = "ucf101"

    def __init__(
        self,
        root: str | Path | None = None,
        fold: Literal[1, 2, 3] = 1,
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        super().__init__(root, **options)
        self.fold = operator.index(fold)

    @cached_property
    def _layout(self) -> OfficialLists | ClassFolders:
        return find_layout(self.root, self.fold, self.has_trained_info)

    def splits(self) -> Sequence[str]:
        return self._layout.splits()

    def default_val_fraction(self) -> float:
        return 0.2 if isinstance(self._layout, ClassFolders) and self.splits() == ["train"] else 0.0

    def find_classes(self) -> list[str]:
        if len(self._layout.classes) < 2:
            raise stoker.ConfigError(
                f"dataset.root: {self.root} has only the class {self._layout.classes[0]!r}. "
                "Give the folder that has a folder of videos for each class."
            )
        return self._layout.classes

    def count_classes(self) -> NDArray[np.int64]:
        return np.bincount(self.without_held_out(self._labels("train")), minlength=len(self.class_names))

    def missing_labels(self, split: str) -> stoker.DataError | None:
        entries = self._layout.entries(split)
        if not entries or entries[0].class_name:
            return None
        return stoker.DataError((self._layout.videos / entries[0].name).parent, "has videos but no class folders")

    def open(self, split: str) -> stoker.Source:
        labels = self._labels(split) if self.check_labels(split) else None
        return Videos(self._layout.videos, self._layout.entries(split), labels, self.cache)

    def write_demo(self, folder: Path) -> None:
        write_demo(folder)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"fold": self.fold if isinstance(self._layout, OfficialLists) else None}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if (fold := state_dict.get("fold")) not in (None, self.fold) and isinstance(self._layout, OfficialLists):
            log.warning(
                "The model was trained on fold %d, which holds fold %d's test videos. That flatters its scores: "
                "train a model for each fold.",
                fold,
                self.fold,
            )

    def _labels(self, split: str) -> NDArray[np.int64]:
        names = [entry.class_name for entry in self._layout.entries(split)]
        remedy = ". Videos without labels must lie directly in one folder"
        return np.array(class_numbers(names, self.class_names, self.root, remedy), np.int64)


class Videos(stoker.Source):
    def __init__(
        self, folder: Path, entries: Sequence[Entry], labels: NDArray[np.int64] | None, cache: stoker.Cache
    ) -> None:
        self._folder = str(folder)
        self._names = np.array([entry.name for entry in entries])
        self._labels = labels
        self._cache = cache

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> dict[str, Any]:
        video = stoker.Video.open(self.file(index), self._cache)
        return {"video": video} if self._labels is None else {"video": video, "label": int(self._labels[index])}

    def name(self, index: int) -> str:
        return str(self._names[index])

    def file(self, index: int) -> str:
        return f"{self._folder}/{self._names[index]}"

    def groups(self) -> NDArray[np.str_]:
        """Clips of one `_gNN` share an actor and a scene. Any other video is a group of its own."""
        return np.array([_GROUP.sub(r"\1", name).casefold() for name in self._names.tolist()])

    def classes(self) -> NDArray[np.int64] | None:
        return self._labels

    def fingerprint(self) -> object:
        sizes = [stoker.file_identity(self.file(index))[1] for index in range(len(self))]
        return self._names.tolist(), None if self._labels is None else self._labels.tobytes(), sizes
