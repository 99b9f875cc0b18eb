"""The index of files that all data sets share."""

import errno
import operator
import os
import posixpath
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fsspec.utils import glob_translate

import stoker

from .errors import first_few, refuse_unless

fold = stoker.FileFinder.fold
"""A name without its letter case, and in one Unicode form."""

SPLITS = ("train", "val", "test")
SPLIT_FOLDERS = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
SPLIT_OF = {name: split for split, names in SPLIT_FOLDERS.items() for name in names}

_MAX_DEPTH = 100


class FileKind(NamedTuple):
    """Images or videos: the suffixes that can be read, and those of `originals`, which people convert.

    Only some originals can be read. Where one has a converted copy beside it, the copy is the sample.
    """

    plural: str
    suffixes: tuple[str, ...]
    originals: tuple[str, ...]

    def fits(self, name: str) -> bool:
        return name.lower().endswith(self.suffixes)

    def without_converted(self, files: Sequence[str]) -> list[str]:
        """The files of this kind, readable or not, but for originals that have a copy."""
        own = [name for name in files if name.lower().endswith(self.suffixes + self.originals)]
        originals = {name for name in own if name.lower().endswith(self.originals)}
        copies = {stem(name) for name in own if name not in originals} if originals else ()
        return [name for name in own if name not in originals or stem(name) not in copies]


def _suffixes(words: str) -> tuple[str, ...]:
    return tuple(f".{word}" for word in words.split())


_RARER_IMAGES = "heic heif hif avif jxl jp2 j2k jpf jpx tga mpo apng"
IMAGES = FileKind(
    "images",
    _suffixes(f"jpg jpeg png bmp gif jfif jpe pbm pgm pnm ppm tif tiff webp {_RARER_IMAGES}"),
    _suffixes(f"{_RARER_IMAGES} pcx qoi exr hdr dcm dng cr2 cr3 crw nef nrw arw orf pef raf rw2 srw"),
)
VIDEOS = FileKind(
    "videos",
    _suffixes("3gp asf avi flv gif h264 hevc m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts webm wmv y4m"),
    _suffixes("264 265 3g2 dav divx dv f4v h265 m2v mjpeg mjpg ogg qt rm rmvb vob"),
)


@dataclass(frozen=True)
class _Folder:
    prefix: str
    """Its path as the index gives it, with a closing slash unless it is the root."""
    entries: set[str]
    """The names in it. Those of folders end in a slash."""

    @cached_property
    def spellings(self) -> dict[str, list[str]]:
        return grouped(map(fold, self.entries), self.entries)

    @cached_property
    def stems(self) -> dict[str, list[str]]:
        return grouped((fold(stem(name)) for name in self.entries), self.entries)


