"""Config files whose settings Hydra would put where nothing reads them."""

import re
from collections.abc import Iterable
from pathlib import Path

from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig, OmegaConf

from stoker.base.errors import ConfigError

_PACKAGE = re.compile(r"^\ufeff?\s*#\s*@\s*package\W+([\w.]+)", re.MULTILINE | re.IGNORECASE)
_REMEDY = "Make `# @package {}` its first line, and save it as UTF-8 without a byte order mark."


def check_placement(composed: DictConfig, folders: Iterable[Path]) -> None:
    choices = composed.hydra.runtime.choices
    for file in (folder / group / f"{choices[group]}.yaml" for folder in folders for group in choices):
        text = file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""
        meant = _PACKAGE.search(text)
        if (
            meant
            and meant[1] not in (file.parent.name, "_group_")
            and not ConfigSource._get_header_dict(text)["package"]
        ):
            raise ConfigError(
                f"{file}: Hydra passes over its @package line, so its settings would be ignored. "
                + _REMEDY.format(meant[1])
            )
    stray = composed.get("experiment")
    is_misplaced = choices.get("experiment") and isinstance(stray, DictConfig) and stray.keys() & composed.keys()
    if is_misplaced and not re.search(r"\$\{[^}]*experiment\.", str(OmegaConf.to_container(composed))):
        raise ConfigError(
            f"The settings of experiment={choices.experiment} would be ignored. " + _REMEDY.format("_global_")
        )
