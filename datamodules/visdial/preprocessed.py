"""The original's `visdial_params.json` and `visdial_data.h5`."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import stoker

from ..readers import hdf5
from ..readers.documents import checked, read_json, record, shown
from ..readers.files import SPLITS
from .fields import SplitFields
from .source import DialogFile

PARAMS, DIALOGS, FEATURES = "visdial_params.json", "visdial_data.h5", "data_img.h5"

# An extension, then the id, in a name that is read backwards: searching forwards takes a second for v1.0 train.
_BACKWARDS_ID = re.compile(r"\s*(?:[A-Za-z0-9]*[A-Za-z]\.)?([0-9]{1,18})(?![0-9])")


class PreprocessedFiles:
    """Dialogs that the original code has tokenised.

    Args:
        file: The dialogs of all splits.
        params: The JSON file with the vocabulary and the images' names.
    """

    def __init__(self, file: hdf5.File, params: Path) -> None:
        self._file, self._path = file, params
        self.splits = [split for split in SPLITS if any(name.endswith(f"_{split}") for name in file.names)]
        if not self.splits:
            raise file.lacks("ques_train")

    @cached_property
    def _params(self) -> Any:
        return read_json(self._path)

    def has_labels(self, split: str) -> bool:
        return split != "test" or "ans_index_test" in self._file

    def words(self, splits: Sequence[str] = (), least: int = 0) -> list[str]:
        """In the order of their ids, from 1. The files have fixed them, whatever the arguments."""
        numbers = checked(self._path, self._params, record(word2ind=dict[str, int]))["word2ind"]
        if missing := set(range(1, len(numbers) + 1)) - set(numbers.values()):
            reason = f"field word2ind has {len(numbers)} words but no id {min(missing)}; expected each id from 1 once"
            raise stoker.DataError(self._path, reason)
        return sorted(numbers, key=numbers.__getitem__)

    def open(self, split: str, words: Sequence[str]) -> DialogFile:
        """A split, for a model that knows `words`. An image's id is the trailing digits of its file's name."""
        if self.words() != list(words):
            reason = "field word2ind is not the vocabulary that the model was trained with"
            raise stoker.DataError(self._path, f"{reason}. Use the files that it was trained on, or the raw JSON")
        fields = SplitFields(self._file, split, np.arange(len(words) + 1), self.has_labels(split))
        key = f"unique_img_{split}"
        if len(names := checked(self._path, self._params, record(**{key: list}))[key]) != len(fields):
            reason = f"field {key} is {shown(names)}, but {fields.first.name!r} has {len(fields):,} rows"
            raise stoker.DataError(self._path, reason)
        ids = [int(match[1][::-1]) if (match := _BACKWARDS_ID.match(str(name)[::-1])) else -1 for name in names]
        if -1 in ids:
            reason = f"field {key}[{ids.index(-1)}] is {shown(names[ids.index(-1)])}"
            raise stoker.DataError(self._path, f"{reason}; expected a file name that ends in the image's id")
        return DialogFile(self._file.path, fields, np.array(ids, np.int64), {})