class FileIndex:
    """Finds files under a root folder, which may be in an archive or a bucket. Each folder is listed once.

    A path may have backslashes, and another letter case or Unicode form than on disk. It may also be absolute.

    Args:
        root: Where relative paths start.
        urls: Whether a path may be a URL. If not, it counts as missing: labelling tools leave theirs in files that
            others download.
    """

    def __init__(self, root: Path, urls: bool = False) -> None:
        self.root = root
        self._urls = urls
        self._as_asked: dict[str, _Folder] = {}
        self._by_real_path: dict[str, _Folder] = {}

    def find(self, path: str, kind: FileKind | None = None) -> str:
        """The file's path as it is spelt on disk, from the root if it lies below it; "" if there is no such file.

        With a closing slash, it finds a folder. All paths to one file give the same answer. The path of a file of
        some `kind` may lack its suffix.
        """
        path = path.replace("\\", "/")
        if "?" in path and stoker.is_url(path):
            stoker.as_path(path)  # refuses it, before a message can repeat its token
        start = path.rfind("/", 0, -1) + 1
        folder, name = self._as_asked.get(path[:start]) or self._list(path[:start]), path[start:]
        if name in folder.entries:
            return folder.prefix + name
        names = folder.spellings.get(fold(name), [])
        if kind and not names:
            names = kind.without_converted(folder.stems.get(fold(name), ()))
        if len(names) > 1:
            reason = f"{name!r} could mean {' or '.join(sorted(names))}. Spell it as the one that you mean"
            raise stoker.DataError(stoker.as_path(folder.prefix, self.root), reason)
        return folder.prefix + names[0] if names else ""

    def first(self, *paths: str) -> Path | None:
        """The first of these files, or with a closing slash folders, that exists."""
        return next((stoker.as_path(found, self.root) for found in map(self.find, paths) if found), None)

    def names(self, folder: str = "") -> list[str]:
        """What a folder holds, in name order and without hidden files. The names of folders end in a slash."""
        return sorted(filter(stoker.is_visible, self._list(folder).entries))

    def contents(self) -> str:
        """A sentence that says what the root holds."""
        return f"The root holds: {first_few(self.names(), 12) or 'nothing'}."

    def option(self, key: str, name: str | Path, is_folder: bool = False) -> Path:
        """The file or folder that the config's `key` names, which must exist."""
        if (path := self.locate(name)) and path.is_dir() == is_folder:
            return path
        kind = "folder" if is_folder else "file"
        raise stoker.ConfigError(f"{key}: there is no {kind} {name}, in {self.root} or here. {self.contents()}")

    def locate(self, name: str | Path) -> Path | None:
        """What an option names, if it exists. A relative path starts at the root, or else at the working folder."""
        text = os.path.expanduser(name)  # noqa: PTH111 (a Path would spoil a URL)
        if (path := stoker.as_path(text, self.root)).exists():
            return path
        return self.first(text, f"{text}/") or (path.absolute() if (path := stoker.as_path(text)).exists() else None)

    def _list(self, asked: str) -> _Folder:
        if asked not in self._as_asked:
            is_refused = asked.count("/") > _MAX_DEPTH or "\0" in asked or asked.endswith("://")
            is_refused |= stoker.is_url(asked) and not self._urls
            self._as_asked[asked] = _Folder("", set()) if is_refused else self._read(asked)
        return self._as_asked[asked]

    def _read(self, asked: str) -> _Folder:
        path = stoker.as_path(os.path.expanduser(asked), self.root)  # noqa: PTH111 (that of Path fails on ~old/)
        if (real := os.path.realpath(path)) not in self._by_real_path:
            if (entries := _scan(path)) is None:
                respelt = self.find(asked) if asked.strip("/") else ""
                return self._list(respelt) if respelt not in ("", asked) else _Folder("", set())
            is_inside = path.is_relative_to(self.root) and stoker.is_url(path) == stoker.is_url(self.root)
            shown = path.relative_to(self.root) if is_inside else path
            names = {entry.name + "/" if entry.is_dir() else entry.name for entry in entries}
            self._by_real_path[real] = _Folder(f"{shown}/" if shown.parts else "", names)
        return self._by_real_path[real]


def files_below(root: Path) -> list[str]:
    """Every file's path from `root`, in name order and without hidden ones. A folder with two links is read once."""
    files, seen, folders = [], set(), deque([""])
    while folders:
        folder = folders.popleft()
        if (real := os.path.realpath(f"{root}/{folder}")) in seen:
            continue
        seen.add(real)
        for entry in sorted(_scan(f"{root}/{folder}") or (), key=operator.attrgetter("name")):
            if not stoker.is_visible(entry.name):
                continue
            if not entry.is_dir():
                files.append(folder + entry.name)
            else:  # links come last, so that a folder keeps its own name
                (folders.append if entry.is_symlink() else folders.appendleft)(f"{folder}{entry.name}/")
    return sorted(files, key=lambda name: name.replace("/", "\0"))


def media_below(root: Path, kind: FileKind, accept: Collection[str], include: Sequence[str] = ()) -> list[str]:
    """The images or videos among `files_below` that the globs in `include` choose. All must be readable."""
    files = kind.without_converted(list(filter(glob_filter(include), files_below(root))))
    if others := [name for name in files if not kind.fits(name)]:
        reason = f"has {len(others):,} of its {kind.plural} in a format that cannot be read: {first_few(others)}"
        refuse_unless("unused", accept, root, f"{reason}. Convert them")
    return list(filter(kind.fits, files)) if others else files


