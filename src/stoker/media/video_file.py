"""Chosen frames of a video file, from the cache or from the decoder."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import av
import numpy as np
from numpy.typing import NDArray

from stoker.base import activity, buffers
from stoker.media import video_index
from stoker.media.video_color import write_rgb
from stoker.media.video_decode import decode
from stoker.media.window import Size, Window
from stoker.storage import decoded
from stoker.storage.cache import Cache, file_identity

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
                frames = self._converted(decode(self.identity[0], self.index, numbers), len(numbers))
        if numbers != wanted:
            repeated = buffers.empty((len(wanted), *frames.shape[1:]), np.uint8)
            for target, position in zip(repeated, np.searchsorted(numbers, wanted), strict=True):
                target[...] = frames[position]
            frames = repeated
        return frames.reshape(*self.frames.shape, 3, *self.size).swapaxes(-4, -3)

    def can_write_cropped(self, crop: Window) -> bool:
        """Whether this is one clip of ascending frames, which the decoder must make and `crop` does not pad."""
        is_cached = self.cache is not None and self.cache.keeps_media
        is_plain = self.frames.ndim == 1 and (self.frames[1:] > self.frames[:-1]).all()
        return bool(is_plain and not is_cached and not crop.pads)

    def write_cropped(self, crop: Window, out: NDArray[np.uint8]) -> None:
        """Decode straight into the contiguous `out` [3,T,H,W], and convert only the colours that `crop` shows."""
        with activity.within("decode"):
            frames = decode(self.identity[0], self.index, self.frames.tolist())
            write_rgb(frames, self.index.orientation, self.size, crop, out)

    def _cached(self, numbers: Sequence[int], cache: Cache) -> NDArray[np.uint8] | None:
        entry = decoded.Entry(cache, self.identity, self.resize)
        frames = entry.read(numbers)
        if frames is None and entry.write((len(self.index.frames), 3, *self.size), self._every_frame()):
            frames = entry.read(numbers)
        return frames

    def _converted(self, decoded: Iterable[av.VideoFrame], count: int) -> NDArray[np.uint8]:
        """[T,3,H,W], as the cache keeps them."""
        planes = buffers.empty((3, count, *self.size), np.uint8)
        write_rgb(decoded, self.index.orientation, self.size, None, planes)
        return planes.swapaxes(0, 1)

    def _every_frame(self) -> Iterator[NDArray[np.uint8]]:
        count = len(self.index.frames)
        decoded = decode(self.identity[0], self.index, range(count))
        for start in range(0, count, _FRAMES_AT_ONCE):
            frames = self._converted(itertools.islice(decoded, _FRAMES_AT_ONCE), min(_FRAMES_AT_ONCE, count - start))
            activity.begin("decode", activity.current().index)  # a long video is progress, not a hang
            yield from map(np.ascontiguousarray, frames)
