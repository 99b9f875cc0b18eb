"""The one way to a file's bytes, be it on a disk, in an archive, in a bucket or in memory.

Until an archive or a store is opened, the disk is asked first, so plain files pay nothing for the others.
"""

import io
import itertools
import mmap
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self, TypeVar
from weakref import WeakValueDictionary

import xxhash

from stoker.base.errors import DataError
from stoker.storage import member, mounts
from stoker.storage.blob import Request
from stoker.storage.member import Member
from stoker.storage.table import Kind
from stoker.storage.urls import is_url

Bytes = bytes | bytearray | memoryview
Name = TypeVar("Name", bound=str | os.PathLike[str])
Result = TypeVar("Result")

_FILES_AHEAD = 256
_MOST_BYTES_AHEAD = 1 << 28

_maps: WeakValueDictionary[tuple[object, ...], mmap.mmap] = WeakValueDictionary()


class MemoryFile(str):
    """A name for bytes in memory, which `Image.open` and `Video.open` take like a path. Errors then show the name.

    Make one with `MemoryFile.of`. Whatever keeps it keeps the bytes, and `str(file)` is the name alone.
    """

    content: bytes
    checksum: int

    @classmethod
    def of(cls, content: Bytes, name: str = "") -> Self:
        """Give bytes a name.

        Args:
            content: What the file would hold.
            name: Where it came from, such as a table and a row.
        """
        content = bytes(content)
        checksum = xxhash.xxh3_64_intdigest(content)
        file = cls(name or f"<{len(content):,} bytes with the checksum {checksum:016x}>")
        file.content, file.checksum = content, checksum
        return file


def file_name(file: str | os.PathLike[str] | Bytes) -> str:
    """What the functions here take, for a path or for a file's bytes."""
    return MemoryFile.of(file) if isinstance(file, Bytes) else os.fspath(file)


def file_identity(path: str | os.PathLike[str]) -> tuple[str, int, int, int]:
    """A file's name, size and two numbers that change when it does: the key for whatever is cached about it.

    Args:
        path: A file on the disk, in an archive or in a store. One that cannot be read raises `DataError`.
    """
    if isinstance(path, MemoryFile):
        return path, len(path.content), path.checksum, 0
    try:
        found = _member_or(os.stat, text := os.fspath(path))
    except OSError as error:
        raise _unreadable(path, error) from None
    if not isinstance(found, Member):
        # ctime too, since `cp -p` and `rsync -t` can replace a file and keep its size and mtime.
        return text, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    if not found.blob.is_remote:
        found.blob.check_unchanged()
    return found.identity


def open_bytes(path: str | os.PathLike[str]) -> BinaryIO:
    """Open a file for reading, unbuffered. It may have no `fileno`."""
    if isinstance(path, MemoryFile):
        return io.BytesIO(path.content)
    found = _member_or(io.FileIO, os.fspath(path))
    return found.open() if isinstance(found, Member) else found


def local_file(path: str | os.PathLike[str]) -> Path:
    """A real file, for a library that needs one: the file itself, or else a copy that is made once in the cache.

    Args:
        path: A file on the disk, in an archive or in a store.
    """
    try:
        return found.copy() if (found := Member.at(os.fspath(path))) else Path(path)
    except OSError as error:
        raise _unreadable(path, error) from None


def map_file(path: str | os.PathLike[str]) -> memoryview:
    """A file's bytes, memory-mapped and read-only. A compressed or remote one is first copied into the cache, once.

    Args:
        path: A file on the disk, in an archive or in a store.
    """
    found = Member.at((identity := file_identity(path))[0])
    try:
        if found and found.row.kind != Kind.DEFLATED and not found.blob.is_remote:
            found.open().close()  # for its checksum
            file, start = Path(found.blob.address), found.start()
        else:
            file, start = local_file(path), 0
        size, lead = identity[1], start % mmap.ALLOCATIONGRANULARITY
        with file.open("rb") as opened:
            if size and (memory := _maps.get(identity)) is None:
                memory = mmap.mmap(opened.fileno(), lead + size, access=mmap.ACCESS_READ, offset=start - lead)
            return memoryview(_maps.setdefault(identity, memory) if size else b"")[lead:]  # type: ignore[arg-type]
    except OSError as error:
        raise _unreadable(path, error) from None


def prefetch(paths: Iterable[str]) -> AbstractContextManager[None]:
    """Begin to fetch the remote ones among these files, side by side. Reads in any thread then find them in memory.

    Leaving the result's `with` block, or dropping the result, frees them and cancels what has not begun. Until a
    store has been opened, `paths` is not even iterated.
    """
    known = (path for path in paths if mounts.is_known(path)) if mounts.has_remote() else ()
    return _holding(_requested(known))


def read_ahead(paths: Iterable[Name]) -> Iterator[Name]:
    """Yield the same paths, for a loop that reads each. Remote files are fetched side by side meanwhile.

    Args:
        paths: The files, in the order in which they will be read.
    """
    rest = iter(paths)
    while some := list(itertools.islice(rest, _FILES_AHEAD)):
        with _holding(_requested(map(str, some))):
            yield from some


def _requested(paths: Iterable[str]) -> list[Request]:
    requests, room = [], _MOST_BYTES_AHEAD
    for path in dict.fromkeys(filter(is_url, paths)):
        with suppress(OSError):  # reported when it is read
            found = Member.at(path)
            if found and found.row.span <= min(member.MOST_READ_WHOLE, room) and found.identity not in member.copied:
                requests += found.blob.request(found.row.start, found.row.span, found.table.cache)
                room -= found.row.span
    return requests


@contextmanager
def _holding(requests: list[Request]) -> Iterator[None]:
    try:
        yield
    finally:
        requests.clear()


def _member_or(on_disk: Callable[[str], Result], path: str) -> Member | Result:
    if mounts.has_any() and (found := Member.at(path)):
        return found
    try:
        return on_disk(path)
    except OSError:
        if found := Member.at(path):
            return found
        raise


def _unreadable(path: str | os.PathLike[str], error: OSError) -> DataError:
    return DataError(path, f"cannot be read: {error.strerror}")
