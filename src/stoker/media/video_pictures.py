"""Videos whose every picture has a known place in the file: decoding reads just those that the frames need."""

import functools
import itertools
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, Self, cast

import av
import numpy as np
import xxhash
from av.video.codeccontext import VideoCodecContext
from numpy.typing import NDArray

_HEADER = struct.Struct("<8s4s7q")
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


class Codec(NamedTuple):
    """What a container tells its decoder."""

    name: str
    tag: str
    height: int
    width: int
    reorder_depth: int
    colorspace: int
    color_range: int
    configuration: bytes

    @classmethod
    def of(cls, context: VideoCodecContext) -> Self:
        # Only MPEG-4's decoder reads the tag, to tell encoders apart.
        tag = context.codec_tag if context.name == "mpeg4" else "\0" * 4
        numbers = context.height, context.width, context.reorder_depth, context.colorspace, context.color_range
        return cls(context.name, tag, *numbers, context.extradata or b"")

    def decoder(self) -> VideoCodecContext:
        context = cast(VideoCodecContext, av.CodecContext.create(_decoder_named(self.name)))
        context.thread_count, context.codec_tag, context.extradata = 1, self.tag, self.configuration or None
        context.height, context.width, context.reorder_depth, context.colorspace, context.color_range = self[2:7]
        return context


@functools.cache
def _decoder_named(name: str) -> av.Codec:
    return av.Codec(name, "r")


@dataclass(frozen=True)
class Pictures:
    codec: Codec
    table: NDArray[Any]
    """A `PICTURE` for each, in the order of decoding."""

    @functools.cached_property
    def of_frames(self) -> NDArray[np.intp]:
        """The picture that gives each frame."""
        frames = self.table["frame"]
        return np.argsort(frames, kind="stable")[np.count_nonzero(frames < 0) :]

    def to_bytes(self) -> bytes:
        name, tag, *numbers, configuration = self.codec
        header = _HEADER.pack(name.encode(), tag.encode(), *numbers, len(configuration), len(self.table))
        return header + self.codec.configuration + self.table.tobytes()

    @classmethod
    def from_bytes(cls, content: bytes, offset: int = 0) -> Self:
        name, tag, height, width, depth, space, range_, size, count = _HEADER.unpack_from(content, offset)
        at = offset + _HEADER.size + size
        codec = Codec(
            name.rstrip(b"\0").decode(), tag.decode(), height, width, depth, space, range_, content[at - size : at]
        )
        return cls(codec, np.frombuffer(content, PICTURE, count, at))

    def decode(self, file: BinaryIO, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
        """The frames with these ascending, distinct numbers, from the open `file`. It stops at any sign of damage."""
        decoder = self.codec.decoder()
        with suppress(av.FFmpegError, OSError):
            for first, wanted in self._runs(numbers):
                expected = self.table["frame"][wanted].tolist()[::-1]
                for frame in _sound_frames(decoder, file, self._needed(first, wanted)):
                    if expected and frame.pts == expected[-1]:
                        expected.pop()
                        yield frame
                if expected:
                    return
                decoder.flush_buffers()

    def _runs(self, numbers: Sequence[int]) -> list[tuple[int, list[int]]]:
        """The pictures of these frames in groups, each with the picture to decode it from."""
        wanted = self.of_frames[numbers]
        runs: list[tuple[int, list[int]]] = []
        last = -1
        for picture, start in zip(wanted.tolist(), self.table["start"][wanted].tolist(), strict=True):
            if not runs or start > last + 1:
                runs.append((start, []))
            runs[-1][1].append(picture)
            last = max(last, picture)
        return runs

    def _needed(self, first: int, wanted: list[int]) -> NDArray[Any]:
        span = self.table[first : max(wanted) + 1]
        # Frames that are shown before the start refer to pictures before it, and nothing later refers to them.
        is_needed: NDArray[np.bool_] = span["is_reference"] & (span["start"] >= first)
        is_needed[np.subtract(wanted, first)] = True
        return span[is_needed]


def _sound_frames(decoder: VideoCodecContext, file: BinaryIO, pictures: NDArray[Any]) -> Iterator[av.VideoFrame]:
    """Up to the first damage, since how a decoder hides that depends on what it has seen before."""
    # A B-frame comes out before a frame that it refers to, and so waits until that has proved sound too.
    is_awaited = pictures["frame"] == np.maximum.accumulate(pictures["frame"])
    awaited, waiting = set(pictures["frame"][is_awaited].tolist()), []
    for packet in itertools.chain(_packets(file, pictures), [None]):
        for frame in decoder.decode(packet):
            if frame.is_corrupt:
                return
            waiting.append(frame)
            if frame.pts in awaited:
                yield from waiting
                waiting.clear()


def _packets(file: BinaryIO, pictures: NDArray[Any]) -> Iterator[Any]:
    """With the frames' numbers as `pts`."""
    for position, checksum, size, number, _, _ in pictures.tolist():
        packet: Any = av.Packet(size)  # with the padding that decoders read into
        file.seek(position)
        file.readinto(packet)  # type: ignore[attr-defined]
        if xxhash.xxh3_64_intdigest(packet) != checksum:
            return
        packet.pts = number
        yield packet
