"""Reading the files of a tree."""

import errno
import io
import os
import shutil
import struct
import threading
import zlib
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from stoker.base.errors import DataError
from stoker.storage import mounts
from stoker.storage.addresses import is_url
from stoker.storage.blobs import Blob, Span
from stoker.storage.tree import Kind, Row, Tree
from stoker.storage.unpacking import Room, with_progress

MOST_READ_WHOLE = 1 << 24
"""A larger file is read by range as it is needed, or unpacked into the cache."""

_ZIP_HEADER = struct.Struct("<4s22xHH")
_CHUNK = 1 << 20


class _Held(threading.local):
    """The remote files that were asked for ahead of this thread."""

    def __init__(self) -> None:
        self.files: dict[str, tuple[Member, Future[bytes] | None]] = {}


held = _Held()


class Member(NamedTuple):
    path: str
    tree: Tree
    number: int
    row: Row
    blob: Blob

    @classmethod
    def at(cls, path: str) -> "Member | None":
        """None if the path leads into no tree. `OSError` if it does, and the tree has no such file."""
        if early := held.files.get(path):
            return early[0]
        if path[:1] != "/" and not is_url(path):
            path = str(Path(path).absolute())
        if (found := mounts.find(path)) is None:
            return None
        tree, name = found
        if (file := tree.file(name)) is None:
            code = errno.EISDIR if tree.is_folder(name) else errno.ENOENT
            raise OSError(code, os.strerror(code), path)
        number, row = file
        if row.kind == Kind.BROKEN_LINK:
            raise OSError(errno.ENOENT, "it is a link to no file of its archive", path)
        blob = Blob(path, row.size, (row.check, 0)) if row.kind == Kind.OBJECT else tree.blobs[row.blob]
        return cls(path, tree, number, row, blob)

    @property
    def identity(self) -> tuple[str, int, int, int]:
        return self.path, self.row.size, *self.blob.version

    @property
    def lies_on_disk(self) -> bool:
        """Whether its bytes are a stretch of a local file."""
        return self.row.kind in (Kind.PLAIN, Kind.STORED) and not self.blob.is_remote

    def start(self) -> int:
        """Where its bytes begin in its blob, if it is not compressed."""
        if self.row.kind != Kind.STORED:
            return self.row.start
        with Span(self.blob, self.row.start, _ZIP_HEADER.size, self.tree.cache) as header:
            return self.row.start + self._header_size(header.read())

    def open(self) -> BinaryIO:
        is_cheap_in_parts = self.row.kind == Kind.PLAIN and not self.blob.is_remote and self.row.size > _CHUNK
        if self.row.size <= MOST_READ_WHOLE and not is_cheap_in_parts:
            return io.BytesIO(self.read())
        if self.row.kind == Kind.DEFLATED:
            return self.copy().open("rb", buffering=0)
        return cast(BinaryIO, Span(self.blob, self.start(), self.row.size, self.tree.cache))

    def read(self) -> bytes:
        """All of a file of at most `MOST_READ_WHOLE` bytes."""
        content, row = self._packed(), self.row
        if row.kind in (Kind.STORED, Kind.DEFLATED):
            start = self._header_size(content)
            if row.kind == Kind.STORED:
                content = content[start : start + row.size]
            else:
                try:
                    content = zlib.decompressobj(-15).decompress(memoryview(content)[start:], row.size + 1)
                except zlib.error:
                    raise self._damaged() from None
            if not self.tree.is_checked[self.number]:
                if (len(content), zlib.crc32(content)) != (row.size, row.check):
                    raise self._damaged()
                self.tree.is_checked[self.number] = True
        return content

    def copy(self) -> Path:
        """A real file in the cache, made once."""
        row, cache = self.row, self.tree.cache
        name = self.path.rpartition("/")[2].lstrip(".")[-60:] or "file"

        def fill(folder: Path) -> None:
            Room(self.path, cache).check(row.size, row.size)
            span = cast(BinaryIO, Span(self.blob, row.start, row.span))
            with span, with_progress(span, row.span, f"Copying {name}") as file, (folder / name).open("wb") as out:
                if row.kind in (Kind.STORED, Kind.DEFLATED):
                    file.seek(self._header_size(file.read(_ZIP_HEADER.size)))
                    self._unzip(cast(BinaryIO, file), out)
                else:
                    shutil.copyfileobj(file, out, _CHUNK)

        return cache.folder("copies", self.identity, fill) / name

    def _unzip(self, file: BinaryIO, out: BinaryIO) -> None:
        inflater, left, checksum = zlib.decompressobj(-15), self.row.size, 0
        with suppress(zlib.error):
            while left and not inflater.eof:
                packed = inflater.unconsumed_tail or file.read(_CHUNK)
                most = min(left, _CHUNK)
                content = packed[:most] if self.row.kind == Kind.STORED else inflater.decompress(packed, most)
                if not packed and not content:
                    break
                left, checksum = left - out.write(content), zlib.crc32(content, checksum)
        if left or checksum != self.row.check:
            raise self._damaged()

    def _packed(self) -> bytes:
        blob, wanted = self.blob, (self.row.start, self.row.span, self.tree.cache)
        if not blob.is_remote:
            descriptor = blob.descriptor()
            try:
                return os.pread(descriptor, self.row.span, self.row.start)
            finally:
                os.close(descriptor)
        early = held.files.get(self.path)
        return early[1].result() if early and early[1] else blob.fetch(*wanted)

    def _header_size(self, content: bytes) -> int:
        magic, name, extra = _ZIP_HEADER.unpack_from(content)
        size: int = _ZIP_HEADER.size + name + extra
        if magic != b"PK\3\4" or size + (self.row.size if self.row.kind == Kind.STORED else 0) > self.row.span:
            raise self._damaged()
        return size

    def _damaged(self) -> DataError:
        return DataError(self.path, "is damaged in its archive. Copy or download the archive again")
