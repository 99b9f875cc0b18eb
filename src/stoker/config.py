"""Composing the config. It leaves Hydra's global state alone, so it works inside another Hydra app."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from stoker import discovery
from stoker.errors import ConfigError, suggest
from stoker.overrides import key_of, last_value

GROUPS = ("task", "trainer", "logger", "loader", "model", "dataset", "experiment")
SAVED_CONFIG = Path(".hydra/config.yaml")
"""In a run's folder. Its interpolations are unresolved, so they follow the overrides of a resumed run."""

_RESUMED = "stoker_resumed"


def compose(overrides: Sequence[str], config_dir: str | None = None) -> DictConfig:
    """The config, with its `hydra` node, for overrides that are already quoted."""
    with explained(overrides):
        name, loader = primary(overrides), ConfigLoaderImpl(search_path(overrides, config_dir))
        return loader.load_configuration(name, list(overrides), RunMode.RUN, from_shell=False)


def search_path(overrides: Sequence[str], config_dir: str | None = None) -> ConfigSearchPath:
    if not OmegaConf.has_resolver("now"):
        setup_globals()
    path = create_config_search_path("pkg://stoker.conf")
    plugins = cast(list[str], last_value(overrides, "plugins") or [])
    folders = discovery.config_folders(plugins)
    if config_dir:
        folders["command-line"] = Path(config_dir).expanduser().absolute()
        if not folders["command-line"].is_dir():
            raise ConfigError(f"--config-dir: there is no folder {folders['command-line']}.")
    for owner, folder in folders.items():
        path.append(owner, f"file://{folder}")
    return path


def primary(overrides: Sequence[str]) -> str:
    """The name of the config that the overrides apply to: Stoker's own, or that of the run to resume."""
    if (run := last_value(overrides, "resume")) is None:
        return "config"
    file = Path(str(run)).expanduser() / SAVED_CONFIG
    if not file.is_file():
        raise ConfigError(f"resume: {run} is not the folder of a run: there is no {file}. For a checkpoint, use ckpt=.")
    saved = cast(dict[str, Any], OmegaConf.to_container(OmegaConf.load(file)))
    named = {key_of(override) for override in overrides}
    if named & {"dataset", "experiment"}:
        named |= {"dataset", "model"}
    # A group that the user names replaces its saved subtree; merged, the old arguments would linger.
    node = {key: value for key, value in saved.items() if key not in named.intersection(GROUPS)}
    node |= {"ckpt": None, "defaults": ["_self_", "run_folders", *({group: None} for group in GROUPS)]}
    ConfigStore.instance().store(_RESUMED, node)
    return _RESUMED


def plain(config: DictConfig, resolve: bool = True) -> dict[str, Any]:
    """The config without `hydra`, as dicts and lists."""
    with explained([]):
        values = dict(config.items_ex(resolve, keys=[key for key in config if key != "hydra"]))
        return {
            str(key): OmegaConf.to_container(value, resolve=resolve, throw_on_missing=resolve)
            if OmegaConf.is_config(value)
            else value
            for key, value in values.items()
        }


def choices(group: str) -> list[str]:
    return ConfigLoaderImpl(search_path([])).get_group_options(group)


@functools.cache
def _composed_for(dataset: str) -> DictConfig:
    return compose([f"dataset={dataset}"])


def dataset_defaults(dataset: str, options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The config of `dataset=NAME` with these `dataset.*` options, for a datamodule built without Hydra."""
    return plain(cast(DictConfig, OmegaConf.merge(_composed_for(dataset), {"dataset": dict(options or {})})))


@contextmanager
def explained(overrides: Sequence[str]) -> Iterator[None]:
    """Turn Hydra's errors into short ones."""
    try:
        yield
    except MissingConfigException as error:
        group, _, choice = (error.missing_cfg_file or "").rpartition("/")
        if not error.options:
            raise ConfigError(str(error).partition("Config search path:")[0].strip()) from error
        raise ConfigError(f"There is no {group} called {choice!r}. {suggest(choice, error.options)}") from error
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        message = str(error).partition("\nSee https://")[0].strip()
        if match := re.match(r"Could not override '(.+?)'\.\nTo append", message):
            message = _unknown_key(match[1], overrides)
        elif error.__cause__ and message.startswith("Error merging override"):
            message += f": {str(error.__cause__).splitlines()[0]}"
        raise ConfigError(message or repr(error)) from error


def _unknown_key(key: str, overrides: Sequence[str]) -> str:
    position = next(number for number, override in enumerate(overrides) if key_of(override) == key)
    others = [
        o for number, o in enumerate(overrides) if number < position or key_of(o) in (*GROUPS, "resume", "plugins")
    ]
    node: Any = compose(others)
    if node.get("dataset") is None and key.startswith(("dataset.", "model.")):
        return f"{key}: choose a data set first, with dataset=NAME. {suggest('', choices('dataset'))}"
    for part in key.split("."):
        if not isinstance(node, DictConfig) or part not in node:
            break
        node = node[part]
    known = [str(name) for name in node if not str(name).startswith("_")] if isinstance(node, DictConfig) else []
    return f"{key}: there is no key {part!r}. {suggest(part, known)} To add a new key, write +{key}=VALUE."
