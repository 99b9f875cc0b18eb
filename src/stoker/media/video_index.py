"""What one plain decode tells of a video: its true frames, and where decoding can start.

Headers overstate lengths and packed B-frames scramble timestamps, so neither is trusted. Packets are numbered
as they are read, and the decoder hands that number on to the frame that each one produces.
"""

import functools
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import av
import numpy as np
import xxhash
from av.container import InputContainer
from av.video.frame import PictureType
from av.video.stream import VideoStream
from numpy.typing import NDArray

from stoker import activity
from stoker.cache import Cache, digest
from stoker.errors import DataError
from stoker.files import replacing
from stoker.media.image_file import check_pixels
from stoker.media.window import Size

MAX_FRAMES = 5_000_000

Packet: TypeAlias = "av.Packet[VideoStream]"

_VERSION = 1
_HEADER = struct.Struct("<5q")
PACKET = np.dtype([("position", "<i8"), ("size", "<i8"), ("time", "<i8")])
FRAME = np.dtype([("packet", "<i8"), ("checksum", "<u8"), ("is_start", "?")])
# Containers that hold their own frames. Playlists and the like would make FFmpeg open other files.
_CONTAINERS = "avi,mov,matroska,mpeg,mpegts,mpegvideo,m4v,h264,hevc,flv,asf,ogg,gif,ivf,yuv4mpegpipe,mxf,nut"


@dataclass(frozen=True)
class VideoIndex:
    size: Size
    """As shown, after turning."""
    quarter_turns: int
    """Anticlockwise."""
    packets: NDArray[Any]
    frames: NDArray[Any]

    def to_bytes(self) -> bytes:
        header = _HEADER.pack(*self.size, self.quarter_turns, len(self.packets), len(self.frames))
        body = header + self.packets.tobytes() + self.frames.tobytes()
        return xxhash.xxh3_64_digest(body) + body

    @classmethod
    def from_bytes(cls, content: bytes) -> "VideoIndex | None":
        body = content[8:]
        if xxhash.xxh3_64_digest(body) != content[:8]:
            return None
        height, width, turns, packet_count, frame_count = _HEADER.unpack_from(body)
        packets = np.frombuffer(body, PACKET, packet_count, _HEADER.size)
        frames = np.frombuffer(body, FRAME, frame_count, _HEADER.size + packets.nbytes)
        return cls((height, width), turns, packets, frames)


@contextmanager
def opened(path: str) -> Iterator[tuple[InputContainer, VideoStream]]:
    try:
        options = {"format_whitelist": _CONTAINERS}
        with av.open(f"file:{path}", metadata_errors="ignore", container_options=options) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, VideoStream) or stream.codec_context is None:
                raise DataError(path, "has no video stream that FFmpeg can decode")
            check_pixels(path, stream.height, stream.width)
            stream.codec_context.thread_count = 1
            yield container, stream
    except av.FFmpegError as error:
        raise DataError(path, f"cannot be decoded as a video: {error.strerror}") from None


def data_packets(container: InputContainer, stream: VideoStream) -> Iterator[Packet]:
    """The packets that hold data. An empty one would tell the decoder that the stream has ended."""
    return (packet for packet in container.demux(stream) if packet.size)


def plane_bytes(plane: Any) -> NDArray[np.uint8]:
    """The first `width` bytes of each row, without a copy. What pads the rows has no set value."""
    stride = abs(plane.line_size)
    return np.ndarray((plane.height, min(plane.width, stride)), np.uint8, plane, 0, (stride, 1))


def checksum(frame: av.VideoFrame) -> int:
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(plane_bytes(frame.planes[0])).data)


def plain_decode(path: str, packets: list[tuple[int, int, int]] | None = None) -> Iterator[av.VideoFrame]:
    """Every frame from the start, with its packet's number as `pts`. Each packet is noted in `packets`."""
    with opened(path) as (container, stream):
        for number, packet in enumerate(data_packets(container, stream)):
            if packet.is_corrupt:
                raise DataError(path, f"is truncated or damaged at packet {number}. Download or copy it again")
            if packets is not None:
                time = packet.pts if packet.pts is not None else packet.dts
                packets.append((-1 if packet.pos is None else packet.pos, packet.size, time or 0))
            packet.pts = number
            yield from stream.codec_context.decode(packet)
        yield from stream.codec_context.decode(None)


def scan(path: str) -> VideoIndex:
    packets: list[tuple[int, int, int]] = []
    frames: list[tuple[int, int, bool]] = []
    for frame in plain_decode(path, packets):
        if not frames:
            turns = round(frame.rotation / 90) % 4
            size = (frame.width, frame.height) if turns % 2 else (frame.height, frame.width)
        if len(frames) == MAX_FRAMES:
            raise DataError(path, f"has more than {MAX_FRAMES:,} frames, which is the limit. Cut it into parts")
        is_start = frame.key_frame and frame.pict_type == PictureType.I and frame.pts is not None
        frames.append((-1 if frame.pts is None else frame.pts, checksum(frame), is_start))
        activity.begin("index", activity.current().index)  # a long video is progress, not a hang
    if not frames:
        raise DataError(path, "has no frame that can be decoded")
    return VideoIndex(size, turns, np.array(packets, PACKET), np.array(frames, FRAME))


@functools.lru_cache(maxsize=256)
def load(identity: tuple[str, int, int, int], cache: Cache | None) -> VideoIndex:
    """The index of a file: from the cache, or from a scan on first touch."""
    with activity.within("index"):
        if cache is None:
            return scan(identity[0])
        name = digest((_VERSION, identity, av.library_versions["libavcodec"]))
        file = Path(f"{cache.root}/videos/{name[:2]}/{name}")
        try:
            index = VideoIndex.from_bytes(file.read_bytes())
        except OSError:
            index = None
        if index is None:
            index = scan(identity[0])
            with cache.writing(), replacing(file) as temporary:
                temporary.write_bytes(index.to_bytes())
        return index
