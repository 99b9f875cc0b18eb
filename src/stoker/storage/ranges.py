"""A large file of which only parts are wanted, such as a shard."""

import io
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Self

from stoker.base.errors import DataError
from stoker.storage.access import local_file
from stoker.storage.archives import indexing
from stoker.storage.blob import BLOCK, Blob, RangeReader
from stoker.storage.cache.budget import Budget, NoRoomError
from stoker.storage.cache.folders import Cache
from stoker.storage.member import Member
from stoker.storage.urls import anchored

log = logging.getLogger(__name__)

_HEADERS_OF_A_SAMPLE = 6 << 10  # bytes: those of three members with PAX headers, and two labels
_WORTH_SKIPPING = 1 << 14


@dataclass(frozen=True)
class RangeFile:
    """A file on the disk or in a store, of which only the ranges that are read are fetched.

    Make one with `RangeFile.at`. It can be pickled. Once the file has changed, reading it stops the run.
    """

    path: str
    _blob: Blob
    _cache: Cache

    @classmethod
    def at(cls, path: str | os.PathLike[str], cache: Cache) -> Self:
        """The file as it is now.

        Args:
            path: A file or a URL. A member of an archive is first copied into the cache.
            cache: Holds copies, and with `keeps_remote` the ranges that were fetched.
        """
        path, blob = anchored(path), None
        with suppress(OSError):
            member = None if path.startswith("http") else Member.at(path)  # a listing saves a request for each file
            is_whole = member and member.blob.address == path
            blob = member.blob if member and is_whole else Blob.at(str(local_file(path)) if member else path)
        if blob is None:
            raise DataError(path, "is no file that can be read")
        return cls(path, blob, cache)

    @property
    def size(self) -> int:
        """The number of bytes."""
        return self._blob.size

    @property
    def identity(self) -> tuple[Any, ...]:
        """The key for whatever is cached about it."""
        return tuple(self._blob)

    @property
    def is_remote(self) -> bool:
        """Whether each read costs a request."""
        return self._blob.is_remote

    def read(self, start: int, length: int) -> bytes:
        """A range of bytes.

        Args:
            start: The position of the first.
            length: How many.
        """
        return self._blob.read(start, length, self._cache)

    def open(self) -> BinaryIO:
        """A file object for a library, which fetches no more than it is asked for."""
        return _Reader(self._blob, self._cache, 0, 0)  # type: ignore[return-value]

    def tar_members(self, wanted: Callable[[str], object]) -> Iterator[tuple[str, int, int, bytes | None]]:
        """The name, the start and the size of each file in this tar, and its bytes if they are wanted.

        The starts are those in `plain_tar()`. Of a remote tar, large members that are not wanted are not fetched.

        Args:
            wanted: Tells by a member's name.
        """
        # The Hugging Face Hub allows too few requests to make one for each member.
        skips = self._blob.size if self.path.startswith("hf://") else _WORTH_SKIPPING
        reader = _Reader(self._blob, self._cache, _HEADERS_OF_A_SAMPLE, skips)
        with indexing.naming_damage(self.path), reader if self.is_remote else io.BufferedReader(reader) as file:
            stream = unpack(file) if (unpack := self._unpacker()) else file
            for name, member, tar in indexing.tar_entries(self._blob, stream):
                indexing.check_expansion(self._blob, tar.offset)
                if member.isfile():  # the stream stands at its start
                    yield name, member.offset_data, member.size, stream.read(member.size) if wanted(name) else None

    def plain_tar(self, copies: bool) -> Self:
        """This tar in a form whose members can be read by range. A compressed one is unpacked into the cache, once.

        Args:
            copies: Whether to copy a remote one into the cache too, if there is room.
        """
        name, unpack = self.path.rpartition("/")[2], self._unpacker()

        def fill(folder: Path) -> None:
            (room := Budget(self._cache)).require(self.path, self.size, self.size)
            log.info("Copying %s into the cache, once.", self.path)
            with (
                indexing.naming_damage(self.path),
                indexing.with_progress(RangeReader(self._blob, 0, self.size), self.size, name) as file,
                (folder / "shard.tar").open("wb") as out,
            ):
                stream = unpack(file) if unpack else file
                while piece := stream.read(BLOCK):
                    indexing.check_expansion(self._blob, total := out.tell() + len(piece))
                    room.require(self.path, total, len(piece))
                    out.write(piece)

        with suppress(*[] if unpack else [NoRoomError]):
            if unpack or (copies and self.is_remote):
                copy = self._cache.folder("copies", self.identity, fill) / "shard.tar"
                return replace(self, _blob=Blob.at(str(copy)) or self._blob).plain_tar(False)
        return self

    def _unpacker(self) -> Callable[[Any], Any] | None:
        """By its content, unless that would cost a request for each of many plain tars."""
        is_plain = self.is_remote and self.path.lower().endswith(".tar")
        return None if is_plain else indexing.unpacker(self.read(0, min(self.size, 8)))


class _Reader(RangeReader):
    """It fetches at `least` so many bytes, and twice as many each time until a seek `skips` so many."""

    def __init__(self, blob: Blob, cache: Cache, least: int, skips: int) -> None:
        super().__init__(blob, 0, blob.size, cache if not least else None)
        self._least, self._skips, self._ahead = least, skips, least // 2

    def _part(self, most: int) -> bytes:
        if not self._blob.is_remote:
            return super()._part(most)
        (start, held), position = self._block, self._position
        if not start <= position < start + len(held):
            self._ahead = min(2 * self._ahead, BLOCK) if position - start - len(held) < self._skips else self._least
            length = min(max(most, self._ahead), self._size - position)
            start, held = self._block = position, self._blob.read(position, length, self._cache)
        return held[position - start : position - start + most]
