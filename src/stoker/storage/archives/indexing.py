"""The table of a zip or a tar file, which is made once for each version and cached.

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
import re
import shlex
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any

from stoker.base.errors import ConfigError, DataError
from stoker.storage.blob import Blob, RangeReader
from stoker.storage.cache.budget import Budget
from stoker.storage.cache.folders import Cache, load_arrays, save_arrays
from stoker.storage.table import Kind, Row, Table, arrays_of

log = logging.getLogger(__name__)

VERSION = 4
MAX_EXPANSION = 200
ALWAYS_ALLOWED_BYTES = 100_000_000

_Members = dict[str, Row | str]
"""A link is the name that it leads to."""

_COMPRESSED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\0": lzma.open,
}
_COMMANDS = {b"Rar!\x1a\x07": "unrar x", b"7z\xbc\xaf\x27\x1c": "7z x", b"\x28\xb5\x2f\xfd": "tar --zstd -xf"}
_ZIP_KINDS = {zipfile.ZIP_STORED: Kind.STORED, zipfile.ZIP_DEFLATED: Kind.DEFLATED}
_SAYS_UTF8 = 0x800
# In code page 437, anything but an accented letter within a Latin word.
_NO_ACCENT = re.compile(rb"(?<![A-Za-z])[\x80-\xa5]|[\xa6-\xff]")
_LONGEST_ZIP_HEADER = 30 + 2 * 0xFFFF
_LONGEST_PATH = 4096
_MOST_LINKS_IN_A_ROW = 40
_CHUNK = 1 << 20
_WORTH_A_BAR = 20_000_000
_FAULTS = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, ValueError, NotImplementedError)


def table_of(archive: Blob, cache: Cache) -> Table:
    def fill(folder: Path) -> None:
        with naming_damage(archive.address):
            save_arrays(folder, arrays_of(_with_links(archive, _members(archive, folder / "unpacked", cache))))

    folder = cache.folder("archives", (VERSION, cache.zip_encoding, *archive), fill)
    return Table(load_arrays(folder), [Blob.at(str(folder / "unpacked")) or archive], cache, (archive,))


@contextmanager
def naming_damage(archive: str) -> Iterator[None]:
    try:
        yield
    except (*_FAULTS, OSError) as error:
        if getattr(error, "errno", None):  # the cache's disk. Decompressors give no number
            raise
        raise DataError(archive, f"is truncated or damaged: {error}. Copy or download it again") from None


def unpacker(start: bytes) -> Callable[[Any], Any] | None:
    """What opens a compressed file that starts with these bytes."""
    return next((opener for magic, opener in _COMPRESSED.items() if start.startswith(magic)), None)


def with_progress(file: Any, size: int, title: str) -> AbstractContextManager[Any]:
    """The same file, with a progress bar if it is large and there is a terminal."""
    if size < _WORTH_A_BAR or not os.isatty(2):
        return nullcontext(file)
    from rich import console, markup, progress

    terminal = console.Console(stderr=True)
    return progress.wrap_file(file, size, description=markup.escape(title), console=terminal, transient=True)


def _members(archive: Blob, unpacked: Path, cache: Cache) -> _Members:
    """The kind of archive is told by its content: browsers unpack a `.tar.gz` and keep its name."""
    with io.BufferedReader(RangeReader(archive, 0, archive.size)) as file:
        start, name = file.peek(8), archive.address.rpartition("/")[2]
        for magic, command in _COMMANDS.items():
            if start.startswith(magic):
                raise ConfigError(
                    f"{archive.address} is a kind of archive that cannot be read in place. Unpack it with "
                    f"`{command} {shlex.quote(name if archive.is_remote else archive.address)}`, and give the folder."
                )
        unpack = unpacker(start)
        log.info("%s %s, once.", doing := "Unpacking" if unpack else "Indexing", archive.address)
        if start.startswith((b"PK\3\4", b"PK\5\6")) or (name.lower().endswith(".zip") and not unpack):
            return _zip_members(archive, file, cache.zip_encoding)
        with with_progress(file, archive.size, f"{doing} {name}") as watched:
            if not unpack:
                return _tar_members(archive, watched)
            with unpacked.open("wb") as out:
                return _tar_members(archive, unpack(watched), out, Budget(cache))


def _zip_members(archive: Blob, file: IO[bytes], encoding: str | None) -> _Members:
    members: _Members = {}
    with zipfile.ZipFile(file) as zipped:
        check_expansion(archive, sum(member.file_size for member in zipped.infolist()))
        ends = dict(itertools.pairwise(sorted({archive.size, *(member.header_offset for member in zipped.infolist())})))
        decoded = _decoded_names(archive, zipped.infolist(), encoding)
        for member in zipped.infolist():
            listed = decoded.get(member, member.filename).replace("\\", "/")  # as some Windows tools write
            start = member.header_offset
            name = _plain_name(archive, listed)
            span = min(ends.get(start, 0) - start, _LONGEST_ZIP_HEADER + member.compress_size)
            if listed.endswith("/") or stat.S_ISDIR(member.external_attr >> 16):
                members[f"{name}/"] = Row(Kind.FOLDER)
            elif member.flag_bits & 1 or member.compress_type not in _ZIP_KINDS:
                how = "is encrypted" if member.flag_bits & 1 else "is compressed in another way than Deflate"
                raise DataError(archive.address, f"its member {name} {how}. Unpack it with `7z x`, and give the folder")
            elif start < 0 or span < 30 + member.compress_size:
                raise ValueError(f"{name} does not fit in its place")
            elif stat.S_ISLNK(member.external_attr >> 16):
                with zipped.open(member) as target:
                    members[name] = posixpath.join(posixpath.dirname(name), os.fsdecode(target.read(_LONGEST_PATH)))
            else:
                members[name] = Row(_ZIP_KINDS[member.compress_type], member.file_size, start, span, member.CRC)
    return members


def _decoded_names(archive: Blob, members: list[zipfile.ZipInfo], encoding: str | None) -> dict[zipfile.ZipInfo, str]:
    """The names that do not state their encoding. One holds for all: a GBK name may be valid UTF-8 by chance."""
    unstated = (one for one in members if not one.flag_bits & _SAYS_UTF8 and one.filename == one.orig_filename)
    names = {member: member.filename.encode("cp437") for member in unstated if not member.filename.isascii()}
    with suppress(UnicodeError, LookupError):
        return {member: name.decode(encoding or "utf-8") for member, name in names.items()}
    if encoding or any(map(_NO_ACCENT.search, names.values())):
        raise ConfigError(
            f"{archive.address} has names that are not {encoding or 'UTF-8'}. Give the encoding of the computer that "
            "made it: dataset.zip_encoding=gbk for Chinese, or big5, cp932 (Japanese), cp949 (Korean), cp866 (Russian) "
            "or cp850 (Western)."
        )
    return {}  # the format's own code page 437


class _BoundedReads:
    """`tarfile` would read a header of any declared length into memory, and does not tell what it read last."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.seek, self.tell, self.last = file, file.seek, file.tell, b""

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _CHUNK:
            raise ValueError(f"a header declares {size:,} bytes")
        self.last = self._file.read(size)
        return self.last


