"""Which files make each split, and their classes, in flat arrays."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

import stoker

from ..readers.errors import first_few, refuse_unless
from ..readers.files import fold
from ..readers.tables import firsts
from .stretches import Stretches


class PackedNames:
    """Paths in one `block` of bytes. In an array of strings, each would take four times the longest one's length.

    Args:
        names: The paths.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self.block = os.fsencode("\0".join(["", *names, ""]))
        self._bounds = np.flatnonzero(np.frombuffer(self.block, np.uint8) == 0)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: int) -> str:
        index = range(len(self))[index]
        return os.fsdecode(self.block[self._bounds.item(index) + 1 : self._bounds.item(index + 1)])

    def tolist(self) -> list[str]:
        return os.fsdecode(self.block).split("\0")[1:-1]


@dataclass(frozen=True)
class FileList:
    """One split's files."""

    folder: Path
    names: PackedNames
    """Each file's path from `folder`, or its absolute path, as it is spelt on disk."""
    classes: list[str]
    """The distinct labels, as text. Each may stand for several tags or values."""
    class_of: NDArray[np.int64]
    """Each sample's position in `classes`."""
    missing_labels: stoker.DataError | None = None
    fault: stoker.DataError | None = None
    """Raised if the split is asked for. A trained model needs only one split to be sound."""
    home: str = ""
    """The split's own folder, if it has one: what all `names` start with."""
    groups: NDArray[np.uint64] | None = None
    stretches: Stretches | None = None
    blocks: stoker.Blocks | None = None

    @classmethod
    def of(cls, folder: Path, names: Iterable[str], labels: Sequence[str] = (), **rest: Any) -> Self:
        """From each file's name and the name of its class."""
        rows, class_of = np.unique(firsts(labels), return_inverse=True)
        return cls(folder, PackedNames(names), [labels[row] for row in rows], class_of, **rest)

    def file(self, index: int) -> str:
        """The full path of the file that holds a sample."""
        name = self.names[index]
        return name if name[0] == "/" or "://" in name else f"{self.folder}/{name}"

    def content(self, index: int) -> str:
        """What to open for a sample's picture or video."""
        return self.file(index)

    def checksum(self, index: int) -> object:
        """What tells a sample by its content, where its file does not."""
        return None


class Catalog(NamedTuple):
    """All that a root, a table or a set of lists says about the files."""

    classes: list[str]
    """Or the names of the tags or the values."""
    splits: dict[str, FileList]


def all_classes(labels: Mapping[str, Collection[str]], origin: Path, accept: Collection[str]) -> list[str]:
    """In name order: the `labels` of train, and any of other splits that are more than another letter case of those."""
    trained = set(labels.get("train", ())) - {""}
    known = {"", *map(fold, trained)}
    others = {name for names in labels.values() for name in names if fold(name) not in known}
    if trained and others:
        reason = f"has classes with no sample to train on: {first_few(sorted(others))}. Mend their names"
        refuse_unless("spelling", accept, origin, reason)
    return sorted(trained | others)
