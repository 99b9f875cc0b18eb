"""Decoded frames in the cache."""

import functools
import math
import os
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from typing import BinaryIO

import numpy as np
import xxhash
from numpy.typing import NDArray

from stoker.base import buffers
from stoker.storage.cache.entries import HEADER, CacheEntry
from stoker.storage.cache.folders import Cache

_MOST_MAPPED = 1 << 14  # a quarter of the mappings that Linux allows a process


class CachedFrames(CacheEntry):
    """An entry whose body is raw frames [N, ...]. Its summary has N, each frame's checksum, and a frame's shape."""

    def __init__(self, cache: Cache, name: Hashable, version: Hashable) -> None:
        super().__init__(cache, ("frames", name), version)

    def read_frames(self, numbers: Sequence[int]) -> NDArray[np.uint8] | None:
        """The frames with these ascending numbers, or None."""
        with suppress(OSError), self.opened() as found:
            if found:
                file, (checksums, shape) = found[0], _parsed(found[1])
                frames = buffers.empty((len(numbers), *shape), np.uint8)
                firsts = [i for i, number in enumerate(numbers) if i == 0 or number != numbers[i - 1] + 1]
                for first, stop in zip(firsts, [*firsts[1:], len(numbers)], strict=True):
                    file.seek(HEADER.size + numbers[first] * math.prod(shape))
                    file.readinto(frames[first:stop].data)
                return frames if _checksums(frames) == checksums.take(numbers).tolist() else None
        return None

    def mapped(self) -> NDArray[np.uint8] | None:
        """The first frame without a copy, or None. This object checks it once, and again whenever its file changes."""
        try:
            status = os.stat(self._path)  # noqa: PTH116 (hot path)
        except OSError:
            return None
        return _mapped(self, self._path, status.st_size, status.st_ino, status.st_ctime_ns)

    def write_frames(self, shape: tuple[int, ...], blocks: Iterable[NDArray[np.uint8]]) -> bool:
        """Keep the frames, which come singly or several at once. If `write` would not, they are left unread."""

        def fill(file: BinaryIO) -> bytes:
            checksums: list[int] = []
            for block in blocks:
                file.write(block.data)  # large writes get large pages, which are quicker to read too
                checksums += _checksums(block.reshape(-1, math.prod(shape[1:])))
            return np.array([len(checksums), *checksums, *shape[1:]], "<u8").tobytes()

        return self.write(math.prod(shape) + 8 * (shape[0] + len(shape)), fill)


def _parsed(summary: bytes) -> tuple[NDArray[np.uint64], list[int]]:
    numbers = np.frombuffer(summary, "<u8")
    return numbers[1 : 1 + numbers[0]], numbers[1 + numbers[0] :].tolist()


def _checksums(frames: NDArray[np.uint8]) -> list[int]:
    return [xxhash.xxh3_64_intdigest(frame.data) for frame in frames]


@functools.lru_cache(maxsize=_MOST_MAPPED)
def _mapped(entry: CachedFrames, path: str, size: int, *_: int) -> NDArray[np.uint8] | None:
    import torch  # not at the top: the command line imports this package before it knows that a run will start

    with suppress(RuntimeError, ValueError), entry.opened() as found:
        if found:
            checksums, shape = _parsed(found[1])
            content = torch.from_file(path, size=size, dtype=torch.uint8).numpy()  # unlike mmap, it keeps no file open
            pixels = content[HEADER.size :][: math.prod(shape)].reshape(shape)
            return pixels if xxhash.xxh3_64_intdigest(pixels.data) == checksums[0] else None
    return None