def tar_entries(archive: Blob, stream: Any) -> Iterator[tuple[str, tarfile.TarInfo, Any]]:
    """Each member's plain name and header, with the open tar. Use it within `naming_damage`."""
    file: Any = _BoundedReads(stream)
    tar: Any = tarfile.TarFile(fileobj=file, encoding="utf-8")
    count, name = 0, ""
    with suppress(tarfile.ReadError):
        while member := tar.next():
            tar.members.clear()  # it would keep them all
            count, name, file.last = count + 1, _plain_name(archive, member.name), b""
            if member.size < 0 or member.issparse():
                raise DataError(archive.address, f"its member {name} is sparse. Unpack it, and give the folder")
            yield name, member, tar
    if file.last != bytes(tarfile.BLOCKSIZE):  # `tarfile` takes a missing or damaged header for the end
        raise ValueError(f"it breaks off after {count:,} members, at {name}")
    while rest := file.read(_CHUNK):
        check_expansion(archive, file.tell())
        if rest.strip(b"\0"):
            raise ValueError("more follows its end")


def _tar_members(
    archive: Blob, stream: IO[bytes], out: IO[bytes] | None = None, room: Budget | None = None
) -> _Members:
    members: _Members = {}
    for name, member, tar in tar_entries(archive, stream):
        start = member.offset_data
        if out:
            check_expansion(archive, tar.offset)
        if member.isdir():
            members[f"{name}/"] = Row(Kind.FOLDER)
        elif member.islnk():  # to the file as it is at this point: a later member may replace it
            members[name] = members.get(target := posixpath.normpath(member.linkname.lstrip("/")), target)
        elif member.issym():
            members[name] = posixpath.join(posixpath.dirname(name), member.linkname)
        elif member.isfile():
            if out and room:
                room.require(archive.address, (start := out.tell()) + member.size, member.size)
                shutil.copyfileobj(tar.extractfile(member), out, _CHUNK)
            members[name] = Row(Kind.PLAIN, member.size, start, member.size)
    return members


def check_expansion(archive: Blob, unpacked: int) -> None:
    if unpacked > max(MAX_EXPANSION * archive.size, ALWAYS_ALLOWED_BYTES):
        raise DataError(
            archive.address,
            f"has {archive.size:,} bytes and would unpack to {unpacked:,} or more; the limit is {MAX_EXPANSION} times "
            "its size. If you trust it, unpack it yourself",
        )


def _plain_name(archive: Blob, name: str) -> str:
    """Without a leading slash, as `tar` and `unzip` take it."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts or len(name) > _LONGEST_PATH:
        fault = "leads out of it" if ".." in parts else f"is longer than {_LONGEST_PATH} characters"
        raise DataError(archive.address, f"has a member whose name {fault}: {name[:200]!r}. Pack it again without that")
    return "/".join(parts)


def _with_links(archive: Blob, members: _Members) -> dict[str, Row]:
    """A link reads as the member that it leads to. It is never followed to anything else."""
    rows = {name: row for name, row in members.items() if isinstance(row, Row) and name.strip("/")}
    links = {name: target for name, target in members.items() if isinstance(target, str)}
    folders = {posixpath.dirname(name) for name in rows} if links else set()
    for name, target in links.items():
        for _ in range(_MOST_LINKS_IN_A_ROW):
            target = posixpath.normpath(links.get(target, target))
        if target in folders:
            raise DataError(archive.address, f"its member {name} is a link to a folder. Pack it again with `tar -ch`")
        rows[name] = rows.get(target, Row(Kind.BROKEN_LINK))
    return rows
