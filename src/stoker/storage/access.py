"""The one way to a file's bytes, be it on a disk, in an archive or in a bucket.

Each function asks the disk first, so plain files pay nothing for the others.
"""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeVar

from stoker.base.errors import DataError
from stoker.storage.addresses import is_url
from stoker.storage.members import Member, fetching

Name = TypeVar("Name", bound=str | os.PathLike[str])

_FILES_AHEAD = 256


def file_identity(path: str | os.PathLike[str]) -> tuple[str, int, int, int]:
    """What a cache entry made from `path` is keyed by. It changes when the file does."""
    try:
        try:
            status = os.stat(path)  # noqa: PTH116 (called for each sample; a Path costs more than the call)
        except OSError as error:
            return _member(path, error).identity
    except OSError as error:
        raise DataError(path, f"cannot be read: {error.strerror}") from None
    # ctime too, since `cp -p` and `rsync -t` can replace a file and keep its size and mtime.
    return os.fspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def open_bytes(path: str | os.PathLike[str]) -> BinaryIO:
    """Unbuffered, for reading. It may have no `fileno`."""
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
        with fetching(str(path) for path in some if is_url(path)):
            yield from some


def _member(path: str | os.PathLike[str], error: OSError) -> Member:
    text = os.fspath(path)
    if (member := Member.at(text if text[:1] == "/" or is_url(text) else str(Path(text).absolute()))) is None:
        raise error
    return member
