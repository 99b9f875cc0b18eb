"""Choosing a run's folder, and what is written there besides checkpoints."""

import functools
import hashlib
import importlib.metadata
import itertools
import json
import math
import os
import platform
import re
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from stoker.app import restarts
from stoker.base import jobs
from stoker.base.errors import ConfigError
from stoker.config import composition
from stoker.config.keys import leaves
from stoker.config.overrides import key_of, overrides_of
from stoker.config.secrets import without_secrets
from stoker.config.stored import BEST as BEST
from stoker.config.stored import LAST as LAST
from stoker.config.stored import RESOLVED_CONFIG, SAVED_CONFIG
from stoker.config.stored import latest_checkpoint as latest_checkpoint
from stoker.storage import anchored, is_url, locked, replacing, writing

EARLIER_BEST = Path("checkpoints/.earlier-best.ckpt")
"""The best checkpoint of the scheduled validations, while `BEST` is that of a stop in mid-epoch."""
LOG = "run.log"
RESULT = "result.json"
RESULT_FORMAT = 1

_RECORDED = ("stoker", "torch", "torchvision", "pytorch-lightning", "hydra-core", "numpy", "av", "h5py")
_PATHS = ("dataset.root", "dataset.manifest", "cache.dir", "resume", "ckpt")
_STARTED = "STOKER_STARTED"
_LOCK_WAIT_S = 120  # for a restarted job's earlier process to end
_held_locks = ExitStack()


class RunFolder:
    """The folder of a run. The first rank creates it, and has it to itself for as long as it lives.

    If the command ran before and was cut short, `composed` is changed to resume from there. A scheduler's restart is
    noticed, and a sweep says so with `continues`.
    """

    def __init__(self, composed: DictConfig, continues: bool) -> None:
        wanted = Path(composed.hydra.run.dir).expanduser().absolute()
        is_named = "hydra.run.dir" in map(key_of, overrides_of(composed, "hydra"))
        # Ranks that Lightning starts from the first have another command line, so they inherit what it found.
        inherited = None if jobs.is_first_rank() else os.environ.get(_STARTED)
        can_restart = not (inherited or continues) and (jobs.in_slurm() or jobs.in_torchrun())
        self.record = restarts.Record(_steady_parent(composed), fingerprint(composed, "ckpt")) if can_restart else None
        anchor_paths(composed)  # after the fingerprint: each node may have its own paths
        earlier = wanted if continues else self.record and self.record.folder()
        has_saved = continues or (self.record and earlier and self.record.has_saved(earlier))
        self.path = earlier or (Path(composed.resume) if _trains_on(composed) and not is_named else wanted)
        self._created: list[Path] = []
        if jobs.is_first_rank():
            if not earlier and not _is_resumed(composed, self.path):
                missing = [folder for folder in (wanted, *wanted.parents) if not folder.exists()]
                self.path = _create_named(wanted) if is_named else create_new(wanted)
                self._created = missing if self.path == wanted else [self.path]
            _lock(self.path, _LOCK_WAIT_S if earlier else 0)
            if self.record:
                self.record.keep(self.path)
        os.environ[_STARTED] = inherited or ("again" if has_saved else "first")
        if os.environ[_STARTED] == "again" and latest_checkpoint(self.path):
            composed.resume, composed.ckpt = str(self.path), None
        if _is_resumed(composed, self.path):
            composed.resume = str(self.path)
        self.resumes_training = _trains_on(composed)

    def remove_if_unused(self) -> None:
        """For a command that was refused: a folder that it created and has no results in goes again."""
        if self._created and {entry.name for entry in self.path.iterdir()} <= {LOG, "config.yaml", ".hydra"}:
            shutil.rmtree(self.path, ignore_errors=True)
            for parent in self._created[1:]:
                with suppress(OSError):
                    parent.rmdir()


def _steady_parent(composed: DictConfig) -> Path:
    """The last folder on the way to the run's whose name does not depend on the time."""
    written = Path(cast(dict[str, str], OmegaConf.to_container(composed.hydra.run))["dir"]).parts
    timed = next((number for number, part in enumerate(written) if "${now:" in part), len(written) - 1)
    return Path(composed.hydra.run.dir).expanduser().absolute().parents[len(written) - 1 - timed]


def _trains_on(composed: DictConfig) -> bool:
    """Whether a resumed run trains on: under `task=train`, or under the plugin's task that wrote its checkpoint."""
    keeps_task = "task" not in map(key_of, overrides_of(composed))
    return bool(composed.resume) and (
        composed.task.name == "train" or (keeps_task and bool(latest_checkpoint(Path(composed.resume))))
    )


