"""What both kinds of shard have in common: an index of their samples, which is made once and cached."""

import json
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

import stoker

from ..readers.errors import first_few
from ..readers.files import FileKind

log = logging.getLogger(__name__)

Wanted = Mapping[str, Sequence[str]]
"""For each column's key, the titles that it may have. The first that a shard has is read."""

_VERSION = 1


class Listing(NamedTuple):
    """What reading through a shard finds."""

    names: list[str]
    cells: dict[str, list[Any]]
    """For each wanted key, a value for each sample, or None."""
    titles: list[str]
    """All the columns that there are, for messages."""
    classes: list[str]
    """The names of the label's numbers, if the shard has them."""
    arrays: dict[str, NDArray[Any]]
    """`counts` and `bytes` of each block, and whatever else it takes to read a block."""


class Shard(ABC):
    """A file of samples, which lie in blocks.

    Args:
        file: The file.
        name: Its path from the root.
        kind: What its samples show.
        wanted: The columns to index. `path` is that of the picture or the video.
        cache: Keeps the index.
    """

    def __init__(self, file: stoker.RangeFile, name: str, kind: FileKind, wanted: Wanted, cache: stoker.Cache) -> None:
        self.file, self.name, self._kind, self.wanted = file, name, kind, wanted
        self.arrays = cache.arrays("shards", (_VERSION, file.identity, kind, list(wanted.items())), self._index)
        self._titles, self.classes, self._texts = json.loads(self.arrays.pop("about").tobytes())
        self.checksum = xxhash.xxh3_64_intdigest(self.arrays["bytes"].tobytes(), len(self))

    def __len__(self) -> int:
        return int(self.arrays["codes"].shape[1])

    @abstractmethod
    def _list(self) -> Listing: ...

    @abstractmethod
    def read_block(self, number: int) -> Iterable[bytes]:
        """The pictures or videos in a block. One that is missing is empty."""

    def read_alone(self, row: int) -> bytes | None:
        """One picture or video, if that is cheap to read without its block."""
        return None

    def names(self) -> str:
        """Each sample's name within the shard. A zero character parts them."""
        return os.fsdecode(self.arrays["names"].tobytes())

    def column(self, key: str, convert: Callable[[Self, str], str] = lambda _, text: text) -> NDArray[Any]:
        """Each sample's text in a column, or "". Each distinct text is converted once."""
        codes: NDArray[np.int32] = self.arrays["codes"][list(self._texts).index(key)]
        return np.array([convert(self, text) for text in self._texts[key]], object)[codes]

    def has(self, key: str) -> bool:
        """Whether any sample has a value in a column."""
        return any(self._texts[key])

    def lacking(self, key: str) -> str:
        """What to say if it has none."""
        wanted, found = " or ".join(map(repr, self.wanted[key])), first_few(self._titles, 12)
        return f"has no values in a column {wanted}; it has {found}. dataset.columns.{key.split()[0]} names another"

    def _index(self) -> dict[str, NDArray[Any]]:
        log.info("Indexing %s, once.", self.file.path)
        listing = self._list()
        distinct: dict[str, dict[str, int]] = {key: {} for key in listing.cells}
        codes = [
            [own.setdefault(text, len(own)) for text in map(_text, listing.cells[key])] for key, own in distinct.items()
        ]
        about = json.dumps([listing.titles, listing.classes, {key: list(own) for key, own in distinct.items()}])
        return listing.arrays | {
            "names": np.frombuffer(os.fsencode("\0".join(listing.names)), np.uint8),
            "codes": np.array(codes, np.int32),
            "about": np.frombuffer(about.encode(), np.uint8),
        }


def _text(value: Any) -> str:
    """As a table would have it. A list has a bar before and after each item."""
    if isinstance(value, list):
        return "|".join(["", *map(_text, value), ""])
    text = value.decode("utf-8-sig", "replace") if isinstance(value, bytes) else "" if value is None else str(value)
    return text.strip()
