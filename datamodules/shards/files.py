"""Reading the samples of a split from their shards."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import stoker

from ..classification.catalog import FileList
from .shard import Shard


class ShardSet:
    """Shards whose samples and blocks are numbered through.

    Args:
        shards: In order.
    """

    def __init__(self, shards: Sequence[Shard]) -> None:
        starts, counts = np.cumsum([0, *map(len, shards)]).tolist(), [shard.arrays["counts"] for shard in shards]
        self._shards = [(s, start, n) for s, start, own in zip(shards, starts, counts) for n in range(len(own))]  # noqa: B905
        """For each block: its shard, that one's first sample, and the block's number there."""
        self._first_rows = np.cumsum(np.concatenate([[0], *counts]))
        self._mean_bytes = float(np.concatenate([shard.arrays["bytes"] for shard in shards]).mean())
        self.block_of = np.repeat(np.arange(len(self._shards), dtype=np.int32), np.diff(self._first_rows))

    def find(self, row: int) -> tuple[Shard, int]:
        """The shard that holds a sample, and the sample's position there."""
        shard, start, _ = self._shards[self.block_of.item(row)]
        return shard, row - start

    def blocks(self, own: NDArray[np.bool_]) -> stoker.Blocks:
        """Those of some of the samples."""
        return stoker.Blocks(self.block_of[own], self._mean_bytes, self._read_block)

    def read(self, row: int, blocks: stoker.Blocks) -> bytes:
        """A sample's picture or video."""
        (shard, position), block = self.find(row), self.block_of.item(row)
        content = shard.read_alone(position)
        return blocks.cell(block, row - self._first_rows.item(block)) if content is None else content

    def _read_block(self, block: int) -> Iterable[bytes]:
        shard, _, number = self._shards[block]
        return shard.read_block(number)


@dataclass(frozen=True, kw_only=True)
class ShardFiles(FileList):
    """One split's samples, which are these `rows` of the `shards`."""

    shards: ShardSet
    rows: NDArray[np.int64]
    blocks: stoker.Blocks

    def file(self, index: int) -> str:
        return self.shards.find(self.rows.item(index))[0].file.path

    def content(self, index: int) -> str:
        name = f"{self.folder}/{self.names[index]}"
        if not (content := self.shards.read(self.rows.item(index), self.blocks)):
            raise stoker.DataError(name, "has no picture or video, or several. dataset.columns.path chooses the column")
        return stoker.MemoryFile.of(content, name)

    def checksum(self, index: int) -> object:
        """From the index, since reading a sample may cost a block."""
        shard, position = self.shards.find(self.rows.item(index))
        return shard.checksum, position
