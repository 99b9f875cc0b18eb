"""Chosen frames of a video file, from the exact cache, a proxy or the file itself."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stoker.base import activity, buffers
from stoker.base.errors import DataError
from stoker.media.accept import Accepted, refuse
from stoker.media.cached import Identity, cached_frames
from stoker.media.geometry.window import Size, Window
from stoker.media.render import render
from stoker.media.video.color import Converter
from stoker.media.video.decode import decode
from stoker.media.video.index import VideoIndex, load
from stoker.media.video.proxy import USUAL_SHARE, Proxy
from stoker.media.video.sliding import sliding
from stoker.storage import Cache, file_identity

_BYTES_AT_ONCE = 1 << 19
_FRAMES_IN_ENTRY = 1024  # so that a clip of a long video neither waits for all of it, nor takes the room for all


@dataclass(frozen=True)
class VideoFile:
    identity: Identity
    cache: Cache | None
    accept: Accepted
    index: VideoIndex
    frames: NDArray[np.int64]
    resize: Size | None = None

    @classmethod
    def open(cls, path: str, cache: Cache | None, accept: Accepted) -> Self:
        identity = file_identity(path)
        # Damage may cost frames, so whoever accepts it must know of it before frames are chosen.
        index = load(identity, cache, "damage" in accept)
        for cause, reason in index.faults.items():
            refuse(path, cause, reason, accept)
        return cls(identity, cache, accept, index, np.arange(len(index.times)))

    @property
    def size(self) -> Size:
        return self.resize or self.index.size

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.frames.shape[:-1], 3, self.frames.shape[-1], *self.size)

    @property
    def cached_bytes(self) -> int:
        raw = len(self.index.times) * 3 * self.size[0] * self.size[1]
        return round(raw * USUAL_SHARE) if self.cache and self.cache.keeps_proxies else raw

    def select(self, frames: NDArray[np.int64]) -> Self:
        return dataclasses.replace(self, frames=self.frames[frames])

    def resized(self, size: Size) -> Self | None:
        return None if self.resize else dataclasses.replace(self, resize=size)

    def read(self) -> NDArray[np.uint8]:
        self.write(Window.resize(self.size, self.size), out := buffers.empty(self.shape, np.uint8))
        return out

    def write(self, crop: Window, out: NDArray[np.uint8]) -> None:
        """Fill the contiguous `out` [...,3,T,H,W] with what `crop` shows, which must not pad.

        Each frame is decoded once, however many clips or loops show it.
        """
        wanted = self.frames.ravel().tolist()
        numbers = sorted(set(wanted))
        is_plain = numbers == wanted and self.frames.ndim == 1
        distinct = out if is_plain else buffers.empty((3, len(numbers), *crop.size), np.uint8)
        with activity.within("decode"):
            if (done := self._write_cached(numbers, crop, distinct)) < len(numbers):
                self._write_decoded(numbers[done:], crop, distinct.swapaxes(0, 1)[done:])
        if not is_plain:
            for clip in np.ndindex(self.frames.shape[:-1]):
                distinct.take(np.searchsorted(numbers, self.frames[clip]), 1, out[clip], "clip")

    def _write_cached(self, numbers: Sequence[int], crop: Window, out: NDArray[np.uint8]) -> int:
        """Fill `out` [3,T,H,W] from the exact cache, as far as that is in use and has room. Returns how far."""
        cache, done = self.cache, 0
        if not cache or not cache.keeps_media or cache.keeps_proxies:
            return 0
        for first, within in itertools.groupby(numbers, lambda number: number - number % _FRAMES_IN_ENTRY):
            kept, own = range(len(self.index.times))[first:][:_FRAMES_IN_ENTRY], [number - first for number in within]
            entry = cached_frames(cache, self.identity, (self.resize, self.accept, first))
            if (frames := entry.read_frames(own)) is None:
                with suppress(DataError):  # the clip may lie clear of the damage
                    entry.write_frames((len(kept), 3, *self.size), self._originals(kept))
                if (frames := entry.read_frames(own)) is None:
                    break
            render(frames.swapaxes(0, 1), crop, out[:, done : (done := done + len(own))])
        return done

    def _write_decoded(self, numbers: Sequence[int], crop: Window, out: NDArray[np.uint8]) -> None:
        """Fill `out` [T,3,H,W] from a proxy or from the file itself."""
        if (cache := self.cache) and cache.keeps_proxies:
            proxy = Proxy(cache, self.identity, self.size, len(self.index.times), self.accept, self._originals)
            frames, convert = proxy.decode(numbers), Converter(1, self.size, crop)
        else:
            convert = Converter(self.index.orientation, self.size, crop)
            if sliding.write((repr(self.identity), self.accept, self.size, crop), self, numbers, convert, out):
                return
            frames = decode(self.identity[0], self.index, numbers)
        for target, frame in zip(out, frames, strict=False):
            convert(frame, target)

    def _originals(self, numbers: Sequence[int]) -> Iterator[NDArray[np.uint8]]:
        """Whole frames from the file itself, in blocks [T,3,H,W]. Each block overwrites the one before."""
        size, frames = self.size, decode(self.identity[0], self.index, numbers)
        convert = Converter(self.index.orientation, size, Window.resize(size, size))
        block = buffers.empty((max(_BYTES_AT_ONCE // (3 * size[0] * size[1]), 1), 3, *size), np.uint8)
        for left in range(len(numbers), 0, -len(block)):
            for target, frame in zip(block[:left], frames, strict=False):
                convert(frame, target)
            activity.begin("decode", activity.current().index)  # a long video is progress, not a hang
            yield block[:left]
