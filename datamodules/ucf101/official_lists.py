"""UCF101's own lists: `classInd.txt`, and a train list and a test list for each of three folds."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import stoker

from ..classification.catalog import Catalog, FileList
from ..readers.errors import first_few
from ..readers.files import FileIndex, fold
from ..readers.lists import list_rows, read_classes

log = logging.getLogger(__name__)

_FOLDER = "ucfTrainTestlist"
_LIST = re.compile(r"(classind|(train|test)list0\d)\.txt", re.IGNORECASE)
_LABEL = re.compile(r'[\s,;]"?(-?\d{1,9})(?:\.0*)?"?$')
_DOWNLOAD = re.compile(r"ucf-?101(\.(zip|tar|tgz|tar\.\w+))?", re.IGNORECASE)


def find_folders(root: Path) -> tuple[Path, Path | None]:
    """The folder of the videos, and that of the lists if there is one."""
    files = FileIndex(root)
    videos = files.first("UCF-101/", "UCF101/") or root
    # Unpacking the lists' archive into a folder of its own puts them one level down.
    deeper = [root / name / _FOLDER for name in files.names() if name[-1] == "/" and (root / name / _FOLDER).is_dir()]
    for lists in (files.first(f"{_FOLDER}/"), root, videos, *deeper):
        if lists and any(map(_LIST.fullmatch, FileIndex(lists).names())):
            return videos, lists
    download = root.parent if root.parent.suffix and _DOWNLOAD.fullmatch(root.parent.name) else root
    if _DOWNLOAD.fullmatch(download.name) and FileIndex(download.parent).find(f"{_FOLDER}/"):
        raise stoker.ConfigError(f"dataset.root: the official lists lie beside {download}. Give {download.parent}.")
    return videos, None


def read_official_lists(videos: Path, lists: Path, number: int) -> Catalog:
    """Fold `number`. The classes are in the order of `classInd.txt`: sorting the folders would swap four."""
    log.info("The splits are fold %d of the lists in %s.", number, lists)
    files, splits = FileIndex(lists), {}
    if (class_list := files.first("classInd.txt")) is None:
        raise stoker.DataError(lists, "has lists but no classInd.txt. It comes with the lists")
    rows = read_classes(class_list)
    if [row.value for row in rows] != list(range(1, len(rows) + 1)):
        raise stoker.DataError(class_list, f"must number its {len(rows)} classes from 1, with no gap: '1 Archery'")
    classes, index = [row.name for row in rows], FileIndex(videos)
    for split in ("train", "test"):
        if file := files.first(f"{split}list{number:02d}.txt"):
            try:
                splits[split] = _read_list(file, index, classes)
            except stoker.DataError as error:
                splits[split] = FileList.of(videos, (), fault=error)
    if not splits:
        raise stoker.DataError(lists, f"has no trainlist{number:02d}.txt or testlist{number:02d}.txt")
    return Catalog(classes, splits)


def _read_list(file: Path, videos: FileIndex, classes: Sequence[str]) -> FileList:
    """A row is a path and perhaps a label from 1. The path's first folder may be its class too."""
    by_folder, class_of, missing = {fold(name): name for name in classes}, dict[str, str](), []
    for line, row in (rows := list_rows(file)):
        label = _LABEL.search(row)
        path = row[: label.start() if label else None].rstrip(",; \t").strip('"').replace("\\", "/")
        name = by_folder.get(fold(path.removeprefix("./").partition("/")[0]))
        if label and not 1 <= int(label[1]) <= len(classes):
            raise stoker.DataError(file, f"line {line}: label {label[1]} is outside classInd.txt's 1 to {len(classes)}")
        if (numbered := classes[int(label[1]) - 1] if label else name) is None:
            raise stoker.DataError(file, f"line {line}: {row[:80]!r} has no label and no folder of a class")
        if name not in (None, numbered):
            raise stoker.DataError(file, f"line {line}: its label is {numbered} in classInd.txt, not {name}")
        if not (found := videos.find(path)):
            missing.append(path)
        elif class_of.setdefault(found, numbered) != numbered:
            raise stoker.DataError(file, f"line {line}: {path} is {numbered} here, and {class_of[found]} above")
    if missing:
        reason = f"{len(missing)} of {len(rows)} listed files are missing from {videos.root}: {first_few(missing)}"
        raise stoker.DataError(file, f"{reason}\nRestore them, or remove them from the list.")
    return FileList.of(videos.root, class_of, list(class_of.values()))
