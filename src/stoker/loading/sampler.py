"""Which samples make each batch: a pure function of the seed and the epoch.

Training takes one global order, cuts it into global batches and deals each out to the ranks. The samples of
a step therefore depend on the global batch size alone, and resuming is only a position.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from stoker.base import randomness

Order = Literal["shuffle", "file", "replacement", "by_length"]
LastBatch = Literal["keep", "drop", "wrap"]

_BATCHES_SORTED_TOGETHER = 50


@dataclass(frozen=True)
class EvalSampler:
    """Each sample exactly once across the ranks, in file order. A rank with none gets one empty batch."""

    size: int
    batch_size: int
    rank: int = 0
    world_size: int = 1

    def __len__(self) -> int:
        return max(math.ceil(len(range(self.rank, self.size, self.world_size)) / self.batch_size), 1)

    def batches(self, epoch: int) -> list[NDArray[np.int64]]:
        return _cut(np.arange(self.rank, self.size, self.world_size), self.batch_size) or [np.arange(0)]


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

    @property
    def global_batch_size(self) -> int:
        return self.batch_size * self.world_size

    def __len__(self) -> int:
        full, rest = divmod(self.size, self.global_batch_size)
        return full + (rest > 0 and self.last_batch != "drop")

    def batches(self, epoch: int) -> list[NDArray[np.int64]]:
        order = self._order(randomness.generator(self.seed, epoch, "order"))
        if self.last_batch != "keep":
            order = np.resize(order, len(self) * self.global_batch_size)
        # A last batch with fewer samples than ranks repeats its own: every rank must take every step.
        return [batch[self.rank % len(batch) :: self.world_size] for batch in _cut(order, self.global_batch_size)]

    def _order(self, rng: np.random.Generator) -> NDArray[np.int64]:
        if self.order == "file":
            return np.arange(self.size)
        if self.order == "replacement":
            return rng.integers(self.size, size=self.size)
        shuffled = rng.permutation(self.size)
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


def _cut(order: NDArray[np.int64], width: int) -> list[NDArray[np.int64]]:
    return [order[start : start + width] for start in range(0, len(order), width)]
