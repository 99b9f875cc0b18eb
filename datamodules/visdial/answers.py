"""The table of answers that options point into. Options are most of a batch's bytes, and of its time."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker

from .fields import Integers, Sentences

_CACHE_VERSION = 2


class AnswerTable:
    """The tables of one or more splits end to end, after an empty row 0.

    It is checked once and kept in the cache, in the smallest type and as wide as the longest answer.
    """

    def __init__(self, tables: Sequence[Sentences], cache: stoker.Cache) -> None:
        self._tables = tables
        self._cache = cache
        self._key = [(stoker.file_identity(t.tokens.path), t.tokens.name, t.lookup.tobytes()) for t in tables]
        self.offsets = np.cumsum([0, *(len(table.tokens) for table in tables)])
        """What to add to each split's own row numbers."""
        self._faulty = np.array(self._arrays["faulty"])

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in self.__dict__.items() if key != "_arrays"}

    @cached_property
    def _arrays(self) -> dict[str, NDArray[Any]]:
        return self._cache.arrays("visdial-answers", (self._key, _CACHE_VERSION), self._compute)

    def _compute(self) -> dict[str, NDArray[Any]]:
        width = max(table.tokens.shape[1] for table in self._tables)
        smallest = np.min_scalar_type(max(table.lookup.max() for table in self._tables))
        tokens = np.zeros((1 + self.offsets[-1], width), smallest)
        starts = self.offsets[:-1] + 1
        faulty = [start + table.read_into(tokens[start:]) for start, table in zip(starts, self._tables, strict=True)]
        longest = max(int(np.count_nonzero(tokens.any(0))), 1)
        return {"tokens": np.ascontiguousarray(tokens[:, :longest]), "faulty": np.concatenate(faulty)}

    def select(self, rows: Integers) -> "Answers":
        """A faulty answer is the fault of each dialog that offers it."""
        if len(self._faulty) and len(offered := rows[np.isin(rows, self._faulty)]):
            part = int(self.offsets.searchsorted(offered[0])) - 1
            self._tables[part].read(offered[:1] - self.offsets[part] - 1)
        return Answers(self._arrays["tokens"], rows)


class Answers(stoker.Lazy):
    """`table[rows]` as int64, which a generative decoder's training never reads."""

    def __init__(self, table: NDArray[Any], rows: Integers) -> None:
        self._table = table
        self._rows = rows

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self._rows.shape, self._table.shape[1])

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.int64)

    def __getitem__(self, dialog: int) -> "Answers":
        return Answers(self._table, self._rows[dialog])

    def write(self, out: NDArray[Any]) -> None:
        stoker.take(self._table, self._rows, out)
