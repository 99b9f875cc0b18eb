"""What runs' folders hold, read without changing them. A file that is missing or damaged only leaves a gap."""

import csv
import os
import pickle
import re
from collections.abc import Iterable, Iterator, Mapping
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
from stoker.config.secrets import without_secrets
from stoker.config.stored import RESOLVED_CONFIG, SAVED_CONFIG
from stoker.storage import read_text, visible_entries
from stoker.tasks.report.curves import Curve, logged_values

_DEEPEST = 3
_LOG_TAIL = 1 << 16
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
    curves: dict[str, Curve] = field(default_factory=dict)
    monitor: dict[str, Any] = field(default_factory=dict)
    """The `name`, `mode` and `best` value of the score that picks `best.ckpt`."""

    @property
    def signed_best(self) -> float:
        """Its best score, signed so that more is better."""
        if self.monitor.get("best") is None:
            return -float("inf")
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
        inner = sorted(
            filter(Path.is_dir, visible_entries(folder)),
            key=lambda path: (len(path.name) * path.name.isdecimal(), path),
        )
        for child in inner:
            yield from _runs_in(child, depth - 1)


def _read(record: RunSummary) -> RunSummary:
    folder = record.folder
    with suppress(*_UNREADABLE):
        config = yaml.load(read_text(folder / RESOLVED_CONFIG), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        record.settings = {key: value for key, value in _flat(config, "") if key not in _NO_SETTINGS}
    with suppress(*_UNREADABLE):
        for name, step, value in logged_values(folder / "logs"):
            if name not in ("step", "epoch"):
                record.curves.setdefault(name, []).append((step, value))
    with suppress(*_UNREADABLE):
        result = run_folder.read_json(folder / run_folder.RESULT)
        record.scores = {name: float(value) for name, value in result["metrics"].items() if value is not None}
        record.result, record.monitor, record.status = result, dict(result.get("monitor") or {}), "done"
    ending = _log_tail(folder)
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


def _log_tail(folder: Path) -> str:
    """The log since the run last finished, or since it last began to train."""
    try:
        with (folder / run_folder.LOG).open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _LOG_TAIL, 0))
            text = file.read().decode(errors="replace").rpartition("INFO Results are in")[2]
    except OSError:
        return ""
    return text[max(text.rfind("INFO Training from step"), 0) :]


def _flat(node: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in node.items():
        if isinstance(value, Mapping) and value:
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value if (shown := without_secrets(str(value))) == str(value) else shown
