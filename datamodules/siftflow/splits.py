"""Sharing a folder's images among the splits, by lists of their names."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import stoker

from ..lists import first_few, list_rows, warn_of_overlap, without_repeats
from ..media_files import IMAGES

log = logging.getLogger(__name__)

_LISTS = {"train": ("train.txt", "trainval.txt"), "val": ("val.txt",), "test": ("test.txt", "TestSet1.txt")}


def find_lists(folder: Path) -> dict[str, Path]:
    finder = stoker.FileFinder(folder)
    found = {split: next(filter(None, map(finder.find, names)), None) for split, names in _LISTS.items()}
    return {split: file for split, file in found.items() if file}


class ListedSplits:
    """Each list is read when its split is asked for. Without a list of its own, train is all the rest."""

    def __init__(self, names: Sequence[str], lists: dict[str, Path], folder: Path) -> None:
        self._names, self._lists, self._folder = names, lists, folder
        self._by_stem: dict[str, list[tuple[str, str]]] = {}
        for name in names:
            path = f"/{stoker.FileFinder.fold(name)}"
            self._by_stem.setdefault(path.rpartition("/")[2], []).append((path, name))
        self._listed: dict[str, list[str]] = {}

    def splits(self) -> list[str]:
        return list(dict.fromkeys(["train", *self._lists]))

    def names(self, split: str) -> list[str]:
        return self._train if split == "train" else self._read(split)

    @cached_property
    def _train(self) -> list[str]:
        if "train" not in self._lists:
            taken = {name for other in self._lists for name in self._read(other)}
        elif "val" in self._lists and self._lists["train"].stem.casefold() == "trainval":
            taken = set(self._read("val"))
        else:
            taken = set()
        listed = self._read("train") if "train" in self._lists else self._names
        names = [name for name in listed if name not in taken]
        for split, file in self._lists.items():
            if split != "train":
                with suppress(stoker.DataError):  # raised if that split is asked for
                    warn_of_overlap(names, self._read(split), file)
        return names

    def _read(self, split: str) -> list[str]:
        if split not in self._listed:
            file = self._lists[split]
            rows = [(line, row, self._match(file, line, row)) for line, row in list_rows(file)]
            if missing := [f"{row[:120]!r} (line {line})" for line, row, name in rows if name is None]:
                raise stoker.DataError(
                    file,
                    f"{len(missing)} of {len(rows)} listed images are missing from {self._folder}: "
                    f"{first_few(missing)}\n"
                    "Restore them, or remove them from the list.",
                )
            if not rows:
                raise stoker.DataError(file, "lists no image")
            self._listed[split] = without_repeats([name for _, _, name in rows if name], file)
            log.info("The %s split is from %s, which lists %d images.", split, file, len(self._listed[split]))
        return self._listed[split]

    def _match(self, file: Path, line: int, row: str) -> str | None:
        """The image that a row means: an id or a path, with or without folders in front and a suffix behind."""
        parts = stoker.FileFinder.fold(row).replace("\\", "/").split("/")
        listed = "".join(f"/{part}" for part in parts if part not in ("", "."))
        # With its suffix first: an id may itself end in one, as the stem of `a.png.jpg` does.
        for wanted in [listed, listed.rpartition(".")[0]] if IMAGES.fits(listed) else [listed]:
            alike = self._by_stem.get(wanted.rpartition("/")[2], [])
            if within := [(len(path), name) for path, name in alike if wanted.endswith(path)]:
                return max(within)[1]
            matches = [name for path, name in alike if path.endswith(wanted)]
            if len(matches) > 1:
                raise stoker.DataError(file, f"line {line}: {row!r} could mean {matches[0]} or {matches[1]}")
            if matches:
                return matches[0]
        return None
