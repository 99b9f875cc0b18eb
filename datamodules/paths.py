"""Paths that options name, and files that may be missing."""

from collections.abc import Callable
from operator import methodcaller
from pathlib import Path
from typing import Literal

import stoker

from .lists import first_few

SPLIT_FOLDERS = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
"""What people call each split's folder."""

SPLIT_OF = {name: split for split, names in SPLIT_FOLDERS.items() for name in names}


def locate(name: str | Path, root: Path, fits: Callable[[Path], bool] = methodcaller("exists")) -> Path | None:
    """What an option names. A relative path starts at the root, or else at the working folder."""
    if name == "":
        return None
    path = stoker.as_path(name).expanduser()
    if fits(inside := stoker.as_path(name if stoker.is_url(name) else Path(name).expanduser(), root)):
        return inside.absolute()
    respelled = None if path.is_absolute() else stoker.FileFinder(root).find(str(name))
    return next((place.absolute() for place in (respelled, path) if place and fits(place)), None)


def required(option: str, name: str | Path, root: Path, kind: Literal["file", "folder"], remedy: str = "") -> Path:
    """What `option` names, which must exist. Without a `remedy`, the error lists what the root holds."""
    if found := locate(name, root, methodcaller("is_file" if kind == "file" else "is_dir")):
        return found
    places = "" if stoker.as_path(name).expanduser().is_absolute() else f", in {root} or here"
    raise stoker.ConfigError(f"{option}: there is no {kind} {name}{places}. {remedy or contents(root)}".rstrip())


def contents(root: Path) -> str:
    """A sentence that says what the root holds, if it is a folder."""
    if not root.is_dir():
        return ""
    names = [entry.name for entry in stoker.visible_entries(root)]
    return f"The root holds: {first_few(names, 12)}." if names else "The root is empty."


def identity_of(file: str | Path) -> tuple[str, int, int, int]:
    """`stoker.file_identity`, with a size of 0 for a missing file: that is reported when its sample is read."""
    try:
        return stoker.file_identity(file)
    except stoker.DataError:
        return str(file), 0, 0, 0


def is_file(path: Path) -> bool:
    """`Path.is_file` fails on a name that is too long."""
    try:
        return path.is_file()
    except OSError:
        return False
