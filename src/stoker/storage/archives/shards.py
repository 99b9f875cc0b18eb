"""A folder of archives, which reads as if each were unpacked where it lies. `FOLDER/*.tar` names it."""

import glob
import posixpath
import re
from collections.abc import Mapping, Sequence

import numpy as np

from stoker.base.errors import DataError
from stoker.storage.archives.indexing import VERSION, table_of
from stoker.storage.blob import Blob
from stoker.storage.cache.folders import Arrays, Cache
from stoker.storage.remote import client
from stoker.storage.table import Kind, Row, Table, arrays_of
from stoker.storage.urls import is_url

NAME = "*.tar"
SUFFIX = r"\.(?:zip|tar(?:\.gz|\.bz2|\.xz|\.zst)?|tgz|tbz2?|txz)"
SHARD = re.compile(f".*{SUFFIX}", re.IGNORECASE)
NOTE = re.compile(
    r"[^.]*|.*\.(txt|md|[ct]sv|idx|index|md5|sha\d*|parquet|ya?ml)|(.*\d_stats|_?info|sizes|.*index|.*meta)\.json",
    re.IGNORECASE,
)
"""What may lie beside shards and is no sample."""

_SPLIT = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])")
_MAY_REPEAT = re.compile(r"(^|/)(\.|__MACOSX/|(readme|licen[cs]e)[^/]*$)|/$", re.IGNORECASE)
_LEFTOVERS = {
    *("__macosx", "network trash folder", "temporary items", "lost+found", "__pycache__", "_vti_cnf"),
    *("$recycle.bin", "recycler", "system volume information", "thumbs.db", "desktop.ini", "~snapshot"),
    *("@eadir", "#recycle", "#snapshot", "@tmp", "@recycle", "@recently-snapshot", "@__thumb", "@transcode"),
}


def is_visible(name: str) -> bool:
    """Whether an entry of a folder may be data: it is not hidden, nor left by a file manager or a storage box.

    Args:
        name: The name of a file or a folder.
    """
    return name[0] != "." and name.lower().rstrip("/") not in _LEFTOVERS


def wrapping(table: Table) -> str:
    """The folders that wrap everything, such as `VOCdevkit/VOC2007`. One that is named for a split wraps nothing."""
    top = ""
    while len(inside := [child for child in table.children(top) if is_visible(child[0])]) == 1:
        name, is_folder = inside[0]
        if not is_folder or _SPLIT.fullmatch(name.lower()):
            break
        top = posixpath.join(top, name)
    return top


def files_in(folder: str) -> tuple[Blob, ...]:
    """The shards in a folder or one folder down, and the lists and notes beside them. Nothing if it has no shard."""
    files: dict[str, Blob | None]
    if is_url(folder):
        listed = (item for entries, _ in client.listing(folder, True) for item in entries.items() if _is_taken(item[0]))
        files = {name: Blob(f"{folder}/{name}", size, (version, 0)) for name, (size, version) in listed}
    else:
        names = [name for pattern in ("*", "*/*") for name in glob.glob(pattern, root_dir=folder)]  # noqa: PTH207
        files = {name: Blob.at(f"{folder}/{name}") for name in names if _is_taken(name)}
    shards = [name for name in files if SHARD.fullmatch(name)]
    if broken := [name for name in shards if files[name] is None]:
        raise DataError(f"{folder}/{broken[0]}", "is named like a shard, but is no file that can be read")
    return tuple(sorted(filter(None, files.values()))) if shards else ()


def joined_table(folder: str, files: Sequence[Blob], cache: Cache) -> Table:
    """One table for `files_in(folder)`.

    Its array "mixed" names two shards that are named for different splits and fill the same folder, if there are any.
    """
    blobs = [table_of(file, cache).blobs[0] if SHARD.fullmatch(file.address) else file for file in files]
    key = VERSION, cache.zip_encoding, files
    return Table(cache.arrays("archives", key, lambda: _joined(folder, files, cache)), blobs, cache, files)


def _is_taken(name: str) -> bool:
    *folders, own = name.split("/")
    is_near = len(folders) < 2 and all(part and is_visible(part) for part in (*folders, own))
    return is_near and bool(SHARD.fullmatch(own) or NOTE.fullmatch(own) or own.lower().endswith(".json"))


def _joined(folder: str, files: Sequence[Blob], cache: Cache) -> Arrays:
    rows: dict[str, Row] = {}
    names = [file.address[len(folder) + 1 :] for file in files]
    for number, file in enumerate(files):
        home = names[number][: names[number].rfind("/") + 1]
        for name, row in table_of(file, cache).items() if SHARD.fullmatch(file.address) else ():
            name = name if name.startswith(home) else home + name
            if name in rows and not _MAY_REPEAT.search(name):
                other = files[rows[name].blob].address
                raise DataError(file.address, f"has {name}, and so has {other}. Shards must share no name")
            rows[name] = row._replace(blob=number)
    top = wrapping(Table(arrays_of(rows), (), cache))
    mixed = _mixed(rows, names, top)
    # The lists go where the data set will look for them, which is inside the wrapping.
    for number, file in enumerate(files):
        if not SHARD.fullmatch(file.address):
            name = posixpath.join(top, names[number].removeprefix(f"{top}/"))
            own = Row(Kind.PLAIN, file.size, 0, file.size, 0, number)
            if (row := rows.setdefault(name, own)).size != file.size and not _MAY_REPEAT.search(name):
                raise DataError(file.address, f"differs from {name} in {files[row.blob].address}. Keep only one")
    return {**arrays_of(rows), "mixed": np.array(mixed, str)}


def _mixed(rows: Mapping[str, Row], names: Sequence[str], top: str) -> list[str]:
    splits = [(_SPLIT.findall(name.lower()) or [None])[-1] for name in names]
    fillers: dict[str, int] = {}
    for name, row in rows.items():
        if not splits[row.blob] or (folder := posixpath.dirname(name)) == top or _MAY_REPEAT.search(name):
            continue
        if splits[other := fillers.setdefault(folder, row.blob)] != splits[row.blob]:
            return [names[other], names[row.blob]]
    return []