def glob_filter(globs: Sequence[str]) -> Callable[[str], object]:
    """Whether a path matches any of the globs, and none of those that start with `!`, in any letter case.

    `*` stays within a name and `**` spans folders. A glob without a slash is about the file's name alone.
    """
    wanted, unwanted = list[str](), ["(?!)"]
    for glob in globs:
        path = fold(glob).removeprefix("!").replace("\\", "/")
        try:
            pattern = glob_translate(re.sub("/$", "/**", path.removeprefix("./")) if "/" in path else f"**/{path}")
        except ValueError as error:
            raise stoker.ConfigError(f"dataset.include: got {glob!r}. {error}.") from None
        (unwanted if glob.startswith("!") else wanted).append(pattern)
    matches = re.compile(f"(?!{'|'.join(unwanted)})(?:{'|'.join(wanted)})").match
    return (lambda name: matches(fold(name))) if globs else bool


class ImageIds:
    """Images by their ids, which are their paths without the suffix, unless only the suffix tells two apart.

    Args:
        files: The images' paths from their folder.
    """

    def __init__(self, files: Sequence[str]) -> None:
        self.id_of = dict(zip(files, distinct_stems(files), strict=True))
        self._by_path = grouped((fold(stem(name)) for name in files), files)
        self._by_name = grouped((path.rpartition("/")[2] for path in self._by_path), self._by_path)

    def match(self, row: str) -> list[str]:
        """The files that a list's row may mean: one, unless it is missing or ambiguous.

        A row is an id or a path, with or without the suffix, and with more or fewer folders in front.
        """
        row = posixpath.normpath(row.replace("\\", "/"))
        for wanted in (row, stem(row)) if IMAGES.fits(row) else (row,):  # an id may end in a suffix too
            parts = fold(wanted).split("/")[-_MAX_DEPTH:]
            tails = [tail for start in range(len(parts)) if (tail := "/".join(parts[start:])) in self._by_path]
            longer = (path for path in self._by_name.get(parts[-1], ()) if path.endswith(fold(f"/{wanted}")))
            if files := [name for path in tails[:1] or longer for name in self._by_path[path]]:
                files = [name for name in files if _end_alike(wanted, stem(name))] or files  # letter case breaks a tie
                return [name for name in files if _end_alike(fold(row), fold(name))] or files  # and so does the suffix
        return []


def stem(name: str) -> str:
    """A file's path without its suffix."""
    return name.rpartition(".")[0]


def distinct_stems(names: Sequence[str]) -> list[str]:
    """Paths of images without their suffixes, but for those that only the suffix tells apart."""
    stems = [stem(name) if IMAGES.fits(name) else name for name in names]
    while True:
        counts = Counter(dict(zip(names, stems, strict=True)).values())
        longer = [own if counts[own] == 1 else name for name, own in zip(names, stems, strict=True)]
        if longer == stems:
            return stems
        stems = longer


def grouped(keys: Iterable[str], names: Iterable[str]) -> dict[str, list[str]]:
    """The names that share each key."""
    groups = defaultdict(list)
    for key, name in zip(keys, names, strict=True):
        groups[key].append(name)
    return dict(groups)


def identity_of(file: str | Path) -> tuple[str, int, int, int]:
    """`stoker.file_identity`, with a size of 0 for a missing file: that is reported when its sample is read."""
    try:
        return stoker.file_identity(file)
    except stoker.DataError:
        return str(file), 0, 0, 0


def _scan(folder: str | Path) -> Sequence[Any] | None:
    """None if there is no such folder."""
    try:
        return stoker.scan_folder(folder)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            return None
        raise stoker.DataError(folder, f"cannot be listed: {error.strerror}") from None


def _end_alike(first: str, second: str) -> bool:
    return first.endswith(second) or second.endswith(first)
