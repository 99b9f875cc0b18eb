"""Videos in one folder for each class, with no lists."""

import logging
import re
from collections import deque
from pathlib import Path
from typing import NamedTuple

import stoker

from ..lists import first_few
from ..paths import SPLIT_FOLDERS

log = logging.getLogger(__name__)

_VIDEO = re.compile(
    r"\.(3gp|asf|avi|flv|gif|h264|hevc|m2ts|m4v|mkv|mov|mp4|mpe?g|mts|mxf|ogv|ts|webm|wmv|y4m)", re.IGNORECASE
)
_SPLIT_OF = {name: split for split, names in SPLIT_FOLDERS.items() for name in names}
_HARMLESS = re.compile(r"(^|/)((readme|licen[cs]e)[^/]*|thumbs\.db|desktop\.ini)$", re.IGNORECASE)
_OFFICIAL_NAME = re.compile(r"v_\w+_g\d\d_c\d\d\.avi$")


class Entry(NamedTuple):
    name: str
    """The path below the videos' folder, as it is spelt on disk."""
    class_name: str
    """Empty for a video without a label."""


class ClassFolders:
    """One folder for each class, in name order: directly in `videos`, or in its `train`, `val` and `test`.

    Where there are no such folders, the videos that lie there have no labels. In `videos` they are the test split.
    """

    def __init__(self, videos: Path, needs_classes: bool) -> None:
        self.videos = videos
        files = _files_in(videos)
        found = [parts for parts in files if _VIDEO.fullmatch(Path(parts[-1]).suffix)]
        homes = self._split_folders(found)
        self._entries = {
            split: _entries([parts for parts in found if parts[0] == home], depth=1) for split, home in homes.items()
        } or {"train": _entries(found, depth=0)}
        everything = [entry for entries in self._entries.values() for entry in entries]
        self.classes = sorted({entry.class_name for entry in everything} - {""})
        if not everything or (needs_classes and not self.classes):
            raise stoker.ConfigError(
                f"dataset.root: {videos} has no ucfTrainTestlist/ and no folders of videos. Give the folder that "
                "holds UCF-101/ and ucfTrainTestlist/, or one with a folder of videos for each class."
            )
        if needs_classes and all(name.casefold() in _SPLIT_OF for name in self.classes):
            raise stoker.ConfigError(
                f"dataset.root: {videos / self.classes[-1]} looks like a split, but has no class folders. "
                "Put its videos in a folder for each class."
            )
        used = {entry.name for entry in everything}
        _warn_of_unused(videos, [name for name in map("/".join, files) if name not in used])
        if not self.classes:
            self._entries = {"test": everything}
            return
        log.info("There are no lists, so the classes are the %d folders of videos in %s.", len(self.classes), videos)
        if not homes and all(_OFFICIAL_NAME.search(entry.name) for entry in everything):
            log.warning("These look like UCF101's videos. For its official splits, put ucfTrainTestlist/ in the root.")

    def _split_folders(self, found: list[tuple[str, ...]]) -> dict[str, str]:
        """Each split's folder, if one that is named for a split holds folders of videos."""
        nested = next((parts[0] for parts in found if len(parts) > 2 and parts[0].casefold() in _SPLIT_OF), None)
        if nested is None:
            return {}
        with_videos = {parts[0] for parts in found}
        homes: dict[str, str] = {}
        for name in (path.name for path in stoker.visible_entries(self.videos) if path.is_dir()):
            if name not in with_videos and name.casefold() not in _SPLIT_OF:
                continue
            if (split := _SPLIT_OF.get(name.casefold())) is None:
                raise stoker.ConfigError(
                    f"dataset.root: {self.videos / nested} looks like a split, but {name} beside it is not "
                    f"called train, val or test. Rename or move {name}, or rename {nested} if it is a class."
                )
            if homes.setdefault(split, name) != name:
                raise stoker.ConfigError(f"dataset.root: both {homes[split]} and {name} are the {split} split.")
        return homes

    def splits(self) -> list[str]:
        return list(self._entries)

    def entries(self, split: str) -> list[Entry]:
        return self._entries[split]


def _entries(found: list[tuple[str, ...]], depth: int) -> list[Entry]:
    """The videos in the class folders at `depth`, or else all of them, without labels."""
    labelled = [Entry("/".join(parts), parts[depth]) for parts in found if len(parts) > depth + 1]
    return labelled or [Entry("/".join(parts), "") for parts in found]


def _warn_of_unused(videos: Path, names: list[str]) -> None:
    unused = sorted((name for name in names if not _HARMLESS.search(name)), key=_looks_like_list, reverse=True)
    if unused:
        log.warning(
            "%d file(s) in %s are passed over, as they are not videos in a class folder: %s.%s",
            len(unused),
            videos,
            first_few(unused),
            " Lists are read as trainlist01.txt, testlist01.txt and classInd.txt." * _looks_like_list(unused[0]),
        )


def _looks_like_list(name: str) -> bool:
    return bool(re.search(r"(^|/)(train|val|test|class)[^/]*\.(txt|csv)$", name, re.IGNORECASE))


def _files_in(root: Path) -> list[tuple[str, ...]]:
    """Each path's parts, in name order. A second link to a folder counts as a file, or its videos would repeat."""
    files, seen, folders = [], set(), deque([root])
    while folders:
        folder = folders.popleft()
        if (real := folder.resolve()) in seen:
            files.append(folder)
            continue
        seen.add(real)
        for path in stoker.visible_entries(folder):
            if not path.is_dir():
                files.append(path)
            elif path.is_symlink():  # last, so that a folder keeps its own name
                folders.append(path)
            else:
                folders.appendleft(path)
    return sorted(path.parts[len(root.parts) :] for path in files)
