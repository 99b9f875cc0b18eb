"""One `metrics.csv` for a run, however often it is resumed. Lightning's own logger starts a file each time."""

import csv
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from stoker.storage.files import write_csv, writing


class CsvLogger(Logger):
    """Writes `logs/metrics.csv` in `save_dir`. Steps that a resumed run takes again replace their old rows."""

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
        """The run's `config.yaml` has them."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {"step": step or 0} | {
            name: float(value) if name != "epoch" else value for name, value in metrics.items()
        }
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

    def _rows(self) -> list[dict[str, float]]:
        if not self._path.exists():
            return []
        with self._path.open(encoding="utf-8", newline="") as file:
            lines = (line for line in file if line.endswith("\n"))  # a kill may have cut the last one
            return [{name: _number(text) for name, text in row.items() if text} for row in csv.DictReader(lines)]


def _precedes(old: Mapping[str, float], new: Mapping[str, float]) -> bool:
    if old["step"] != new["step"]:
        return old["step"] < new["step"]
    return old.keys() & new.keys() <= {"step", "epoch"}


def _number(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)
