"""The stretches of videos that a table's `start` and `end` choose."""

import math
import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .table import Table

_TIME = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,4}):(?=[0-5]\d(?!\d)))?(\d+\.?\d*|\.\d+)")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


def read_stretches(table: Table) -> NDArray[np.float64]:
    """Each row's start and end in seconds [N,2]. An empty cell means the video's own."""
    stretches = np.stack([_column(table, "start", 0), _column(table, "end", math.inf)], 1)
    table.refuse(
        stretches[:, 1] <= stretches[:, 0],
        lambda row: "starts at {:g} s and ends at {:g} s. The end must come after the start".format(*stretches[row]),
    )
    return stretches


def _column(table: Table, name: str, default: float) -> NDArray[np.float64]:
    if (column := table.columns.get(name)) is None:
        return np.full(len(table.rows), default, np.float64)
    try:
        values = list(map(float, column.texts))
    except ValueError:
        values = [_seconds(text, table.separator) if text else default for text in column.texts]
    seconds = np.array(values, np.float64)[column.codes]
    table.refuse(
        ~(seconds >= 0),
        lambda row: f"has the {name} {column(row)[:40]!r}; expected seconds such as 75.5, or a time such as 0:01:15.5",
    )
    return seconds


def _seconds(text: str, separator: str) -> float:
    """NaN if it is no time. Spreadsheets that separate with semicolons write a decimal comma."""
    if "," in text and (separator == ";" or not _MAYBE_THOUSANDS.fullmatch(text)):
        text = text.replace(",", ".")
    try:
        return float(text)
    except ValueError:
        match = _TIME.fullmatch(text)
    return 3600 * int(match[1] or 0) + 60 * int(match[2] or 0) + float(match[3]) if match else math.nan


def overlapping(files: NDArray[np.int64], stretches: NDArray[np.float64]) -> NDArray[np.int64]:
    """A number for each row, which it shares with the stretches of its file that overlap it or each other."""
    order = np.lexsort((stretches[:, 0], files))
    files, (starts, ends) = files[order], stretches[order].T
    reached = pd.Series(ends).groupby(files).cummax().to_numpy()
    numbers = np.zeros(len(files), np.int64)
    numbers[order[1:]] = np.cumsum((files[1:] != files[:-1]) | (starts[1:] >= reached[:-1]))
    return numbers
