"""Laying files out as a data set, and keeping what is slow to make."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import stoker


def repeated(originals: Sequence[Path], count: int, root: Path) -> list[str]:
    """Links in two class folders, each under a name of its own, so that a cache treats it as a file of its own."""
    shutil.rmtree(root, ignore_errors=True)
    for label in (0, 1):
        (root / f"class{label}").mkdir(parents=True)
    links = []
    for number in range(count):
        original = originals[number % len(originals)]
        links.append(root / f"class{number % 2}/{number}{original.suffix}")
        links[-1].symlink_to(original)
    return list(map(str, links))


def kept(scratch: Path, inputs: Sequence[Path], write: Callable[[Path], None]) -> list[Path]:
    """The files that `write` puts in a folder, made once for these `inputs`."""
    key = write.__qualname__, [stoker.file_identity(path) for path in inputs]
    return stoker.visible_entries(stoker.Cache(scratch).folder("made", key, write))


def spread(paths: Sequence[Path], most: int) -> list[Path]:
    return list(paths[:: max(len(paths) // most, 1)][:most])
