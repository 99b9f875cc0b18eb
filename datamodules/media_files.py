"""Which files are images or videos, for every data set, and finding them in a tree of folders."""

import logging
import os
import re
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import stoker

from .lists import first_few

log = logging.getLogger(__name__)


class Kind(NamedTuple):
    plural: str
    suffixes: tuple[str, ...]

    def fits(self, name: str) -> bool:
        return name.lower().endswith(self.suffixes)


def _kind(plural: str, suffixes: str) -> Kind:
    return Kind(plural, tuple(f".{suffix}" for suffix in suffixes.split()))


IMAGES = _kind("images", "jpg jpeg png bmp gif jfif jpe pbm pgm pnm ppm tif tiff webp")
VIDEOS = _kind("videos", "3gp asf avi flv gif h264 hevc m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts webm wmv y4m")

_HARMLESS = re.compile(r"(^|/)((readme|licen[cs]e)[^/]*|thumbs\.db|desktop\.ini)$", re.IGNORECASE)


def scan(folder: str) -> list[Any]:
    """What `stoker.visible_entries` lists, without a `Path` and a system call for each of a million files."""
    try:
        visible = [entry for entry in stoker.scan_folder(folder) if entry.name[0] != "." and entry.name != "__MACOSX"]
    except OSError as error:
        raise stoker.DataError(folder, f"cannot be listed: {error.strerror}") from None
    return sorted(visible, key=lambda entry: entry.name)


def files_below(root: Path) -> list[str]:
    """Each file's path from `root`, in name order.

    A second link to a folder is listed with a closing slash and not entered, or its files would repeat.
    """
    files, seen, folders = [], set(), deque([""])
    while folders:
        folder = folders.popleft()
        if (real := os.path.realpath(f"{root}/{folder}")) in seen:
            files.append(folder)
            continue
        seen.add(real)
        for entry in scan(f"{root}/{folder}"):
            if not entry.is_dir():
                files.append(folder + entry.name)
            elif entry.is_symlink():  # last, so that a folder keeps its own name
                folders.append(f"{folder}{entry.name}/")
            else:
                folders.appendleft(f"{folder}{entry.name}/")
    return sorted(files, key=lambda name: name.replace("/", "\0"))


def distinct_stems(names: Sequence[str]) -> list[str]:
    """Paths of images without their suffixes, but for those that only the suffix tells apart."""
    stems = [name.rpartition(".")[0] if IMAGES.fits(name) else name for name in names]
    while True:
        counts = Counter(dict(zip(names, stems, strict=True)).values())
        longer = [stem if counts[stem] == 1 else name for name, stem in zip(names, stems, strict=True)]
        if longer == stems:
            return stems
        stems = longer


def warn_of_unused(root: Path, names: Iterable[str], wanted: str, remedy: str = "") -> None:
    """Name the files that are passed over, as they are not `wanted`."""
    if unused := [name.rstrip("/") for name in names if not _HARMLESS.search(name)]:
        message = "%d file(s) in %s are passed over, as they are not %s: %s.%s"
        log.warning(message, len(unused), root, wanted, first_few(unused), remedy)