def _is_resumed(composed: DictConfig, folder: Path) -> bool:
    return _trains_on(composed) and folder.exists() and folder.samefile(composed.resume)


def _create_named(folder: Path) -> Path:
    if latest_checkpoint(folder):
        raise ConfigError(f"{folder} holds a trained run. Go on with resume={folder}, or choose another hydra.run.dir.")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def _lock(folder: Path, wait_s: float) -> None:
    """Lock the log, which needs no file of its own, until this process ends. Forked workers do not keep the lock."""
    with writing(folder):
        try:
            descriptor = _held_locks.enter_context(locked(folder / LOG, wait_s))
        except BlockingIOError:
            raise ConfigError(
                f"Another process is running in {folder}. Wait for it, or choose another hydra.run.dir."
            ) from None
    if descriptor is not None:
        os.register_at_fork(after_in_child=functools.partial(os.dup2, os.open(os.devnull, os.O_RDONLY), descriptor))


def fingerprint(composed: DictConfig, *ignored: str) -> str:
    """A digest of the unresolved settings, but for the `ignored` keys. Only the steps mean something by their order."""
    settings = composition.plain(composed, resolve=False)
    values = sorted((key, repr(value)) for key, value in leaves(settings) if key not in ignored)
    return hashlib.sha256(repr((values, step_names(settings))).encode()).hexdigest()


def step_names(settings: Mapping[str, Any]) -> list[list[str]]:
    pipelines = (settings.get("dataset") or {}).get("transforms") or {}
    return [list(pipelines[phase] or ()) for phase in sorted(pipelines)]


def branch(run: Path, checkpoint: Path | None, folder: Path) -> None:
    """Copy into `folder` what it takes to go on there from a `checkpoint` of `run`."""
    with writing(folder):
        if (run / "logs").is_dir():
            shutil.copytree(run / "logs", folder / "logs", dirs_exist_ok=True, copy_function=shutil.copyfile)
    for file, name in ((checkpoint, LAST), (run / BEST, BEST), (run / EARLIER_BEST, EARLIER_BEST)):
        if file and file.exists():
            copy_checkpoint(file, folder / name)


def copy_checkpoint(file: Path, target: Path) -> None:
    with writing(target), replacing(target) as temporary:
        shutil.copyfile(file, temporary)


def create_new(folder: Path) -> Path:
    """Create `folder`, or if another run has it, the first free one of `folder_2`, `folder_3` and so on."""
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            candidate = folder if number == 1 else folder.with_name(f"{folder.name}_{number}")
            with suppress(FileExistsError):
                candidate.mkdir()
                break
    return candidate


def anchor_paths(composed: DictConfig) -> None:
    """Make paths absolute, so that the saved config works from any folder."""
    with composition.explained():
        paths = {key: OmegaConf.select(composed, key) for key in _PATHS}
    for key, path in paths.items():
        # A data set looks for any other table in its root.
        is_in_root = key == "dataset.manifest" and not (is_url(path) or os.path.isfile(str(path)))  # noqa: PTH113
        if path and not is_in_root and not (key == "ckpt" and path in ("best", "last")):
            OmegaConf.update(composed, key, _literal(anchored(str(path))))
    composed.plugins = [_literal(anchored(name)) if name.endswith(".py") else name for name in composed.plugins]


def _literal(text: str) -> str:
    """Escaped, so that a value that has been resolved is not resolved again."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def save_config(composed: DictConfig, folder: Path) -> None:
    for name, resolve in ((SAVED_CONFIG, False), (RESOLVED_CONFIG, True)):
        write_text(folder / name, OmegaConf.to_yaml(composition.plain(composed, resolve)))


def save_result(result: Mapping[str, Any], folder: Path) -> None:
    versions = {"python": platform.python_version()} | {name: importlib.metadata.version(name) for name in _RECORDED}
    # JSON has no NaN.
    metrics = {name: value if math.isfinite(value) else None for name, value in result["metrics"].items()}
    write_json(folder / RESULT, {"format": RESULT_FORMAT, **result, "metrics": metrics, "versions": versions})


def write_json(path: Path, content: object) -> None:
    write_text(path, without_secrets(json.dumps(content, indent=2, ensure_ascii=False)) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def write_text(path: Path, text: str) -> None:
    with writing(path), replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")
