"""What the author of a data set writes. `DataModule` adds pipelines and loaders to it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar

from stoker.base.errors import ConfigError
from stoker.sources.source import Source


class Reader(ABC):
    name: str = ""
    """The data set's `dataset=` choice."""

    demo_version: ClassVar[int] = 1
    """Demo data is written again when `write_demo` is edited. Raise this when something else that it uses changes."""

    reads_archives: bool = False
    """Set it to get an archive, or a folder of tar shards, as a `root` that behaves like the unpacked folder."""

    val_fraction: float | None

    @property
    @abstractmethod
    def root(self) -> Path: ...

    @property
    def _location(self) -> str:
        """For messages and checkpoints, which a data set that reads no files needs too."""
        return str(self.root)

    @abstractmethod
    def open(self, split: str) -> Source:
        """Index one of `splits()` under `self.root`. Map names to numbers through `self.info`.

        If `describe` opens a split, as `without_held_out` may, read `self.info` only if `self.has_trained_info`.
        """

    def splits(self) -> Collection[str]:
        """The splits that the files hold. Without `val`, the test split stands in for it."""
        return ("train", "test")

    def describe(self) -> Mapping[str, Any]:
        """The facts for `info`. Testing takes them from the checkpoint instead."""
        return {}

    def measure(self, name: str) -> Mapping[str, Any]:
        """Facts for `info` that are too costly to work out unless a step `needs` one of them."""
        raise ConfigError(f"A step needs the data's {name!r}, which {type(self).__name__} cannot provide.")

    def has_labels(self, split: str) -> bool:
        """Whether one of `splits()` can be scored. A challenge's test split cannot."""
        return True

    def default_val_fraction(self) -> float:
        """The share of train to hold out when `val_fraction` is not given."""
        return 0.0

    def step_options(self) -> Mapping[str, Any]:
        """The constructor's arguments that the default steps refer to, as `${dataset.NAME}`."""
        return {}

    def sample_of(self, given: Any) -> Mapping[str, Any]:
        """The sample for a file or an array that a trained model is asked about. It must not need `root`."""
        raise ConfigError(
            f"{type(self).__name__} makes no sample of a {type(given).__name__}. Give a dict of its keys."
        )

    def write_demo(self, folder: Path) -> None:
        """Generate learnable data in the real layout."""
        raise ConfigError(f"{type(self).__name__} has no demo data. Set dataset.root=PATH.")
