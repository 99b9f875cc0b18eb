"""Which table a path leads into. Each process makes a table when a path first needs it, and keeps it.

A path goes through an archive as through a folder: `/data/pets.zip/cat/1.jpg`.
"""

import os
import posixpath
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from stoker.base.errors import DataError, StokerError, StorageError
from stoker.storage.archives import shards
from stoker.storage.archives.indexing import table_of
from stoker.storage.blob import Blob
from stoker.storage.cache.folders import Cache, default_folder
from stoker.storage.remote import client, s3
from stoker.storage.table import Kind, Row, Table, arrays_of
from stoker.storage.urls import is_url, refuse_secrets, store_of

ARCHIVE = re.compile(rf"(?:{shards.SUFFIX}|\.rar|\.7z)(?=/|$)", re.IGNORECASE)

_FEWEST_FOLDERS_JOINED = 8
_NO_PATH = re.compile(r"(^|/)\.{0,2}/|(^|/)\.\.?$")


@dataclass
class _Mounts:
    """The tables by their addresses. None stands for one that is made when it is next needed."""

    archives: dict[str, Table | None] = field(default_factory=dict)
    """Those that count as folders. Any other archive that lies about is only a file."""
    roots: dict[str, Table | None] = field(default_factory=dict)
    """Remote folders, with all that is below them."""
    folders: dict[str, Table | None] = field(default_factory=dict)
    """Remote folders outside any root, each with its own entries alone."""
    stores: dict[str, list[str]] = field(default_factory=dict)
    """Each store that was opened, and the `folders` that this data set has listed in it."""
    makers: dict[str, int] = field(default_factory=dict)
    """The process that made each table."""
    cache: Cache | None = None
    changes: int = 0


_mounts = _Mounts()
_lock = threading.RLock()
os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.RLock()))


