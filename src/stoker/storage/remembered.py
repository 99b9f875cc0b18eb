"""Costly results that are kept like decoded media: checked when read, within `cache.max_gb`, and cleared with them."""

from collections.abc import Callable

import numpy as np

from stoker.storage.cache import Cache, digest
from stoker.storage.decoded import Entry


def remembered(cache: Cache, key: object, compute: Callable[[], bytes]) -> bytes:
    """What `compute` returned for `key`, which is made of strings, numbers and tuples and names all that decides it."""
    entry = Entry(cache, (digest(key), 0, 0, 0), "remembered")
    if (kept := entry.read([0])) is not None:
        return kept.tobytes()
    content = compute()
    entry.write((1, len(content)), [np.frombuffer(content, np.uint8)])
    return content
