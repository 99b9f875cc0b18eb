"""Composing the config. It leaves Hydra's global state alone, so it works inside another Hydra app."""

import difflib
import functools
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from stoker.base.errors import ConfigError, suggest
from stoker.base.plugins import import_plugins, reserved
from stoker.config import discovery
from stoker.config.headers import check_placement
from stoker.config.instantiate import locate
from stoker.config.overrides import as_typed, key_of, last_value, parse

log = logging.getLogger(__name__)

GROUPS = ("task", "trainer", "logger", "loader", "model", "dataset", "launcher", "experiment")
LAST, BEST = Path("checkpoints/last.ckpt"), Path("checkpoints/best.ckpt")
SAVED_CONFIG = Path(".hydra/config.yaml")
"""In a run's folder. Its interpolations are unresolved, so they follow the overrides of a resumed run."""

_OTHER_KEYS = ("seed", "resume", "ckpt", "plugins", "objective", "cache")
_RESUMED = "stoker_resumed"


def compose(overrides: Sequence[str], config_dir: str | None = None, config_name: str | None = None) -> DictConfig:
    """The config, with its `hydra` node, for overrides that are already quoted."""
    with explained(overrides, config_dir, config_name):
        for override in overrides:
            if parse(override).is_sweep_override():
                raise ConfigError(
                    f"{override} has several values. Add -m to run each, or write a list as {key_of(override)}=[1,2]."
                )
        owners = folders(overrides, config_dir)
        loader = ConfigLoaderImpl(search_path(owners))
        name = primary(overrides, config_name)
        composed = loader.load_configuration(name, list(overrides), RunMode.RUN, from_shell=False)
    for key in ("task", "trainer", "loader", "cache"):
        if not isinstance(composed.get(key), DictConfig):
            advice = f"Start {config_name} with `defaults: [config, _self_]`." if config_name else "Leave it in place."
            if key == "cache" and isinstance(composed.get(key), bool):
                advice = f"Did you mean dataset.cache={str(composed.cache).lower()}?"
            raise ConfigError(f"The config has no {key} section. {advice}")
    _check_clashes(composed, overrides, owners)
    check_placement(composed, owners)
    return composed


def folders(overrides: Sequence[str], config_dir: str | None = None) -> dict[Path, str]:
    """The folders of config groups that these overrides bring into play, with their owners."""
    plugins = last_value(overrides, "plugins")
    if plugins is None:
        plugins = (_saved(overrides) or {}).get("plugins")
    return discovery.config_folders(cast(list[str], plugins or []), config_dir)


def search_path(owners: Mapping[Path, str]) -> ConfigSearchPath:
    if not OmegaConf.has_resolver("now"):
        setup_globals()
    OmegaConf.register_new_resolver("backbone", _backbone_input, replace=True)
    path = create_config_search_path("pkg://stoker.conf")
    for folder, owner in list(owners.items())[1:]:  # the first is Stoker's own
        path.prepend(owner, f"file://{folder}", anchor=SearchPathQuery(provider="schema"))
    for group in GROUPS:
        for choice, claims in discovery.config_choices(group, owners).items():
            if _gives_way(group, choice, claims):
                SourcesRegistry.instance().register(_OneFile)
                file, owner = list(claims.items())[1]
                path.prepend(owner, f"{_OneFile.scheme()}://{file}", anchor=SearchPathQuery(provider="main"))
    return path


class _OneFile(FileConfigSource):
    """One choice of a plugin's, to be found before Stoker's folder while its other files are found after it."""

    def __init__(self, provider: str, path: str) -> None:
        self._file = Path(path.partition("://")[2])
        super().__init__(provider, str(self._file.parents[1]))

    @staticmethod
    def scheme() -> str:
        return "stoker-choice"

    def is_config(self, config_path: str) -> bool:
        return Path(self.path, self._normalize_file_name(config_path)) == self._file

    def full_path(self) -> str:
        return f"{self.scheme()}://{self._file}"


