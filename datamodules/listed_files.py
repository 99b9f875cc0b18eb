"""Finding the files that a table lists, with one listing of each folder."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

import stoker


def find_files(base: Path, paths: Sequence[str], urls: bool = False) -> list[str]:
    """Each file's name, or "" if it is missing. A name starts at `base` if it can, and is spelt as on disk.

    A path may have backslashes, and another letter case or Unicode form. All paths to one file give one name.
    A URL counts as missing unless `urls` is set: labelling tools leave theirs in files that others download.
    """
    slashed = [path.replace("\\", "/") for path in paths]
    in_folder: defaultdict[str, list[int]] = defaultdict(list)
    for position, path in enumerate(slashed):
        in_folder[path[: path.rfind("/") + 1]].append(position)
    names, folders = np.array(slashed, object), _Folders(base)
    for listed, positions in in_folder.items():
        if (stoker.is_url(listed) and not urls) or (folder := folders.find(listed)) is None:
            names[positions] = ""
            continue
        present, start = _listing(stoker.as_path(folder, base), of_files=True), len(listed)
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
        path = stoker.as_path(os.path.expanduser(listed), self._base)  # noqa: PTH111 (that of Path fails on ~old/)
        if (found := self._respelt(path)) is None:
            return None
        is_inside = found.is_relative_to(self._base) and stoker.is_url(found) == stoker.is_url(self._base)
        name = found.relative_to(self._base) if is_inside else found
        status = found.stat()
        return self._names.setdefault((status.st_dev, status.st_ino), f"{name}/" if name.parts else "")

    def _respelt(self, path: Path) -> Path | None:
        with suppress(OSError):  # a name that is too long
            if path.is_dir():
                return path
        is_bucket = stoker.is_url(path) and not stoker.is_url(path.parent)
        if is_bucket or len(path.parts) > 100 or (parent := self._respelt(path.parent)) is None:
            return None
        if parent not in self._children:
            self._children[parent] = _spellings(_listing(parent, of_files=False))
        name = self._children[parent].get(stoker.FileFinder.fold(path.name))
        return parent / name if name else None


def _listing(folder: Path, of_files: bool) -> set[str]:
    try:
        return {entry.name for entry in stoker.scan_folder(folder) if (entry.is_file() if of_files else entry.is_dir())}
    except OSError as error:
        raise stoker.DataError(folder, f"cannot be listed: {error.strerror}") from None


def _spellings(names: Iterable[str]) -> dict[str, str]:
    """Each name by its folded form, or "" where that could mean several."""
    spellings: dict[str, str] = {}
    for name in names:
        folded = stoker.FileFinder.fold(name)
        spellings[folded] = "" if folded in spellings else name
    return spellings
