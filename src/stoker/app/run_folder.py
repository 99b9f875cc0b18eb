"""Choosing a run's folder, and what is written there besides checkpoints."""

import importlib.metadata
import itertools
import json
import math
import os
import platform
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from stoker.base.errors import ConfigError
from stoker.config import composition
from stoker.config.overrides import as_typed, key_of
from stoker.storage.files import replacing, writing

LAST = composition.LAST
BEST = Path("checkpoints/best.ckpt")
RESULT = "result.json"
RESULT_FORMAT = 1

_RECORDED = ("stoker", "torch", "torchvision", "pytorch-lightning", "hydra-core", "numpy", "av", "h5py")


def is_first_rank() -> bool:
    """Known from the launcher's environment, before the ranks have met."""
    names = ("RANK",) if "RANK" in os.environ else ("LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "SLURM_PROCID")
    return all(os.environ.get(name, "0") == "0" for name in names)


def choose(composed: DictConfig) -> Path:
    """The folder of this run. The first rank creates it."""
    if composed.resume and _goes_on(composed):
        return Path(composed.resume)
    folder = Path(composed.hydra.run.dir).expanduser().absolute()
    if not is_first_rank():
        return folder
    if not any(key_of(override) == "hydra.run.dir" for override in as_typed(composed.hydra.overrides.hydra)):
        return create_new(folder)
    if (folder / LAST).exists():
        raise ConfigError(f"{folder} holds a trained run. Go on with resume={folder}, or choose another hydra.run.dir.")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def _goes_on(composed: DictConfig) -> bool:
    """Whether a resumed run trains on: under `task=train`, or under the plugin's task that wrote its checkpoint."""
    keeps_task = "task" not in map(key_of, as_typed(composed.hydra.overrides.task))
    return composed.task.name == "train" or (keeps_task and (Path(composed.resume) / LAST).exists())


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
            OmegaConf.update(composed, key, _absolute(path))
    table = OmegaConf.select(composed, "dataset.manifest")
    if isinstance(table, str) and os.path.isfile(table):  # noqa: PTH113 (a data set may look for any other in its root)
        composed.dataset.manifest = _absolute(table)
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
