"""One version of a local file or of a remote object, read by range."""

import io
import os
import stat
import weakref
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, NamedTuple

from stoker.base import activity
from stoker.base.errors import StorageError
from stoker.storage.cache.entries import CacheEntry
from stoker.storage.cache.folders import Cache
from stoker.storage.remote import client
from stoker.storage.urls import is_url

BLOCK = 1 << 22
_MOST_BLOCKS_AHEAD = 8


class Request:
    """A block that is on its way. Any thread's read finds it. It is cancelled when nobody holds it any more."""

    def __init__(self, future: Future[bytes]) -> None:
        self.future = future

    def __del__(self) -> None:
        self.future.cancel()


_requests: weakref.WeakValueDictionary[tuple[object, ...], Request] = weakref.WeakValueDictionary()


class Blob(NamedTuple):
    """A file or an object as it was when it was looked at. Once it has changed, reading it raises `StorageError`."""

    address: str
    size: int
    version: tuple[int, int]

    @classmethod
    def at(cls, address: str) -> "Blob | None":
        """What is at an absolute path or a URL now, or None if that is no file."""
        if is_url(address):
            return (found := client.status(address)) and cls(address, found[0], (found[1], 0))
        with suppress(OSError, ValueError):
            if stat.S_ISREG((status := os.stat(address)).st_mode):  # noqa: PTH116
                return cls(address, status.st_size, (status.st_mtime_ns, status.st_ctime_ns))
        return None

    @property
    def is_remote(self) -> bool:
        return self.address[0] != "/"

    def check_unchanged(self, descriptor: int | None = None) -> None:
        """For a local file, by its path or as it is open."""
        try:
            status = os.stat(self.address if descriptor is None else descriptor)  # noqa: PTH116 (hot path)
        except OSError:
            status = None
        if not status or (status.st_size, status.st_mtime_ns) != (self.size, self.version[0]):
            raise client.changed(self.address)

    def read(self, start: int, length: int, cache: Cache | None = None) -> bytes:
        """A range. A remote one comes in blocks: from requests under way, from the cache, or from the store."""
        if self.is_remote:
            return b"".join([self._block(*block, cache) for block in _blocks(start, length)])
        descriptor = self.descriptor()
        try:
            return os.pread(descriptor, length, start)
        finally:
            os.close(descriptor)

    def descriptor(self) -> int:
        """Of a local file. The caller closes it."""
        try:
            descriptor = os.open(self.address, os.O_RDONLY)
            self.check_unchanged(descriptor)
        except OSError as error:
            raise StorageError(f"{self.address} cannot be read: {error.strerror}.") from None
        except StorageError:
            os.close(descriptor)
            raise
        return descriptor

    def request(self, start: int, length: int, cache: Cache | None) -> list[Request]:
        """Begin to fetch the blocks of a remote range that the cache lacks. Hold the result until they are read."""
        requests = []
        for block in _blocks(start, length):
            if not ((entry := self._entry(*block, cache)) and entry.exists()):
                key = os.getpid(), self, *block
                request = _requests.get(key) or Request(client.pool().submit(self._fetch, *block, cache))
                requests.append(_requests.setdefault(key, request))
        return requests

    def _block(self, start: int, length: int, cache: Cache | None) -> bytes:
        if (key := (os.getpid(), self, start, length)) in _requests:
            with suppress(KeyError, CancelledError):
                return _requests[key].future.result()
        return self._fetch(start, length, cache)

    def _fetch(self, start: int, length: int, cache: Cache | None) -> bytes:
        def read() -> bytes:
            return client.read(self.address, self.version[0], start, length)

        return entry.get(read) if (entry := self._entry(start, length, cache)) else read()

    def _entry(self, start: int, length: int, cache: Cache | None) -> CacheEntry | None:
        name = self.address, start, "all" if length == self.size else length
        return CacheEntry(cache, name, (self.size, self.version)) if cache and cache.keeps_remote else None


def _blocks(start: int, length: int) -> list[tuple[int, int]]:
    return [(first, min(BLOCK, start + length - first)) for first in range(start, start + length, BLOCK)]


class RangeReader(io.RawIOBase):
    """A range of a blob, as a file. A remote one comes in blocks: more at once, the longer it is read in order."""

    _descriptor = -1  # for `close`, should opening fail

    def __init__(self, blob: Blob, start: int, size: int, cache: Cache | None = None) -> None:
        self._blob, self._start, self._size, self._cache = blob, start, size, cache
        self._position, self._block, self._blocks_in_order = 0, (-1, b""), 0
        self._descriptor = -1 if blob.is_remote else blob.descriptor()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("a seek before the start of the file")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = max(self._size - self._position, 0)
        size, parts = left if size is None or size < 0 else min(size, left), []
        while size:
            parts.append(part := self._part(size))
            self._position, size = self._position + len(part), size - len(part)
        return b"".join(parts)

    readall = read

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(view := memoryview(buffer).cast("B")))
        view[: len(content)] = content
        return len(content)

    def _part(self, most: int) -> bytes:
        if self._descriptor >= 0:
            if not (content := os.pread(self._descriptor, most, self._start + self._position)):
                raise client.changed(self._blob.address)
            return content
        first = self._position - self._position % BLOCK
        if self._block[0] != first:
            self._blocks_in_order = self._blocks_in_order + 1 if first == self._block[0] + BLOCK else 0
            start, left, ahead = self._start + first, self._size - first, min(self._blocks_in_order, _MOST_BLOCKS_AHEAD)
            self._requests = self._blob.request(start, min(left, (1 + ahead) * BLOCK), self._cache) if ahead else []
            self._block = first, self._blob.read(start, min(left, BLOCK), self._cache)
            activity.begin(activity.current().step, activity.current().index)  # a long file is progress, not a hang
        return self._block[1][self._position - first : self._position - first + most]

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor, self._requests = -1, []
        super().close()
