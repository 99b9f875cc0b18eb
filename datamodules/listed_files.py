"""Finding the files that a table lists, with one listing of each folder."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

import stoker


def find_files(base: Path, paths: Sequence[str]) -> list[str]:
    """Each file's name, or "" if it is missing. A name starts at `base` if it can, and is spelt as on disk.

    A path may have backslashes, and another letter case or Unicode form. All paths to one file give one name.
    """
    slashed = [path.replace("\\", "/") for path in paths]
    in_folder: defaultdict[str, list[int]] = defaultdict(list)
    for position, path in enumerate(slashed):
        in_folder[path[: path.rfind("/") + 1]].append(position)
    names, folders = np.array(slashed, object), _Folders(base)
    for listed, positions in in_folder.items():
        if (folder := folders.find(listed)) is None:
            names[positions] = ""
            continue
        present, start = _listing(base / folder, of_files=True), len(listed)
        files = [path[start:] for path in names[positions].tolist()]
        if not present.issuperset(files):
            spellings = _spellings(present)
            files = [file if file in present else spellings.get(stoker.FileFinder.fold(file), "") for file in files]
        elif folder == listed:
            continue
        names[positions] = [file and folder + file for file in files]
    return list(names)


class _Folders:
    def __init__(self, base: Path) -> None:
        self._base = base
        self._names: dict[tuple[int, int], str] = {}
        self._children: dict[Path, dict[str, str]] = {}

    def find(self, listed: str) -> str | None:
        """The folder's name, with a closing slash unless it is the base."""
        path = self._base / os.path.expanduser(listed)  # noqa: PTH111 (that of Path fails on a folder called ~old)
        if (found := self._respelt(path)) is None:
            return None
        name = found.relative_to(self._base) if found.is_relative_to(self._base) else found
        status = found.stat()
        return self._names.setdefault((status.st_dev, status.st_ino), f"{name}/" if name.parts else "")

    def _respelt(self, path: Path) -> Path | None:
        if os.path.isdir(path):  # noqa: PTH112 (that of Path fails on a name that is too long)
            return path
        if len(path.parts) > 100 or (parent := self._respelt(path.parent)) is None:
            return None
        if parent not in self._children:
            self._children[parent] = _spellings(_listing(parent, of_files=False))
        name = self._children[parent].get(stoker.FileFinder.fold(path.name))
        return parent / name if name else None


def _listing(folder: Path, of_files: bool) -> set[str]:
    try:
        with os.scandir(folder) as entries:
            return {entry.name for entry in entries if (entry.is_file() if of_files else entry.is_dir())}
    except OSError as error:
        raise stoker.DataError(folder, f"cannot be listed: {error.strerror}") from None


def _spellings(names: Iterable[str]) -> dict[str, str]:
    """Each name by its folded form, or "" where that could mean several."""
    spellings: dict[str, str] = {}
    for name in names:
        folded = stoker.FileFinder.fold(name)
        spellings[folded] = "" if folded in spellings else name
    return spellings
