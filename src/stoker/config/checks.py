"""Config files and keys that Hydra would pass over in silence."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from stoker.base.errors import ConfigError
from stoker.config.keys import suggest_key
from stoker.config.overrides import key_of, overrides_of

log = logging.getLogger(__name__)

_DEFAULTS = ("task=train", "trainer=default", "logger=csv", "loader=default")
_TOP_LEVEL = ("seed", "resume", "ckpt", "plugins", "trust", "objective", "note", "cache")
_PACKAGE = re.compile(r"^\ufeff?\s*#\s*@\s*package\W+([\w.]+)", re.MULTILINE | re.IGNORECASE)
_HEADER = re.compile(r"(\s*#\s*@.*\n)*?\s*#\s*@package ")  # Hydra reads no further than the first other line
_REMEDY = "Make `# @package {}` its first line, and save it as UTF-8 without a byte order mark."


def check_files(composed: DictConfig, folders: Mapping[Path, str]) -> None:
    """Refuse a choice that several files define, or whose settings would land where nothing reads them."""
    choices, typed = composed.hydra.runtime.choices, set(map(key_of, overrides_of(composed)))
    for group, choice in choices.items():
        files = {
            file: owner for folder, owner in folders.items() if (file := folder / f"{group}/{choice}.yaml").exists()
        }
        others = [file for file, owner in files.items() if owner != "stoker"]
        is_unasked = f"{group}={choice}" in _DEFAULTS and group not in typed
        if len(others) > 1 or (others and is_unasked):
            owners = " and ".join(f"{owner} ({file})" for file, owner in files.items())
            choose = f", or ask for it with {group}={choice}" * (len(others) == 1)
            raise ConfigError(f"{group}={choice} is defined by both {owners}. Rename {others[-1]}{choose}.")
        for file in others:
            _check_header(file)
            if len(files) > 1:
                log.info("%s=%s is that of %s, in place of Stoker's own.", group, choice, files[file])
    stray = composed.get("experiment")
    is_misplaced = choices.get("experiment") and isinstance(stray, DictConfig) and stray.keys() & composed.keys()
    if is_misplaced and not _is_referred_to("experiment", composed):
        raise ConfigError(
            f"The settings of experiment={choices.experiment} would be ignored. " + _REMEDY.format("_global_")
        )


def check_added_keys(composed: DictConfig, settings: Mapping[str, object]) -> None:
    """Refuse a key such as `+epochs=5`, which only a plugin's task or an interpolation could read."""
    added = {key_of(override) for override in overrides_of(composed) if override.startswith("+")}
    for key in sorted(added & settings.keys() - {*composed.hydra.runtime.choices, *_TOP_LEVEL}):
        if str(composed.task._target_).startswith("stoker.") and not _is_referred_to(key, composed):
            raise ConfigError(f"Nothing uses the key {key}.{suggest_key(key, settings)} To label a run, use note=TEXT.")


def _check_header(file: Path) -> None:
    text = file.read_text(encoding="utf-8", errors="replace")
    if (meant := _PACKAGE.search(text)) and meant[1] not in (file.parent.name, "_group_") and not _HEADER.match(text):
        raise ConfigError(
            f"{file}: Hydra passes over its @package line, so its settings would be ignored. "
            + _REMEDY.format(meant[1])
        )


def _is_referred_to(key: str, composed: DictConfig) -> bool:
    return bool(re.search(rf"\$\{{(?:[\w.]+:)?\.*{re.escape(key)}\b", str(OmegaConf.to_container(composed))))
