"""One version of a file or of a remote object, read by range."""

import io
import os
import stat
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from stoker.base import activity
from stoker.base.errors import StorageError
from stoker.storage import budget, remote
from stoker.storage.addresses import is_url
from stoker.storage.cache import Cache, digest
from stoker.storage.files import replacing

_BLOCK = 1 << 22
_MOST_BLOCKS_AHEAD = 8
_SECONDS = 1 << 30


class Blob(NamedTuple):
    address: str
    size: int
    version: tuple[int, int]

    @classmethod
    def at(cls, address: str) -> "Blob | None":
        """None if it is no file."""
        if is_url(address):
            listed = remote.status(address)
            return None if listed is None else cls(address, listed.size, (listed.version, 0))
        try:
            status = Path(address).stat()
        except (OSError, ValueError):
            return None
        version = status.st_mtime_ns, status.st_ctime_ns
        return cls(address, status.st_size, version) if stat.S_ISREG(status.st_mode) else None

    @property
    def is_remote(self) -> bool:
        return self.address[0] != "/"

    def descriptor(self) -> int:
        """Of a local file. The caller closes it."""
        try:
            descriptor = os.open(self.address, os.O_RDONLY)
        except OSError as error:
            raise StorageError(f"{self.address} cannot be read: {error.strerror}.") from None
        status = os.fstat(descriptor)
        if (status.st_size, status.st_mtime_ns) != (self.size, self.version[0]):
            os.close(descriptor)
            raise remote.changed(self.address)
        return descriptor

    def fetch(self, start: int, length: int, cache: Cache | None) -> bytes:
        """From the `cache`, or else from the store. The cache then gets a copy, if it keeps them and has room."""
        if (content := self._kept(start, length, cache)) is not None:
            return content
        content = remote.read(self.address, self.version[0], start, length)
        if cache and cache.keeps_remote:
            path, room = Path(self._copy(start, length, cache)), budget.of(cache)
            with cache.writing():
                if room.reserve(8 + length - budget.size_on_disk(path)):
                    with replacing(path, room.scratch) as partial:
                        partial.write_bytes(xxhash.xxh3_64_digest(content, self.version[0]) + content)
                    os.utime(path, (0, self.version[0] % _SECONDS))
        return content

    def seems_kept(self, start: int, length: int, cache: Cache) -> bool:
        """A copy's time hints at its version, so that it need not be read before it is wanted."""
        hint = self.version[0] % _SECONDS
        try:
            return cache.keeps_remote and os.stat(self._copy(start, length, cache)).st_mtime == hint  # noqa: PTH116
        except OSError:
            return False

    def _kept(self, start: int, length: int, cache: Cache | None) -> bytes | None:
        """The cache's copy, unless it is absent, damaged or of another version."""
        if not (cache and cache.keeps_remote):
            return None
        try:
            with open(self._copy(start, length, cache), "rb", buffering=0) as file:  # noqa: PTH123 (hot path)
                checksum, content = file.read(8), file.read(length)
        except OSError:
            return None
        return content if xxhash.xxh3_64_digest(content, self.version[0]) == checksum else None

    def _copy(self, start: int, length: int, cache: Cache) -> str:
        name = digest((self.address, start, length == self.size or length))
        return f"{cache.root}/media/{name[:2]}/{name}"


class Span(io.RawIOBase):
    """A part of a blob, as a file. A remote one comes in blocks: more at once, the longer it is read in order."""

    def __init__(self, blob: Blob, start: int = 0, size: int | None = None, cache: Cache | None = None) -> None:
        self._descriptor = -1
        self._blob, self._start, self._cache = blob, start, cache
        self._size = blob.size if size is None else size
        self._position, self._block = 0, (-1, b"")
        self._ahead: dict[int, Future[bytes]] = {}
        self._in_order = 0
        if not blob.is_remote:
            self._descriptor = blob.descriptor()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("a seek before the start of the file")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = max(self._size - self._position, 0)
        size = left if size is None or size < 0 else min(size, left)
        parts = []
        while size:
            parts.append(part := self._part(size))
            self._position, size = self._position + len(part), size - len(part)
        return b"".join(parts)

    readall = read

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        content = self.read(len(view))
        view[: len(content)] = content
        return len(content)

    def _part(self, most: int) -> bytes:
        blob = self._blob
        if self._descriptor >= 0:
            if not (content := os.pread(self._descriptor, most, self._start + self._position)):
                raise remote.changed(blob.address)
            return content
        first = self._position - self._position % _BLOCK
        if self._block[0] != first:
            self._block = first, self._fetched(first)
            activity.begin(activity.current().step, activity.current().index)  # a long file is progress, not a hang
        return self._block[1][self._position - first : self._position - first + most]

    def _fetched(self, first: int) -> bytes:
        def fetch(first: int) -> bytes:
            return self._blob.fetch(self._start + first, min(_BLOCK, self._size - first), self._cache)

        self._in_order = self._in_order + 1 if first == self._block[0] + _BLOCK else 0
        earlier, request = self._ahead, self._ahead.get(first)
        coming = range(first + _BLOCK, self._size, _BLOCK)[: min(self._in_order, _MOST_BLOCKS_AHEAD)]
        self._ahead = {at: earlier.get(at) or remote.pool().submit(fetch, at) for at in coming}
        return request.result() if request else fetch(first)

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1
        super().close()
