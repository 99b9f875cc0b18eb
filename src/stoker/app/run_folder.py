"""Choosing a run's folder, and what is written there besides checkpoints."""

import fcntl
import importlib.metadata
import itertools
import json
import math
import os
import platform
import shutil
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from stoker.app import restarts
from stoker.base import jobs
from stoker.base.errors import ConfigError
from stoker.config import composition
from stoker.config.overrides import as_typed, key_of
from stoker.storage.addresses import anchored, is_url
from stoker.storage.files import replacing, writing

LAST = composition.LAST
BEST = composition.BEST
EARLIER_BEST = Path("checkpoints/.earlier-best.ckpt")
"""The best checkpoint of the scheduled validations, while `BEST` is that of a stop in mid-epoch."""
LOG = "run.log"
RESULT = "result.json"
RESULT_FORMAT = 1

_RECORDED = ("stoker", "torch", "torchvision", "pytorch-lightning", "hydra-core", "numpy", "av", "h5py")
_STARTED = "STOKER_STARTED"
_LOCK_WAIT_S = 120  # for a restarted job's earlier process to end


latest_checkpoint = composition.latest_checkpoint


class Place:
    """The folder of a run. The first rank creates it, and has it to itself for as long as it lives.

    If the command ran before and was cut short by its scheduler, `composed` is changed to go on from there.
    """

    def __init__(self, composed: DictConfig) -> None:
        wanted = Path(composed.hydra.run.dir).expanduser().absolute()
        is_named = "hydra.run.dir" in map(key_of, as_typed(composed.hydra.overrides.hydra))
        told = None if jobs.is_first_rank() else os.environ.get(_STARTED)
        self.record = None if told else restarts.record_of(_steady_parent(composed), sys.argv[1:])
        earlier = self.record and self.record.folder()
        has_saved = self.record and earlier and self.record.has_saved(earlier)
        self.folder = earlier or (Path(composed.resume) if _goes_on(composed) and not is_named else wanted)
        self._created: list[Path] = []
        if not earlier and not _is_resumed(composed, self.folder) and jobs.is_first_rank():
            missing = [folder for folder in (wanted, *wanted.parents) if not folder.exists()]
            self.folder = _made(wanted) if is_named else create_new(wanted)
            self._created = missing if self.folder == wanted else [self.folder]
        if jobs.is_first_rank():
            _lock(self.folder, _LOCK_WAIT_S if earlier else 0)
            if self.record:
                self.record.keep(self.folder)
        # Ranks that Lightning starts from here have another command line, so they are told.
        os.environ[_STARTED] = told or ("again" if has_saved else "first")
        if os.environ[_STARTED] == "again" and latest_checkpoint(self.folder):
            composed.resume, composed.ckpt = str(self.folder), None
        if _is_resumed(composed, self.folder):
            composed.resume = str(self.folder)
        self.goes_on = _goes_on(composed)

    def remove_if_unused(self) -> None:
        """For a command that was refused: a folder that it created and has no results in goes again."""
        if self._created and {entry.name for entry in self.folder.iterdir()} <= {LOG, "config.yaml", ".hydra"}:
            shutil.rmtree(self.folder, ignore_errors=True)
            for parent in self._created[1:]:
                with suppress(OSError):
                    parent.rmdir()


def _steady_parent(composed: DictConfig) -> Path:
    """The last folder on the way to the run's whose name does not depend on the time."""
    written = Path(cast(dict[str, str], OmegaConf.to_container(composed.hydra.run))["dir"]).parts
    timed = next((number for number, part in enumerate(written) if "${now:" in part), len(written) - 1)
    return Path(composed.hydra.run.dir).expanduser().absolute().parents[len(written) - 1 - timed]


def _goes_on(composed: DictConfig) -> bool:
    """Whether a resumed run trains on: under `task=train`, or under the plugin's task that wrote its checkpoint."""
    keeps_task = "task" not in map(key_of, as_typed(composed.hydra.overrides.task))
    return bool(composed.resume) and (
        composed.task.name == "train" or (keeps_task and bool(latest_checkpoint(Path(composed.resume))))
    )


def _is_resumed(composed: DictConfig, folder: Path) -> bool:
    return _goes_on(composed) and folder.exists() and folder.samefile(composed.resume)


def _made(folder: Path) -> Path:
    if latest_checkpoint(folder):
        raise ConfigError(f"{folder} holds a trained run. Go on with resume={folder}, or choose another hydra.run.dir.")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def _lock(folder: Path, wait_s: float) -> None:
    """The system's lock on the log, which ends with this process however that ends, and needs no file of its own."""
    with writing(folder):
        file = (folder / LOG).open("ab")
    os.register_at_fork(after_in_child=file.close)  # which also keeps it open here
    deadline = time.monotonic() + wait_s
    while True:
        try:
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                raise ConfigError(
                    f"Another process is running in {folder}. Wait for it, or choose another hydra.run.dir."
                ) from None
            time.sleep(0.2)
        except OSError:  # some cluster file systems have no locks
            return None


def branch(run: Path, checkpoint: Path | None, folder: Path) -> None:
    """Copy into `folder` what it takes to go on there from a `checkpoint` of `run`."""
    with writing(folder):
        if (run / "logs").is_dir():
            shutil.copytree(run / "logs", folder / "logs", dirs_exist_ok=True, copy_function=shutil.copyfile)
        for file, name in ((checkpoint, LAST), (run / BEST, BEST), (run / EARLIER_BEST, EARLIER_BEST)):
            if file and file.exists():
                with replacing(folder / name) as temporary:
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
    for key in ("dataset.root", "cache.dir", "resume", "ckpt"):
        path = OmegaConf.select(composed, key)
        if path and not (key == "ckpt" and path in ("best", "last")):
            OmegaConf.update(composed, key, anchored(str(path)) if key == "dataset.root" else _absolute(path))
    table = OmegaConf.select(composed, "dataset.manifest")
    # A data set may look for any other in its root.
    if isinstance(table, str) and (is_url(table) or os.path.isfile(table)):  # noqa: PTH113
        composed.dataset.manifest = anchored(table)
    composed.plugins = [_absolute(name) if name.endswith(".py") else name for name in composed.plugins]


def _absolute(path: object) -> str:
    return str(Path(str(path)).expanduser().absolute())


def save_config(composed: DictConfig, folder: Path) -> None:
    for name, resolve in ((composition.SAVED_CONFIG, False), (Path("config.yaml"), True)):
        _write(folder / name, OmegaConf.to_yaml(composition.plain(composed, resolve)))


def save_result(result: Mapping[str, Any], folder: Path) -> None:
    versions = {"python": platform.python_version()} | {name: importlib.metadata.version(name) for name in _RECORDED}
    # JSON has no NaN.
    metrics = {name: value if math.isfinite(value) else None for name, value in result["metrics"].items()}
    content = {"format": RESULT_FORMAT, **result, "metrics": metrics, "versions": versions}
    _write(folder / RESULT, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def _write(path: Path, text: str) -> None:
    with writing(path), replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")
