"""The one format of the cache's single files: decoded frames, proxies, fetched bytes and video indexes.

An entry is a header, a body and a summary. The header has the version that the entry was made for, and the summary's
checksum and place. The summary is read whole and checked. A body is read in parts, so whoever writes one puts its
checksums into the summary. Small contents need no body.
"""

import struct
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import BinaryIO

import xxhash

from stoker.storage.cache.budget import NoRoomError, budget_of
from stoker.storage.cache.folders import Cache, digest
from stoker.storage.output import replacing

HEADER = struct.Struct("<16s2Q")

_refused_sizes: dict[tuple[str, bytes], int] = {}


class CacheEntry:
    """A file in the cache. One that is damaged, or of another version, reads as absent.

    Args:
        cache: The cache.
        name: Strings, numbers and tuples that give the entry its place, such as a file's path and a size.
        version: All else that decides its content, such as the file's identity. A new version replaces the old.
        is_index: Whether it is always kept, outside `cache.max_gb`, and outlasts `task.clear=media`.
    """

    def __init__(self, cache: Cache, name: Hashable, version: Hashable, is_index: bool = False) -> None:
        self._cache, self._version, self._is_index = cache, version, is_index
        self._path = f"{cache.root}/{'indexes' if is_index else 'media'}/{_file_name(name)}"

    @property
    def _stamp(self) -> bytes:
        return xxhash.xxh3_128_digest(repr(self._version).encode())

    def exists(self) -> bool:
        """By its header alone."""
        with suppress(OSError), FileIO(self._path) as file:
            return file.read(HEADER.size).startswith(self._stamp)
        return False

    @contextmanager
    def opened(self) -> Iterator[tuple[FileIO, bytes] | None]:
        """The file and its summary, or None."""
        try:
            file = FileIO(self._path)
        except OSError:
            yield None
            return
        with file:
            yield None if (summary := self._summary(file)) is None else (file, summary)

    def get(self, compute: Callable[[], bytes]) -> bytes:
        """The bytes that are kept here. Without any, those from `compute`, which are then kept if there is room."""
        with suppress(OSError), FileIO(self._path) as file:
            if (content := self._summary(file)) is not None:
                return content
        content = compute()
        self.write(len(content), lambda _: content)
        return content

    def write(self, size: int, fill: Callable[[BinaryIO], bytes]) -> bool:
        """Keep the body that `fill` writes and the summary that it returns, which have about `size` bytes together.

        False if there is no room, or if another worker is writing this entry. `fill` is then seldom called.
        """
        path, key = Path(self._path), (self._path, self._stamp)
        estimate = _refused_sizes.get(key, HEADER.size + size)
        room = replacing(path) if self._is_index else budget_of(self._cache).replacing(path, estimate)
        # The file is not found if the cache was cleared meanwhile.
        with self._cache.writing(), suppress(BlockingIOError, FileNotFoundError, NoRoomError):
            with room as partial, partial.open("wb" if self._is_index else "r+b") as file:
                file.seek(HEADER.size)
                summary, start = fill(file), file.tell()
                file.write(summary)
                _refused_sizes[key] = file.truncate()  # so that it is not made in vain again
                file.seek(0)
                file.write(HEADER.pack(self._stamp, xxhash.xxh3_64_intdigest(summary), start))
            _refused_sizes.pop(key, None)
            return True
        return False

    def _summary(self, file: FileIO) -> bytes | None:
        with suppress(OSError, OverflowError, struct.error):
            stamp, checksum, start = HEADER.unpack(file.read(HEADER.size))
            file.seek(start)
            if stamp == self._stamp and xxhash.xxh3_64_intdigest(summary := file.read()) == checksum:
                return summary
        return None


def remembered(cache: Cache, key: object, compute: Callable[[], bytes]) -> bytes:
    """Get bytes from the cache, or compute them and keep them there. They count towards `cache.max_gb`.

    Args:
        cache: Where to keep them.
        key: Strings, numbers and tuples that name all that decides them.
        compute: Makes them, when they are not in the cache.
    """
    return CacheEntry(cache, digest(key), "remembered").get(compute)


def _file_name(name: Hashable) -> str:
    text = digest(name)
    return f"{text[:2]}/{text}"
