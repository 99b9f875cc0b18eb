"""Samples that are fetched in blocks, and the window of blocks that the workers of one pass share.

The window is a temporary folder. Whoever hands out the work puts an empty file there for each block that is due, and
removes it after its last use. The first worker to lock the file fills it, so a block is fetched once however many
workers read it. A block that has no file is read privately.

A filled file has the place of its bounds, then the cells end to end, then the bounds.
"""

import fcntl
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from stoker.base.errors import StokerError

_BLOCKS_AT_ONCE = 8  # in each process
_NUMBER = 8  # bytes

_window: ContextVar[str] = ContextVar("window", default="")


@dataclass(frozen=True, eq=False)
class Blocks:
    """Tells the loader that samples are stored in blocks, such as parquet's row groups, which are best read whole.

    A source that returns this from `blocks()` is shuffled by blocks, and then within a window of them. Each rank gets
    blocks of its own. The source takes each sample's bytes from `cell`.

    Args:
        of_sample: The number of each sample's block.
        mean_bytes: The size of an average block, which decides how many the window holds.
        read: From a block's number to its cells, in order. It runs in any thread of any worker.
    """

    of_sample: NDArray[np.integer[Any]]
    mean_bytes: float
    read: Callable[[int], Iterable[bytes]]

    def cell(self, block: int, row: int) -> bytes:
        """Read one sample's bytes. Its block is fetched once for all workers.

        Args:
            block: The block's number.
            row: The cell's position in the block.
        """
        if window := _window.get():
            with suppress(FileNotFoundError), self._filled(window, block) as (file, bounds):
                start, end = np.frombuffer(os.pread(file, 2 * _NUMBER, bounds + row * _NUMBER), "<i8").tolist()
                return os.pread(file, end - start, start)
            if not os.path.isdir(window):  # noqa: PTH112 (so that the jobs of a pass that was broken off end at once)
                raise StokerError(f"{window} was removed while it was in use. Set TMPDIR to another folder.")
        return _read_privately(self.read, block)[row]

    @contextmanager
    def _filled(self, window: str, block: int) -> Iterator[tuple[int, int]]:
        """The block's open file, and the place of its bounds."""
        with open(f"{window}/{block}", "r+b", buffering=0) as file:  # noqa: PTH123 (hot path)
            if not (bounds := _place_of_bounds(file)):
                fcntl.flock(file, fcntl.LOCK_EX)
                try:
                    bounds = _place_of_bounds(file) or _write(file, self.read(block))
                finally:
                    fcntl.flock(file, fcntl.LOCK_UN)  # closing would not do, if a process was forked meanwhile
            yield file.fileno(), bounds


@contextmanager
def reading_from(window: str, blocks: Blocks, ahead: Iterable[int]) -> Iterator[None]:
    """Let this thread's cells come from a window, and begin to fetch the blocks `ahead` into it."""

    def fill(block: int) -> None:  # a fault is met again by whoever needs the block
        with blocks._filled(window, block):
            pass

    for block in ahead:
        _pool_of(os.getpid()).submit(fill, block)
    token = _window.set(window)
    try:
        yield
    finally:
        _window.reset(token)


@functools.cache
def _pool_of(_process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_BLOCKS_AT_ONCE, "stoker-blocks")


@functools.lru_cache(maxsize=2)
def _read_privately(read: Callable[[int], Iterable[bytes]], block: int) -> list[bytes]:
    return list(map(bytes, read(block)))


def _place_of_bounds(file: BinaryIO) -> int:
    """0 until the file is complete."""
    return int.from_bytes(os.pread(file.fileno(), _NUMBER, 0), "little")


def _write(file: BinaryIO, cells: Iterable[bytes]) -> int:
    def put(content: bytes, place: int) -> int:
        try:
            while content:
                written = os.pwrite(file.fileno(), content, place)
                content, place = content[written:], place + written
        except OSError as error:
            raise StokerError(
                f"Cannot write {file.name}: {error.strerror}. Set TMPDIR to a folder with room."
            ) from None
        return place

    bounds = list(itertools.accumulate(cells, lambda place, cell: put(cell, place), initial=_NUMBER))
    put(np.array(bounds, "<i8").tobytes(), bounds[-1])
    put(bounds[-1].to_bytes(_NUMBER, "little"), 0)
    return bounds[-1]
