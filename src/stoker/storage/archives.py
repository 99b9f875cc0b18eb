"""Indexing zip and tar files, once for each version.

A compressed tar's members are unpacked into one file, end to end. No member's name is ever given to a real file.
"""

import bz2
import gzip
import io
import itertools
import logging
import lzma
import os
import posixpath
import shlex
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from stoker.base.errors import ConfigError, DataError
from stoker.storage.blobs import Blob, Span
from stoker.storage.cache import Cache
from stoker.storage.tree import Index, Kind, Row, index_of
from stoker.storage.unpacking import Room, check_expansion, with_progress

log = logging.getLogger(__name__)

TAR_SUFFIXES = r"\.(?:tar(?:\.gz|\.bz2|\.xz|\.zst)?|tgz|tbz2?|txz)"
SUFFIXES = rf"(?:{TAR_SUFFIXES}|\.(?:zip|rar|7z))"

VERSION = 3

_SMALL_ARRAY = 1 << 22
_UNPACKED = "unpacked"
_COMPRESSED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\0": lzma.open,
}
_COMMANDS = {b"Rar!\x1a\x07": "unrar x", b"7z\xbc\xaf\x27\x1c": "7z x", b"\x28\xb5\x2f\xfd": "tar --zstd -xf"}
_ZIP_KINDS = {zipfile.ZIP_STORED: Kind.STORED, zipfile.ZIP_DEFLATED: Kind.DEFLATED}
_LONGEST_ZIP_HEADER = 30 + 2 * 0xFFFF
_LONGEST_PATH = 4096
_MOST_LINKS_IN_A_ROW = 40
_CHUNK = 1 << 20
_FAULTS = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, ValueError, NotImplementedError)


def index_in(folder: Path) -> Index:
    """A map keeps its file open, and there may be thousands of shards, so small arrays are read."""
    sizes = {file: file.stat().st_size for file in folder.glob("*.npy")}
    return {file.stem: np.asarray(np.load(file, "r" if size > _SMALL_ARRAY else None)) for file, size in sizes.items()}


def holder(archive: Blob, folder: Path) -> Blob:
    """What the index in `folder` counts its places in."""
    return Blob.at(str(folder / _UNPACKED)) or archive


def unpacked(archive: Blob, cache: Cache) -> Path:
    """The folder in the cache with the archive's index, and with its members if they cannot be read in place."""

    def fill(folder: Path) -> None:
        try:
            rows = _members(archive, folder, cache)
        except (*_FAULTS, OSError) as error:
            if getattr(error, "errno", None):  # the cache's disk. Decompressors give no number
                raise
            raise DataError(archive.address, f"is truncated or damaged: {error}. Copy or download it again") from None
        for name, array in index_of(rows).items():
            np.save(folder / f"{name}.npy", array)

    return cache.folder("archives", (VERSION, *archive), fill)


def _members(archive: Blob, folder: Path, cache: Cache) -> dict[str, Row]:
    """By content: browsers unpack a `.tar.gz` and keep its name."""
    with io.BufferedReader(Span(archive)) as file:
        start = file.peek(8)
        for magic, command in _COMMANDS.items():
            if start.startswith(magic):
                name = archive.address.rpartition("/")[2] if archive.is_remote else archive.address
                raise ConfigError(
                    f"{archive.address} is a kind of archive that cannot be read in place. "
                    f"Unpack it with `{command} {shlex.quote(name)}`, and give the folder."
                )
        unpack = next((opener for magic, opener in _COMPRESSED.items() if start.startswith(magic)), None)
        doing = "Unpacking" if unpack else "Indexing"
        log.info("%s %s, once.", doing, archive.address)
        if start.startswith((b"PK\3\4", b"PK\5\6")) or (archive.address.lower().endswith(".zip") and not unpack):
            return _zip_members(archive, file)
        with (
            with_progress(file, archive.size, f"{doing} {archive.address.rpartition('/')[2]}") as watched,
            (folder / _UNPACKED).open("wb") if unpack else nullcontext() as out,
        ):
            return _tar_members(archive, unpack(watched) if unpack else watched, out, cache)


