"""Which tree a path leads into. Each process makes a tree when a path first needs it, and keeps it.

A path goes through an archive as through a folder: `/data/pets.zip/cat/1.jpg`.
"""

import os
import posixpath
import re
import threading
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from stoker.base.errors import StokerError
from stoker.storage import archives, origins, remote, s3
from stoker.storage.addresses import is_url, store_of
from stoker.storage.cache import Cache, default_folder
from stoker.storage.tree import Origin, Tree

ARCHIVE = re.compile(rf"{archives.SUFFIXES}(?=/|$)", re.IGNORECASE)

_FEWEST_FOLDERS_JOINED = 8


class _Table:
    def __init__(self) -> None:
        self.archives: dict[str, Tree | None] = {}
        self.roots: dict[str, Tree | None] = {}
        """Remote folders, with all that is below them. None until one is listed again."""
        self.folders: dict[str, Tree | None] = {}
        """Remote folders outside any root, each with its own entries alone."""
        self.entered: set[str] = set()
        """The archives that count as folders. Any other that lies about is only a file."""
        self.of_workers: set[Origin] = set()
        """What the trees that only worker processes have were made from."""
        self.cache: Cache | None = None
        self.changes = 0
        self.stores: set[str] = set()
        self.listed = Counter[str]()
        self.common: dict[str, str] = {}
        """For each store, how many `folders` were listed, and the folder that holds them all."""


_table = _Table()
_lock = threading.RLock()
_news: list[Origin] = []


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _news.clear()


os.register_at_fork(after_in_child=_after_fork)


def begin(root: str, cache: Cache) -> None:
    """For a data set that is being opened: trust no earlier look at its files, and use its cache from now on."""
    place = f"{store_of(root)}/" if is_url(root) else "/"
    with _lock:
        _table.cache = cache
        _table.listed.clear()
        _table.common.clear()
        for trees in (_table.archives, _table.roots, _table.folders):
            for address in [address for address in trees if f"{address}/".startswith(place)]:
                del trees[address]
                _table.changes += 1
        refresh()
        if is_url(root) and not ARCHIVE.search(root) and len(tree := _listed(root, True)):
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
    for root in list(_table.roots):
        if path.startswith(f"{root}/") or (as_folder and path == root):
            return _remote(_table.roots, root), path[len(root) + 1 :]
    folder, _, name = (path, "", "") if as_folder or path == store_of(path) else path.rpartition("/")
    if folder not in _table.folders and _join_folders(folder):
        return find(path, as_folder)
    return _remote(_table.folders, folder), name


def refresh() -> None:
    """Before a pass: look again at what each tree was made from."""
    with _lock:
        _news.clear()
        tables = _table.archives, _table.roots, _table.folders
        held = [(trees, address, tree) for trees in tables for address, tree in trees.items() if tree is not None]
        changed = origins.changed([*(tree.origin for _, _, tree in held), *_table.of_workers])
        for trees, address, tree in held:
            if tree.origin in changed:
                _renew(trees, address)
        _table.of_workers -= changed
        _table.changes += bool(changed)


def changes() -> int:
    """How often a tree has been dropped or renewed."""
    return _table.changes


def news() -> list[Origin]:
    """What a worker process has opened since it was last asked. Its parent must `watch` that."""
    return [_news.pop() for _ in range(len(_news))]


def watch(opened: Iterable[Origin]) -> None:
    _table.of_workers.update(opened)


class Carried:
    """Pickled for a spawned worker, it takes the trees along, so that the worker lists nothing again."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _adopt, (vars(_table),)


def _adopt(table: dict[str, Any]) -> Carried:
    if _table.cache is None:
        vars(_table).update(table)
    return Carried()


def _cache() -> Cache:
    return _table.cache or Cache(default_folder().expanduser().absolute())


def _renew(trees: dict[str, Tree | None], address: str) -> None:
    """A root is listed at once, or each worker would do it. It may be another data set's, so a fault can wait."""
    if trees is not _table.roots:
        del trees[address]
        return
    trees[address] = None
    with suppress(StokerError):
        _remote(trees, address)


def _archive(address: str) -> Tree | None:
    with suppress(KeyError):
        return _table.archives[address]
    with _lock:
        if address not in _table.archives:
            _table.stores.update([store_of(address)] if is_url(address) else [])
            if (tree := origins.archive(address, _cache())) is not None:
                _table.archives[address] = tree
                _news.append(tree.origin)
                enter(address)
            elif is_url(address):
                _table.archives[address] = None
        return _table.archives.get(address)


def _remote(trees: dict[str, Tree | None], url: str) -> Tree:
    if (tree := trees.get(url)) is None:
        with _lock:
            if (tree := trees.get(url)) is None:
                tree = trees[url] = _listed(url, trees is _table.roots)
    return tree


def _listed(url: str, deep: bool, most_pages: int | None = None) -> Tree:
    _table.stores.add(store_of(url))
    tree = origins.listed(url, deep, _cache(), most_pages)
    _news.append(tree.origin)
    return tree


def _join_folders(folder: str) -> bool:
    """A table may name a folder for each file. Each time that their count doubles, try to list them all as one.

    That gets as many requests as the folders have had, since it may take in far more than is wanted.
    """
    if not folder.startswith(s3.SCHEMES):
        return False
    store = store_of(folder)
    with _lock:
        count = _table.listed[store] = _table.listed[store] + 1
        shared = posixpath.commonprefix([_table.common.get(store, f"{folder}/"), f"{folder}/"])
        root = shared.rpartition("/")[0]
        _table.common[store] = f"{root}/"
        if count < _FEWEST_FOLDERS_JOINED or count.bit_count() > 1:
            return False
        try:
            _table.roots[root] = _listed(root, True, count)
        except (remote.DeniedError, remote.TooLongError):
            return False
        for covered in [url for url in _table.folders if f"{url}/".startswith(f"{root}/")]:
            del _table.folders[covered]
        return True
