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
    """All candidate answers, after an empty row 0, in the smallest type and as wide as the longest.

    Args:
        tables: Those of one or more splits, which are put end to end.
        cache: Keeps the table, so that it is checked only once.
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
        """The answers in `rows`. A bad one is an error for each dialog that offers it."""
        if len(self._faulty) and len(offered := rows[np.isin(rows, self._faulty)]):
            part = int(self.offsets.searchsorted(offered[0])) - 1
            self._tables[part].read(offered[:1] - self.offsets[part] - 1)
        return Answers(self._arrays["tokens"], rows)


class Answers(stoker.Lazy):
    """Some candidate answers, as int64 tokens. They are read late, since a generative decoder's training needs none.

    Args:
        table: All answers.
        rows: The ones wanted, in any shape.
    """

    shape: tuple[int, ...] = ()
    dtype = np.dtype(np.int64)

    def __init__(self, table: NDArray[Any], rows: Integers) -> None:
        self._table, self._rows, self.shape = table, rows, (*rows.shape, table.shape[1])

    def __getitem__(self, dialog: int) -> "Answers":
        return Answers(self._table, self._rows[dialog])

    def write(self, out: NDArray[Any]) -> None:
        stoker.take(self._table, self._rows, out)
