"""Sources: one split of a data set, as numbered samples. They hold no state that changes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from stoker.base.info import Info
from stoker.steps.sample import Sample
from stoker.storage.cache import digest
from stoker.storage.paths import known_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Source(ABC):
    """A split that is read sample by sample.

    Threads share it and spawned workers get a pickled copy, so keep indexes in flat arrays and open files
    on first use. Raise `DataError` for whatever is wrong with the data.
    """

    draws: bool = True
    """Unset it if reading never uses torch's, NumPy's or Python's global generator, to save seeding them."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Mapping[str, Any]:
        """Numbers, NumPy arrays (never changed), and undecoded `Image`, `Video`, `Mask` and `Boxes`."""

    def name(self, index: int) -> str:
        """What messages and predictions call the sample: its id, or its path below the root."""
        return str(index)

    def file(self, index: int) -> str | None:
        """The file that the sample comes from."""
        return None

    def files_to_fetch(self, index: int) -> Sequence[str]:
        """The files that reading the sample opens. Remote ones are fetched for a whole batch at once."""
        return [file] if (file := self.file(index)) else []

    def lengths(self) -> NDArray[np.integer[Any]] | None:
        """Each sample's length, for `loader.order=by_length`."""
        return None

    def groups(self) -> NDArray[Any] | None:
        """A value for each sample. Samples that share one must not be on both sides of a split."""
        return None

    def classes(self) -> NDArray[np.integer[Any]] | None:
        """Each sample's class, for `loader.order=balanced`, and so that `val_fraction` takes its share of each."""
        return None

    def fingerprint(self) -> object:
        """Strings, numbers and bytes that change with the data, but not when it is copied or moved.

        By default the samples' names and their files' sizes. With neither, only their number counts, so define it.
        """
        files = dict.fromkeys(filter(None, map(self.file, range(len(self)))))
        sizes = [path.stat().st_size for path in map(known_path, files) if path.is_file()]
        return [self.name(index) for index in range(len(self))], sizes

    def check_unchanged(self) -> None:  # noqa: B027 (optional)
        """Called before each pass. Raise `DataError` if the files are no longer those that were indexed."""

    def preview(self, sample: Sample, info: Info, panel: Callable[[str, float, float], "Axes"]) -> None:  # noqa: B027
        """Draw for `task=preview` what is not an image, a video, a mask or boxes.

        `panel(title, width, height)` gives Matplotlib axes of that size in inches. `sample` is a copy of one row
        after any step, so keys may be missing. Media that this adds to it are drawn with the rest.
        """

    def advice(self) -> Sequence[str]:
        """For `task=bench`: what makes these files slow to read, each cause with its remedy."""
        return ()


class ColumnSource(Source):
    """A split of small records, which is read a batch at a time with array operations."""

    @abstractmethod
    def gather(self, indices: NDArray[np.int64]) -> Mapping[str, Any]:
        """An array, or a new tensor, for each key, with one row for each index."""

    def __getitem__(self, index: int) -> Mapping[str, Any]:
        return {key: column[0] for key, column in self.gather(np.array([index], np.int64)).items()}


class Subset(Source):
    """Some samples of another source."""

    def __init__(self, whole: Source, indices: NDArray[np.int64]) -> None:
        self.whole = whole
        self.indices = indices
        self.draws = whole.draws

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


def describe(source: Source, index: int) -> str:
    """A sample, for messages."""
    name, file = source.name(index), source.file(index)
    parts = [name] if name != str(index) and name not in (file or "") else []
    detail = ", ".join([*parts, file] if file else parts)
    return f"sample {index} ({detail})" if detail else f"sample {index}"


_fingerprints: WeakKeyDictionary[Source, str] = WeakKeyDictionary()


def fingerprint(source: Source | None) -> str | None:
    if source is not None and source not in _fingerprints:
        _fingerprints[source] = digest(source.fingerprint())[:16]
    return None if source is None else _fingerprints[source]
