"""The files of an archive or of a remote folder, by name, in flat arrays."""

import bisect
import enum
import mmap
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from stoker.storage.blob import Blob
from stoker.storage.cache.folders import Arrays, Cache

_WORTH_SHARING = 500  # rows. A process may have only so many maps, and a manifest may name an archive for each sample
_ROW = np.dtype([("kind", "u1"), ("size", "i8"), ("start", "i8"), ("span", "i8"), ("check", "i8"), ("blob", "i4")])


class Kind(enum.IntEnum):
    FOLDER = 0
    OBJECT = 1  # a blob of its own, whose version is its `check`
    PLAIN = 2
    STORED = 3  # in a zip, like the next: its `start` is that of a header, and its `check` is a CRC
    DEFLATED = 4
    BROKEN_LINK = 5


class Row(NamedTuple):
    """A file of `size` bytes, which `span` bytes from `start` hold, in the table's blob with the number `blob`."""

    kind: int
    size: int = 0
    start: int = 0
    span: int = 0
    check: int = 0
    blob: int = 0


def arrays_of(rows: Mapping[str, Row]) -> Arrays:
    """A table's arrays. A folder needs a row only if it is empty. Its name then ends with a slash."""
    names = sorted(map(os.fsencode, rows))
    hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, names), np.uint64, len(names))
    return {
        "hashes": np.sort(hashes),
        "hashed": hashes.argsort(),
        "names": np.frombuffer(b"".join(names), np.uint8),
        "bounds": np.cumsum([0, *map(len, names)], dtype=np.int64),
        "rows": np.fromiter((tuple(rows[os.fsdecode(name)]) for name in names), _ROW, len(names)),
    }


class Table:
    """Finds a file or a folder by its name, where "" is the top.

    Args:
        arrays: From `arrays_of`.
        blobs: What the rows' bytes lie in.
        cache: Where copies of its files go.
        origin: What it was made from: the blobs of an archive or of shards, or the pages of a listing.
    """

    def __init__(self, arrays: Arrays, blobs: Sequence[Blob], cache: Cache, origin: Sequence[Any] = ()) -> None:
        self.arrays, self.blobs, self.cache, self.origin = arrays, blobs, cache, origin
        self._names, self._bounds, self._rows = arrays["names"].data, arrays["bounds"].data, arrays["rows"]
        self._hashes, self._hashed = arrays["hashes"].data, arrays["hashed"].data
        self.is_checked = mmap.mmap(-1, len(self)) if len(self) >= _WORTH_SHARING else bytearray(len(self))
        """Set for each row once its checksum has been found right. Forked workers share that of a large table."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.arrays, self.blobs, self.cache, self.origin)

    def __len__(self) -> int:
        return len(self._rows)

    def items(self) -> Iterator[tuple[str, Row]]:
        return ((os.fsdecode(self._name(number)), Row(*row)) for number, row in enumerate(self._rows.tolist()))

    def file(self, name: str) -> tuple[int, Row] | None:
        """Its number and its row. Each sample asks, so this goes by the name's hash."""
        wanted = xxhash.xxh3_64_intdigest(encoded := os.fsencode(name))
        place = bisect.bisect_left(self._hashes, wanted)
        while place < len(self._hashes) and self._hashes[place] == wanted:
            if self._name(number := self._hashed[place]) == encoded and not name.endswith("/"):
                return number, Row._make(self._rows.item(number))
            place += 1
        return None

    def is_folder(self, name: str) -> bool:
        number = self._first_from(prefix := os.fsencode(name and f"{name}/"))
        return number < len(self) and self._name(number).startswith(prefix)

    def children(self, name: str) -> Iterator[tuple[str, bool]]:
        """Each name in a folder, and whether it is a folder."""
        number = self._first_from(prefix := os.fsencode(name and f"{name}/"))
        while number < len(self) and (full := self._name(number)).startswith(prefix):
            child, slash, _ = full[len(prefix) :].partition(b"/")
            if child:
                yield os.fsdecode(child), bool(slash)
            # "0" is the character after the slash.
            number = self._first_from(prefix + child + b"0") if child and slash else number + 1

    def _name(self, number: int) -> bytes:
        return self._names[self._bounds[number] : self._bounds[number + 1]].tobytes()

    def _first_from(self, name: bytes) -> int:
        return bisect.bisect_left(range(len(self)), name, key=self._name)