def _gives_way(group: str, choice: str, claims: Mapping[Path, str]) -> bool:
    """Whether Stoker's file, which is the first of `claims`, leaves its name to the only other one."""
    is_stokers = next(iter(claims.values()), None) == "stoker"
    return is_stokers and len(claims) == 2 and choice not in reserved().get(group, ())


def _backbone_input(name: str, default: Any, *, _root_: DictConfig) -> Any:
    """`${backbone:NAME,DEFAULT}`. Only with a `model.backbone` is the model imported, and asked what that expects."""
    if not (backbone := OmegaConf.select(_root_, "model.backbone")):
        return default
    import_plugins(list(_root_.plugins))
    ask = getattr(locate(_root_.model._target_, "model"), "backbone_input", None)
    return ask(str(backbone)).get(name, default) if ask else default


def _check_clashes(composed: DictConfig, overrides: Sequence[str], owners: Mapping[Path, str]) -> None:
    """Hydra takes the first file of a name, and would pass over the other in silence."""
    for group, choice in composed.hydra.runtime.choices.items():
        files = {folder / group / f"{choice}.yaml": owner for folder, owner in owners.items()}
        files = {file: owner for file, owner in files.items() if file.is_file()}
        claims = [f"{owner} ({file})" for file, owner in files.items()]
        if len(claims) < 2:
            continue
        if group in GROUPS and _gives_way(group, choice, files):
            log.warning("%s=%s is that of %s, in place of Stoker's own.", group, choice, claims[1])
            continue
        clash = f"{group}={choice} is defined by both {' and '.join(claims)}."
        if group in ("dataset", "model") or group in map(key_of, overrides):
            raise ConfigError(f"{clash} Rename one of the files.")
        log.warning("%s The first is used.", clash)


def latest_checkpoint(run: Path) -> Path | None:
    return next((run / name for name in (LAST, BEST) if (run / name).exists()), None)


def _saved(overrides: Sequence[str]) -> dict[str, Any] | None:
    if (run := last_value(overrides, "resume")) is None:
        return None
    return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.load(saved_config(str(run), "resume"))))


def saved_config(run: str | os.PathLike[str], where: str) -> Path:
    """The file of a run's config, or else an error that offers the runs above, within or beside that path."""
    folder = Path(run).expanduser()
    if (file := folder / SAVED_CONFIG).is_file():
        return file
    fault = f"{where}: {run} is not the folder of a run"
    if above := next((parent for parent in folder.parents[:2] if (parent / SAVED_CONFIG).is_file()), None):
        raise ConfigError(f"{fault}. Did you mean {above}?")
    home = folder if folder.is_dir() else folder.parent
    runs = {found.parents[1].name: str(found.parents[1]) for found in sorted(home.glob(f"*/{LAST}"))}
    meant = list(runs)[-3:] if folder.is_dir() else difflib.get_close_matches(folder.name, runs)
    if meant and not folder.is_file():
        raise ConfigError(f"{fault}. Did you mean {' or '.join(runs[name] for name in meant)}?")
    advice = " For a checkpoint, use ckpt=." if folder.is_file() and where == "resume" else ""
    raise ConfigError(f"{fault}: there is no {file}.{advice}")


def primary(overrides: Sequence[str], config_name: str | None = None) -> str:
    """The name of the config that the overrides apply to: Stoker's own, a user's, or that of the run to resume."""
    if (saved := _saved(overrides)) is None:
        return config_name or "config"
    named = {key_of(override) for override in overrides}
    if named & {"dataset", "experiment"}:
        named |= {"dataset", "model"}
    # A group that the user names replaces its saved subtree; merged, the old arguments would linger.
    node = {key: value for key, value in saved.items() if key not in named.intersection(GROUPS)}
    # The weights that a run started from matter only until it has a checkpoint of its own.
    if "task" in named or latest_checkpoint(Path(str(last_value(overrides, "resume"))).expanduser()):
        node["ckpt"] = None
    node |= {"defaults": ["_self_", "run_folders", *({group: None} for group in GROUPS)]}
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
    return list(discovery.config_choices(group, discovery.config_folders()))


@functools.cache
def _composed_for(dataset: str) -> DictConfig:
    return compose([f"dataset={dataset}"])


