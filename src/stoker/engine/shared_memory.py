"""Memory in which a worker process builds its batches, and its parent reads them without a copy.

Each worker has an arena: one sparse file with no name, so only touched pages cost anything, `/dev/shm` plays no part,
and a kill leaves nothing behind. The worker uses a region of it again once the parent's last view of that is gone.

On another system, or under a tight `ulimit -v`, the arena has no room, and whole batches come through the pipe.
"""

import bisect
import ctypes
import itertools
import mmap
import os
import pickle
import resource
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.base import buffers
from stoker.engine import forks
from stoker.engine.pinning import Locker

_SIZE = 1 << 32
_CLOSE_ON_EXEC = 1
_NO_FILE = -1

_still_locked: list[mmap.mmap] = []


class Block(NamedTuple):
    """Part of an arena. A block that was given back to the system and used again has new pages, and a new `serial`."""

    start: int
    size: int
    serial: int


Region = tuple[int, int, int, Block]
"""A number to return it by, where it starts and stops, and the block that it lies in."""


class WorkerArena:
    """The worker's side. From now on, `buffers.empty` in this process allocates from the arena until it is full."""

    def __init__(self, link: Connection) -> None:
        self._memory = _mapped(reduction.recv_handle(link) if link.recv() else _NO_FILE)
        self._address = _address(self._memory)
        self._used = 0
        self._free: defaultdict[int, list[int]] = defaultdict(list)
        self._starts: list[int] = []
        self._blocks: dict[int, Block] = {}
        self._shared: dict[int, object] = {}
        self._numbers = itertools.count()
        buffers.set_allocator(self._allocate)

    def share(self, content: pickle.PickleBuffer) -> Region | None:
        """None for what is small enough to send, or finds no room."""
        data: memoryview = content.raw()
        if len(data) < buffers.SMALLEST:
            return None
        if (start := self._start(data)) is None:
            copy = buffers.empty((len(data),), np.uint8).data
            if (start := self._start(copy)) is None:
                return None
            copy[:], data = data, copy
        number = next(self._numbers)
        self._shared[number] = data
        return number, start, start + len(data), self._blocks[self._starts[bisect.bisect(self._starts, start) - 1]]

    def take_back(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            del self._shared[number]

    def _start(self, data: memoryview) -> int | None:
        start = _address(data) - self._address
        return start if 0 <= start < len(self._memory) else None

    def _allocate(self, size: int) -> NDArray[np.uint8]:
        size = max(size, mmap.PAGESIZE)  # with 64 KB pages, discarding half of one would wipe the other half
        if self._free[size]:
            start = self._free[size].pop()
        elif self._used + size <= len(self._memory):
            start, self._used = self._used, self._used + size
            self._starts.append(start)
        else:
            return np.empty(size, np.uint8)
        self._blocks[start] = Block(start, size, next(self._numbers))
        block = np.frombuffer(self._memory, np.uint8, size, start)
        weakref.finalize(block, self._release, start, size).atexit = False
        return block

    def _release(self, start: int, size: int) -> None:
        _discard(self._memory, start, size)
        self._free[size].append(start)


class ParentArena:
    """The parent's side. It makes the arena, and sends it through `link` to the worker `pid`."""

    locker: Locker | None = None
    """If set, each block is page-locked when it is first viewed. If the system refuses, its batches are copied."""

    def __init__(self, link: Connection, pid: int) -> None:
        descriptor = _create()
        self._memory = _mapped(descriptor)
        self._held: dict[int, tuple[int, int]] = {}
        self._done: deque[int] = deque()  # filled by finalizers, on any thread
        self._seen: dict[int, Block] = {}
        self._locked: set[int] = set()
        has_room = len(self._memory) > 1
        link.send(has_room)
        if has_room:
            reduction.send_handle(link, descriptor, pid)
        if descriptor != _NO_FILE:
            os.close(descriptor)

    def view(self, region: Region) -> NDArray[np.uint8]:
        number, start, stop, block = region
        if self.locker and self._seen.get(block.start) != block:
            self._lock(self.locker, block)
        view = np.frombuffer(self._memory, np.uint8, stop - start, start)
        self._held[number] = start, stop
        weakref.finalize(forks.Lease(view), self._done.append, number).atexit = False
        return view

    def returned(self) -> list[int]:
        """Regions whose last view has gone, each once."""
        numbers = [self._done.popleft() for _ in range(len(self._done))]
        for number in numbers:
            del self._held[number]
        return numbers

    def shrink(self) -> None:
        """Once the worker is gone, free all that is not in view. One kept batch would otherwise keep every page."""
        self.returned()
        for start in self._locked:
            if self.locker and not self.locker.unlock(_address(self._memory) + start, self._seen[start].size):
                _still_locked.append(self._memory)  # or the GPU would take whatever gets these addresses for it
        page, end = mmap.PAGESIZE, 0
        for start, stop in [*sorted(self._held.values()), (len(self._memory), 0)]:
            if (gap := start // page * page - end) > 0:
                _discard(self._memory, end, gap)
            end = max(end, -(-stop // page) * page)

    def _lock(self, locker: Locker, block: Block) -> None:
        address = _address(self._memory) + block.start
        if block.start in self._locked and not locker.unlock(address, block.size):
            raise OSError("Cannot unlock a worker's memory, so the GPU would read old batches from it.")
        self._seen[block.start] = block
        self._locked.discard(block.start)
        if locker.lock(address, block.size):
            self._locked.add(block.start)


def _create() -> int:
    libc = ctypes.CDLL(None)  # conda builds Python without `os.memfd_create`
    descriptor = libc.memfd_create(b"stoker-batches", _CLOSE_ON_EXEC) if hasattr(libc, "memfd_create") else _NO_FILE
    if descriptor != _NO_FILE:  # a sandbox may forbid it
        # Under `ulimit -v`, the arenas of many workers must leave most addresses to the program.
        size = min(_SIZE, _limit(resource.RLIMIT_AS) // 256, _limit(resource.RLIMIT_FSIZE))
        os.ftruncate(descriptor, max(size, 1))
    return descriptor


def _limit(name: int) -> int:
    soft, _ = resource.getrlimit(name)
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft


def _mapped(descriptor: int) -> mmap.mmap:
    """The whole file, or else one byte, which is no room."""
    with suppress(OSError):
        return mmap.mmap(descriptor, 0)
    return mmap.mmap(_NO_FILE, 1)


def _discard(memory: mmap.mmap, start: int, size: int) -> None:
    with suppress(OSError):  # where the system cannot, the pages stay until the arena goes
        memory.madvise(mmap.MADV_REMOVE, start, size)


def _address(memory: mmap.mmap | memoryview) -> int:
    address: int = np.frombuffer(memory, np.uint8).__array_interface__["data"][0]
    return address
