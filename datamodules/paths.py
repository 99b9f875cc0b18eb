"""Paths that options name, and files that may be missing."""

from collections.abc import Callable
from pathlib import Path

import stoker


def locate(name: str | Path, root: Path, fits: Callable[[Path], bool] = Path.exists) -> Path | None:
    """What an option names. A relative path starts at the root, or else at the working folder."""
    if name == "":
        return None
    path = Path(name).expanduser()
    if fits(root / path):
        return (root / path).absolute()
    respelled = None if path.is_absolute() else stoker.FileFinder(root).find(str(name))
    return next((place.absolute() for place in (respelled, path) if place and fits(place)), None)


def identity_of(file: str | Path) -> tuple[str, int, int, int]:
    """`stoker.file_identity`, with a size of 0 for a missing file: that is reported when its sample is read."""
    try:
        return stoker.file_identity(file)
    except stoker.DataError:
        return str(file), 0, 0, 0
