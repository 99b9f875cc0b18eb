"""Composing the config. It leaves Hydra's global state alone, so it works inside another Hydra app."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, cast

from hydra.core.config_store import ConfigStore
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from stoker.base.errors import ConfigError, suggest
from stoker.base.plugins import import_plugins
from stoker.config import discovery, stored
from stoker.config.checks import check_files
from stoker.config.hydra_internals import ConfigLoaderImpl, search_path
from stoker.config.instantiate import locate
from stoker.config.keys import leaves, suggest_key
from stoker.config.overrides import key_of, last_value, parse
from stoker.config.secrets import check_secrets

GROUPS = ("task", "trainer", "logger", "loader", "model", "dataset", "launcher", "experiment")
_RESUMED = "stoker_resumed"
_NO_SUCH_KEY = re.compile(r"Could not (?:override '(.+?)'\.\nTo append|delete from config\. '(.+?)' does)")


def compose(overrides: Sequence[str], config_dir: str | None = None, config_name: str | None = None) -> DictConfig:
    """The config, with its `hydra` node, for overrides that are already quoted."""
    for override in overrides:
        if parse(override).is_sweep_override():
            raise ConfigError(
                f"{override} has several values. Add -m to run each, or write a list as {key_of(override)}=[1,2]."
            )
    with explained():
        folders, name = locate_configs(overrides, config_dir, config_name)
        loader = ConfigLoaderImpl(search_path(folders))
        try:
            composed = loader.load_configuration(name, list(overrides), RunMode.RUN, from_shell=False)
        except HydraException as error:
            if not (missing := _NO_SUCH_KEY.match(str(error))):
                raise
            groups = [override for override in overrides if key_of(override) in (*GROUPS, "hydra.searchpath")]
            _refuse_key(missing[1] or missing[2], plain(loader.load_configuration(name, groups, RunMode.RUN), False))
    for key in ("task", "trainer", "loader", "cache"):
        if not isinstance(composed.get(key), DictConfig):
            advice = f"Start {config_name} with `defaults: [config, _self_]`." if config_name else "Leave it in place."
            if key == "cache" and isinstance(composed.get(key), bool):
                advice = f"Did you mean dataset.cache={str(composed.cache).lower()}?"
            raise ConfigError(f"The config has no {key} section. {advice}")
    check_files(composed, folders)
    return composed


def locate_configs(
    overrides: Sequence[str], config_dir: str | None = None, config_name: str | None = None
) -> tuple[dict[Path, str], str]:
    """The folders of config groups with their owners, and the name of the config that the overrides apply to.

    That is Stoker's own, a user's, or the one of the run to resume. A report only looks at that run.
    """
    if not OmegaConf.has_resolver("now"):
        setup_globals()
    OmegaConf.register_new_resolver("backbone", _backbone_input, replace=True)
    OmegaConf.register_new_resolver("required_root", _ask_for_root, replace=True)
    plugins, run = last_value(overrides, "plugins"), last_value(overrides, "resume")
    if run is not None and last_value(overrides, "task") != "report":
        saved = _resumed_config(str(run), overrides, config_dir)
        ConfigStore.instance().store(config_name := _RESUMED, saved)
        plugins = saved.get("plugins") if plugins is None else plugins
    return discovery.config_folders(cast(list[str], plugins or []), config_dir), config_name or "config"


def _resumed_config(run: str, overrides: Sequence[str], config_dir: str | None) -> dict[str, Any]:
    saved, named = stored.read_config(stored.find_config(run, "resume")), set(map(key_of, overrides))
    if named & {"dataset", "experiment"}:
        named |= {"dataset", "model"}
    # A group that the user names replaces its saved subtree; merged, the old arguments would linger.
    saved = {key: value for key, value in saved.items() if key not in named.intersection(GROUPS)}
    # The weights that a run started from matter only until it has a checkpoint of its own.
    if "task" in named or stored.latest_checkpoint(Path(run).expanduser()):
        saved["ckpt"] = None
    if "plugins" in named:
        saved["plugins"] = []
    stored.refuse_code(leaves(saved), f"The run {run}", overrides, config_dir)
    # An earlier release saved fewer keys. Where the key is a mistyped one, the section's class refuses it.
    for section, _, name in (key_of(override).partition(".") for override in overrides if override[0].isalpha()):
        if name.isidentifier() and isinstance(saved.get(section), dict) and section in GROUPS:
            saved[section].setdefault(name, None)
    defaults = ["_self_", "run_folders", *({group: None} for group in GROUPS)]
    top_level = stored.read_config(discovery.own_folder() / "config.yaml")
    cache = top_level["cache"] | (saved["cache"] if isinstance(saved.get("cache"), dict) else {})
    return top_level | saved | {"cache": cache, "defaults": defaults, "trust": False}


def _backbone_input(name: str, default: Any, *, _root_: DictConfig) -> Any:
    """`${backbone:NAME,DEFAULT}`. Only with a `model.backbone` is the model imported, and asked what that expects.

    An answer that is a function is called with DEFAULT: the size to resize to depends on that of the crop.
    """
    if not (backbone := OmegaConf.select(_root_, "model.backbone")):
        return default
    import_plugins(list(_root_.plugins))
    ask = getattr(locate(_root_.model._target_, "model"), "backbone_input", None)
    answer = ask(str(backbone)).get(name, default) if ask else default
    return answer(default) if callable(answer) else answer


def _ask_for_root() -> NoReturn:
    """`${required_root:}`, for presets that are meant for real data. Hydra's `???` cannot replace a null."""
    raise ConfigError("This experiment needs your data: give dataset.root=PATH, or dataset.root=null for demo data.")


