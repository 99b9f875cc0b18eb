"""A sweep's folder. A job is known by its config, never by its place in the sweep, which changes with the values."""

import functools
import itertools
import json
import shutil
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from omegaconf import DictConfig

from stoker.app import run_folder
from stoker.base.errors import ConfigError
from stoker.config import composition, discovery, stored
from stoker.config.keys import leaves
from stoker.config.overrides import key_of
from stoker.storage import writing

IDENTITY = "job.json"
_NO_EFFECT = ("objective", "trust", "launcher")  # on a job's results


class Job(NamedTuple):
    name: str
    folder: Path
    overrides: tuple[str, ...]


class SweepFolder:
    """One command's view of the folder. Launchers copy it to other processes and machines."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._job_list = path / ".jobs" / f"{uuid.uuid4().hex}.jsonl"
        self._records: dict[str, dict[str, Any]] = {}

    def claim(self, overrides: Sequence[str], composed: DictConfig | None, wanted: str | None) -> str:
        """The name of the job's folder: the one it had before, or else a new one.

        That is `wanted`, or the first free number. `composed` is None if the overrides do not compose.
        """
        identity = run_folder.fingerprint(composed, *_NO_EFFECT) if composed else " ".join(sorted(overrides))
        numbers = map(str, itertools.count())
        names = itertools.chain([wanted], (f"{wanted}_{n}" for n in itertools.count(2))) if wanted else numbers
        with writing(self.path):
            self._job_list.parent.mkdir(exist_ok=True)
            for name in names:
                if name not in self._records:
                    self._create(self.path / name, {"identity": identity, "overrides": list(overrides)})
                    self._records[name] = run_folder.read_json(self.path / name / IDENTITY)
                record = self._records[name]
                is_same_command = _effective(record.get("overrides", [""])) == _effective(overrides)
                if record.get("identity") == identity or (is_same_command and _ran_with(self.path / name, composed)):
                    break
            with self._job_list.open("a", encoding="utf-8") as listed:
                listed.write(json.dumps([name, list(overrides)]) + "\n")
        return name

    def jobs(self) -> list[Job]:
        """The jobs of this command, in order."""
        lines = self._job_list.read_text(encoding="utf-8").splitlines() if self._job_list.exists() else []
        entries = map(json.loads, dict.fromkeys(lines))
        return [Job(name, self.path / name, tuple(overrides)) for name, overrides in entries]

    def _create(self, folder: Path, record: object) -> None:
        """Unless it exists. Renaming a full folder into place is atomic, and fails if another process was first."""
        if not folder.exists():
            run_folder.write_json((draft := self._job_list.with_name(uuid.uuid4().hex)) / IDENTITY, record)
            folder.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.rename(folder)
            except OSError:
                shutil.rmtree(draft)
                if not folder.exists():
                    raise


def _effective(overrides: Sequence[str]) -> list[str]:
    return sorted(override for override in overrides if key_of(override) not in _NO_EFFECT)


def _ran_with(folder: Path, composed: DictConfig | None) -> bool:
    """Whether the job in `folder` ran with these settings, but for keys that a later release added with defaults."""
    if composed is None or not (folder / stored.RESOLVED_CONFIG).is_file():
        return False
    with suppress(ConfigError), composition.explained():
        before, now = stored.read_config(folder / stored.RESOLVED_CONFIG), composition.plain(composed)
        defaults, values = _defaults(*_built_in_choices(composed)), dict(leaves(now))
        expected = {key: defaults.get(key, ...) for key in values} | dict(leaves(before))
        ignored = {*_NO_EFFECT, *(("resume", "ckpt") if before.get("resume") else ())}  # a job that went on sets them
        has_same_steps = run_folder.step_names(before) == run_folder.step_names(now)
        return has_same_steps and all(values.get(key, ...) == expected[key] for key in expected.keys() - ignored)
    return False


def _built_in_choices(composed: DictConfig) -> list[str]:
    choices = ((group, composed.hydra.runtime.choices[group]) for group in composition.GROUPS)
    return [f"{group}={name}" for group, name in choices if (discovery.own_folder() / group / f"{name}.yaml").exists()]


@functools.cache
def _defaults(*choices: str) -> dict[str, Any]:
    return dict(leaves(composition.plain(composition.compose([*choices, "++dataset.root=null"]))))
