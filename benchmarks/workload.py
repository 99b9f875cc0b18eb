"""What a data set brings to the benchmark."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import Dataset


@dataclass(frozen=True)
class Peer:
    """A hand-written pipeline, which runs in a shuffling `DataLoader` with persistent workers."""

    dataset: Callable[[], Dataset[Any]]
    """Builds it. The time this takes counts towards the first batch."""
    collate: Callable[[list[Any]], Any] | None = None
    imports: Sequence[str] = ()
    """Modules that only this peer needs. They are imported before its clock starts."""
    workers: int | None = None
    """Where the method fixes their number."""


@dataclass(frozen=True)
class Workload:
    dataset: str
    overrides: Sequence[str]
    """For `stoker.load`, with `dataset.root`."""
    batch_size: int
    peers: Mapping[str, Peer]
    files: str
    """What the data is, in a few words, and whether it is real or generated."""
    floor: Callable[[], int] | None = None
    """Decodes and does nothing else, on one thread, and returns the number of samples.
    Without it, the floor is one copy of each batch's bytes."""
    cached: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Further rows, each with the overrides that turn a cache on."""
    loader: Callable[..., tuple[Any, int]] | None = None
    """In place of `stoker.load`: makes a `stoker.Loader` from its settings, and counts its samples."""
