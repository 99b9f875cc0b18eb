"""Decoding chosen frames of a video that was indexed from its packets, by reading just the pictures that they need.

A picture is the coded data of one frame. Pictures are stored in the order of decoding, and frames are numbered in the
order in which they are shown.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple, cast

import av
import numpy as np
import xxhash
from av.video.codeccontext import VideoCodecContext
from numpy.typing import NDArray

from stoker.storage import open_bytes

_codec_named = functools.cache(av.Codec)
PICTURE = np.dtype(
    [
        ("position", "<i8"),
        ("checksum", "<u8"),  # of its bytes
        ("size", "<i4"),
        ("frame", "<i4"),  # -1 if it gives none
        ("start", "<i4"),  # the picture to decode it from
        ("is_reference", "?"),
    ]
)


Codec = tuple[str, str, bytes, int, int, int, int, int]
"""What a container tells its decoder: its name, tag and configuration; then the height, the width, how many frames
may come late, the colour space and the range."""


class PictureTable(NamedTuple):
    """A `PICTURE` for each picture, in the order of decoding."""

    codec: Codec
    pictures: NDArray[Any]
    of_frames: NDArray[np.int64]
    """The picture that gives each frame."""

    def decode(self, path: str, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
        with suppress(OSError), open_bytes(path) as file:
            yield from self.decode_from(file, numbers)

    def decode_from(self, file: BinaryIO, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
        """The frames with these ascending, distinct numbers, from the open `file`. It stops at any sign of damage."""
        name, tag, configuration, *settings = self.codec
        decoder = cast(VideoCodecContext, av.CodecContext.create(_codec_named(name, "r")))
        decoder.thread_count, decoder.codec_tag, decoder.extradata = 1, tag, configuration or None
        decoder.height, decoder.width, decoder.reorder_depth, decoder.colorspace, decoder.color_range = settings
        with suppress(av.FFmpegError, OSError):
            for first, wanted in self.runs(numbers):
                expected = self.pictures["frame"][wanted].tolist()[::-1]
                for frame in _sound_frames(decoder, file, self._needed(first, wanted)):
                    if expected and frame.pts == expected[-1]:
                        expected.pop()
                        yield frame
                if expected:
                    return
                decoder.flush_buffers()

    def runs(self, numbers: Sequence[int]) -> list[tuple[int, list[int]]]:
        """The pictures of these frames in groups, each with the picture to decode it from."""
        wanted = self.of_frames[numbers]
        runs: list[tuple[int, list[int]]] = []
        last = -1
        for picture, start in zip(wanted.tolist(), self.pictures["start"][wanted].tolist(), strict=True):
            if not runs or start > last + 1:
                runs.append((start, []))
            runs[-1][1].append(picture)
            last = max(last, picture)
        return runs

    def _needed(self, first: int, wanted: list[int]) -> NDArray[Any]:
        span = self.pictures[first : max(wanted) + 1]
        # Frames that are shown before the start refer to pictures before it, and nothing later refers to them.
        is_needed: NDArray[np.bool_] = span["is_reference"] & (span["start"] >= first)
        is_needed[np.subtract(wanted, first)] = True
        return span[is_needed]


def _sound_frames(decoder: VideoCodecContext, file: BinaryIO, pictures: NDArray[Any]) -> Iterator[av.VideoFrame]:
    """Up to the first damage, since how a decoder hides that depends on what it has seen before."""
    # A B-frame comes out before a frame that it refers to, and so waits until that has proved sound too.
    is_awaited = pictures["frame"] == np.maximum.accumulate(pictures["frame"])
    awaited, waiting = set(pictures["frame"][is_awaited].tolist()), []
    for packet in itertools.chain(read_packets(file, pictures), [None]):
        for frame in decoder.decode(packet):
            if frame.is_corrupt:
                return
            waiting.append(frame)
            if frame.pts in awaited:
                yield from waiting
                waiting.clear()


def read_packets(file: BinaryIO, pictures: NDArray[Any]) -> Iterator[Any]:
    """With the frames' numbers as `pts`."""
    for position, checksum, size, number, _, _ in pictures.tolist():
        packet: Any = av.Packet(size)  # with the padding that decoders read into
        file.seek(position)
        file.readinto(packet)  # type: ignore[attr-defined]
        if xxhash.xxh3_64_intdigest(packet) != checksum:
            return
        packet.pts = number
        yield packet
