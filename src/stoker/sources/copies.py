"""Finding samples whose files are equal, while reading as little as possible."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from stoker.base.errors import DataError
from stoker.sources.source import Source, name_within_file
from stoker.storage import Cache, file_identity, open_bytes

log = logging.getLogger(__name__)

_GLANCE, _CHUNK = 1 << 12, 1 << 20
_THREADS = 16  # files may be on a network
_WORTH_KEEPING = 1000


def find_copies(source: Source, cache: Cache) -> NDArray[np.int64]:
    """For each sample, the first that is the same part of an equal file, or else itself.

    Only files of equal size are opened, and only those that also agree in the middle are read whole.
    """
    originals = np.arange(len(source))
    if not source.files_to_fetch(0):
        return originals
    files = [next(iter(source.files_to_fetch(index)), "") for index in range(len(source))]
    identities = read_each(file_identity, distinct := list(dict.fromkeys(files)))
    tied = _tied({file: own and own[1] for file, own in zip(distinct, identities, strict=True)})

    def compare() -> dict[str, NDArray[Any]]:
        log.info("Comparing %d files of equal sizes, to keep equal ones on one side of the split.", len(tied))
        alike = tied
        for is_whole in (False, True):
            alike = _tied(dict(zip(alike, read_each(partial(_hash, is_whole=is_whole), list(alike)), strict=True)))
        return {"hashes": np.array([alike.get(file, 0) for file in tied], np.uint64)}

    key = [own for own in identities if own and own[0] in tied]
    hashes = cache.arrays("copies", key, compare) if len(tied) > _WORTH_KEEPING else compare() if tied else {}
    content, firsts = dict(zip(tied, hashes.get("hashes", ()), strict=True)), dict[object, int]()
    for index, file in enumerate(files):
        if content.get(file):
            originals[index] = firsts.setdefault((content[file], name_within_file(source, index, file)), index)
    return originals


def _tied(marks: dict[str, Any]) -> dict[str, Any]:
    """The files that share their mark. Empty and unreadable ones have none, and are reported when they are read."""
    counts = Counter(marks.values())
    return {file: mark for file, mark in marks.items() if mark and counts[mark] > 1}


def _hash(file: str, is_whole: bool) -> int:
    with open_bytes(file) as opened:
        state = xxhash.xxh3_64(seed=(size := opened.seek(0, 2)))
        opened.seek(0 if is_whole else max(size - _GLANCE, 0) // 2)  # headers are often alike
        for chunk in iter(partial(opened.read, _CHUNK), b"") if is_whole else [opened.read(_GLANCE)]:
            state.update(chunk)
    return state.intdigest()


def read_each(read: Callable[[Any], Any], files: Sequence[Any]) -> list[Any]:
    """What `read` gives for each, on several threads. None for one that cannot be read."""
    results: list[Any] = [None] * len(files)

    def work(first: int) -> None:
        for place in range(first, len(files), _THREADS):
            with suppress(OSError, DataError):
                results[place] = read(files[place])

    with ThreadPoolExecutor(_THREADS) as threads:
        list(threads.map(work, range(_THREADS)))
    return results
