"""Finding the videos and their classes: from the official lists, or from class folders alone."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import stoker

from ..classification.entries import Entries
from ..classification.folders import ClassFolders
from ..lists import class_rows, list_rows, warn_of_overlap, without_repeats
from ..media_files import VIDEOS

log = logging.getLogger(__name__)

_SEPARATOR = r"[\s,;]+"
_CLASS_ROW = re.compile(rf'"?(\d{{1,9}})(?:\.0*)?"?{_SEPARATOR}"?(.+?)"?')
_LABEL = re.compile(r'[\s,;]"?(-?\d{1,9})(?:\.0*)?"?$')
_DOWNLOAD = re.compile(r"ucf-?101(\.(zip|tar|tgz|tar\.\w+))?", re.IGNORECASE)
_OFFICIAL_NAME = re.compile(r"v_\w+_g\d\d_c\d\d\.avi$")
_LISTS = (
    "Lists are read as trainlist01.txt, testlist01.txt and classInd.txt, in the root or its ucfTrainTestlist/, "
    "and a table with dataset.manifest=FILE."
)


class Entry(NamedTuple):
    name: str
    class_name: str


def find_layout(root: Path, fold: int, known: Sequence[str] | None) -> "OfficialLists | ClassFolders":
    """A trained model, whose classes are `known`, needs neither its fold nor any classes from the files."""
    if not root.is_dir():
        raise stoker.ConfigError(
            f"dataset.root: {root} is a file. Give the folder that holds the class folders, "
            "or a table as dataset.manifest."
        )
    finder = stoker.FileFinder(root)
    videos = finder.find("UCF-101") or finder.find("UCF101") or root
    # Unpacking the lists' archive into a folder of its own puts them one level down.
    deeper = [
        finder.find(f"{path.name}/ucfTrainTestlist") for path in stoker.visible_entries(root) if _is_unpacked(path)
    ]
    for lists in (finder.find("ucfTrainTestlist"), root, videos, *deeper):
        if lists and lists.is_dir() and any(_is_list(path) for path in stoker.visible_entries(lists)):
            log.info("The splits are fold %d of the lists in %s.", fold, lists)
            return OfficialLists(videos, lists, fold)
    given = root.parent if root.parent.suffix and _DOWNLOAD.fullmatch(root.parent.name) else root
    if _DOWNLOAD.fullmatch(given.name) and stoker.FileFinder(given.parent).find("ucfTrainTestlist"):
        advice = f"Use dataset.root={given.parent}"
        raise stoker.ConfigError(f"dataset.root: the official lists lie beside {given}. {advice}")
    if fold != 1 and not known:
        raise stoker.ConfigError(f"dataset.fold={fold} needs the official lists, and {root} has none.")
    folders = ClassFolders(videos, VIDEOS, known, _LISTS)
    if folders.splits() == ["train"] and all(map(_OFFICIAL_NAME.search, folders.entries("train").names.tolist())):
        log.warning("These look like UCF101's videos. For its official splits, put ucfTrainTestlist/ in the root.")
    return folders


def _is_unpacked(path: Path) -> bool:
    return path.is_dir() and (path / "ucfTrainTestlist").is_dir()


def _is_list(path: Path) -> bool:
    return bool(re.fullmatch(r"(classind|(train|test)list0\d)\.txt", path.name.casefold()))


class OfficialLists:
    def __init__(self, videos: Path, lists: Path, fold: int) -> None:
        self.videos = videos
        self._lists = stoker.FileFinder(lists)
        self._fold = fold
        self._entries: dict[str, Entries] = {}

    def splits(self) -> list[str]:
        found = [split for split in ("train", "test") if self._lists.find(self._list_name(split))]
        if not found:
            raise stoker.DataError(self._lists.root, f"has no {self._list_name('train')} or {self._list_name('test')}")
        return found

    @cached_property
    def classes(self) -> list[str]:
        """In the order of `classInd.txt`: sorting the folder names would swap four classes."""
        file = self._lists.find("classInd.txt")
        if file is None:
            raise stoker.DataError(self._lists.root, "has lists but no classInd.txt. It comes with the lists")
        numbered = []
        for line, row in class_rows(file):
            if not (match := _CLASS_ROW.fullmatch(row)):
                raise stoker.DataError(file, f"line {line} is {row[:80]!r}; expected a row like '1 Archery'")
            numbered.append((int(match[1]), match[2]))
        numbers, names = [number for number, _ in sorted(numbered)], [name for _, name in sorted(numbered)]
        if not numbers or numbers != list(range(1, len(numbers) + 1)):
            raise stoker.DataError(file, f"must number its {len(numbers)} classes from 1, with no gap or repeat")
        if repeated := [name for name, count in Counter(map(str.casefold, names)).items() if count > 1]:
            raise stoker.DataError(file, f"names the class {repeated[0]!r} twice")
        return names

    def entries(self, split: str) -> Entries:
        if split not in self._entries:
            file = self._lists.find(self._list_name(split))
            assert file is not None
            by_folder = {stoker.FileFinder.fold(name): name for name in self.classes}
            rows = [self._parsed(file, line, row, by_folder) for line, row in list_rows(file)]
            paths = stoker.FileFinder(self.videos).find_all([row.name for row in rows], file)
            prefix = len(str(self.videos)) + 1
            entries = [row._replace(name=str(path)[prefix:]) for row, path in zip(rows, paths, strict=True)]
            entries = without_repeats(entries, file, key=lambda entry: entry.name)
            names, labels = [entry.name for entry in entries], [entry.class_name for entry in entries]
            self._entries[split] = Entries.labelled(self.videos, names, labels)
            if len(self._entries) == 2:
                trained, scored = (self._entries[name].names.tolist() for name in ("train", "test"))
                warn_of_overlap(trained, scored, self._lists.root / self._list_name("test"))
        return self._entries[split]

    def _list_name(self, split: str) -> str:
        return f"{split}list{self._fold:02d}.txt"

    def _parsed(self, file: Path, line: int, row: str, by_folder: dict[str, str]) -> Entry:
        label = _LABEL.search(row)
        path = row[: label.start() if label else None].rstrip(",; \t").strip('"').replace("\\", "/")
        *folders, _ = path.removeprefix("./").split("/")
        by_name = by_folder.get(stoker.FileFinder.fold(folders[0])) if folders else None
        if label is None:
            if by_name is None:
                raise stoker.DataError(
                    file, f"line {line}: {row[:80]!r} has no label and no folder that classInd.txt names"
                )
            return Entry(path, by_name)
        number = int(label[1])
        if not 1 <= number <= len(self.classes):
            raise stoker.DataError(
                file, f"line {line}: label {number} is outside classInd.txt's 1 to {len(self.classes)}"
            )
        if by_name not in (None, self.classes[number - 1]):
            raise stoker.DataError(
                file,
                f"line {line}: label {number} is {self.classes[number - 1]} in classInd.txt, not {by_name}",
            )
        return Entry(path, self.classes[number - 1])
