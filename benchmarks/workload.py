"""What a data set brings to the benchmark."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch.utils.data import Dataset


@dataclass(frozen=True)
class Peer:
    """A hand-written pipeline, which runs in a shuffling `DataLoader` with persistent workers."""

    dataset: Callable[[], Dataset[Any]]
    """Builds it. The time this takes counts towards the first batch."""
    collate: Callable[[list[Any]], Any] | None = None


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
