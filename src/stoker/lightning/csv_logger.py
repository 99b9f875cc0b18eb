"""One `metrics.csv` for a run, however often it is resumed. Lightning's own logger starts a file each time."""

import csv
import itertools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from stoker.base.errors import DataError
from stoker.storage import read_text, write_csv, writing

log = logging.getLogger(__name__)


class CsvLogger(Logger):
    """A Lightning logger that keeps one CSV file of metrics. Steps that a resumed run takes again replace their rows.

    Args:
        save_dir: The run's folder. The file is `logs/metrics.csv` in it.
    """

    def __init__(self, save_dir: str) -> None:
        super().__init__()
        self._save_dir = save_dir
        self._path = Path(save_dir) / "logs/metrics.csv"
        self._columns: list[str] = []

    @property
    def name(self) -> str:
        return "logs"

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return self._save_dir

    def log_hyperparams(self, params: Any, *_: Any, **__: Any) -> None:
        pass  # the run's config.yaml has them

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {"step": step or 0} | {name: own if name == "epoch" else float(own) for name, own in metrics.items()}
        with writing(self._path):
            if row.keys() <= set(self._columns):
                with self._path.open("a", encoding="utf-8", newline="") as file:
                    csv.writer(file).writerow(map(row.get, self._columns))
                return
            earlier = self._rows()
            if not self._columns:
                earlier = list(itertools.takewhile(lambda old: _precedes(old, row), earlier))
            rows = [*earlier, row]
            self._columns = list(dict.fromkeys(name for each in rows for name in each))
            write_csv(self._path, self._columns, ([each.get(name) for name in self._columns] for each in rows))

    def _rows(self) -> list[dict[str, Any]]:
        try:
            return parsed_rows(read_text(self._path)) if self._path.exists() else []
        except (DataError, ValueError, csv.Error) as error:
            names = (self._path.with_name(f"metrics_{number}.csv") for number in itertools.count(1))
            kept = self._path.rename(next(name for name in names if not name.exists()))
            log.warning("The earlier metrics cannot be read (%s), so they stay in %s.", error, kept)
            return []


def parsed_rows(text: str) -> list[dict[str, Any]]:
    """The rows in order of their steps, also as a spreadsheet saves them."""
    lines = [line for line in text.splitlines(keepends=True) if line.strip(' ,;"\t\n')]
    separator = max(",;\t", key=lines[0].count) if lines else ","
    header, *rows = list(csv.reader(lines, delimiter=separator)) or [["step"]]
    header = [name.strip().lower() if name.strip().lower() in ("step", "epoch") else name.strip() for name in header]
    if rows and not lines[-1].endswith("\n") and len(rows[-1]) < len(header):  # a kill cut it
        rows.pop()
    cells = ([_number(cell.strip()) for cell in row] for row in rows)
    parsed = [{name: cell for name, cell in zip(header, row, strict=False) if cell != ""} for row in cells]
    if not all(isinstance(row.get("step"), int | float) for row in parsed):
        raise ValueError("a row has no step")
    return sorted(parsed, key=lambda row: row["step"])


def _precedes(old: Mapping[str, float], new: Mapping[str, float]) -> bool:
    if old["step"] != new["step"]:
        return old["step"] < new["step"]
    return old.keys() & new.keys() <= {"step", "epoch"}


def _number(text: str) -> float | str:
    try:
        return int(text) if text.isdecimal() else float(text.replace(",", "."))
    except ValueError:  # a user's note
        return text
