"""A `Path` that leads into archives and buckets, so that readers cannot tell them from folders."""

import errno
import fnmatch
import io
import os
import re
import stat
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PosixPath
from typing import Any, NamedTuple, Self

import xxhash

from stoker.base.errors import ConfigError
from stoker.storage import mounts
from stoker.storage.member import Member
from stoker.storage.remote.client import DeniedError
from stoker.storage.urls import anchored, is_url, refuse_secrets

_AS_PATH = re.compile(r"^/([a-zA-Z][a-zA-Z0-9+]+):(/|$)")


class FolderEntry(NamedTuple):
    """What readers use of an `os.DirEntry`."""

    name: str
    is_folder: bool

    def is_dir(self) -> bool:
        return self.is_folder

    def is_file(self) -> bool:
        return not self.is_folder

    def is_symlink(self) -> bool:
        return False


def scan_folder(folder: str | os.PathLike[str]) -> list[os.DirEntry[str]] | list[FolderEntry]:
    """List a folder as `os.scandir` does. Its entries have `name`, `is_dir`, `is_file` and `is_symlink`.

    Args:
        folder: A folder on the disk, in an archive or in a store.
    """
    text = os.fspath(folder)
    try:
        with os.scandir(text) as entries:
            return list(entries)
    except OSError:
        refuse_secrets(text)
        if not (is_url(text) or mounts.ARCHIVE.search(text)):
            raise
    try:
        found = mounts.find(anchored(text), as_folder=True)
    except DeniedError as error:  # a folder near the root, which may be somebody else's
        raise OSError(errno.EACCES, str(error), text) from None
    if found is None or not found[0].is_folder(found[1]):
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), text)
    return [FolderEntry(*child) for child in found[0].children(found[1])]


class StoredPath(PosixPath):
    """Read-only. `s3://bucket/key` has the parts of `/s3:/bucket/key`, so that it is absolute."""

    def __str__(self) -> str:
        text = super().__str__()
        return _AS_PATH.sub(r"\1://", text) if len(self.parts) > 2 else text

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.parts, mounts.Snapshot())

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        text, mode, size = str(self), stat.S_IFDIR | 0o555, 0
        # A file first, or each remote one would cost a listing of its own.
        try:
            member = None if mounts.is_top(text) else Member.at(text)
        except (FileNotFoundError, IsADirectoryError, DeniedError):
            member = None
        if member:
            mode, size = stat.S_IFREG | 0o444, member.row.size
        elif (found := mounts.find(text, as_folder=True)) is None:
            return super().stat(follow_symlinks=follow_symlinks)
        elif not found[0].is_folder(found[1]):
            raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), text)
        return os.stat_result((mode, xxhash.xxh3_64_intdigest(os.fsencode(text)), -1, 1, 0, 0, size, 0, 0, 0))

    def open(self, mode: str = "r", buffering: int = -1, *arguments: Any, **options: Any) -> Any:
        if (member := Member.at(str(self))) is None:
            return super().open(mode, buffering, *arguments, **options)
        if set(mode) - set("rbt"):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(self))
        file: Any = member.open()
        file = io.BufferedReader(file) if isinstance(file, io.RawIOBase) else file
        return file if "b" in mode else io.TextIOWrapper(file, *arguments, **options)

    def iterdir(self) -> Generator[Self, None, None]:
        return (self / entry.name for entry in scan_folder(self))

    def glob(self, pattern: str, **_: Any) -> Generator[Self, None, None]:
        found: Iterable[Self] = [self]
        for part in PosixPath(pattern).parts:  # two `**` reach a file in several ways, and it must come once
            found = dict.fromkeys(path for folder in found for path in folder._matching(part))
        return (path for path in found if not str(pattern).endswith("/") or path.is_dir())

    def _matching(self, part: str) -> Iterator[Self]:
        with suppress(OSError):
            entries = scan_folder(self)
            if part != "**":
                yield from (self / entry.name for entry in entries if fnmatch.fnmatchcase(entry.name, part))
                return
            yield self
            yield from (path for entry in entries if entry.is_dir() for path in (self / entry.name)._matching(part))

    def rglob(self, pattern: str, **_: Any) -> Generator[Self, None, None]:
        return self.glob(f"**/{pattern}")

    def resolve(self, strict: bool = False) -> Self:
        return type(self)(os.path.normpath(Path(*self.parts))) if is_url(self) else super().resolve(strict)


def _unpickled(parts: tuple[str, ...], _: mounts.Snapshot) -> StoredPath:
    return StoredPath(*parts)


def as_path(name: str | os.PathLike[str], start: Path | None = None) -> Path:
    """Make a `Path` that can be read and listed, even if it is a URL or leads into an archive.

    Args:
        name: A path or a URL. A URL with a password, a token or a query is refused.
        start: The folder that a relative `name` starts from.
    """
    refuse_secrets(text := os.fspath(name).removeprefix("file://"))
    if re.search(r"::\w+://", text):
        raise ConfigError(f"{text} is a chain of URLs. Give one, which may lead into an archive: s3://bucket/a.zip/b.")
    if is_url(text):
        path: Path = StoredPath(f"/{text}")
    else:
        path = Path(text) if start is None else start / text
    if not isinstance(path, StoredPath):
        if not mounts.ARCHIVE.search(str(path)) or _is_on_disk(path):
            return path
        path = StoredPath(path.absolute())
    path = path.resolve() if ".." in path.parts else path
    if mounts.ARCHIVE.search(path.name):
        mounts.enter(str(path))
    return path


def known_path(file: str) -> Path:
    """For what a source calls its file, which opens no archive and no store of itself."""
    return as_path(file) if mounts.is_known(file) else Path(file)


def _is_on_disk(path: Path) -> bool:
    """A folder may be named like the archive that it came from. `Path` would fail on a name that is too long."""
    return os.path.isdir(path) or (not mounts.ARCHIVE.search(path.name) and os.path.isfile(path))  # noqa: PTH112, PTH113
