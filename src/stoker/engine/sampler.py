"""Which samples make each batch: a pure function of the seed and the epoch.

Training takes one global order, cuts it into global batches and deals each out to the ranks. The samples of
a step therefore depend on the global batch size alone, and resuming is only a position.

Where samples lie in blocks, the places of a global batch are cut into lanes. Each lane works through its own run of the
shuffled blocks, and a rank takes neighbouring places. So the ranks need different blocks, however many they are.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.base import randomness
from stoker.engine.values import LastBatch, Order
from stoker.storage import Blocks

_BATCHES_SORTED_TOGETHER = 50
_WINDOW_BYTES, _WINDOW_BYTES_FOR_A_SAMPLE = 1 << 29, 1 << 22
_FEWEST_BLOCKS, _ENOUGH_BLOCKS = 8, 64


class Job(NamedTuple):
    """The keys of a batch. `repeats` says how often the epoch has drawn each index before, if it has drawn any."""

    epoch: int
    indices: tuple[int, ...]
    repeats: tuple[int, ...] = ()
    spares: tuple[int, ...] = ()
    """One of these is taken if all of `indices` are bad, since the other ranks would wait for an empty batch."""
    worker: int | None = None
    """The worker process that must do it, counted round and round. By default the first that is free."""
    window: str = ""
    """The folder through which the workers share blocks."""
    ahead: tuple[int, ...] = ()
    """The blocks that its worker begins to fetch, for this job and for later ones."""

    @classmethod
    def of(cls, epoch: int, indices: Iterable[int], repeats: Sequence[int]) -> "Job":
        return cls(epoch, tuple(indices), tuple(repeats) if any(repeats) else ())

    def rows(self) -> Iterator[tuple[int, int]]:
        """The index and the repeat of each."""
        return zip(self.indices, self.repeats or itertools.repeat(0), strict=False)

    def part(self, rows: slice) -> "Job":
        return self._replace(indices=self.indices[rows], repeats=self.repeats[rows])


@dataclass(frozen=True)
class EvalSampler:
    """Each sample exactly once across the ranks, in file order. A rank with none gets one empty batch."""

    size: int
    batch_size: int
    rank: int = 0
    world_size: int = 1
    blocks: Blocks | None = None

    def __len__(self) -> int:
        return max(math.ceil(len(range(self.rank, self.size, self.world_size)) / self.batch_size), 1)

    def jobs(self, epoch: int, start: int = 0) -> Iterator[Job]:
        own, width = range(self.rank, self.size, self.world_size), self.batch_size
        if self.blocks:
            first = self.rank * (self.size // self.world_size) + min(self.rank, self.size % self.world_size)
            own = range(first, first + len(own))
        return (Job(epoch, tuple(own[step * width : (step + 1) * width])) for step in range(start, len(self)))


@dataclass(frozen=True)
class TrainSampler:
    size: int
    batch_size: int
    rank: int = 0
    world_size: int = 1
    seed: int = 0
    order: Order = "shuffle"
    last_batch: LastBatch = "keep"
    lengths: NDArray[np.integer[Any]] | None = None
    classes: NDArray[np.integer[Any]] | None = None
    blocks: Blocks | None = None

    @property
    def global_batch_size(self) -> int:
        return self.batch_size * self.world_size

    def __len__(self) -> int:
        full, rest = divmod(self.size, self.global_batch_size)
        return full + (rest > 0 and self.last_batch != "drop")

    def jobs(self, epoch: int, start: int = 0) -> Iterator[Job]:
        order, width = self._epoch(epoch), self.global_batch_size
        has_repeats = len(order) > self.size or self.order in ("replacement", "balanced")
        repeats = repeats_in(order) if has_repeats else order[:0]
        for first in range(start * width, len(order), width):
            own = slice(first + self.rank, first + width, self.world_size)
            if self.blocks:
                count = min(width, len(order) - first)
                own = slice(*(first + math.ceil(count * rank / self.world_size) for rank in (self.rank, self.rank + 1)))
            yield Job.of(epoch, order[own].tolist(), repeats[own].tolist())

    def _epoch(self, epoch: int) -> NDArray[np.int64]:
        order = self._order(rng := randomness.generator(self.seed, epoch, "order"))
        if self.last_batch != "keep":
            order = np.resize(order, len(self) * self.global_batch_size)
        if self.blocks and self.order not in ("file", "by_length") and len(order):
            order = _by_blocks(order, self.blocks, self.global_batch_size, rng)
        # A last batch with fewer samples than ranks repeats its own: every rank must take every step.
        if 0 < (rest := len(order) % self.global_batch_size) < self.world_size:
            return np.concatenate([order[:-rest], np.resize(order[-rest:], self.world_size)])
        return order

    def _order(self, rng: np.random.Generator) -> NDArray[np.int64]:
        if self.order == "file":
            return np.arange(self.size)
        if self.order == "replacement":
            return rng.integers(self.size, size=self.size)
        shuffled = rng.permutation(self.size)
        if self.order == "balanced" and self.classes is not None:
            return _balanced(shuffled, self.classes, rng)
        if self.order == "by_length" and self.lengths is not None:
            return self._by_length(shuffled, self.lengths, rng)
        return shuffled

    def _by_length(
        self, shuffled: NDArray[np.int64], lengths: NDArray[np.integer[Any]], rng: np.random.Generator
    ) -> NDArray[np.int64]:
        """Sort pools of the shuffled order, so that a batch's members still change with the epoch."""
        width = self.global_batch_size
        count = self.size // width
        # The short batch stays random, or `drop` would always lose the longest samples.
        full, rest = shuffled[: count * width], shuffled[count * width :]
        pool = min(max(count // 2, 8), _BATCHES_SORTED_TOGETHER) * width
        grouped = full[np.lexsort((lengths[full], np.arange(len(full)) // pool))]
        return np.concatenate([rng.permutation(grouped.reshape(count, width)).ravel(), rest])


def repeats_in(order: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each entry, how often it came before."""
    by_index = np.argsort(order, kind="stable")
    repeats = np.empty_like(order)
    repeats[by_index] = np.arange(len(order)) - np.searchsorted(order[by_index], order[by_index])
    return repeats


def blocks_in_window(blocks: Blocks, batch_size: int) -> int:
    """How many blocks the batches draw from at a time."""
    room = max(_WINDOW_BYTES, _WINDOW_BYTES_FOR_A_SAMPLE * batch_size)
    return max(min(int(room / max(blocks.mean_bytes, 1)), max(_ENOUGH_BLOCKS, batch_size)), _FEWEST_BLOCKS)


def _by_blocks(shuffled: NDArray[np.int64], blocks: Blocks, width: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """The same samples, such that each block's come close together, and in one lane or in neighbouring ones."""
    turns = rng.permutation(blocks.of_sample.max() + 1)[blocks.of_sample[shuffled]]
    grouped, window = shuffled[_sorting(turns)], blocks_in_window(blocks, width)
    lanes = max(count for count in range(1, window + 1) if width % count == 0)
    steps, rest = divmod(len(grouped), width)
    lane_of = np.append(np.tile(np.arange(width) * lanes // width, steps), np.arange(rest) * lanes // max(rest, 1))
    ends = np.bincount(lane_of).cumsum()
    spread = (window / lanes - 1) * len(grouped) / np.count_nonzero(np.bincount(turns))
    order, places = np.empty_like(shuffled), np.split(_sorting(lane_of), ends)
    for lane, own in enumerate(np.split(grouped, ends)):
        # Every other lane runs backwards, so that two lanes need the block that they share at the same time.
        times = np.arange(len(own)) * (-1) ** lane + spread * rng.random(len(own))
        order[places[lane]] = own[times.argsort(kind="stable")]
    return order


def _sorting(numbers: NDArray[np.int64]) -> NDArray[np.int64]:
    """A stable `argsort` of small numbers, several times faster."""
    return np.sort(numbers * len(numbers) + np.arange(len(numbers))) % len(numbers)


def _balanced(shuffled: NDArray[np.int64], classes: NDArray[Any], rng: np.random.Generator) -> NDArray[np.int64]:
    """Each class fills an equal part of the epoch. None of its samples comes again before all have come."""
    sizes = np.unique(classes, return_counts=True)[1]
    members = np.split(shuffled[np.argsort(classes[shuffled], kind="stable")], sizes.cumsum()[:-1])
    shares = len(shuffled) // len(sizes) + (rng.permutation(len(sizes)) < len(shuffled) % len(sizes))
    return rng.permutation(np.concatenate([np.resize(own, share) for own, share in zip(members, shares, strict=True)]))
