"""The one way to a file's bytes, be it on a disk, in an archive or in a bucket.

Until an archive or a store is opened, each function asks the disk first, so plain files pay nothing for the others.
"""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeVar

from stoker.base.errors import DataError
from stoker.storage import mapping, mounts
from stoker.storage.addresses import is_url
from stoker.storage.fetching import Requests
from stoker.storage.members import Member

Name = TypeVar("Name", bound=str | os.PathLike[str])

_FILES_AHEAD = 256


def file_identity(path: str | os.PathLike[str]) -> tuple[str, int, int, int]:
    """What a cache entry made from `path` is keyed by. It changes when the file does."""
    text = os.fspath(path)
    try:
        if member := _known_member(text):
            if member.blob.is_remote or not mapping.is_mapped(member):
                return member.identity
            # Reading the map of an archive that has since shrunk would kill the process.
            status = os.stat(member.blob.address)  # noqa: PTH116
            return text, member.row.size, status.st_mtime_ns, status.st_ctime_ns
        try:
            status = os.stat(text)  # noqa: PTH116 (called for each sample; a Path costs more than the call)
        except OSError as error:
            return _member(text, error).identity
    except OSError as error:
        raise DataError(path, f"cannot be read: {error.strerror}") from None
    # ctime too, since `cp -p` and `rsync -t` can replace a file and keep its size and mtime.
    return text, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def open_bytes(path: str | os.PathLike[str]) -> BinaryIO:
    """Unbuffered, for reading. It may have no `fileno`."""
    if member := _known_member(os.fspath(path)):
        return member.open()
    try:
        return open(path, "rb", buffering=0)  # noqa: PTH123 (hot path)
    except OSError as error:
        return _member(path, error).open()


def local_file(path: str | os.PathLike[str]) -> Path:
    """For a library that needs a real file: the file itself, or else a copy that is made once in the cache."""
    try:
        member = Member.at(os.fspath(path))
    except OSError as error:
        raise DataError(path, f"cannot be read: {error.strerror}") from None
    return member.copy() if member else Path(path)


def read_ahead(paths: Iterable[Name]) -> Iterator[Name]:
    """The same paths, for a loop that reads each. Remote files are fetched side by side meanwhile."""
    rest = iter(paths)
    while some := list(itertools.islice(rest, _FILES_AHEAD)):
        with Requests(str(path) for path in some if is_url(path)):
            yield from some


def _known_member(path: str) -> Member | None:
    return Member.at(path) if mounts.has_any() else None


def _member(path: str | os.PathLike[str], error: OSError) -> Member:
    if (member := Member.at(os.fspath(path))) is None:
        raise error
    return member
