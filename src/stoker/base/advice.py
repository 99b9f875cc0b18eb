"""Advice about files, given once for each cause however many files and workers meet it."""

import logging
import os

log = logging.getLogger(__name__)

_told: dict[str, logging.LogRecord] = {}


def doubt(file: str | os.PathLike[str], reason: str, kind: str = "") -> None:
    """Log a warning about a file, once, for something that changes no result, such as a format that is slow to read.

    Where the result may be wrong, raise `DataError` instead.

    Args:
        file: The first file with this cause.
        reason: The cause and the remedy, as a sentence that goes on from the file's name.
        kind: Warnings of one kind are given once for each data set. By default it is `reason`.
    """
    if (kind := kind or reason) not in _told:
        others = "" if os.fspath(file) in kind else " Other files like it get no warning of their own."
        log.warning("%s: %s.%s", os.fspath(file), reason, others, extra={"once": kind})


def forget() -> None:
    """Another data set gets its own warnings."""
    _told.clear()


def _is_new(record: logging.LogRecord) -> bool:
    """A filter, since the records of worker processes pass through it again in their parent."""
    return _told.setdefault(record.__dict__["once"], record) is record


log.addFilter(_is_new)