@dataclass(frozen=True)
class Snapshot:
    """The archives and stores that this process has opened. Workers that began under an unequal one are out of date.

    Pickled for a spawned worker, it takes the tables along, so that the worker lists nothing again.
    """

    changes: int = field(default_factory=lambda: _mounts.changes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _adopt, (_mounts, self.changes)


def _adopt(mounts: _Mounts, changes: int) -> Snapshot:
    if _mounts.cache is None:
        vars(_mounts).update(vars(mounts))
    return Snapshot(changes)


def refresh(inherited: bool = True) -> Snapshot:
    """Before a pass: look again at what each table was made from, and renew those that are out of date.

    A worker leaves the `inherited` tables to its parent, and looks only at those that it made itself.
    """
    with _lock:
        kinds = _mounts.archives, _mounts.roots, _mounts.folders
        held = [(tables, address, table) for tables in kinds for address, table in tables.items() if table is not None]
        held = [entry for entry in held if inherited or _mounts.makers[entry[1]] == os.getpid()]
        side_by_side = client.pool().map if has_remote() else map
        pages = [page for tables, _, table in held if tables is not _mounts.archives for page in table.origin]
        is_same = dict(zip(pages, side_by_side(client.seems_unchanged, pages), strict=True))
        unsure = [entry for entry in held if not (entry[2].origin and all(map(is_same.get, entry[2].origin)))]
        _mounts.changes += any(list(side_by_side(lambda entry: _renew(*entry), unsure)))
        return Snapshot()


def _renew(tables: dict[str, Table | None], address: str, table: Table) -> bool:
    """Whether it has changed. The table may be another data set's, so a fault waits until it is needed."""
    tables[address] = None
    with suppress(StokerError):
        if tables is _mounts.archives:
            tables[address] = table if _archive_files(address) == table.origin else None
        else:
            new = _listed(address, tables is _mounts.roots, table.cache)
            is_same = [page.checksum for page in new.origin] == [page.checksum for page in table.origin]
            tables[address] = table if is_same else new
    return tables[address] is not table


def begin(root: str, cache: Cache) -> None:
    """For a data set that is being opened: trust no earlier look at its files, and use its cache from now on."""
    place = f"{store_of(root)}/" if is_url(root) else "/"
    with _lock:
        _mounts.cache, _mounts.stores = cache, {store: [] for store in _mounts.stores}
        for tables in (_mounts.archives, _mounts.roots, _mounts.folders):
            for address in [address for address in tables if f"{address}/".startswith(place)]:
                _mounts.changes += tables.pop(address) is not None
                tables |= {address: None} if tables is _mounts.archives else {}
        refresh()
        if is_url(root) and not ARCHIVE.search(root) and (table := _listed(root, True, cache)):
            _mounts.roots[root] = table


def enter(archive: str) -> None:
    """Count an archive as a folder from now on."""
    _mounts.archives.setdefault(archive, None)


def has_any() -> bool:
    return bool(_mounts.archives or _mounts.stores)


def has_remote() -> bool:
    """Whether this process has opened any store."""
    return bool(_mounts.stores)


def is_known(path: str) -> bool:
    """Whether it lies in a store or an archive that was opened here. A source may have its own means for others."""
    if is_url(path):
        return store_of(path) in _mounts.stores
    return any(path[: match.end()] in _mounts.archives for match in ARCHIVE.finditer(path))


def is_top(path: str) -> bool:
    return path in _mounts.roots or (path in _mounts.archives and bool(_table(_mounts.archives, path)))


def find(path: str, as_folder: bool = False) -> tuple[Table, str] | None:
    """The table that would hold a file or a folder, and its name there. None for the local disk's own."""
    for match in ARCHIVE.finditer(path):
        is_entered = match.end() < len(path) or (as_folder and path in _mounts.archives)
        if is_entered and (table := _table(_mounts.archives, path[: match.end()])):
            return table, path[match.end() + 1 :]
    if not is_url(path):
        return None
    for root in list(_mounts.roots):
        if path.startswith(f"{root}/") or (as_folder and path == root):
            return _table(_mounts.roots, root), path[len(root) + 1 :]
    folder, _, name = (path, "", "") if as_folder or path == store_of(path) else path.rpartition("/")
    if folder not in _mounts.folders:
        refuse_secrets(path)
        if folder.startswith(s3.SCHEMES) and _join_folders(folder):
            return find(path, as_folder)
    return _table(_mounts.folders, folder), name


def _cache() -> Cache:
    return _mounts.cache or Cache(default_folder())


def _table(tables: dict[str, Table | None], address: str) -> Table:
    """An empty one, if there is no such archive or folder."""
    if (table := tables.get(address)) is not None:
        return table
    with _lock:
        if (table := tables.get(address)) is None:
            is_archive = tables is _mounts.archives
            table = _archive(address) if is_archive else _listed(address, tables is _mounts.roots, _cache())
            if table or is_url(address):  # the disk is cheap to ask again
                tables[address] = table
        return table


def _note(address: str) -> None:
    refuse_secrets(address)
    _mounts.makers[address] = os.getpid()
    if is_url(address):
        _mounts.stores.setdefault(store_of(address), [])


def _archive_files(address: str) -> tuple[Blob, ...]:
    folder, _, name = address.rpartition("/")
    return shards.files_in(folder) if name == shards.NAME else tuple(filter(None, [Blob.at(address)]))


def _archive(address: str) -> Table:
    _note(address)
    folder, _, name = address.rpartition("/")
    if not (files := _archive_files(address)):
        return Table(arrays_of({}), (), _cache())
    table = shards.joined_table(folder, files, _cache()) if name == shards.NAME else table_of(files[0], _cache())
    if not table:
        raise DataError(address, "is an archive with nothing in it")
    return table


def _listed(url: str, deep: bool, cache: Cache, most_pages: int | None = None) -> Table:
    _note(url)
    rows: dict[str, Row] = {}
    pages: list[client.Page] = []
    for entries, page in client.listing(url, deep):
        if len(pages) == most_pages:
            raise StorageError(f"{url} has more than {most_pages} pages.")
        pages.append(page)
        for name, (size, version) in entries.items():
            if not _NO_PATH.search(name):
                rows[name] = Row(Kind.FOLDER) if name.endswith("/") else Row(Kind.OBJECT, size, 0, size, version)
            elif deep and size:
                raise StorageError(
                    f"{url} has an object named {name!r}, which no file in a folder could be. Rename it, "
                    "or leave dataset.root out and list the URLs that you want in dataset.manifest."
                )
    return Table(arrays_of(rows), (), cache, pages)


def _join_folders(folder: str) -> bool:
    """A manifest may name a folder for each file. Each time that their count doubles, try to list them all as one.

    That gets as many requests as the folders have had, since it may take in far more than is wanted.
    """
    with _lock, suppress(StorageError):
        (listed := _mounts.stores.setdefault(store_of(folder), [])).append(f"{folder}/")
        if len(listed) >= _FEWEST_FOLDERS_JOINED and len(listed).bit_count() == 1:
            root = posixpath.commonprefix(listed).rpartition("/")[0]
            _mounts.roots[root] = _listed(root, True, _cache(), len(listed))
            for covered in [url for url in _mounts.folders if f"{url}/".startswith(f"{root}/")]:
                del _mounts.folders[covered]
            return True
    return False
