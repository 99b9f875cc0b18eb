"""Chosen frames of a video file, from the cache or from the decoder."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stoker import activity, buffers
from stoker.cache import Cache, file_identity
from stoker.media import store, video_index
from stoker.media.video_color import write_rgb
from stoker.media.video_decode import decode
from stoker.media.window import Size, Window

_FRAMES_AT_ONCE = 16


@dataclass(frozen=True)
class VideoFile:
    identity: tuple[str, int, int, int]
    cache: Cache | None
    index: video_index.VideoIndex
    frames: NDArray[np.int64]
    resize: Size | None = None

    @classmethod
    def open(cls, path: str, cache: Cache | None) -> Self:
        identity = file_identity(path)
        index = video_index.load(identity, cache)
        return cls(identity, cache, index, np.arange(len(index.frames)))

    @property
    def size(self) -> Size:
        return self.resize or self.index.size

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.frames.shape[:-1], 3, self.frames.shape[-1], *self.size)

    @property
    def cached_bytes(self) -> int:
        return len(self.index.frames) * 3 * self.size[0] * self.size[1]

    def select(self, frames: NDArray[np.int64]) -> Self:
        return dataclasses.replace(self, frames=self.frames[frames])

    def resized(self, size: Size) -> Self | None:
        return None if self.resize else dataclasses.replace(self, resize=size)

    def read(self) -> NDArray[np.uint8]:
        """Each frame is decoded once, however many clips or loops show it."""
        wanted = self.frames.ravel().tolist()
        numbers = sorted(set(wanted))
        with activity.within("decode"):
            frames = self._cached(numbers, self.cache) if self.cache and self.cache.keeps_media else None
            if frames is None:
                frames = self._decoded(numbers)
        if numbers != wanted:
            repeated = buffers.empty((len(wanted), *frames.shape[1:]), np.uint8)
            frames = frames.take(np.searchsorted(numbers, wanted), 0, repeated, "clip")
        return frames.reshape(*self.frames.shape, 3, *self.size).swapaxes(-4, -3)

    def write_cropped(self, crop: Window, out: NDArray[np.uint8]) -> bool:
        """Decode a plain clip straight into `out` [3,T,H,W], converting only what `crop` shows, if that can be done."""
        numbers = self.frames.tolist()
        is_plain = self.frames.ndim == 1 and numbers == sorted(set(numbers))
        if not is_plain or not crop.only_picks_pixels or (self.cache and self.cache.keeps_media):
            return False
        with activity.within("decode"):
            frames = decode(self.identity[0], self.index, numbers)
            write_rgb(frames, self.index.orientation, self.size, crop, out.swapaxes(0, 1))
        return True

    def _cached(self, numbers: Sequence[int], cache: Cache) -> NDArray[np.uint8] | None:
        entry = store.Entry(cache, self.identity, self.resize)
        frames = entry.read(numbers)
        if frames is None and entry.write((len(self.index.frames), 3, *self.size), self._every_frame()):
            frames = entry.read(numbers)
        return frames

    def _decoded(self, numbers: Sequence[int]) -> NDArray[np.uint8]:
        frames = buffers.empty((len(numbers), 3, *self.size), np.uint8)
        write_rgb(decode(self.identity[0], self.index, numbers), self.index.orientation, self.size, None, frames)
        return frames

    def _every_frame(self) -> Iterator[NDArray[np.uint8]]:
        count = len(self.index.frames)
        decoded = decode(self.identity[0], self.index, range(count))
        for start in range(0, count, _FRAMES_AT_ONCE):
            frames = buffers.empty((min(_FRAMES_AT_ONCE, count - start), 3, *self.size), np.uint8)
            write_rgb(itertools.islice(decoded, len(frames)), self.index.orientation, self.size, None, frames)
            activity.begin("decode", activity.current().index)  # a long video is progress, not a hang
            yield from frames
