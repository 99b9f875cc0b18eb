"""Re-encoded media on disk: one file for each source file and leading resize.

An entry is a header, the encoded bytes, and a table that says what lies where in them. The header vouches for the
table and for the source that it was made from. Whoever reads the bytes checks them against the table.
"""

import struct
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import xxhash
from filelock import FileLock, Timeout

from stoker.storage import budget
from stoker.storage.cache import Cache, digest
from stoker.storage.files import replacing

_HEADER = struct.Struct("<2Q")  # the stamp, and where the table starts
_too_large: dict[tuple[Path, int], int] = {}


class Entry:
    """A changed file, or a changed `recipe`, takes the place of its old entry."""

    def __init__(self, cache: Cache, identity: tuple[str, int, int, int], variant: Hashable, recipe: Hashable) -> None:
        name = digest(("encoded", identity[0], variant))
        self._cache, self._path = cache, Path(f"{cache.root}/media/{name[:2]}/{name}")
        self._seed = xxhash.xxh3_64_intdigest(repr((identity, variant, recipe)).encode())

    @contextmanager
    def opened(self) -> Iterator[tuple[BinaryIO, bytes] | None]:
        """The file and its table, or None if the entry is absent, stale or damaged."""
        try:
            file = self._path.open("rb", buffering=0)
        except OSError:
            yield None
            return
        with file:
            table = self._table(file)
            yield None if table is None else (file, table)

    def write(self, estimate: int, fill: Callable[[BinaryIO], bytes]) -> bool:
        """Keep what `fill` writes and the table that it returns, unless there is no room or another is at it."""
        room = budget.of(self._cache)
        lock = room.scratch / f".{self._path.name}.lock"
        with self._cache.writing():
            room.scratch.mkdir(parents=True, exist_ok=True)
            try:
                with FileLock(lock, blocking=False):
                    is_kept = self._write(_too_large.get((self._path, self._seed), estimate), fill, room)
            except Timeout:
                return False
            lock.unlink(missing_ok=True)  # at worst, two then do the same work
        return is_kept

    def _write(self, estimate: int, fill: Callable[[BinaryIO], bytes], room: budget.Budget) -> bool:
        reserved = max(estimate - budget.size_on_disk(self._path), 0)
        if not room.reserve(reserved):
            return False
        try:
            with replacing(self._path, room.scratch) as partial, partial.open("wb") as file:
                file.seek(_HEADER.size)
                table, start = fill(file), file.tell()
                size = start + file.write(table)
                file.seek(0)
                file.write(_HEADER.pack(xxhash.xxh3_64_intdigest(table, self._seed), start))
                if not room.reserve(size - budget.size_on_disk(self._path) - reserved):
                    raise _NoRoomError
                reserved = 0
        except _NoRoomError:
            _too_large[self._path, self._seed] = size  # so that it is not made in vain again
            return False
        finally:
            if reserved:
                room.reserve(-reserved)
        return True

    def _table(self, file: BinaryIO) -> bytes | None:
        try:
            stamp, start = _HEADER.unpack(file.read(_HEADER.size))
            file.seek(start)
            table = file.read()
        except (OSError, OverflowError, struct.error):
            return None
        return table if xxhash.xxh3_64_intdigest(table, self._seed) == stamp else None


class _NoRoomError(Exception):
    pass
