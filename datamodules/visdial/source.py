"""A split's dialogs, gathered a batch at a time."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray

import stoker

from .answers import AnswerTable
from .dense import Dense
from .features import Features
from .fields import Integers, SplitFields
from .preview import draw_dialog


@dataclass(frozen=True)
class DialogFile:
    """One split on disk. `path` is the user's file, and `faults` says what tokenising found wrong in it."""

    path: Path
    fields: SplitFields
    image_ids: Integers
    faults: Mapping[int, str]
    features: Features | None = None
    dense: Dense | None = None

    def read(self, rows: Integers) -> dict[str, NDArray[Any]]:
        if self.faults and (faulty := self.faults.keys() & rows.tolist()):
            raise stoker.DataError(self.path, self.faults[min(faulty)])
        columns: dict[str, NDArray[Any]] = {**self.fields.read(rows), "image_id": self.image_ids[rows]}
        if self.features:
            columns["img_feat"] = self.features.read(rows)
        if self.dense:
            columns |= self.dense.read(rows, columns["num_rounds"])
        return columns

    def fingerprint(self) -> object:
        with self.path.open("rb") as file:
            dialogs = hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
        features = self.features and self.features.field.fingerprint()
        return dialogs, xxhash.xxh3_128_hexdigest(self.image_ids.tobytes()), features


class Dialogs(stoker.ColumnSource):
    """A split of dialogs.

    Args:
        parts: One file's split, or train and val to put end to end.
        cache: For the table of answers.
    """

    draws = False

    def __init__(self, parts: Sequence[DialogFile], cache: stoker.Cache) -> None:
        for first, last in zip(parts[0].fields.texts.values(), parts[-1].fields.texts.values(), strict=True):
            if first.tokens.shape[1:] != last.tokens.shape[1:]:
                raise last.tokens.error(f"has shape {last.tokens.shape}, which cannot join {first.tokens.shape}")
        self._fields = [part.fields.first for part in parts] + [part.features.field for part in parts if part.features]
        self._parts = parts
        self._starts = np.cumsum([0, *(len(part.fields) for part in parts)])
        self._answers = AnswerTable([part.fields.table for part in parts], cache)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def check_unchanged(self) -> None:
        for field in self._fields:
            field.check_unchanged()

    def gather(self, indices: Integers) -> dict[str, Any]:
        columns = self._parts[0].read(indices) if len(self._parts) == 1 else self._joined(indices)
        options = self._answers.select(columns.pop("options"))
        if "img_feat" in columns:  # as a tensor it is handed over, and an array would be copied
            return {**columns, "img_feat": torch.from_numpy(columns["img_feat"]), "options": options}
        return {**columns, "options": options}

    def _joined(self, indices: Integers) -> dict[str, NDArray[Any]]:
        owners = self._starts.searchsorted(indices, "right") - 1
        joined: dict[str, NDArray[Any]] = {}
        for number in np.unique(owners).tolist():
            columns = self._parts[number].read(indices[owners == number] - self._starts[number])
            columns["options"] += self._answers.offsets[number] * (columns["options"] > 0)
            for name, column in columns.items():
                if name not in joined:
                    joined[name] = stoker.empty((len(indices), *column.shape[1:]), column.dtype)
                joined[name][owners == number] = column
        return joined

    def _locate(self, index: int) -> tuple[DialogFile, int]:
        number = int(self._starts.searchsorted(index, "right")) - 1
        return self._parts[number], index - int(self._starts[number])

    def name(self, index: int) -> str:
        part, row = self._locate(index)
        return f"image {part.image_ids[row]}"

    def file(self, index: int) -> str:
        return str(self._locate(index)[0].path)

    def lengths(self) -> Integers:
        """The words of each dialog, which set the width of a concatenated history."""
        return np.concatenate([part.fields.word_counts() for part in self._parts])

    def groups(self) -> Integers:
        return np.concatenate([part.image_ids for part in self._parts])

    def fingerprint(self) -> object:
        return [part.fingerprint() for part in self._parts]

    preview = staticmethod(draw_dialog)

    def advice(self) -> list[str]:
        return [line for field in self._fields for line in field.advice(1)]
