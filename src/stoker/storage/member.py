"""A file in an archive or a store: bytes with an identity, which lie in a range of a blob."""

import errno
import io
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from stoker.base.errors import DataError
from stoker.storage import mounts
from stoker.storage.archives.indexing import with_progress
from stoker.storage.blob import Blob, RangeReader
from stoker.storage.cache.budget import Budget
from stoker.storage.table import Kind, Row, Table
from stoker.storage.urls import is_url, refuse_secrets

MOST_READ_WHOLE = 1 << 24
"""A larger file is read by range as it is needed, or unpacked into the cache."""

copied: set[tuple[str, int, int, int]] = set()
"""The identities of the members that this process reads from a copy."""

_MOST_READ_WHOLE_FROM_A_TAR = 1 << 20  # on the local disk, where parts cost nothing more
_ZIP_HEADER = struct.Struct("<4s22xHH")
_IN_ZIP = Kind.STORED, Kind.DEFLATED


class Member(NamedTuple):
    path: str
    table: Table
    number: int
    row: Row
    blob: Blob

    @classmethod
    def at(cls, path: str) -> "Member | None":
        """None if the path leads into no archive or store. `OSError` if it does, and that has no such file."""
        if path[:1] != "/" and not is_url(path):
            refuse_secrets(path)
            path = str(Path(path).absolute())
        found = mounts.find(path)
        if not (found and (file := found[0].file(found[1]))):
            refuse_secrets(path)  # before any message names it
            if not found:
                return None
            code = errno.EISDIR if found[0].is_folder(found[1]) else errno.ENOENT
            raise OSError(code, os.strerror(code), path)
        table, (number, row) = found[0], file
        if row.kind == Kind.BROKEN_LINK:
            raise OSError(errno.ENOENT, "it is a link to no file of its archive", path)
        blob = Blob(path, row.size, (row.check, 0)) if row.kind == Kind.OBJECT else table.blobs[row.blob]
        return cls(path, table, number, row, blob)

    @property
    def identity(self) -> tuple[str, int, int, int]:
        return self.path, self.row.size, *self.blob.version

    def start(self) -> int:
        """Where its content begins in its blob."""
        if self.row.kind not in _IN_ZIP:
            return self.row.start
        header = self.blob.read(self.row.start, _ZIP_HEADER.size, self.table.cache)
        return self.row.start + self._header_size(header)

    def open(self) -> BinaryIO:
        row, is_local_tar = self.row, self.row.kind == Kind.PLAIN and not self.blob.is_remote
        if row.size <= (_MOST_READ_WHOLE_FROM_A_TAR if is_local_tar else MOST_READ_WHOLE):
            span = io.BytesIO(self.blob.read(row.start, row.span, self.table.cache))
            return io.BytesIO(b"".join(self._pieces(span))) if row.kind in _IN_ZIP else span
        if row.kind == Kind.DEFLATED:
            return self.copy().open("rb", buffering=0)
        return RangeReader(self.blob, self.start(), row.size, self.table.cache)  # type: ignore[return-value]

    def copy(self) -> Path:
        """A real file in the cache, made once."""
        row, name = self.row, self.path.rpartition("/")[2].lstrip(".")[-60:] or "file"

        def fill(folder: Path) -> None:
            Budget(self.table.cache).require(self.path, row.size, row.size)
            reader = RangeReader(self.blob, row.start, row.span)
            with reader, with_progress(reader, row.span, f"Copying {name}") as file, (folder / name).open("wb") as out:
                out.writelines(self._pieces(file))

        copied.add(self.identity)
        return self.table.cache.folder("copies", self.identity, fill) / name

    def _pieces(self, file: Any) -> Iterator[bytes]:
        """Its content, from its span. A zip's checksum is checked the first time."""
        row, left, checksum = self.row, self.row.size, 0
        checks = row.kind in _IN_ZIP and not self.table.is_checked[self.number]
        inflater = zlib.decompressobj(-15) if row.kind == Kind.DEFLATED else None
        if row.kind in _IN_ZIP:
            file.seek(self._header_size(file.read(_ZIP_HEADER.size)))
        with suppress(zlib.error):
            while most := min(left, MOST_READ_WHOLE):
                if inflater:
                    piece = inflater.decompress(inflater.unconsumed_tail or file.read(MOST_READ_WHOLE), most)
                else:
                    piece = file.read(most)
                if not piece:
                    break
                left, checksum = left - len(piece), zlib.crc32(piece, checksum) if checks else 0
                yield piece
        if left or (checks and checksum != row.check):
            raise self._damaged()
        self.table.is_checked[self.number] = True

    def _header_size(self, header: bytes) -> int:
        magic, name, extra = _ZIP_HEADER.unpack(header)
        size: int = _ZIP_HEADER.size + name + extra
        if magic != b"PK\3\4" or size + (self.row.size if self.row.kind == Kind.STORED else 0) > self.row.span:
            raise self._damaged()
        return size

    def _damaged(self) -> DataError:
        return DataError(self.path, "is damaged in its archive. Copy or download the archive again")
