"""A sweep's folder. A job is known by its config, never by its place in the sweep, which changes with the values."""

import hashlib
import itertools
import json
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from omegaconf import DictConfig

from stoker.app import run_folder
from stoker.base.errors import ConfigError
from stoker.config import composition
from stoker.storage.files import writing

_IDENTITY = "job.json"


class Job(NamedTuple):
    name: str
    folder: Path
    overrides: tuple[str, ...]


class SweepFolder:
    """One command's view of the folder. Launchers copy it to other processes and machines."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._roll = path / ".jobs" / f"{uuid.uuid4().hex}.jsonl"
        self._identities: dict[str, str] = {}

    def claim(self, overrides: Sequence[str], composed: DictConfig | None, wanted: str | None) -> str:
        """The name of the job's folder: the one it had before, or else a new one.

        That is `wanted`, or the first free number. `composed` is None if the overrides do not compose.
        """
        identity = _identity(overrides, composed)
        numbers = map(str, itertools.count())
        names = itertools.chain([wanted], (f"{wanted}_{n}" for n in itertools.count(2))) if wanted else numbers
        with writing(self.path):
            self._roll.parent.mkdir(exist_ok=True)
            for name in names:
                if name not in self._identities and not (self.path / name).exists():
                    self._create(name, identity, overrides, composed)
                if self._identity_of(name) == identity:
                    break
            with self._roll.open("a", encoding="utf-8") as roll:
                roll.write(json.dumps([name, list(overrides)]) + "\n")
        return name

    def jobs(self) -> list[Job]:
        """The jobs of this command, in order."""
        lines = self._roll.read_text(encoding="utf-8").splitlines() if self._roll.exists() else []
        entries = map(json.loads, dict.fromkeys(lines))
        return [Job(name, self.path / name, tuple(overrides)) for name, overrides in entries]

    def _identity_of(self, name: str) -> str:
        if name not in self._identities:
            try:
                self._identities[name] = json.loads((self.path / name / _IDENTITY).read_bytes())["identity"]
            except (OSError, ValueError, KeyError):  # something of the user's, which stays as it is
                self._identities[name] = ""
        return self._identities[name]

    def _create(self, name: str, identity: str, overrides: Sequence[str], composed: DictConfig | None) -> None:
        """Renaming a full folder into place is atomic, and fails if another process was first."""
        folder, draft = self.path / name, self._roll.with_name(uuid.uuid4().hex)
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft.mkdir()
        try:
            record = json.dumps({"identity": identity, "overrides": list(overrides)}, indent=2)
            (draft / _IDENTITY).write_text(record + "\n", encoding="utf-8")
            if composed and composed.resume and composed.task.name == "train":
                _branch(composed, draft)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.exists():
                    raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _branch(composed: DictConfig, folder: Path) -> None:
    """Jobs that go on with one run each take a copy of it, or they would write over each other."""
    run = Path(composed.resume)
    latest = run_folder.latest_checkpoint(run) or run / run_folder.LAST
    start = {None: latest, "last": run / run_folder.LAST, "best": run / run_folder.BEST}
    checkpoint = start.get(composed.ckpt) or Path(composed.ckpt)
    if not checkpoint.is_file():
        raise ConfigError(f"resume: there is no checkpoint at {checkpoint} for the sweep's jobs to go on from.")
    run_folder.save_config(composed, folder)
    run_folder.branch(run, checkpoint, folder)


def _identity(overrides: Sequence[str], composed: DictConfig | None) -> str:
    described: object = sorted(overrides)
    if composed is not None:
        settings = composition.plain(composed, resolve=False)
        settings.pop("objective", None)  # it only picks from the job's results
        # Of all keys, only the steps mean something by their order.
        pipelines = (settings.get("dataset") or {}).get("transforms") or {}
        described = _sorted(settings), [list(pipelines[phase] or ()) for phase in sorted(pipelines)]
    return hashlib.sha256(repr(described).encode()).hexdigest()


def _sorted(value: object) -> object:
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value, key=str)}
    return value
