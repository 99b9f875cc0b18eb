"""The base of the datamodules for images and for videos, and of their sources."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

import stoker

from ..labelled import ClassData, class_numbers
from ..media_files import Kind
from ..paths import identity_of
from .entries import Entries, Layout

_SIZES_IN_FINGERPRINT = 50_000


class Files(stoker.Source):
    """A subclass opens the files."""

    draws = False

    def __init__(self, entries: Entries, labels: NDArray[np.int64] | None, cache: stoker.Cache) -> None:
        self._entries = entries
        self._labels = labels
        self._cache = cache

    def __len__(self) -> int:
        return len(self._entries.names)

    def _label(self, index: int) -> dict[str, Any]:
        return {} if self._labels is None else {"label": int(self._labels[index])}

    def name(self, index: int) -> str:
        return self._entries.names[index]

    def file(self, index: int) -> str:
        name = self._entries.names[index]
        return name if name[0] == "/" else f"{self._entries.folder}/{name}"

    def groups(self) -> NDArray[Any] | None:
        return self._entries.groups

    def classes(self) -> NDArray[np.int64] | None:
        return self._labels

    def fingerprint(self) -> object:
        labels = None if self._labels is None else self._labels.tobytes()
        return self._entries.names.tolist(), labels, [identity_of(self.file(index))[1] for index in self._sized()]

    def _sized(self) -> range:
        """The files whose sizes count. Asking a network drive for a million takes minutes."""
        return range(0, len(self), math.ceil(len(self) / _SIZES_IN_FINGERPRINT) or 1)


class ClassificationData(ClassData):
    """Files of one `kind`, each with a class."""

    kind: ClassVar[Kind]
    source_type: ClassVar[type[Files]]

    @abstractmethod
    def find_layout(self, known: Sequence[str] | None) -> Layout:
        """How the root is laid out. `known` are the classes of a trained model."""

    @cached_property
    def layout(self) -> Layout:
        return self.find_layout(self.info.classes if self.has_trained_info else None)

    def splits(self) -> Sequence[str]:
        return self.layout.splits()

    def find_classes(self) -> list[str]:
        if len(self.layout.classes) < 2:
            raise stoker.ConfigError(
                f"dataset.root: {self.root} has only the class {self.layout.classes[0]!r}. "
                f"Give the folder that has a folder of {self.kind.plural} for each class."
            )
        return self.layout.classes

    def count_classes(self) -> NDArray[np.int64]:
        return np.bincount(self.without_held_out(self._labels("train")), minlength=len(self.class_names))

    def missing_labels(self, split: str) -> stoker.DataError | None:
        return self.layout.entries(split).missing_labels

    def open(self, split: str) -> stoker.Source:
        labels = self._labels(split) if self.check_labels(split) else None
        return self.source_type(self.layout.entries(split), labels, self.cache)

    def _labels(self, split: str) -> NDArray[np.int64]:
        entries = self.layout.entries(split)
        remedy = f". To predict {self.kind.plural} without labels, put them in a folder of their own"
        return np.array(class_numbers(entries.classes, self.class_names, self.root, remedy), np.int64)[entries.class_of]