def _zip_members(archive: Blob, file: IO[bytes]) -> dict[str, Row]:
    rows, links = {}, {}
    with zipfile.ZipFile(file) as zipped:
        members = zipped.infolist()
        check_expansion(archive.address, archive.size, sum(member.file_size for member in members))
        starts = sorted({zipped.start_dir, *(member.header_offset for member in members)})
        ends = dict(itertools.pairwise(starts))
        for member in members:
            listed, start = _zip_name(member), member.header_offset
            name = _plain_name(archive, listed)
            if listed.endswith("/") or stat.S_ISDIR(member.external_attr >> 16):
                rows[f"{name}/"] = Row(Kind.FOLDER)
                continue
            if member.flag_bits & 1 or member.compress_type not in _ZIP_KINDS:
                how = "is encrypted" if member.flag_bits & 1 else "is compressed in another way than Deflate"
                raise DataError(archive.address, f"its member {name} {how}. Unpack it with `7z x`, and give the folder")
            span = min(ends.get(start, 0) - start, _LONGEST_ZIP_HEADER + member.compress_size)
            if start < 0 or span < 30 + member.compress_size:
                raise ValueError(f"{name} does not fit in its place")
            if stat.S_ISLNK(member.external_attr >> 16):
                with zipped.open(member) as target:
                    links[name] = posixpath.join(posixpath.dirname(name), os.fsdecode(target.read(_LONGEST_PATH)))
            rows[name] = Row(_ZIP_KINDS[member.compress_type], member.file_size, start, span, member.CRC)
    return _with_links(archive, rows, links)


def _zip_name(member: zipfile.ZipInfo) -> str:
    """Many tools write UTF-8 without saying so, and some on Windows write backslashes."""
    name = member.filename
    if not member.flag_bits & 0x800:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


class _Guarded:
    """`tarfile` reads a header of any declared length into memory, and cannot go back in a compressed stream."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell
        self.last = b""

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _CHUNK:
            raise ValueError(f"a header declares {size:,} bytes")
        self.last = self._file.read(size)
        return self.last


def _tar_members(archive: Blob, stream: IO[bytes], out: IO[bytes] | None, cache: Cache) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    links: dict[str, str] = {}
    room = Room(archive.address, cache) if out else None
    file: Any = _Guarded(stream)
    tar: Any = tarfile.TarFile(fileobj=file, encoding="utf-8")
    while member := tar.next():
        tar.members.clear()  # it would keep them all
        name, start = _plain_name(archive, member.name), member.offset_data
        if member.size < 0 or member.issparse():
            raise DataError(archive.address, f"its member {name} is sparse. Unpack it, and give the folder")
        if out:
            check_expansion(archive.address, archive.size, tar.offset)
        if member.islnk():  # to the file as it is at this point: a later member may replace it
            target = posixpath.normpath(member.linkname.lstrip("/"))
            if target in rows and target not in links:
                links.pop(name, None)
                rows[name] = rows[target]
            else:
                links[name] = links.get(target, target)
            continue
        links.pop(name, None)
        if member.isdir():
            rows[f"{name}/"] = Row(Kind.FOLDER)
        elif member.issym():
            links[name] = posixpath.join(posixpath.dirname(name), member.linkname)
        elif member.isfile():
            if out and room:
                room.check((start := out.tell()) + member.size, member.size)
                shutil.copyfileobj(tar.extractfile(member), out, _CHUNK)
            rows[name] = Row(Kind.PLAIN, member.size, start, member.size)
    # `tarfile` takes a missing or damaged header for the end.
    if file.last != bytes(tarfile.BLOCKSIZE):
        raise ValueError(f"it breaks off after {len(rows):,} members")
    while rest := file.read(_CHUNK):
        check_expansion(archive.address, archive.size, file.tell())
        if rest.strip(b"\0"):
            raise ValueError("more follows its end")
    return _with_links(archive, rows, links)


def _plain_name(archive: Blob, name: str) -> str:
    """Without a leading slash, as `tar` and `unzip` take it."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts or len(name) > _LONGEST_PATH:
        fault = "leads out of it" if ".." in parts else f"is longer than {_LONGEST_PATH} characters"
        raise DataError(archive.address, f"has a member whose name {fault}: {name[:200]!r}. Pack it again without that")
    return "/".join(parts)


def _with_links(archive: Blob, rows: dict[str, Row], links: dict[str, str]) -> dict[str, Row]:
    """A link reads as the member that it leads to. It is never followed to anything else."""
    for top in ("", "/"):
        rows.pop(top, None)
    folders = {posixpath.dirname(name) for name in rows} if links else set()
    for name in links:
        target = name
        for _ in range(_MOST_LINKS_IN_A_ROW):
            target = posixpath.normpath(links.get(target, target))
        if target in folders:
            raise DataError(archive.address, f"its member {name} is a link to a folder. Pack it again with `tar -ch`")
        rows[name] = rows[target] if target in rows and target not in links else Row(Kind.BROKEN_LINK)
    return rows
