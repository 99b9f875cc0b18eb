"""Rows of text, and CSV files as spreadsheets save them."""

import csv
import functools
import io
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker

from .errors import first_few
from .files import fold

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS, _HEADER_WITHIN_CHARACTERS = 100, 1 << 17
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_END = "\0"
_ROWS_AT_ONCE = 500  # so few that they never wake the garbage collector


@dataclass
class Rows:
    """Columns of text, from a table of any format, and errors that name a row of it."""

    file: Path
    columns: dict[str, NDArray[Any]]
    rows: NDArray[np.int64]
    """Each row's number, as a viewer of that format shows it."""
    separator: str = ""
    """Of a CSV file. Spreadsheets that separate with semicolons write a decimal comma."""

    def keep(self, rows: NDArray[np.bool_]) -> None:
        """Drop all other rows."""
        if not rows.all():
            self.rows, self.columns = self.rows[rows], {name: cells[rows] for name, cells in self.columns.items()}

    def fault(self, wrong: NDArray[np.bool_], reason: Callable[[int], str]) -> stoker.DataError | None:
        """If any row is `wrong`, the error that gives the `reason` of the first and counts the rest."""
        if not len(rows := np.flatnonzero(wrong)):
            return None
        others = first_few([str(number) for number in self.rows[rows[1:7]]], 5)
        rest = f"\n{len(rows) - 1:,} more row(s) are like it: {others}" if others else ""
        return stoker.DataError(self.file, f"row {self.rows[rows[0]]} {reason(int(rows[0]))}{rest}")

    def refuse(self, wrong: NDArray[np.bool_], reason: Callable[[int], str]) -> None:
        """Raise the `fault`, if there is one."""
        if fault := self.fault(wrong, reason):
            raise fault


class Table(Rows):
    """A CSV file without its empty rows. It has the `header` and the `first_row`, and `read` fills `columns`.

    Args:
        file: UTF-8 text, with commas, semicolons or tabs. A title may stand above the header.
        wanted: Titles that show which row is the header. The first, that of the paths, must be in it.
    """

    def __init__(self, file: Path, wanted: Sequence[str]) -> None:
        self.file = file
        if file.suffix.lower() in _WORKBOOKS or _END in (text := stoker.read_text(file)):
            raise stoker.DataError(file, "is a workbook, or is not UTF-8 text. Save it as CSV (UTF-8)")
        self._text, names, start = text, list(map(fold, wanted)), text[:_HEADER_WITHIN_CHARACTERS]
        headers = [
            (-len(found.intersection(names)), number, separator, [cell.strip() for cell in row])
            for separator in _SEPARATORS
            for number, row in enumerate(itertools.islice(_rows(start, separator), _HEADER_WITHIN_ROWS), 1)
            if names[0] in (found := {fold(cell.strip()) for cell in row})
        ]
        if not headers:
            first = start.strip().partition("://")[0]  # a URL may hold a password
            raise stoker.DataError(
                file,
                f"has no header with the column {wanted[0]!r}; it starts with {first[:80]!r}. "
                "Say which columns to read, as in dataset.columns.path=id dataset.columns.label=breed",
            )
        _, self._header_row, self.separator, self.header = min(headers, key=lambda header: header[:2])
        below = filter(any, itertools.islice(_rows(start, self.separator), self._header_row, None))
        self.first_row = dict(zip(self.header, next(below, ()), strict=False))

    def read(self, titles: Mapping[str, str]) -> None:
        """Read the columns with these titles, in any letter case, each under its key. Call it once."""
        header, names = list(map(fold, self.header)), list(map(fold, titles.values()))
        if twice := [name for name in names if header.count(name) > 1]:
            raise stoker.DataError(self.file, f"has two columns called {twice[0]!r}. Rename one")
        cells = self._cells(vars(self).pop("_text"), self._header_row, list(map(header.index, names)))
        self.columns = dict(zip(titles, cells, strict=True))
        self.rows = np.arange(cells.shape[1]) + self._header_row + 1
        # Tables that were joined repeat their header. The last column has few texts, and so is quick to search.
        is_used = mapped(cells[-1], lambda cell: fold(cell) not in ("", names[-1]), bool)
        others = cells[:, ~is_used].T
        is_used[~is_used] = [any(row) and list(map(fold, row)) != names for row in others.tolist()]
        self.keep(is_used)
        if not len(self.rows):
            raise stoker.DataError(self.file, f"has no rows below its header, which is row {self._header_row}")

    def _cells(self, text: str, header_row: int, places: list[int]) -> NDArray[Any]:
        """[places, rows], from the row below the header on. Equal cells after the first column share one string."""
        width, rows = len(self.header), itertools.islice(_rows(text, self.separator), header_row - 1, None)
        columns: list[list[str]] = [[] for _ in places]
        cleaners: list[Any] = [str.strip, *[functools.cache(str.strip)] * len(places)]
        while chunk := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            for place, row in enumerate(chunk) if set(map(len, chunk)) != {width} else ():
                if "".join(row[width:]).strip():
                    reason = f"has more cells than the header. Put quotes around a cell that holds {self.separator!r}"
                    raise stoker.DataError(self.file, f"row {header_row + len(columns[0]) + place} {reason}")
                row += [""] * width
            for column, place, clean in zip(columns, places, cleaners, strict=False):
                column += map(clean, map(operator.itemgetter(place), chunk))
            is_closed = chunk[-1][0] == _END
        if not is_closed:
            raise stoker.DataError(self.file, f"row {header_row + len(columns[0]) - 1} opens a quote that never closes")
        return np.array(columns, object)[:, 1:-1]


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    """The last row is `_END`, unless an open quote swallows it."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text) + 2))  # other columns may hold whole masks
    lines = io.TextIOWrapper(io.BytesIO(f"{text}\n{_END}".encode()), "utf-8")  # a StringIO takes four times the room
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def mapped(cells: Iterable[str], convert: Callable[[str], Any], dtype: type = object) -> NDArray[Any]:
    """Each cell converted. Equal cells take one call."""
    return np.fromiter(map(functools.cache(convert), cells), dtype)


def firsts(keys: Iterable[Hashable]) -> NDArray[np.int64]:
    """For each key, the position at which it first occurs."""
    return np.fromiter(map(dict[Hashable, int]().setdefault, keys, itertools.count()), np.int64)
