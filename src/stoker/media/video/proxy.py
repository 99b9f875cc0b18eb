"""Proxies: small re-encoded copies of videos, upright and resized, with the same frame numbers.

Each chunk of frames gets a new encoder, so its bytes depend on those frames alone. Without a stored proxy, a clip
comes from encoding just its own chunks, and has the same pixels.
"""

import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import BinaryIO

import av
import numpy as np
import xxhash
from numpy.typing import NDArray

from stoker.base.errors import DataError
from stoker.media.accept import Accepted
from stoker.media.cached import PIXELS_VERSION, Identity
from stoker.media.geometry.window import Size
from stoker.media.video.color import yuv_frames
from stoker.media.video.pictures import PICTURE, PictureTable
from stoker.storage import Cache, CacheEntry

USUAL_SHARE = 1 / 30
"""Of the bytes of the raw frames."""

_CHUNK = 32  # frames
_LONGEST_SIDE = 8190
# MPEG-4 is in every FFmpeg, takes odd sizes, and is quick both ways. The quantiser is fixed, whatever the bit rate.
_OPTIONS = {"qmin": "2", "qmax": "2", "b": "1G", "g": "8", "bf": "0", "flags": "+bitexact"}
_RECIPE = (3, PIXELS_VERSION, _CHUNK, *_OPTIONS.items(), av.library_versions["libavcodec"])
_BT601, _LIMITED_RANGE = 6, 1


@dataclass(frozen=True)
class Proxy:
    cache: Cache
    identity: Identity
    size: Size
    length: int
    accept: Accepted
    originals: Callable[[Sequence[int]], Iterable[NDArray[np.uint8]]]
    """Gives the exact frames with these numbers, in blocks [T,3,H,W]."""

    def decode(self, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
        """The frames with these ascending, distinct numbers."""
        name = "proxy", self.identity[0], self.size, self.accept
        entry, done = CacheEntry(self.cache, name, (self.identity, _RECIPE)), 0
        for attempt in (self._stored, self._stored_now, self._made_in_memory):
            for frame in attempt(entry, numbers[done:]):
                done += 1
                yield frame
            if done == len(numbers):
                return
        raise DataError(self.identity[0], "gives a proxy that cannot be decoded. Use dataset.cache=true or false")

    def _stored(self, entry: CacheEntry, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
        with entry.opened() as found:
            if found:
                yield from self._table(found[1]).decode_from(found[0], numbers)

    def _stored_now(self, entry: CacheEntry, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
        estimate = round(self.length * 3 * self.size[0] * self.size[1] * USUAL_SHARE)
        with suppress(DataError):  # the clip may lie clear of the damage
            if entry.write(estimate, lambda file: self._encode(range(self.length), file)):
                yield from self._stored(entry, numbers)

    def _made_in_memory(self, _: CacheEntry, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
        chunks = sorted({number // _CHUNK for number in numbers})
        covered = [number for chunk in chunks for number in range(self.length)[chunk * _CHUNK :][:_CHUNK]]
        file = io.BytesIO()
        return self._table(self._encode(covered, file)).decode_from(file, np.searchsorted(covered, numbers).tolist())

    def _encode(self, numbers: Sequence[int], file: BinaryIO) -> bytes:
        """Write these frames, which make up whole chunks, as a video of their own. Returns a `PICTURE` for each."""
        if max(self.size) > _LONGEST_SIDE:
            raise DataError(self.identity[0], f"is too large for a proxy. Resize it first, to {_LONGEST_SIDE} at most")
        frames = yuv_frames(itertools.chain.from_iterable(self.originals(numbers)), self.size)
        table, start = np.empty(len(numbers), PICTURE), 0
        chunks = (self._packets(itertools.islice(frames, _CHUNK)) for _ in numbers[::_CHUNK])
        for number, packet in zip(range(len(numbers)), itertools.chain.from_iterable(chunks), strict=True):
            start, content = number if packet.is_keyframe else start, bytes(packet)
            table[number] = file.tell(), xxhash.xxh3_64_intdigest(content), len(content), number, start, True
            file.write(content)
        return table.tobytes()

    def _table(self, pictures: bytes) -> PictureTable:
        table = np.frombuffer(pictures, PICTURE)
        return PictureTable(("mpeg4", "FMP4", b"", *self.size, 0, _BT601, _LIMITED_RANGE), table, np.arange(len(table)))

    def _packets(self, frames: Iterable[av.VideoFrame]) -> Iterator["av.Packet[av.VideoStream]"]:
        encoder = av.CodecContext.create("mpeg4", "w")
        encoder.height, encoder.width = self.size
        encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuv420p", Fraction(1, 25), 1
        encoder.options = dict(_OPTIONS)
        for frame in itertools.chain(frames, [None]):
            yield from encoder.encode(frame)
