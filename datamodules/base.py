"""What the data sets with labels share: splits that lack them, and classes that have names."""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar, Unpack

import numpy as np
from numpy.typing import NDArray

import stoker

from .readers.errors import first_few
from .readers.files import fold

log = logging.getLogger(__name__)


class _SplitIndex(Protocol):
    @property
    def missing_labels(self) -> stoker.DataError | None:
        """What the split lacks, if it has no labels. A few that are missing are faults of their samples."""


Index = TypeVar("Index", bound=_SplitIndex)


class LabelledData(stoker.DataModule, Generic[Index]):
    """A data set whose test split may lack labels. For a trained model any split may, and can be predicted.

    Args:
        root: The data's folder or file.
        accept: The names of probable mistakes to read on past. Each error gives its own.
    """

    reads_archives = True

    def __init__(self, root: str | Path | None, accept: Sequence[str], **options: Unpack[stoker.DataOptions]) -> None:
        super().__init__(root, **options)
        self.accept = tuple(accept)
        self._indexes: dict[str, Index] = {}

    @abstractmethod
    def read_index(self, split: str) -> Index:
        """List the samples of one of `splits()`."""

    def index(self, split: str) -> Index:
        """What `read_index` gave. It is an error if the split needs labels and has none."""
        if (missing := self._index(split).missing_labels) and split != "test" and not self.has_trained_info:
            raise missing
        return self._indexes[split]

    def has_labels(self, split: str) -> bool:
        try:
            return self._index(split).missing_labels is None
        except stoker.DataError:  # raised again if the split is opened
            return True

    def _index(self, split: str) -> Index:
        if split not in self._indexes:
            self._indexes[split] = self.read_index(split)
            if missing := self._indexes[split].missing_labels:
                log.info("The %s split has no labels, so it can be predicted, not scored. %s", split, missing)
        return self._indexes[split]


class ClassData(LabelledData[Index]):
    """A data set whose `info` has `classes`, by name, and `class_frequencies`, of the samples that are trained on."""

    @abstractmethod
    def find_classes(self) -> list[str]:
        """The classes that the files name, in the order of their numbers."""

    @abstractmethod
    def count_classes(self) -> NDArray[np.integer[Any]]:
        """How often each class occurs in the train split, `without_held_out` samples."""

    @cached_property
    def _found_classes(self) -> list[str]:
        return self.find_classes()

    @property
    def class_names(self) -> list[str]:
        """For `open`, in place of `info.classes`: `describe` itself may open the train split."""
        return list(self.info.classes if self.has_trained_info else self._found_classes)

    def describe(self) -> dict[str, Any]:
        counts = np.zeros(len(self.class_names), np.int64)
        if "train" in self.splits() and not self.index("train").missing_labels:
            counts += self.count_classes()
        return {"classes": self.class_names, "class_frequencies": (counts / max(counts.sum(), 1)).tolist()}


def class_numbers(names: Sequence[str], classes: Sequence[str], root: str | Path, remedy: str = "") -> list[int]:
    """Each name's position in `classes`. Letter case counts only where two classes differ in nothing else."""
    exact = {name: number for number, name in enumerate(classes)}
    folded = {fold(name): number for name, number in exact.items()}
    if unknown := [name for name in names if fold(name) not in folded]:
        raise stoker.DataError(root, f"has classes that the model was not trained on: {first_few(unknown, 5)}{remedy}")
    return [exact.get(name, folded[fold(name)]) for name in names]
