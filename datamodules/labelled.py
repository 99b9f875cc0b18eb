"""What the data sets with labels share: splits that lack them, and classes that have names."""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker

from .lists import first_few

log = logging.getLogger(__name__)


class LabelledData(stoker.DataModule):
    """The test split may lack labels. Once a checkpoint supplies `info`, any split may, and can be predicted."""

    reads_archives = True

    @abstractmethod
    def missing_labels(self, split: str) -> stoker.DataError | None:
        """What one of `splits()` lacks, if it has no labels. A few that are missing are faults of their samples."""

    def has_labels(self, split: str) -> bool:
        try:
            return self._missing(split) is None
        except stoker.DataError:  # raised again if the split is opened
            return True

    def check_labels(self, split: str) -> bool:
        """For `open`: whether the split has labels. It is an error if it needs them and has none."""
        if (missing := self._missing(split)) and self._needs_labels(split):
            raise missing
        return missing is None

    def _needs_labels(self, split: str) -> bool:
        return split != "test" and not self.has_trained_info

    @cached_property
    def _missing_by_split(self) -> dict[str, stoker.DataError | None]:
        return {}

    def _missing(self, split: str) -> stoker.DataError | None:
        if split not in self._missing_by_split:
            missing = self._missing_by_split[split] = self.missing_labels(split)
            if missing and not self._needs_labels(split):
                level = logging.INFO if self.has_trained_info else logging.WARNING
                log.log(level, "The %s split has no labels, so it can be predicted, not scored. %s", split, missing)
        return self._missing_by_split[split]


class ClassData(LabelledData):
    """`info` has `classes`, by name, and `class_frequencies`, of the samples that are trained on."""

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
        if "train" in self.splits() and self.check_labels("train"):
            counts += self.count_classes()
        return {"classes": self.class_names, "class_frequencies": (counts / max(counts.sum(), 1)).tolist()}


def class_numbers(names: Sequence[str], classes: Sequence[str], root: Path, remedy: str = "") -> list[int]:
    """Each name's position in `classes`. Letter case counts only where two classes differ in nothing else."""
    exact = {name: number for number, name in enumerate(classes)}
    folded = {stoker.FileFinder.fold(name): number for name, number in exact.items()}
    number_of = {name: exact.get(name, folded.get(stoker.FileFinder.fold(name), -1)) for name in dict.fromkeys(names)}
    if unknown := [name for name, number in number_of.items() if number < 0]:
        raise stoker.DataError(root, f"has classes that the model was not trained on: {first_few(unknown, 5)}{remedy}")
    return [number_of[name] for name in names]