def dataset_defaults(dataset: str, options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The config of `dataset=NAME` with these `dataset.*` options, for a datamodule built without Hydra."""
    return plain(cast(DictConfig, OmegaConf.merge(_composed_for(dataset), {"dataset": dict(options or {})})))


@contextmanager
def explained(
    overrides: Sequence[str], config_dir: str | None = None, config_name: str | None = None
) -> Iterator[None]:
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
        if own := _own_error_behind(error):
            raise own from None
        message = str(error).partition("\nSee https://")[0].strip()
        if match := re.match(r"Could not (?:override '(.+?)'\.\nTo append|delete from config\. '(.+?)' does)", message):
            key = match[1] or match[2]
            message = _unknown_key(key, compose(_before(key, overrides), config_dir, config_name), adds=bool(match[1]))
        elif error.__cause__ and message.startswith("Error merging override"):
            message += f": {str(error.__cause__).splitlines()[0]}"
        raise ConfigError(message or repr(error)) from error


def _own_error_behind(error: BaseException | None) -> ConfigError | None:
    """OmegaConf wraps what a resolver raises."""
    while error is not None and not isinstance(error, ConfigError):
        error = error.__context__
    return error


def _before(key: str, overrides: Sequence[str]) -> list[str]:
    """The overrides that had been applied when the last one of `key` failed."""
    position = max(number for number, override in enumerate(overrides) if key_of(override) == key)
    first = (*GROUPS, "resume", "plugins")
    return [
        override
        for number, override in enumerate(overrides)
        if number < position or (number > position and key_of(override) in first)
    ]


def _unknown_key(key: str, node: Any, adds: bool) -> str:
    if node.get("dataset") is None and key.startswith(("dataset.", "model.")):
        return f"{key}: choose a data set first, with dataset=NAME. {suggest('', choices('dataset'))}"
    if key == "task.runs":
        return "Only task=report has task.runs. The other tasks take a run as resume=FOLDER."
    if key.count(".") < 2 and (meant := _namesakes(key, plain(node, resolve=False))):
        return f"There is no key {key}. Did you mean {' or '.join(meant)}?"
    for part in key.split("."):
        if not isinstance(node, DictConfig) or part not in node:
            break
        node = node[part]
    else:
        return f"{key} is null already, so there is nothing to remove."
    known = [str(name) for name in node if not str(name).startswith("_")] if isinstance(node, DictConfig) else []
    known += [group for group in GROUPS if group not in known and "." not in key]
    advice = f" To add a new key, write +{key}=VALUE." if adds else ""
    return f"{key}: there is no key {part!r}. {suggest(part, known)}{advice}"


def _namesakes(key: str, settings: Mapping[str, Any]) -> list[str]:
    """The keys elsewhere that end as `key` does, as `trainer.max_epochs` for `epochs`. None if `key` exists."""

    def paths(node: Mapping[str, Any], prefix: str) -> Iterator[str]:
        for name, value in node.items():
            yield f"{prefix}{name}"
            if isinstance(value, Mapping) and name != "transforms":
                yield from paths(value, f"{prefix}{name}.")

    known, last = list(paths(settings, "")), key.rpartition(".")[2]
    return [] if key in known else [path for path in known if f".{path}".endswith((f".{last}", f"_{last}"))][:3]


def warn_of_unused(composed: DictConfig) -> None:
    """A key that was added at the top does nothing for Stoker's own tasks, unless another refers to it."""
    if not str(composed.task._target_).startswith("stoker."):
        return
    settings = plain(composed, resolve=False)
    referred_to = re.findall(r"\$\{(?:[\w.]+:)?\.*(\w+)", str(settings))
    added = {key_of(override) for override in as_typed(composed.hydra.overrides.task) if override.startswith("+")}
    for key in sorted(added & settings.keys() - {*GROUPS, *_OTHER_KEYS, *referred_to}):
        meant = _namesakes(key, {name: value for name, value in settings.items() if name != key})
        log.warning("Nothing uses the key %s.%s", key, f" Did you mean {' or '.join(meant)}?" * bool(meant))
