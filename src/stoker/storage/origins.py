"""Making trees from archives and listings, and telling whether what they were made from has changed since."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from stoker.base.errors import DataError, StokerError
from stoker.storage import archives, remote, shards
from stoker.storage.addresses import is_url
from stoker.storage.blobs import Blob
from stoker.storage.cache import Cache
from stoker.storage.tree import Kind, Origin, Row, Tree, index_of

log = logging.getLogger(__name__)

_ODD_KEY = re.compile(r"(^|/)\.{0,2}/|(^|/)\.\.?$")


def archive(address: str, cache: Cache) -> Tree | None:
    """None if there is no such file."""
    if not (files := _files(address)):
        return None
    folder, _, name = address.rpartition("/")
    if name == shards.NAME:
        index, blobs = shards.indexed(folder, files, cache)
    else:
        place = archives.unpacked(files[0], cache)
        index, blobs = archives.index_in(place), [archives.holder(files[0], place)]
    if not len(tree := Tree(index, blobs, cache, Origin(address, files))):
        raise DataError(address, "is an archive with nothing in it")
    return tree


def listed(url: str, deep: bool, cache: Cache, most_pages: int | None = None) -> Tree:
    marks: list[remote.Mark] = []
    rows, odd = {}, []
    for name, size, version in remote.listing(url, deep, marks, most_pages):
        if _ODD_KEY.search(name):
            odd.append(name)
        else:
            rows[name] = Row(Kind.FOLDER) if name.endswith("/") else Row(Kind.OBJECT, size, 0, size, version)
    if odd:
        log.warning("%d object(s) in %s are passed over, as no file could have their names: %r.", len(odd), url, odd[0])
    return Tree(index_of(rows), (), cache, Origin(url, pages=tuple(marks)))


def changed(origins: Iterable[Origin]) -> set[Origin]:
    """Those that are not as they were, or cannot be looked at. Stores are asked side by side."""
    checks = [(origin, page) for origin in set(origins) for page in origin.pages or [None]]
    run = remote.pool().map if any(is_url(origin.address) for origin, _ in checks) else map
    answers = zip(checks, run(_is_unchanged, checks), strict=True)
    return {origin for (origin, _), is_unchanged in answers if not is_unchanged}


def _is_unchanged(check: tuple[Origin, remote.Mark | None]) -> bool:
    origin, page = check
    with suppress(StokerError):
        return remote.is_unchanged(page) if page else _files(origin.address) == origin.files
    return False


def _files(address: str) -> tuple[Blob, ...]:
    folder, _, name = address.rpartition("/")
    if name != shards.NAME:
        return tuple(filter(None, [Blob.at(address)]))
    if is_url(folder):
        entries = sorted(entry for entry in remote.listing(folder, True) if shards.is_taken(entry.name))
        files = [Blob(f"{folder}/{name}", size, (version, 0)) for name, size, version in entries]
    else:
        files = sorted(_on_disk(folder, ""))
    return tuple(files) if any(shards.SHARD.fullmatch(file.address) for file in files) else ()


def _on_disk(folder: str, prefix: str) -> Iterator[Blob]:
    with suppress(OSError), os.scandir(f"{folder}/{prefix}") as entries:
        for entry in entries:
            name = prefix + entry.name
            if entry.is_dir():
                yield from () if prefix else _on_disk(folder, f"{name}/")
            elif shards.is_taken(name):
                if file := Blob.at(f"{folder}/{name}"):
                    yield file
                elif shards.SHARD.fullmatch(name):
                    raise DataError(f"{folder}/{name}", "is named like a shard, but is no file that can be read")
