"""Finding plugins: packages in the `stoker.plugins` entry-point group, and files named by `plugins=[...]`."""

import functools
import importlib
import importlib.metadata
import importlib.util
import logging
import sys
from collections.abc import Iterable
from pathlib import Path

from stoker.errors import ConfigError

log = logging.getLogger(__name__)

imported: list[str] = []
"""The files and modules given to `import_plugins`, which a spawned worker must import too."""


@functools.cache
def _entry_points() -> list[importlib.metadata.EntryPoint]:
    return sorted(importlib.metadata.entry_points(group="stoker.plugins"), key=lambda entry: entry.module)


@functools.cache
def import_installed() -> list[str]:
    """Import each installed plugin, and return a report on each one that is broken."""
    broken = []
    for entry in _entry_points():
        try:
            importlib.import_module(entry.module)
        except Exception as error:
            if entry.module == "stoker.plugins":
                raise
            broken.append(
                f"The plugin {entry.module} of the package {origin(entry.module)} failed to load: "
                f"{type(error).__name__}: {error}"
            )
            log.warning("%s", broken[-1])
    return broken


def import_plugins(names: Iterable[str]) -> None:
    """Import files (ending in `.py`) and modules that have no entry point."""
    for name in names:
        if name.endswith(".py"):
            name = str(Path(name).expanduser().resolve())
            _import_file(Path(name))
        elif _package_folder(name) is None:
            raise ConfigError(f"plugins: there is no module {name!r}. Install it, or give its .py file.")
        else:
            importlib.import_module(name)
        if name not in imported:
            imported.append(name)


def _import_file(path: Path) -> None:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise ConfigError(f"plugins: there is no file {path}.")
    if (loaded := sys.modules.get(path.stem)) is not None:
        if Path(getattr(loaded, "__file__", None) or "").resolve() == path:
            return
        raise ConfigError(f"plugins: {path} has the name of the module {path.stem!r}. Rename the file.")
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[path.stem]
        raise


def origin(module: str) -> str:
    """The package or file that a module came from."""
    top = module.partition(".")[0]
    for entry in _entry_points():
        if entry.dist and entry.module.partition(".")[0] == top:
            return entry.dist.name
    return getattr(sys.modules.get(module), "__file__", None) or module


def config_folders(plugins: Iterable[str] = ()) -> dict[str, Path]:
    """The `conf/` folder of each plugin that has one, by origin. Nothing is imported."""
    homes = {origin(entry.module): _package_folder(entry.module) for entry in _entry_points()}
    for name in plugins:
        homes[name] = Path(name).expanduser().resolve().parent if name.endswith(".py") else _package_folder(name)
    return {owner: home / "conf" for owner, home in homes.items() if home and (home / "conf").is_dir()}


def _package_folder(module: str) -> Path | None:
    # Asking `find_spec` for a dotted name would import its parents, and with them torch.
    top, *rest = module.split(".")
    spec = importlib.util.find_spec(top) if top.isidentifier() else None
    if spec is None:
        return None
    if not spec.submodule_search_locations:
        return Path(spec.origin or top)  # a lone module, whose neighbours belong to others
    folder = Path(next(iter(spec.submodule_search_locations)))
    inner = folder.joinpath(*rest)
    return inner if (inner / "conf").is_dir() else folder
