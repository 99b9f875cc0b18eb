"""Importing plugins: packages in the `stoker.plugins` entry-point group, and files named by `plugins=[...]`."""

import functools
import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import logging
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

from stoker.base.errors import ConfigError

log = logging.getLogger(__name__)

imported: list[str] = []
"""The files and modules given to `import_plugins`, which a spawned worker must import too."""


@functools.cache
def entry_points() -> list[importlib.metadata.EntryPoint]:
    return sorted(importlib.metadata.entry_points(group="stoker.plugins"), key=lambda entry: entry.module)


def is_built_in(entry: importlib.metadata.EntryPoint) -> bool:
    return is_within(entry.module, "stoker")


@functools.cache
def import_installed() -> dict[str, str]:
    """Import each installed plugin, and return a report on each module that is broken."""
    broken = {}
    for entry in entry_points():
        try:
            importlib.import_module(entry.module)
        except (Exception, SystemExit) as error:
            if is_built_in(entry):
                raise
            package = entry.dist.name if entry.dist else entry.name
            broken[entry.module] = f"The plugin {entry.module} of the package {package} failed to load: {cause(error)}"
            log.warning("%s", broken[entry.module])
    return broken


def cause(error: BaseException) -> str:
    """A failed import in one line, with the place in the imported code that raised it."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.name == "<module>" and not frame.filename.startswith("<")
    ]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


def import_plugins(names: Iterable[str]) -> None:
    """Import files (ending in `.py`) and modules that have no entry point."""
    for name in names:
        try:
            if name.endswith(".py"):
                name = str(Path(name).expanduser().resolve())
                _import_file(Path(name))
            elif package_folder(name) is None:
                raise ConfigError(f"plugins: there is no module {name!r}. Install it, or give its .py file.")
            else:
                importlib.import_module(name)
        except ConfigError:
            raise
        except Exception as error:
            raise ConfigError(f"The plugin {name} failed to load: {cause(error)}") from error
        if name not in imported:
            imported.append(name)


def make_importable(folder: Path) -> None:
    """Let a user's modules be imported by name. They come last, so they shadow nothing that is installed."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def look_in_current_folder(name: str) -> None:
    """Make the current folder importable if a module that the user asked for is there and nowhere else."""
    top = name.partition(".")[0]
    is_missing = top.isidentifier() and top not in sys.modules and not importlib.util.find_spec(top)
    if is_missing and importlib.machinery.PathFinder.find_spec(top, [str(Path.cwd())]):
        make_importable(Path.cwd())


def module_name(plugin: str) -> str:
    return Path(plugin).resolve().stem.replace(".", "_") if plugin.endswith(".py") else plugin


def _import_file(path: Path) -> None:
    name = module_name(str(path))
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise ConfigError(f"plugins: there is no file {path}.")
    if (loaded := sys.modules.get(name)) is not None:
        if Path(getattr(loaded, "__file__", None) or "").resolve() == path:
            return
        raise ConfigError(f"plugins: {path} has the name of the module {name!r} ({origin(name)}). Rename the file.")
    make_importable(path.parent)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise


def origin(module: str) -> str:
    """The package or file that a module came from."""
    top = module.partition(".")[0]
    # Packages may share a namespace, so the plugin that holds the module goes first.
    for entry in sorted(entry_points(), key=lambda entry: not is_within(module, entry.module)):
        if entry.dist and is_within(entry.module, top):
            return entry.dist.name
    return getattr(sys.modules.get(module), "__file__", None) or module


def is_within(module: str, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.")


def package_folder(module: str) -> Path | None:
    # Asking `find_spec` for a dotted name would import its parents, and with them torch.
    top, *rest = module.split(".")
    look_in_current_folder(top)
    spec = importlib.util.find_spec(top) if top.isidentifier() else None
    if spec is None:
        return None
    if not spec.submodule_search_locations:
        return Path(spec.origin or top)  # a lone module, whose neighbours belong to others
    roots = [Path(location) for location in spec.submodule_search_locations]
    inner_first = (root.joinpath(*rest[:depth]) for depth in range(len(rest), -1, -1) for root in roots)
    return next((folder for folder in inner_first if (folder / "conf").is_dir()), roots[0])
