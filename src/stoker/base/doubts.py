"""Files that can be read, but perhaps not as they were meant. A run names each cause once, and the check all files."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

log = logging.getLogger(__name__)


class Doubt(NamedTuple):
    file: str
    reason: str
    kind: str


class _Watchers(threading.local):
    def __init__(self) -> None:
        self.lists: list[list[Doubt]] = []


_watchers = _Watchers()
_told: dict[str, logging.LogRecord] = {}


def doubt(file: str | os.PathLike[str], reason: str, kind: str = "") -> None:
    """Warn of `file`, unless this data set has warned of the same `kind`, which is the `reason` by default.

    `reason` goes on from the file's name, and gives the cause and the remedy. A `kind` may hold the path.
    """
    found = Doubt(os.fspath(file), reason, kind or reason)
    for watcher in _watchers.lists:
        watcher.append(found)
    if found.kind not in _told:
        others = "" if found.file in found.kind else " Other files like it get no warning of their own."
        log.warning("%s: %s.%s", found.file, reason, others, extra={"once": found.kind})


@contextmanager
def watched() -> Iterator[list[Doubt]]:
    """The doubts that this thread has meanwhile, whether or not they are told."""
    found: list[Doubt] = []
    _watchers.lists.append(found)
    try:
        yield found
    finally:
        _watchers.lists.pop()


def forget() -> None:
    """Another data set gets its own warnings."""
    _told.clear()


def _is_new(record: logging.LogRecord) -> bool:
    """A filter, since the records of worker processes pass through it again in their parent."""
    return _told.setdefault(record.__dict__["once"], record) is record


log.addFilter(_is_new)
