"""The stretches of videos that a table's `start` and `end` choose."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import stoker

from ..readers.tables import Rows, mapped

_TIME = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,4}):(?=[0-5]\d(?!\d)))?(\d+\.?\d*|\.\d+)")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_ROUNDING_S = 0.001  # people and Matroska both round times to milliseconds
_OVERSHOOT_S = 1  # annotations are often rounded up to a whole second


@dataclass(frozen=True)
class Stretches:
    """The part of its video that each sample shows, and the row of the `table` that says so."""

    seconds: NDArray[np.float64]
    """Start and end [N,2]."""
    table: Path
    rows: NDArray[np.int64]

    def suffix(self, index: int) -> str:
        """What follows the file's name in the sample's, as in the address of a part of a video."""
        start, end = self.seconds[index]
        return f"#t={start:.10g},{end:.10g}".removesuffix(",inf").removesuffix("#t=0")

    def frames(self, index: int, times: NDArray[np.float64]) -> NDArray[np.int64]:
        """The frames whose `times` lie from the start up to, but not at, the end."""
        start, end = self.seconds[index]
        step = times[-1] / max(len(times) - 1, 1)
        first, stop = np.searchsorted(times, self.seconds[index] - min(_ROUNDING_S, step / 4))
        length = times[-1] + step
        if first == stop or length + _OVERSHOOT_S < end < np.inf:
            reason = "which holds no frame" if first == stop else "which goes past the end"
            raise stoker.DataError(
                self.table,
                f"row {self.rows[index]} asks for {start:g} s to {f'{end:g} s' if end < np.inf else 'the end'} of a "
                f"video of {length:.6g} s, {reason}. Give seconds, and leave the end empty for all the rest",
            )
        return np.arange(first, stop)


def read_seconds(table: Rows) -> NDArray[np.float64]:
    """Each row's start and end [N,2]. An empty cell means the video's own."""
    seconds = np.stack([_column(table, "start", 0), _column(table, "end", math.inf)], 1)
    reason = "starts at {:g} s and ends at {:g} s. The end must come after the start"
    table.refuse(seconds[:, 1] <= seconds[:, 0], lambda row: reason.format(*seconds[row]))
    return seconds


def _column(table: Rows, name: str, default: float) -> NDArray[np.float64]:
    cells = table.columns.get(name, np.full(len(table.rows), default))
    try:
        seconds: NDArray[np.float64] = cells.astype(np.float64)
    except ValueError:
        seconds = mapped(cells, lambda text: _seconds(text, table.separator) if text else default, float)
    expected = "seconds such as 75.5, or a time such as 0:01:15.5"
    table.refuse(~(seconds >= 0), lambda row: f"has the {name} {cells[row][:40]!r}; expected {expected}")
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


def overlapping(files: NDArray[np.int64], seconds: NDArray[np.float64]) -> NDArray[np.int64]:
    """For each row, the earliest of the stretches of its file that overlap it or each other."""
    order = np.lexsort((seconds[:, 0], files))
    # Ranks in place of times, so that one running maximum serves all files.
    starts, ends = (np.unique(seconds).searchsorted(seconds[order]) + files[order, None] * seconds.size).T
    is_first = np.append(True, starts[1:] >= np.maximum.accumulate(ends)[:-1])
    return np.asarray(order[is_first][is_first.cumsum() - 1][order.argsort()])
