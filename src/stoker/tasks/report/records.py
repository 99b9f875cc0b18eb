"""What runs' folders hold, read without changing them. A file that is missing or damaged only leaves a gap."""

import csv
import importlib.util
import math
import os
import pickle
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import yaml

from stoker.app import run_folder
from stoker.app.sweep.folder import IDENTITY
from stoker.app.sweep.job import outcome
from stoker.base.errors import ConfigError, DataError
from stoker.config.keys import leaves
from stoker.config.secrets import without_secrets
from stoker.config.stored import RESOLVED_CONFIG, SAVED_CONFIG
from stoker.lightning.csv_logger import parsed_rows
from stoker.storage import read_text, visible_entries

_DEEPEST = 3
_UNREADABLE = (DataError, LookupError, ValueError, TypeError, AttributeError, csv.Error, yaml.YAMLError)
_NO_SETTINGS = ("resume", "trust")


@dataclass
class RunSummary:
    folder: Path
    name: str
    status: str = "unfinished"
    error: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    result: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    curves: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    """Steps, each with its value."""
    monitor: dict[str, Any] = field(default_factory=dict)
    """The `name`, `mode` and `best` value of the score that picks `best.ckpt`."""

    @property
    def signed_best(self) -> float:
        """Its best score, signed so that more is better."""
        if self.monitor.get("best") is None:
            return -math.inf
        return float(self.monitor["best"]) * (1 if self.monitor.get("mode") == "max" else -1)


def read_records(given: Iterable[Path]) -> list[RunSummary]:
    folders: dict[Path, None] = {}
    for place in given:
        if not (found := list(_runs_in(place, _DEEPEST)) if place.is_dir() else []):
            raise ConfigError(f"task.runs: there is no run in {place}. Give the folder of a run or of a sweep.")
        folders |= dict.fromkeys(folder.resolve() for folder in found)
    common = os.path.commonpath([folder.parent for folder in folders])
    records = [_read(RunSummary(folder, str(folder.relative_to(common)))) for folder in folders]
    return [record for record in records if record.settings.get("task.name") != "report"]


def _runs_in(folder: Path, depth: int) -> Iterator[Path]:
    if any((folder / name).exists() for name in (SAVED_CONFIG, run_folder.LOG, IDENTITY)):
        yield folder
    elif depth:
        inner = filter(Path.is_dir, visible_entries(folder))
        for child in sorted(inner, key=lambda path: (len(path.name) * path.name.isdecimal(), path)):
            yield from _runs_in(child, depth - 1)


def _read(record: RunSummary) -> RunSummary:
    folder = record.folder
    with suppress(*_UNREADABLE):
        config = yaml.load(read_text(folder / RESOLVED_CONFIG), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        record.settings = {key: _redacted(value) for key, value in leaves(config) if key not in _NO_SETTINGS}
    with suppress(*_UNREADABLE):
        for name, step, value in _logged_values(folder / "logs"):
            if name not in ("step", "epoch"):
                record.curves.setdefault(name, []).append((step, value))
    with suppress(*_UNREADABLE):
        result = run_folder.read_json(folder / run_folder.RESULT)
        record.scores = {name: float(value) for name, value in result["metrics"].items() if value is not None}
        record.result, record.monitor, record.status = result, dict(result.get("monitor") or {}), "done"
    ending = _last_attempt(folder / run_folder.LOG)
    if errors := re.findall(r"^[\d-]+ [\d:,]+ ERROR (.*)", ending, re.MULTILINE):
        is_bug = errors[-1] == "The run failed."
        record.status, record.error = "failed", ending.strip().splitlines()[-1] if is_bug else errors[-1]
    elif "INFO Training from step" in ending:
        record.status = "unfinished"
    if (job := outcome(folder)).status == "failed":  # a sweep's job may have failed before it had a log
        record.status, record.error = job.status, job.error
    record.error = without_secrets(str(record.error))
    if record.status != "done":  # any result is from before a resume
        record.scores |= {name: curve[-1][1] for name, curve in record.curves.items() if name.startswith("val/")}
    if record.monitor.get("best") is not None:
        with suppress(*_UNREADABLE, OSError, EOFError, RuntimeError, pickle.UnpicklingError):
            saved = torch.load(folder / run_folder.BEST, "cpu", weights_only=True, mmap=True)
            record.monitor["best"] = float(saved["stoker"]["scores"][record.monitor["name"]])
        record.scores = {f"best {record.monitor.get('name')}": record.monitor["best"], **record.scores}
    return record


def _logged_values(logs: Path) -> Iterator[tuple[str, float, float]]:
    """Each name, step and value. Earlier releases gave TensorBoard no `metrics.csv`, so that may begin at a resume."""
    rows = parsed_rows(read_text(table)) if (table := logs / "metrics.csv").exists() else []
    if any(logs.glob("*tfevents*")) and importlib.util.find_spec("tensorboard"):
        reader = importlib.import_module("tensorboard.backend.event_processing.event_accumulator")
        events = reader.EventAccumulator(str(logs), {"scalars": 0}).Reload()
        first = rows[0]["step"] if rows else math.inf
        for name in events.Tags()["scalars"]:
            yield from ((name, event.step, event.value) for event in events.Scalars(name) if event.step < first)
    for row in rows:
        yield from ((name, row["step"], value) for name, value in row.items() if isinstance(value, int | float))


def _last_attempt(log: Path) -> str:
    """The log since the run last finished, or since it last began to train."""
    with suppress(OSError):
        text = log.read_bytes().rpartition(b"INFO Results are in")[2]
        return text[max(text.rfind(b"INFO Training from step"), 0) :].decode(errors="replace")
    return ""


def _redacted(value: object) -> object:
    shown = without_secrets(str(value))
    return value if shown == str(value) else shown
