"""Sources: one split of a data set, as numbered samples. They hold no state that changes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import xxhash
from numpy.typing import NDArray

from stoker.base.errors import DataError
from stoker.base.info import Info
from stoker.pipeline.sample import Sample
from stoker.storage import Blocks, digest, known_path, open_bytes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CHECKSUM_BYTES = 1 << 16


class Source(ABC):
    """One split of a data set, read sample by sample. Define `__len__` and `__getitem__`; the rest is optional.

    Threads share it and spawned workers get a pickled copy, so keep indexes in flat arrays and open files
    on first use. Raise `DataError` for whatever is wrong with the data.
    """

    draws: bool = True
    """Unset it if reading never uses torch's, NumPy's or Python's global generator, to save seeding them."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Mapping[str, Any]:
        """Read one sample: a dict of numbers, NumPy arrays, and undecoded `Image`, `Video`, `Mask` and `Boxes`.

        Steps never change the arrays that it returns.

        Args:
            index: The sample's position.
        """

    def name(self, index: int) -> str:
        """What messages and predictions call a sample: its id, or its path below the root.

        Args:
            index: The sample's position.
        """
        return str(index)

    def file(self, index: int) -> str | None:
        """The full path of the file that a sample comes from. With its name, this identifies the sample.

        Args:
            index: The sample's position.
        """
        return None

    def files_to_fetch(self, index: int) -> Sequence[str]:
        """The files that reading a sample opens. Remote ones are fetched for a whole batch at once.

        Args:
            index: The sample's position.
        """
        return [file] if (file := self.file(index)) else []

    def checksum(self, index: int) -> object:
        """Strings, numbers or bytes that tell a sample by its content, so that a trained one is known once it moves.

        By default they come from its file. They are None if all samples share one file, or if it cannot be read.

        Args:
            index: The sample's position.
        """
        if (file := str(self.file(index) or "")) and (len(self) == 1 or self.file(0) != self.file(len(self) - 1)):
            with suppress(OSError, DataError), open_bytes(file) as opened:
                opened.seek(max((size := opened.seek(0, 2)) - _CHECKSUM_BYTES, 0) // 2)  # headers are often alike
                return size, xxhash.xxh3_64_intdigest(opened.read(_CHECKSUM_BYTES)), name_within_file(self, index, file)
        return None

    def lengths(self) -> NDArray[np.integer[Any]] | None:
        """Each sample's length, for `loader.order=by_length`."""
        return None

    def groups(self) -> NDArray[Any] | None:
        """Each sample's group, such as its patient or speaker. A group must not be in train and in another split."""
        return None

    def classes(self) -> NDArray[np.integer[Any]] | None:
        """Each sample's class, for `loader.order=balanced`, and so that `val_fraction` takes its share of each."""
        return None

    def blocks(self) -> Blocks | None:
        """The blocks that the samples are stored in, if a sample is slow to read alone. It is called for each batch."""
        return None

    def fingerprint(self) -> object:
        """Strings, numbers and bytes that change with the data, but not when it is copied or moved.

        By default the samples' names and their files' sizes. With neither, only their number counts, so define it.
        """
        files = dict.fromkeys(filter(None, map(self.file, range(len(self)))))
        sizes = [path.stat().st_size for path in map(known_path, files) if path.is_file()]
        return [self.name(index) for index in range(len(self))], sizes

    def check_unchanged(self) -> None:  # noqa: B027 (optional)
        """Raise `DataError` if the files are no longer those that were indexed. It is called before each pass."""

    def preview(self, sample: Sample, info: Info, panel: Callable[[str, float, float], "Axes"]) -> None:  # noqa: B027
        """Draw for `task=preview` what is not an image, a video, a mask or boxes.

        Args:
            sample: A copy of one row after any step, so keys may be missing. Media that you add to it are drawn too.
            info: The data set's facts, such as its classes.
            panel: `panel(title, width, height)` gives Matplotlib axes of that size in inches.
        """

    def advice(self) -> Sequence[str]:
        """What makes these files slow to read, each cause with its remedy. `task=bench` prints it."""
        return ()


class ColumnSource(Source):
    """A split of small records, which is read a batch at a time. Define `__len__` and `gather`."""

    @abstractmethod
    def gather(self, indices: NDArray[np.int64]) -> Mapping[str, Any]:
        """Read a batch: for each key an array, or a new tensor, with one row for each sample.

        Args:
            indices: The samples' positions.
        """

    def __getitem__(self, index: int) -> Mapping[str, Any]:
        return {key: column[0] for key, column in self.gather(np.array([index], np.int64)).items()}


class Subset(Source):
    """Some samples of another source."""

    def __init__(self, whole: Source, indices: NDArray[np.int64]) -> None:
        self.whole = whole
        self.indices = indices
        self.draws = whole.draws
        self._blocks = (blocks := whole.blocks()) and replace(blocks, of_sample=blocks.of_sample[indices])

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Mapping[str, Any]:
        return self.whole[int(self.indices[index])]

    def name(self, index: int) -> str:
        return self.whole.name(int(self.indices[index]))

    def file(self, index: int) -> str | None:
        return self.whole.file(int(self.indices[index]))

    def files_to_fetch(self, index: int) -> Sequence[str]:
        return self.whole.files_to_fetch(int(self.indices[index]))

    def lengths(self) -> NDArray[np.integer[Any]] | None:
        return None if (lengths := self.whole.lengths()) is None else lengths[self.indices]

    def groups(self) -> NDArray[Any] | None:
        return None if (groups := self.whole.groups()) is None else groups[self.indices]

    def classes(self) -> NDArray[np.integer[Any]] | None:
        return None if (classes := self.whole.classes()) is None else classes[self.indices]

    def blocks(self) -> Blocks | None:
        return self._blocks

    def fingerprint(self) -> object:
        return self.whole.fingerprint(), self.indices.tobytes()

    def preview(self, sample: Sample, info: Info, panel: Callable[[str, float, float], "Axes"]) -> None:
        self.whole.preview(sample, info, panel)

    def check_unchanged(self) -> None:
        self.whole.check_unchanged()

    def advice(self) -> Sequence[str]:
        return self.whole.advice()


class ColumnSubset(Subset, ColumnSource):
    whole: ColumnSource

    def gather(self, indices: NDArray[np.int64]) -> Mapping[str, Any]:
        return self.whole.gather(self.indices[indices])


def subset(whole: Source, indices: NDArray[np.int64]) -> Subset:
    return (ColumnSubset if isinstance(whole, ColumnSource) else Subset)(whole, indices)


def name_within_file(source: Source, index: int, file: str) -> str:
    """What a sample's name adds to its file's, such as the times of a clip. It stays when the file is moved."""
    if type(source).name is Source.name or file.rpartition(".")[0].endswith(f"/{(name := str(source.name(index)))}"):
        return ""
    return name.rpartition(file.rpartition("/")[2] or "\0")[2]


def describe(source: Source, index: int) -> str:
    """A sample, for messages."""
    name, file = source.name(index), source.file(index)
    parts = [name] if name != str(index) and name not in (file or "") else []
    detail = ", ".join([*parts, file] if file else parts)
    return f"sample {index} ({detail})" if detail else f"sample {index}"


_fingerprints: WeakKeyDictionary[Source, str] = WeakKeyDictionary()


def fingerprint(source: Source) -> str:
    if source not in _fingerprints:
        _fingerprints[source] = digest(source.fingerprint())[:16]
    return _fingerprints[source]
