"""Chosen frames of a video file, from the exact cache, a proxy or the file itself."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stoker.base import activity, buffers, doubts
from stoker.base.errors import DataError
from stoker.media import video_damage, video_index
from stoker.media.render import render
from stoker.media.video_color import rgb_blocks, write_rgb
from stoker.media.video_decode import decode
from stoker.media.video_proxy import USUAL_SHARE, Proxy
from stoker.media.video_view import Orientation
from stoker.media.window import Size, Window
from stoker.storage import decoded
from stoker.storage.access import file_identity
from stoker.storage.cache import Cache

_SUSPICIOUSLY_SHORT = 0.75  # only a doubt, because the headers of sound files overstate their length too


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
        for reason in index.doubts:
            video_damage.tell(path, reason)
        if (share := index.share_of_declared) < _SUSPICIOUSLY_SHORT:
            reason = (
                f"has only {share:.0%} of the length that its header declares. It may have been cut off. Copy it again"
            )
            doubts.doubt(path, reason, f"end of {path}")
        return cls(identity, cache, index, np.arange(len(index.frames)))

    @property
    def size(self) -> Size:
        return self.resize or self.index.size

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.frames.shape[:-1], 3, self.frames.shape[-1], *self.size)

    @property
    def cached_bytes(self) -> int:
        raw = len(self.index.frames) * 3 * self.size[0] * self.size[1]
        return round(raw * USUAL_SHARE) if self.cache and self.cache.keeps_proxies else raw

    def select(self, frames: NDArray[np.int64]) -> Self:
        return dataclasses.replace(self, frames=self.frames[frames])

    def resized(self, size: Size) -> Self | None:
        return None if self.resize else dataclasses.replace(self, resize=size)

    def read(self) -> NDArray[np.uint8]:
        """Each frame is decoded once, however many clips or loops show it."""
        wanted = self.frames.ravel().tolist()
        numbers = sorted(set(wanted))
        with activity.within("decode"):
            if (frames := self._cached(numbers)) is None:
                frames = buffers.empty((len(numbers), 3, *self.size), np.uint8)
                self._decode(numbers, None, frames.swapaxes(0, 1))
        if numbers != wanted:
            repeated = buffers.empty((len(wanted), *frames.shape[1:]), np.uint8)
            for target, position in zip(repeated, np.searchsorted(numbers, wanted), strict=True):
                target[...] = frames[position]
            frames = repeated
        return frames.reshape(*self.frames.shape, 3, *self.size).swapaxes(-4, -3)

    def can_write_cropped(self, crop: Window) -> bool:
        """Whether this is one clip of ascending frames, which `crop` does not pad."""
        return bool(self.frames.ndim == 1 and (self.frames[1:] > self.frames[:-1]).all() and not crop.pads)

    def write_cropped(self, crop: Window, out: NDArray[np.uint8]) -> None:
        """Read straight into the contiguous `out` [3,T,H,W], and convert only the colours that `crop` shows."""
        with activity.within("decode"):
            numbers = self.frames.tolist()
            if (frames := self._cached(numbers)) is None:
                self._decode(numbers, crop, out)
            else:
                render(frames.swapaxes(0, 1), crop, out)

    def _decode(self, numbers: Sequence[int], crop: Window | None, out: NDArray[np.uint8]) -> None:
        cache = self.cache
        if cache and cache.keeps_proxies:
            proxy = Proxy(cache, self.identity, self.size, len(self.index.frames), self._originals)
            with self._keeping_doubts(cache):
                write_rgb(proxy.decode(numbers), Orientation(), self.size, crop, out)
        else:
            write_rgb(decode(self.identity[0], self.index, numbers), self.index.orientation, self.size, crop, out)

    def _cached(self, numbers: Sequence[int]) -> NDArray[np.uint8] | None:
        """[T,3,H,W] from the exact cache, if that is in use and has room."""
        cache = self.cache
        if not cache or not cache.keeps_media or cache.keeps_proxies:
            return None
        entry, count = decoded.Entry(cache, self.identity, self.resize), len(self.index.frames)
        if (frames := entry.read(numbers)) is not None:
            return frames
        is_kept = False
        with self._keeping_doubts(cache), suppress(DataError):  # the clip may lie clear of the damage
            is_kept = entry.write((count, 3, *self.size), self._originals(range(count)))
        return entry.read(numbers) if is_kept else None

    @contextmanager
    def _keeping_doubts(self, cache: Cache) -> Iterator[None]:
        """Later runs read cached frames, and so must learn from the index what decoding has found."""
        with doubts.watched() as found:
            yield
        if found and found[0].reason not in self.index.doubts:
            amended = dataclasses.replace(self.index, doubts=(*self.index.doubts, found[0].reason))
            video_index.keep(self.identity, cache, amended)

    def _originals(self, numbers: Sequence[int]) -> Iterator[NDArray[np.uint8]]:
        """The frames from the file itself, in blocks [T,3,H,W]."""
        for block in rgb_blocks(decode(self.identity[0], self.index, numbers), self.index.orientation, self.size):
            activity.begin("decode", activity.current().index)  # a long video is progress, not a hang
            yield block