def plain(config: DictConfig, resolve: bool = True) -> dict[str, Any]:
    """The config without `hydra`, as dicts and lists. All that is shown or saved passes here, so none has a secret."""
    with explained():
        settings = {
            str(key): OmegaConf.to_container(value, resolve=resolve, throw_on_missing=resolve)
            if OmegaConf.is_config(value)
            else value
            for key, value in config.items_ex(resolve, keys=[key for key in config if key != "hydra"])
        }
    for key, value in leaves(settings):
        check_secrets(str(value), key)
    return settings


def choices(group: str) -> list[str]:
    return list(discovery.config_choices(group, discovery.config_folders()))


@functools.cache
def _composed_for(dataset: str) -> DictConfig:
    return compose([f"dataset={dataset}"])


@functools.cache
def dataset_defaults(dataset: str) -> Mapping[str, Any]:
    """The config of `dataset=NAME`, for a datamodule built without Hydra. All callers share it."""
    return plain(_composed_for(dataset))


def default_steps(dataset: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The `dataset.transforms` of `dataset=NAME` with these `dataset.*` options."""
    merged = cast(DictConfig, OmegaConf.merge(_composed_for(dataset), {"dataset": dict(options)}))
    return plain(merged)["dataset"].get("transforms") or {}


@contextmanager
def explained() -> Iterator[None]:
    """Turn Hydra's errors into short ones."""
    try:
        yield
    except MissingConfigException as error:
        group, _, choice = (error.missing_cfg_file or "").rpartition("/")
        if group == "hydra/launcher" and (extra := choice.partition("_")[0]) in ("joblib", "submitit"):
            remedy = f"Run: pip install hydra-{extra}-launcher"
            raise ConfigError(f"The {extra} launcher is not installed. {remedy}") from error
        if not error.options:
            raise ConfigError(str(error).partition("Config search path:")[0].strip()) from error
        advice = " A pretrained network is chosen with model.backbone=NAME." if group == "model" else ""
        raise ConfigError(f"There is no {group} called {choice!r}. {suggest(choice, error.options)}{advice}") from error
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        cause: BaseException | None = error
        while cause := cause and cause.__context__:
            if isinstance(cause, ConfigError):  # OmegaConf wraps what a resolver raises
                raise cause from None
        message = str(error).partition("\nSee https://")[0].strip()
        if error.__cause__ and message.startswith("Error merging override"):
            message += f": {str(error.__cause__).splitlines()[0]}"
        raise ConfigError(message or repr(error)) from error


def _refuse_key(key: str, settings: Mapping[str, Any]) -> NoReturn:
    if not settings.get("dataset") and key.startswith(("dataset.", "model.")):
        raise ConfigError(f"{key}: choose a data set first, with dataset=NAME. {suggest('', choices('dataset'))}")
    if key == "task.runs":
        raise ConfigError("Only task=report has task.runs. The other tasks take a run as resume=FOLDER.")
    if dict(leaves(settings)).get(key, "") is None:
        raise ConfigError(f"{key} is null already, so there is nothing to remove.")
    offer = suggest_key(key, {**dict.fromkeys(GROUPS), **settings})
    raise ConfigError(f"There is no key {key}.{offer} To add a new key, write +{key}=VALUE.")
