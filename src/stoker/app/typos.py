"""Mistyped step names, settings and paths, found before torch's slow import. The run would find them too."""

import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path

from omegaconf import DictConfig

from stoker.base import plugins
from stoker.base.errors import ConfigError, suggest
from stoker.config import composition
from stoker.config.instantiate import call
from stoker.config.overrides import key_of
from stoker.config.trainer import checked_trainer
from stoker.loading.values import LoaderValues, refuse_unknown


def refuse(composed: DictConfig, overrides: Sequence[str]) -> None:
    sections = [composed.get(group) or {} for group in ("task", "dataset", "model")]
    if composed.plugins or not all(str(section.get("_target_")).startswith("stoker.") for section in sections):
        return  # others' code may register steps when it is imported
    keys = [key_of(override).split(".") for override in overrides]
    with composition.explained([]):
        typed = {key[1] for key in keys if key[0] == "trainer" and key[1:]}
        checked_trainer({name: composed.trainer[name] for name in typed if name in composed.trainer})
        _check_loader(composed.loader, [key[1] for key in keys if key[0] == "loader" and key[1:]])
        for key in keys:
            if key[:2] == ["dataset", "transforms"] and len(key) > 3:
                _check_step(composed.dataset.get("transforms") or {}, key[2], key[3])
        if ["dataset", "root"] in keys:
            _check_root(composed)


def _check_loader(settings: DictConfig, typed: Sequence[str]) -> None:
    values = {name: settings[name] for name in typed if name in settings}
    refuse_unknown(values)
    call(LoaderValues, values, "loader")


def _check_root(composed: DictConfig) -> None:
    may_need_no_data = composed.resume or composed.ckpt or composed.task.get("name") == "report"
    if (root := composed.dataset.get("root")) and not may_need_no_data:
        from stoker.storage import roots

        roots.refuse_missing(str(root))


def _check_step(pipelines: DictConfig | dict[str, DictConfig], phase: str, key: str) -> None:
    step = (pipelines.get(phase) or {}).get(key)
    if not isinstance(step, DictConfig) or "_target_" in step:
        return
    name, where = step.get("_name_", key), f"dataset.transforms.{phase}.{key}"
    if not all(map(plugins.is_built_in, plugins.entry_points())):
        from stoker.steps import registry

        registry.lookup(name, where)
    elif name not in (known := built_in_steps()):
        raise ConfigError(f"{where}: there is no step called {name!r}. {suggest(str(name), known)}")


def built_in_steps() -> list[str]:
    """Read from their source, since importing it would import torch."""
    entries = filter(plugins.is_built_in, plugins.entry_points())
    packages = (importlib.util.find_spec(entry.module) for entry in entries)
    folders = (Path(package.origin).parent for package in packages if package and package.origin)
    sources = (file.read_text(encoding="utf-8") for folder in folders for file in folder.glob("*.py"))
    return [name for source in sources for name in re.findall(r'@stoker\.register\("(\w+)"\)', source)]
