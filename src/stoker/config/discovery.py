"""Finding the config groups that Stoker and its plugins bring."""

import importlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from stoker.base.errors import ConfigError
from stoker.base.plugins import entry_points, origin, package_folder


def own_folder() -> Path:
    return Path(importlib.import_module("stoker.conf").__path__[0]).resolve()


def config_folders(plugins: Iterable[str] = (), config_dir: str | None = None) -> dict[Path, str]:
    """Each folder of config groups with its owner, Stoker's own first. No plugin is imported."""
    homes = [(package_folder(entry.module), origin(entry.module)) for entry in entry_points()]
    for name in plugins:
        homes.append((Path(name).expanduser().resolve().parent if name.endswith(".py") else package_folder(name), name))
    folders = {own_folder(): "stoker"}
    for home, owner in homes:
        if home and (home / "conf").is_dir():
            folders.setdefault((home / "conf").resolve(), owner)
    if config_dir:
        folder = Path(config_dir).expanduser().resolve()
        if not folder.is_dir():
            raise ConfigError(f"--config-dir: there is no folder {folder}.")
        folders.setdefault(folder, f"--config-dir {config_dir}")
    return folders


def config_choices(group: str, folders: Mapping[Path, str]) -> dict[str, dict[Path, str]]:
    """Each choice of a config group, with the files that claim its name and their owners."""
    found: dict[str, dict[Path, str]] = {}
    for folder, owner in folders.items():
        for file in (folder / group).glob("[!.]*.yaml"):
            found.setdefault(file.stem, {})[file] = owner
    return dict(sorted(found.items()))
