"""Decoded media on disk: one file for each source file and leading resize.

An entry is a header, a checksum for each frame, then the raw frames. Each frame is checked as it is read, so
a damaged entry is a miss.
"""

import functools
import math
import os
import struct
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray

from stoker.base import buffers
from stoker.storage import budget
from stoker.storage.cache import Cache, digest
from stoker.storage.files import replacing

VERSION = 5  # raise it when decoding or resizing gives other pixels
_HEADER = struct.Struct("<Q4I")  # the stamp, then the shape with zeros for unused axes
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
        return frames if _checksums(frames) == checksums.take(numbers).tolist() else None

    def mapped(self) -> NDArray[np.uint8] | None:
        """The only frame of a still, without a copy. It is checked once, and again whenever its file changes."""
        try:
            status = os.stat(self._path)  # noqa: PTH116 (hot path)
        except OSError:
            return None
        return _mapped(self._path, self._source, status.st_size, status.st_ino, status.st_ctime_ns)

    def write(self, shape: tuple[int, ...], blocks: Iterable[NDArray[np.uint8]]) -> bool:
        """Keep the frames, which come singly or several at once, if there is room. They are not consumed otherwise."""
        path, room = Path(self._path), budget.of(self._cache)
        start = _HEADER.size + 8 * shape[0]
        growth = start + math.prod(shape) - budget.size_on_disk(path)
        with self._cache.writing():
            if not room.reserve(growth):
                return False
            with replacing(path, room.scratch) as partial, partial.open("wb") as file:
                file.seek(start)
                checksums: list[int] = []
                for block in blocks:
                    file.write(block.data)  # large writes get large pages, which are quicker to read too
                    checksums += _checksums(block.reshape(-1, math.prod(shape[1:])))
                file.seek(0)
                file.write(_HEADER.pack(_stamp(self._source, shape), *shape, *[0] * (4 - len(shape))))
                file.write(np.array(checksums, "<u8").data)
        return True


@functools.lru_cache(maxsize=_MOST_MAPPED)
def _name(file: str, variant: Hashable) -> str:
    name = digest((file, variant))
    return f"{name[:2]}/{name}"


def _checksums(frames: NDArray[np.uint8]) -> list[int]:
    return [xxhash.xxh3_64_intdigest(frame.data) for frame in frames]


def _stamp(source: object, shape: tuple[int, ...]) -> int:
    return xxhash.xxh3_64_intdigest(repr((VERSION, source, shape)).encode())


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
