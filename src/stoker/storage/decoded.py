"""Decoded media on disk: one file for each source file and leading resize.

An entry is a header, a checksum for each frame, then the raw frames. Each frame is checked as it is read, so
a damaged entry is a miss. Nothing is evicted: under a shuffled epoch that would only trade one miss for another.
"""

import functools
import logging
import math
import os
import shutil
import struct
import time
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
import xxhash
from filelock import FileLock
from numpy.typing import NDArray

from stoker.base import buffers
from stoker.storage.cache import Cache, digest
from stoker.storage.files import replacing

log = logging.getLogger(__name__)

_VERSION = 4  # raise it when decoding or resizing gives other pixels
_HEADER = struct.Struct("<Q4I")  # the stamp, then the shape with zeros for unused axes
_DISK_RESERVE = 2 * 10**9  # left free for checkpoints and everybody else
_ABANDONED_AFTER_S = 3600
_MOST_MAPPED = 1 << 14  # a quarter of the mappings that Linux allows a process


class Entry:
    """The decoded frames [N, ...] of one file. A changed file takes the place of its old entry."""

    def __init__(self, cache: Cache, identity: tuple[str, int, int, int], variant: Hashable) -> None:
        self._cache = cache
        self._path = f"{cache.root}/media/{_name(identity[0], variant)}"
        self._source = identity, variant

    def read(self, numbers: Sequence[int]) -> NDArray[np.uint8] | None:
        """The frames with these ascending numbers, or None if the entry is absent, stale or damaged."""
        try:
            with open(self._path, "rb", buffering=0) as file:  # noqa: PTH123 (hot path)
                stamp, *axes = _HEADER.unpack(file.read(_HEADER.size))
                count, *shape = (axis for axis in axes if axis)
                if stamp != _stamp(self._source, (count, *shape)):
                    return None
                checksums = np.frombuffer(file.read(8 * count), "<u8", count)
                frames = buffers.empty((len(numbers), *shape), np.uint8)
                for first, stop in _runs(numbers):
                    file.seek(_HEADER.size + 8 * count + numbers[first] * math.prod(shape))
                    file.readinto(frames[first:stop].data)
        except (OSError, ValueError, struct.error):
            return None
        for number, frame in zip(numbers, frames, strict=True):
            if xxhash.xxh3_64_intdigest(frame.data) != checksums[number]:
                return None
        return frames

    def mapped(self) -> NDArray[np.uint8] | None:
        """The only frame of a still, without a copy. It is checked once, and again whenever its file changes."""
        try:
            status = os.stat(self._path)  # noqa: PTH116 (hot path)
        except OSError:
            return None
        return _mapped(self._path, self._source, status.st_size, status.st_ino, status.st_ctime_ns)

    def write(self, shape: tuple[int, ...], frames: Iterable[NDArray[np.uint8]]) -> bool:
        """Keep `frames` if there is room. They are not consumed otherwise."""
        path, budget = Path(self._path), _budget(self._cache)
        start = _HEADER.size + 8 * shape[0]
        growth = start + math.prod(shape) - _size(path)
        with self._cache.writing():
            if not budget.reserve(growth):
                return False
            with replacing(path, budget.scratch) as partial, partial.open("wb") as file:
                file.seek(start)
                checksums = []
                for frame in frames:
                    file.write(frame.data)
                    checksums.append(xxhash.xxh3_64_intdigest(frame.data))
                file.seek(0)
                file.write(_HEADER.pack(_stamp(self._source, shape), *shape, *[0] * (4 - len(shape))))
                file.write(np.array(checksums, "<u8").data)
        return True


@functools.lru_cache(maxsize=_MOST_MAPPED)
def _name(file: str, variant: Hashable) -> str:
    name = digest((file, variant))
    return f"{name[:2]}/{name}"


def _stamp(source: object, shape: tuple[int, ...]) -> int:
    return xxhash.xxh3_64_intdigest(repr((_VERSION, source, shape)).encode())


@functools.lru_cache(maxsize=_MOST_MAPPED)
def _mapped(path: str, source: object, size: int, *_: int) -> NDArray[np.uint8] | None:
    try:
        content = torch.from_file(path, size=size, dtype=torch.uint8).numpy()  # unlike mmap, it keeps no file open
        stamp, count, *axes = _HEADER.unpack_from(content.data)
        shape = tuple(axis for axis in axes if axis)
        checksum, pixels = content[_HEADER.size :][:8].view("<u8"), content[_HEADER.size + 8 :].reshape(shape)
    except (RuntimeError, ValueError, struct.error):
        return None
    is_whole = stamp == _stamp(source, (count, *shape)) and checksum[0] == xxhash.xxh3_64_intdigest(pixels.data)
    return pixels if is_whole else None


def _runs(numbers: Sequence[int]) -> Iterable[tuple[int, int]]:
    starts = [i for i, number in enumerate(numbers) if i == 0 or number != numbers[i - 1] + 1]
    return zip(starts, [*starts[1:], len(numbers)], strict=True)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


class _Budget:
    """The bytes in use, in a ledger that all processes share. Room is reserved before it is written."""

    def __init__(self, cache: Cache) -> None:
        self._folder = cache.root / "media"
        self.scratch = self._folder / "partial"
        self._limit = cache.max_gb * 1e9
        self._warned = False
        self._audited = False

    def reserve(self, size: int) -> bool:
        self.scratch.mkdir(parents=True, exist_ok=True)
        ledger = self._folder / "used"
        with FileLock(self._folder / "used.lock", timeout=-1):
            try:
                used = int(ledger.read_text())
            except (OSError, ValueError):
                used = self._audit()
            # Killed writers and deleted files leave the ledger too high, so it is checked before it refuses.
            if used + size > self._limit and not self._audited and self._is_quiet(ledger):
                used = self._audit()
            if size > 0 and used + size > self._limit:
                return self._refuse(f"has reached cache.max_gb={self._limit / 1e9:g}")
            if shutil.disk_usage(self._folder).free - size < _DISK_RESERVE:
                return self._refuse(f"leaves the last {_DISK_RESERVE / 1e9:g} GB of its disk free")
            ledger.write_text(str(used + size))
        return True

    @staticmethod
    def _is_quiet(ledger: Path) -> bool:
        """Whether every reservation has long been written: an audit would lose those still under way."""
        return time.time() - ledger.stat().st_mtime > 60

    def _audit(self) -> int:
        self._audited = True
        for partial in self.scratch.iterdir():
            with suppress(OSError):
                if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER_S:
                    partial.unlink()
        return sum(_size(path) for path in self._folder.glob("*/*"))

    def _refuse(self, reason: str) -> bool:
        if not self._warned:
            log.warning("The cache in %s %s. What does not fit is decoded as usual.", self._folder, reason)
        self._warned = True
        return False


_budget = functools.cache(_Budget)
