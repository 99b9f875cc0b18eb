"""A folder of archives, which reads as if each were unpacked where it lies. `FOLDER/*.tar` names it."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from stoker.base.errors import DataError
from stoker.storage import archives
from stoker.storage.blobs import Blob
from stoker.storage.cache import Cache
from stoker.storage.tree import Index, Kind, Row, index_of, rows_of

NAME = "*.tar"
SHARD = re.compile(rf".*(?:{archives.TAR_SUFFIXES}|\.zip)", re.IGNORECASE)
NOTE = re.compile(
    r"[^.]*|.*\.(txt|md|[ct]sv|idx|index|md5|sha\d*|parquet|ya?ml)|(.*\d_stats|_?info|sizes|.*index|.*meta)\.json",
    re.IGNORECASE,
)
"""What may lie beside shards and is no sample."""

SPLITS = ("train", "training", "val", "valid", "validation", "test", "testing")

_VERSION = 1
_SPLIT_IN_NAME = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])")
_MAY_REPEAT = re.compile(r"(^|/)(\.|__MACOSX/|(readme|licen[cs]e)[^/]*$)|/$", re.IGNORECASE)


def is_visible(name: str) -> bool:
    return name[0] != "." and name != "__MACOSX"


def is_taken(name: str) -> bool:
    """Whether a file, by its name from the folder, is part of the tree."""
    *folders, own = name.split("/")
    is_near = len(folders) < 2 and bool(own) and all(map(is_visible, (*folders, own)))
    return is_near and bool(SHARD.fullmatch(own) or NOTE.fullmatch(own) or own.lower().endswith(".json"))


def wrapping(children: Callable[[str], Iterable[tuple[str, bool]]]) -> str:
    """The folders that wrap everything, such as `VOCdevkit/VOC2007`. One that is named for a split wraps nothing."""
    top = ""
    while len(inside := [child for child in children(top) if is_visible(child[0])]) == 1:
        name, is_folder = inside[0]
        if not is_folder or name.casefold() in SPLITS:
            break
        top = posixpath.join(top, name)
    return top


def indexed(folder: str, files: Sequence[Blob], cache: Cache) -> tuple[Index, list[Blob]]:
    """The members of all the shards among `files`, and the other files, as one tree. And the blobs that hold them."""
    places = {file: archives.unpacked(file, cache) for file in files if SHARD.fullmatch(file.address)}
    blobs = [archives.holder(file, places[file]) if file in places else file for file in files]
    index = cache.arrays("archives", (_VERSION, archives.VERSION, files), lambda: _merged(folder, files, places))
    return index, blobs


def _merged(folder: str, files: Sequence[Blob], places: Mapping[Blob, Path]) -> Index:
    rows: dict[str, Row] = {}
    names = [file.address[len(folder) + 1 :] for file in files]
    for number, file in enumerate(files):
        home = names[number][: names[number].rfind("/") + 1]
        for name, row in rows_of(archives.index_in(places[file])) if file in places else ():
            name = name if name.startswith(home) else home + name
            if name in rows and not _MAY_REPEAT.search(name):
                other = files[rows[name].blob].address
                raise DataError(file.address, f"has {name}, and so has {other}. Shards must share no name")
            rows[name] = row._replace(blob=number)
    top = wrapping(lambda top: _children(rows, top))
    mixed = _mixed(rows, names, top)
    # The lists go where the data set will look for them, which is inside the wrapping.
    for number, file in enumerate(files):
        if file not in places:
            is_inside = names[number].startswith(f"{top}/")
            name = names[number] if is_inside else posixpath.join(top, names[number])
            own = Row(Kind.PLAIN, file.size, 0, file.size, 0, number)
            if (row := rows.setdefault(name, own)).size != file.size and not _MAY_REPEAT.search(name):
                raise DataError(file.address, f"differs from {name} in {files[row.blob].address}. Keep only one")
    return index_of(rows) | {"mixed": np.array(mixed, str)}


def _children(rows: Mapping[str, Row], top: str) -> set[tuple[str, bool]]:
    prefix = f"{top}/" if top else ""
    parts = (name[len(prefix) :].partition("/") for name in rows if name.startswith(prefix))
    return {(child, bool(slash)) for child, slash, _ in parts if child}


def _mixed(rows: Mapping[str, Row], names: Sequence[str], top: str) -> list[str]:
    """Two shards that are named for different splits and fill the same folder, if there are any."""
    splits = [(_SPLIT_IN_NAME.findall(name.lower()) or [None])[-1] for name in names]
    fillers: dict[str, int] = {}
    for name, row in rows.items():
        if not splits[row.blob] or (folder := posixpath.dirname(name)) == top or _MAY_REPEAT.search(name):
            continue
        if splits[other := fillers.setdefault(folder, row.blob)] != splits[row.blob]:
            return [names[other], names[row.blob]]
    return []
