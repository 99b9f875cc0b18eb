"""The original's `visdial_params.json` and `visdial_data.h5`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import stoker

from .. import hdf5
from ..documents import checked, listing, read_json, shown
from .fields import Integers, SplitFields, shaped

# An extension, then the id, in a name that is read backwards: searching forwards takes a second for v1.0 train.
_BACKWARDS_ID = re.compile(r"\s*(?:[A-Za-z0-9]*[A-Za-z]\.)?([0-9]{1,18})(?![0-9])")


@dataclass
class _Params:
    word2ind: dict[str, int]


class Preprocessed:
    def __init__(self, dialogs: Path, params: Path) -> None:
        self.file = hdf5.File(dialogs)
        self._params_path = params
        endings = {name.rpartition("_")[2] for name in self.file.names}
        self.splits = [split for split in ("train", "val", "test") if split in endings]
        if not self.splits:
            raise stoker.DataError(dialogs, f"has no field 'ques_train'. {self.file.listing()}")

    @cached_property
    def _params(self) -> Any:
        return read_json(self._params_path)

    @cached_property
    def words(self) -> list[str]:
        """In the order of their ids, from 1."""
        numbers = checked(self._params_path, self._params, _Params).word2ind
        if missing := set(range(1, len(numbers) + 1)) - set(numbers.values()):
            raise stoker.DataError(
                self._params_path,
                f"field word2ind has {len(numbers)} words but no id {min(missing)}; expected each id from 1 once",
            )
        return sorted(numbers, key=numbers.__getitem__)

    def labelled(self, split: str) -> bool:
        return split != "test" or "ans_index_test" in self.file

    def fields(self, split: str, words: Sequence[str]) -> SplitFields:
        if self.words != list(words):
            raise stoker.DataError(
                self._params_path,
                f"field word2ind is not the vocabulary that the model was trained with ({len(self.words):,} words "
                f"here, {len(words):,} there). Use the files that it was trained on, or the raw JSON",
            )
        return SplitFields(self.file, split, np.arange(len(words) + 1), self.labelled(split))

    def image_ids(self, split: str, fields: SplitFields) -> Integers:
        """The trailing digits of each image's file name."""
        key, path = f"unique_img_{split}", self._params_path
        if key not in self._params:
            raise stoker.DataError(path, f"has no field {key!r}. {listing(self._params)}")
        names = self._params[key]
        if not isinstance(names, list) or len(names) != len(fields):
            raise stoker.DataError(
                path,
                f"field {key} is {shown(names)}, but {fields.first.name!r} of {self.file.path.name} has "
                f"{len(fields):,} rows",
            )
        digits = [(match := _BACKWARDS_ID.match(str(name)[::-1])) and match[1] for name in names]
        if None in digits:
            place = digits.index(None)
            raise stoker.DataError(
                path, f"field {key}[{place}] is {shown(names[place])}; expected a file name that ends in the image's id"
            )
        return np.array([int(backwards[::-1]) for backwards in digits if backwards], np.int64)

    def positions(self, split: str, fields: SplitFields) -> hdf5.Field:
        """Each dialog's row in the features."""
        return shaped(self.file, f"img_pos_{split}", like=fields.first)
