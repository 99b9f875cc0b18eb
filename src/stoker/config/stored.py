"""Reading the config that a run stored. Somebody else may have written it, so it is checked before it is used.

A config can run code in four ways: `plugins` are imported, a `_target_` is called, an interpolation calls its
resolver, and Hydra acts on its own keys. The last are dropped. The others may reach only what the user has installed
as a plugin or named in the command, and the kinds of library classes that ordinary runs have. `trust=true` lifts that.
"""

import importlib.util
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf

from stoker.base import plugins
from stoker.base.errors import ConfigError
from stoker.config import discovery
from stoker.config.instantiate import locate
from stoker.config.overrides import last_value
from stoker.config.secrets import without_secrets

LAST, BEST = Path("checkpoints/last.ckpt"), Path("checkpoints/best.ckpt")
SAVED_CONFIG = Path(".hydra/config.yaml")
"""In a run's folder. Its interpolations are unresolved, so they follow the overrides of a resumed run."""
RESOLVED_CONFIG = Path("config.yaml")

_LIGHTNING_PARTS = ("callbacks", "loggers", "plugins", "profilers", "strategies")
_SAFE_CLASSES = (
    *("torch.optim", "torch.nn", "torchvision.transforms", "stoker.datamodules", "stoker.models", "stoker.plugins"),
    *(f"{package}.{part}" for package in ("pytorch_lightning", "lightning.pytorch") for part in _LIGHTNING_PARTS),
    *("lightning_fabric.plugins", "lightning.fabric.plugins", "albumentations"),
)
_SAFE_INTERPOLATION = re.compile(r"\$\{(?:[\w.\[\]-]+\}|oc\.select:|backbone:|now:|hydra:)")
_TARGET = re.compile(r"""_target_[:=] *["']?([\w.]+)""")


def latest_checkpoint(run: Path) -> Path | None:
    return next((run / name for name in (LAST, BEST) if (run / name).exists()), None)


def find_config(run: str | os.PathLike[str], where: str) -> Path:
    """The file of a run's config, or else an error that shows the runs above or within that path."""
    folder = Path(run).expanduser()
    if (file := folder / SAVED_CONFIG).is_file():
        return file
    near = [*folder.parents[:2], *sorted((folder if folder.is_dir() else folder.parent).glob("*"))]
    runs = [str(other) for other in near if (other / SAVED_CONFIG).is_file() and latest_checkpoint(other)]
    offer = f" Did you mean {' or '.join(runs[-3:])}?" if runs else ""
    raise ConfigError(f"{where}: {run} is not the folder of a run: there is no {file}.{offer}")


def read_config(file: Path) -> dict[str, Any]:
    """Its settings, with no interpolation resolved."""
    settings = OmegaConf.to_container(OmegaConf.load(file))
    if not isinstance(settings, dict):
        raise ConfigError(f"{file} is not the config of a run.")
    return {str(key): value for key, value in settings.items() if key not in ("hydra", "defaults", "trust")}


def refuse_code(
    values: Iterable[tuple[str, Any]], origin: object, overrides: Sequence[str], config_dir: str | None = None
) -> None:
    """Stop if the keys and values that `origin` stored would run code that the user has not asked for."""
    if last_value(overrides, "trust") is True:
        return
    named = cast(list[str], last_value(overrides, "plugins") or [])
    installed = [entry.module.partition(".")[0] for entry in plugins.entry_points() if not plugins.is_built_in(entry)]
    files = (file for folder in discovery.config_folders(named, config_dir) for file in folder.rglob("*.yaml"))
    texts = [*overrides, *(re.sub("#.*", "", file.read_text("utf-8", "replace")) for file in files)]
    named_targets = set(_TARGET.findall("\n".join(texts)))
    for key, value in values:
        text = str(value)
        if key.partition(".")[0] == "plugins":
            is_safe = isinstance(value, list) and all(_is_within(name, installed) for name in value)
        elif key.endswith("_target_"):
            is_safe = text in named_targets or _is_safe_target(text, installed, named)
        else:  # a chained URL names file systems, some of which evaluate templates
            is_chained = "://" in text and "::" in text
            is_safe = not is_chained and ("${" not in text or "{" not in _SAFE_INTERPOLATION.sub("", text))
        if not is_safe:
            raise ConfigError(
                f"{origin} would run code that is no installed plugin: its {key} is {without_secrets(text)}.\n"
                "If you trust whoever made it, add trust=true. Or name your own files, as in 'plugins=[FILE.py]'."
            )


def _is_safe_target(target: str, installed: Sequence[str], named: Sequence[str]) -> bool:
    """Judged by its name before anything is imported, and then by where it is defined: modules import others."""
    own = [*installed, *map(plugins.module_name, named)]
    if not _is_within(target, [*own, *_SAFE_CLASSES]):
        return False
    if not _is_within(target, own) and not importlib.util.find_spec(target.partition(".")[0]):
        return False  # `locate` would look in the current folder
    plugins.import_plugins(named)
    found = locate(target, "_target_")
    home = getattr(found, "__module__", None)
    return _is_within(home, own) or (isinstance(found, type) and _is_within(home, _SAFE_CLASSES))


def _is_within(name: object, packages: Sequence[str]) -> bool:
    is_dotted = isinstance(name, str) and re.fullmatch(r"\w+(\.(?!__|py$)\w+)*", name)
    return bool(is_dotted) and any(plugins.is_within(str(name), package) for package in packages)
