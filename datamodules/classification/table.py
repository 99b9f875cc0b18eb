"""Tables as spreadsheets save them."""

import csv
import difflib
import io
import itertools
import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import stoker

from ..lists import first_few

log = logging.getLogger(__name__)

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 100
_SPARE_COLUMNS = 3
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


class Column(NamedTuple):
    """Each text once, so that a million cells with ten labels take ten calls to convert."""

    texts: list[str]
    codes: NDArray[np.int64]
    """Each row's position in `texts`."""

    @classmethod
    def of(cls, cells: Sequence[str] | NDArray[np.object_]) -> Self:
        codes, texts = pd.factorize(np.asarray(cells, object))
        return cls(texts.tolist(), codes)

    def __call__(self, row: int) -> str:
        return self.texts[int(self.codes[row])]

    def renamed(self, texts: Sequence[str]) -> "Column":
        """With other `texts`, of which some may now be equal."""
        if texts == self.texts:
            return self
        merged = Column.of(texts)
        return Column(merged.texts, merged.codes[self.codes])

    def mapped(self, convert: Callable[[str], str]) -> "Column":
        return self.renamed(list(map(convert, self.texts)))

    def select(self, rows: NDArray[np.bool_]) -> "Column":
        if rows.all():
            return self
        codes, used = pd.factorize(self.codes[rows])
        return Column([self.texts[code] for code in used.tolist()], codes)

    def equals(self, text: str) -> NDArray[np.bool_]:
        return np.asarray(self.codes == (self.texts.index(text) if text in self.texts else -1))


class _Header(NamedTuple):
    row: int
    separator: str
    names: list[str]


class Table:
    """The `wanted` columns of a CSV file, without its empty rows. The first of them must exist."""

    def __init__(self, file: Path, wanted: Sequence[str]) -> None:
        self.file = file
        if file.suffix.lower() in _WORKBOOKS:
            raise stoker.DataError(file, "is a workbook. Save it as CSV (UTF-8)")
        text = stoker.read_text(file)
        if "\0" in text:
            raise stoker.DataError(file, "is not UTF-8 text: it has zero bytes. Save it as CSV (UTF-8)")
        header = self._header(text, wanted)
        self.separator, self.header = header.separator, header.names
        self._check_names(wanted)
        places = {name: header.names.index(name) for name in wanted if name in header.names}
        spare = range(len(header.names), len(header.names) + _SPARE_COLUMNS)
        cells = self._cells(text, header, [*places.values(), *spare])
        self.rows = np.arange(len(cells[spare[0]].codes)) + header.row + 1
        """Each row's number, as a spreadsheet shows it."""
        self.refuse(
            ~np.all([cells[place].equals("") for place in spare], 0),
            lambda _: f"has more cells than the header. Put quotes around a cell that holds {self.separator!r}",
        )
        self.columns = {name: cells[place] for name, place in places.items()}
        # Tables that were joined repeat their header.
        is_empty, is_header = np.ones((2, len(self.rows)), bool)
        for name, column in sorted(self.columns.items(), key=lambda item: len(item[1].texts)):  # the quickest first
            if is_empty.any():
                is_empty &= column.equals("")
            if is_header.any():
                is_header &= column.mapped(str.casefold).equals(name)
        self.keep(~is_empty & ~is_header)
        if not len(self.rows):
            raise stoker.DataError(file, f"has no rows below its header, which is row {header.row}")

    def keep(self, rows: NDArray[np.bool_]) -> None:
        if not rows.all():
            self.rows = self.rows[rows]
            self.columns = {name: column.select(rows) for name, column in self.columns.items()}

    def fault(self, wrong: NDArray[np.bool_], reason: Callable[[int], str]) -> stoker.DataError | None:
        """If any row is `wrong`, the error that gives the `reason` of the first and counts the rest."""
        if not len(rows := np.flatnonzero(wrong)):
            return None
        others = first_few([str(number) for number in self.rows[rows[1:7]]], 5)
        rest = f"\n{len(rows) - 1:,} more row(s) are like it: {others}" if others else ""
        return stoker.DataError(self.file, f"row {self.rows[rows[0]]} {reason(int(rows[0]))}{rest}")

    def refuse(self, wrong: NDArray[np.bool_], reason: Callable[[int], str]) -> None:
        if fault := self.fault(wrong, reason):
            raise fault

    def _header(self, text: str, wanted: Sequence[str]) -> _Header:
        """The first row that, split by one of the separators, has the most `wanted` names."""
        start, headers = text[: csv.field_size_limit()], []
        for separator in _SEPARATORS:
            rows = csv.reader(io.StringIO(start), delimiter=separator, skipinitialspace=True)
            for number, row in enumerate(itertools.islice(rows, _HEADER_WITHIN_ROWS), 1):
                if wanted[0] in (names := [cell.strip().casefold() for cell in row]):
                    headers.append(_Header(number, separator, names))
        if not headers:
            first = start.strip().partition("\n")[0][:80]
            raise stoker.DataError(
                self.file,
                f"has no header with the column {wanted[0]!r}; it starts with {first!r}. "
                f"Name the columns {', '.join(wanted)}, with commas, semicolons or tabs between them",
            )
        return min(headers, key=lambda header: (-len(set(wanted) & set(header.names)), header.row))

    def _check_names(self, wanted: Sequence[str]) -> None:
        others = [name for name in self.header if name and name not in wanted]
        if others:
            log.info("These columns of %s are not used: %s.", self.file, first_few(others, 8))
        for name in wanted:
            if self.header.count(name) > 1:
                raise stoker.DataError(self.file, f"has two columns called {name!r}. Rename one")
            near = [other for other in others if name in other.replace("_", " ").split()]
            if name not in self.header and (near := near or difflib.get_close_matches(name, others, cutoff=0.8)):
                log.warning("%s: the column %r is not used. If it is the %s, call it so.", self.file, near[0], name)

    def _cells(self, text: str, header: _Header, places: list[int]) -> dict[int, Column]:
        """The columns at `places`, from the row below the header on."""
        # With this line on top, rows may have any length, and row n of the file is row n - 1 of the frame.
        numbers = header.separator.join(map(str, range(max(places) + 1)))
        try:
            frame = pd.read_csv(
                io.BytesIO(f"{numbers}\n{text}".encode()),
                sep=header.separator,
                usecols=places,
                index_col=False,
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
        except pd.errors.ParserError as error:
            unclosed = re.search(r"inside string starting at row (\d+)", str(error))
            reason = f"row {unclosed[1]} opens a quote that never closes" if unclosed else f"is not a table: {error}"
            raise stoker.DataError(self.file, reason) from None
        return {place: Column.of(frame[str(place)].to_numpy()[header.row :]).mapped(str.strip) for place in places}
