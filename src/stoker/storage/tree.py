"""The files of an archive or of a remote folder, by name, in flat arrays."""

import bisect
import enum
import mmap
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from stoker.storage.blobs import Blob
from stoker.storage.cache import Cache
from stoker.storage.remote import Mark

Index = Mapping[str, NDArray[Any]]

_WORTH_SHARING = 500  # rows. A process may have only so many maps, and a table may name an archive for each sample
_ROW = np.dtype([("kind", "u1"), ("size", "i8"), ("start", "i8"), ("span", "i8"), ("check", "i8"), ("blob", "i4")])


class Kind(enum.IntEnum):
    FOLDER = 0
    OBJECT = 1
    """A blob of its own, whose version is its `check`."""
    PLAIN = 2
    STORED = 3
    """In a zip: its `start` is that of a header, and its `check` is a CRC."""
    DEFLATED = 4
    BROKEN_LINK = 5


class Row(NamedTuple):
    kind: int
    size: int = 0
    start: int = 0
    span: int = 0
    """The bytes from `start` that hold it."""
    check: int = 0
    blob: int = 0


def index_of(rows: Mapping[str, Row]) -> dict[str, NDArray[Any]]:
    """A folder needs a row only if it is empty. Its name then ends with a slash."""
    names = sorted(map(os.fsencode, rows))
    hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, names), np.uint64, len(names))
    return {
        "hashes": np.sort(hashes),
        "hashed": hashes.argsort(),
        "names": np.frombuffer(b"".join(names), np.uint8),
        "bounds": np.cumsum([0, *map(len, names)], dtype=np.int64),
        "rows": np.fromiter((tuple(rows[os.fsdecode(name)]) for name in names), _ROW, len(names)),
    }


def rows_of(index: Index) -> Iterator[tuple[str, Row]]:
    names, bounds = index["names"].tobytes(), index["bounds"].tolist()
    for number, row in enumerate(index["rows"].tolist()):
        yield os.fsdecode(names[bounds[number] : bounds[number + 1]]), Row(*row)


class Origin(NamedTuple):
    """What a tree was made from: the files of an archive or of shards, or the pages of a listing."""

    address: str
    files: tuple[Blob, ...] = ()
    pages: tuple[Mark, ...] = ()


class Tree:
    """Names start at its origin's address, and "" is the top."""

    def __init__(self, index: Index, blobs: Sequence[Blob], cache: Cache, origin: Origin) -> None:
        self.blobs, self.cache, self.origin = blobs, cache, origin
        self.mixed: list[str] = list(index.get("mixed", ()))
        """Two shards that are named for different splits and fill the same folder."""
        self._index, self._rows = index, index["rows"]
        self._names, self._bounds = index["names"].data, index["bounds"].data
        self._hashes, self._hashed = index["hashes"].data, index["hashed"].data
        self._numbers = range(len(self._rows))
        self.is_checked = mmap.mmap(-1, len(self)) if len(self) >= _WORTH_SHARING else bytearray(len(self))
        """Set for each row once its checksum has been found right. Forked workers share that of a large tree."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Tree, (dict(self._index), self.blobs, self.cache, self.origin)

    def __len__(self) -> int:
        return len(self._numbers)

    def file(self, name: str) -> tuple[int, Row] | None:
        """Its number and its row. Each sample asks, so this goes by the name's hash."""
        encoded = os.fsencode(name)
        wanted = xxhash.xxh3_64_intdigest(encoded)
        place = bisect.bisect_left(self._hashes, wanted)
        while place < len(self._hashes) and self._hashes[place] == wanted:
            if self._name(number := self._hashed[place]) == encoded:
                row = Row._make(self._rows.item(number))
                return None if row.kind == Kind.FOLDER else (number, row)
            place += 1
        return None

    def is_folder(self, name: str) -> bool:
        number = self._first_from(prefix := _prefix(name))
        return number < len(self) and self._name(number).startswith(prefix)

    def children(self, name: str) -> Iterator[tuple[str, bool]]:
        """Each name in a folder, and whether it is a folder."""
        number = self._first_from(prefix := _prefix(name))
        while number < len(self) and (full := self._name(number)).startswith(prefix):
            child, slash, _ = full[len(prefix) :].partition(b"/")
            if child:
                yield os.fsdecode(child), bool(slash)
            # "0" is the character after the slash.
            number = self._first_from(prefix + child + b"0") if child and slash else number + 1

    def _name(self, number: int) -> bytes:
        return self._names[self._bounds[number] : self._bounds[number + 1]].tobytes()

    def _first_from(self, name: bytes) -> int:
        return bisect.bisect_left(self._numbers, name, key=self._name)


def _prefix(folder: str) -> bytes:
    return os.fsencode(folder) + b"/" if folder else b""
