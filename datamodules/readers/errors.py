"""Wording errors, and the faults that `dataset.accept` lets pass."""

from collections.abc import Collection, Sequence
from pathlib import Path

import stoker

OWN_FAULTS = ("spelling", "unsorted", "unused", "unwritten")
"""The names in `dataset.accept` that the data sets handle. The others are about pictures, masks and videos."""


def refuse_unless(name: str, accept: Collection[str], file: str | Path, reason: str) -> None:
    """Stop at something that is probably a mistake, unless `accept` has its `name`. `reason` ends in a remedy."""
    if name not in accept:
        raise stoker.DataError(file, f"{reason}, or set dataset.accept=[{','.join([*accept, name])}]")


def first_few(names: Sequence[str], count: int = 3) -> str:
    """The start of a list, for a message."""
    return ", ".join(names[:count]) + ", ..." * (len(names) > count)
