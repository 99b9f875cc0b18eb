"""The samples of one split, in flat arrays."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

import stoker

from ..lists import first_few

log = logging.getLogger(__name__)

_ROUNDING_S = 0.001  # people and Matroska both round times to milliseconds
_OVERSHOOT_S = 1  # annotations are often rounded up to a whole second


class Names:
    """Paths in one block of bytes. In an array of strings, each would take four times the longest one's length."""

    def __init__(self, names: Iterable[str]) -> None:
        self._hold(os.fsencode("\0".join(["", *names, ""])))

    def _hold(self, block: bytes) -> None:
        self._bytes = block
        self._bounds = np.flatnonzero(np.frombuffer(block, np.uint8) == 0)

    def select(self, rows: NDArray[np.bool_]) -> "Names":
        if rows.all():
            return self
        chosen = Names(())
        chosen._hold(b"\0" + np.frombuffer(self._bytes, np.uint8)[1:][rows.repeat(np.diff(self._bounds))].tobytes())
        return chosen

    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(self._bytes)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: int) -> str:
        if index < 0:
            index += len(self)
        return os.fsdecode(self._bytes[self._bounds.item(index) + 1 : self._bounds.item(index + 1)])

    def tolist(self) -> list[str]:
        return os.fsdecode(self._bytes).split("\0")[1:-1]


@dataclass(frozen=True)
class Stretches:
    """The part of its video that each sample shows, and the row of the `table` that says so."""

    seconds: NDArray[np.float64]
    """Start and end [N,2]."""
    table: Path
    rows: NDArray[np.int64]

    def suffix(self, index: int) -> str:
        """What follows the file's name in the sample's, as in the address of a part of a video."""
        start, end = self.seconds[index]
        return f"#t={start:.10g},{end:.10g}".removesuffix(",inf").removesuffix("#t=0")

    def frames(self, index: int, times: NDArray[np.float64]) -> NDArray[np.int64]:
        """The frames whose `times` lie from the start up to, but not at, the end."""
        start, end = self.seconds[index]
        step = times[-1] / max(len(times) - 1, 1)
        first, stop = np.searchsorted(times, self.seconds[index] - min(_ROUNDING_S, step / 4))
        length = times[-1] + step
        if first == stop or length + _OVERSHOOT_S < end < np.inf:
            reason = "which holds no frame" if first == stop else "which goes past the end"
            raise stoker.DataError(
                self.table,
                f"row {self.rows[index]} asks for {start:g} s to {f'{end:g} s' if end < np.inf else 'the end'} of a "
                f"video of {length:.6g} s, {reason}. Give seconds, and leave the end empty for all the rest",
            )
        return np.arange(first, stop)


@dataclass(frozen=True)
class Entries:
    folder: Path
    names: Names
    """Each file's path from `folder`, or its absolute path, as it is spelt on disk."""
    classes: Sequence[str]
    class_of: NDArray[np.int64]
    """Each sample's position in `classes`."""
    missing_labels: stoker.DataError | None = None
    groups: NDArray[np.uint64] | None = None
    stretches: Stretches | None = None

    @classmethod
    def labelled(cls, folder: Path, names: Sequence[str], labels: Sequence[str]) -> Self:
        positions = {label: position for position, label in enumerate(dict.fromkeys(labels))}
        return cls(folder, Names(names), list(positions), np.array([positions[label] for label in labels], np.int64))

    @classmethod
    def unlabelled(cls, folder: Path, names: Sequence[str], why: stoker.DataError) -> Self:
        return cls(folder, Names(names), [], np.zeros(0, np.int64), why)


class OtherFiles(Exception):
    """A table lists none of the root's files."""


class Layout(Protocol):
    """One way to say which files there are, and of what class."""

    @property
    def classes(self) -> list[str]: ...

    def splits(self) -> list[str]: ...

    def entries(self, split: str) -> Entries: ...


def all_classes(trained: Iterable[str], scored: Iterable[str], origin: Path) -> set[str]:
    """The classes of the train split, and those of the others that are not merely spelt in another way."""
    classes = set(trained)
    known = set(map(stoker.FileFinder.fold, classes))
    others = {name for name in scored if stoker.FileFinder.fold(name) not in known}
    if classes and others:
        log.warning(
            "%s has classes with no sample to train on: %s. Are they misspelt?", origin, first_few(sorted(others))
        )
    return classes | others
