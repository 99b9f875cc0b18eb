"""Which tree a path leads into. Each process makes a tree when a path first needs it, and keeps it.

A path goes through an archive as through a folder: `/data/pets.zip/cat/1.jpg`. `FOLDER/*.tar` is all of a folder's
tar files as one.
"""

import logging
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import xxhash

from stoker.base.errors import DataError
from stoker.storage import archives, remote
from stoker.storage.addresses import is_url, store_of
from stoker.storage.blobs import Blob
from stoker.storage.cache import Cache, default_folder
from stoker.storage.tree import Kind, Row, Tree, index_of

log = logging.getLogger(__name__)

SHARDS = "*.tar"
ARCHIVE = re.compile(rf"{archives.SUFFIXES}(?=/|$)", re.IGNORECASE)
SHARD = re.compile(rf"[^.].*{archives.TAR_SUFFIXES}", re.IGNORECASE)

_ODD_KEY = re.compile(r"(^|/)\.{0,2}/|(^|/)\.\.?$")


class _Table:
    def __init__(self) -> None:
        self.archives: dict[str, Tree | None] = {}
        self.roots: dict[str, Tree] = {}
        """Remote folders, with all that is below them."""
        self.folders: dict[str, Tree] = {}
        """Remote folders outside any root, each with its own entries alone."""
        self.entered: set[str] = set()
        """The archives that count as folders. Any other that lies about is only a file."""
        self.cache: Cache | None = None
        self.changes = 0
        self.stores: set[str] = set()


_table = _Table()
_lock = threading.RLock()


def _unlock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock)


def begin(root: str, cache: Cache) -> None:
    """For a data set that is being opened: trust no earlier look at its files, and use its cache from now on."""
    with _lock:
        _table.cache = cache
        for trees in (_table.archives, _table.roots, _table.folders):
            for address in [address for address in trees if f"{address}/".startswith(_place(root))]:
                del trees[address]
                _table.changes += 1
        if is_url(root) and not ARCHIVE.search(root) and len(tree := _listed(root, True, cache)):
            _table.roots[root] = tree


def enter(archive: str) -> None:
    _table.entered.add(archive)


def has_any() -> bool:
    return bool(_table.archives or _table.stores)


def has_remote() -> bool:
    return bool(_table.stores)


def is_known(path: str) -> bool:
    """Whether it lies in a store or an archive that was opened here. A source may have its own means for others."""
    if is_url(path):
        return store_of(path) in _table.stores
    return any(path[: match.end()] in _table.entered for match in ARCHIVE.finditer(path))


def is_top(path: str) -> bool:
    return path in _table.roots or (path in _table.entered and _archive(path) is not None)


def find(path: str, as_folder: bool = False) -> tuple[Tree, str] | None:
    """The tree that would hold a file or a folder, and its name there. None for the local disk's own."""
    for match in ARCHIVE.finditer(path):
        is_entered = match.end() < len(path) or (as_folder and path in _table.entered)
        if is_entered and (tree := _archive(path[: match.end()])) is not None:
            return tree, path[match.end() + 1 :]
    if not is_url(path):
        return None
    for root, tree in list(_table.roots.items()):
        if path.startswith(f"{root}/") or (as_folder and path == root):
            return tree, path[len(root) + 1 :]
    folder, _, name = (path, "", "") if as_folder or path == store_of(path) else path.rpartition("/")
    with _lock:
        if folder not in _table.folders:
            _table.folders[folder] = _listed(folder, False, _cache())
        return _table.folders[folder], name


def refresh(a_file: Callable[[], str | None]) -> int:
    """Before a pass: look again at what the trees in the store of `a_file` were made from. The count of changes."""
    file = a_file() if has_any() else None
    if not file or not is_known(file):
        return 0
    place = _place(file)
    with _lock:
        for address, tree in list(_table.archives.items()):
            if tree is not None and address.startswith(place) and _origins(address) != tree.origin:
                del _table.archives[address]
                _table.changes += 1
        listed = [*_table.roots.values(), *_table.folders.values()]
        marks = [mark for tree in listed if f"{tree.address}/".startswith(place) for mark in tree.marks]
        answers = zip(marks, remote.are_unchanged(marks), strict=True)
        for url, deep in {(mark.url, mark.deep) for mark, is_unchanged in answers if not is_unchanged}:
            trees = _table.roots if deep else _table.folders
            earlier, trees[url] = trees[url], _listed(url, deep, trees[url].cache)
            _table.changes += trees[url].origin != earlier.origin
        return _table.changes


class Carried:
    """Pickled for a spawned worker, it takes the trees along, so that the worker lists nothing again."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _adopt, (vars(_table),)


def _adopt(table: dict[str, Any]) -> Carried:
    if _table.cache is None:
        vars(_table).update(table)
    return Carried()


def _place(path: str) -> str:
    return f"{store_of(path)}/" if is_url(path) else "/"


def _cache() -> Cache:
    return _table.cache or Cache(default_folder().expanduser().absolute())


def _archive(address: str) -> Tree | None:
    with suppress(KeyError):
        return _table.archives[address]
    with _lock:
        if address not in _table.archives:
            _table.stores.update([store_of(address)] if is_url(address) else [])
            if origins := _origins(address):
                tree = Tree(address, *archives.indexed(origins, _cache()), _cache(), origins)
                if not len(tree):
                    raise DataError(address, "is an archive with nothing in it")
                _table.archives[address] = tree
                enter(address)
            elif is_url(address):
                _table.archives[address] = None
        return _table.archives.get(address)


def _origins(address: str) -> list[Blob]:
    folder, _, name = address.rpartition("/")
    if name != SHARDS:
        return list(filter(None, [Blob.at(address)]))
    if is_url(folder):
        shards = sorted(entry for entry in remote.listing(folder, False) if SHARD.fullmatch(entry.name))
        return [Blob(f"{folder}/{name}", size, (version, 0)) for name, size, version in shards]
    with suppress(OSError):
        names = sorted(filter(SHARD.fullmatch, os.listdir(folder)))  # noqa: PTH208
        return [Blob.at(f"{folder}/{name}") or _missing(f"{folder}/{name}") for name in names]
    return []


def _missing(shard: str) -> Blob:
    raise DataError(shard, "is named like a shard, but is no file that can be read")


def _listed(url: str, deep: bool, cache: Cache) -> Tree:
    _table.stores.add(store_of(url))
    marks: list[remote.Mark] = []
    rows, odd = {}, []
    for name, size, version in remote.listing(url, deep, marks):
        if _ODD_KEY.search(name):
            odd.append(name)
        else:
            rows[name] = Row(Kind.FOLDER) if name.endswith("/") else Row(Kind.OBJECT, size, 0, size, version)
    if odd:
        log.warning("%d object(s) in %s are passed over, as no file could have their names: %r.", len(odd), url, odd[0])
    index = index_of(rows)
    origin = xxhash.xxh3_128_digest(index["names"].tobytes() + index["rows"].tobytes())
    return Tree(url, index, (), cache, origin, marks)
