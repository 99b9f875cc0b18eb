"""Reading a video file through FFmpeg: its packets, and its frames from the start."""

import io
import itertools
import operator
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias, cast

import av
import numpy as np
import xxhash
from av.container import InputContainer
from av.video.plane import VideoPlane
from av.video.stream import VideoStream
from numpy.typing import NDArray

from stoker.base import activity
from stoker.base.errors import DataError
from stoker.media.limits import MAX_FRAMES, check_pixels
from stoker.storage import open_bytes

Packet: TypeAlias = "av.Packet[VideoStream]"

PACKET = np.dtype([("position", "<i8"), ("size", "<i8"), ("time", "<i8"), ("is_key", "?"), ("is_cut", "?")])
# Tags need not be UTF-8. From version 19 on, PyAV accepts that unasked.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
# Containers that hold their own frames. Playlists and the like would make FFmpeg open other files.
_CONTAINERS = "avi,mov,matroska,mpeg,mpegts,mpegvideo,m4v,h264,hevc,flv,asf,ogg,gif,ivf,yuv4mpegpipe,mxf,nut"
_PACKETS_AT_ONCE = 32


@contextmanager
def opened(path: str, known_as: str | None = None) -> Iterator[VideoStream]:
    """A file's main video stream. `known_as` saves FFmpeg from trying each of its formats on the file."""
    options = {"format_whitelist": _CONTAINERS}
    try:
        file: Any = open_bytes(path)
    except OSError as error:
        raise DataError(path, f"cannot be read: {error.strerror}") from None
    source = file
    if isinstance(file, io.FileIO) and file.name == path:  # by name, so that FFmpeg reads it without Python
        source, known_as = f"file:{path}", "avi" if os.pread(file.fileno(), 4, 8) == b"AVI " else known_as
    elif not hasattr(file, "name"):
        file.name = str(path)  # a bare stream is known by its suffix
    try:
        with file, av.open(source, "r", format=known_as, container_options=options, **ANY_TAGS) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, VideoStream) or stream.codec_context is None:
                raise DataError(path, "has no video stream that FFmpeg can decode")
            check_pixels(path, stream.codec_context.height, stream.codec_context.width)
            stream.codec_context.thread_count = 1
            yield stream
    except av.FFmpegError as error:
        raise DataError(path, f"cannot be decoded as a video: {error.strerror}") from None


def container_of(stream: VideoStream) -> InputContainer:
    return cast(InputContainer, stream.container)


def format_of(stream: VideoStream) -> str:
    return stream.container.format.name.partition(",")[0]


def data_packets(stream: VideoStream) -> Iterator[Packet]:
    """The packets that hold data. An empty one would tell the decoder that the stream has ended."""
    packets = filter(operator.attrgetter("size"), container_of(stream).demux(stream))
    # Several at once, since taking turns for each packet costs the container and the decoder their CPU caches.
    while run := list(itertools.islice(packets, _PACKETS_AT_ONCE)):
        activity.begin(activity.current().step, activity.current().index)  # a long video is progress, not a hang
        yield from run


def all_packets(path: str, stream: VideoStream, rows: list[Any]) -> Iterator[Packet]:
    """Every packet from the start. A `PACKET` for each goes to `rows`."""
    for packet in itertools.islice(packets := data_packets(stream), MAX_FRAMES):
        # A transport stream raises the flag at every join between recordings, too.
        if packet.is_corrupt and format_of(stream) != "mpegts":
            raise DataError(path, f"is truncated or damaged at packet {len(rows)}. Download or copy it again")
        time, position = packet.dts or 0 if (shown := packet.pts) is None else shown, packet.pos
        rows.append((-1 if position is None else position, packet.size, time, packet.is_keyframe, packet.is_discard))
        yield packet
    if next(packets, None) is not None:
        raise DataError(path, f"has more than {MAX_FRAMES:,} frames, which is the limit. Cut it into parts")


def decoded(stream: VideoStream, packets: Iterable[Packet], refused: list[int]) -> Iterator[av.VideoFrame]:
    """Frames with their packets' numbers as `pts`. The numbers of bad packets go to `refused`."""
    for number, packet in enumerate(packets):
        packet.pts = number
        try:
            yield from stream.codec_context.decode(packet)
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
            refused.append(number)
    yield from stream.codec_context.decode(None)


def plain_decode(path: str) -> Iterator[av.VideoFrame]:
    """Every frame from the start. This defines a video's frames, and all quicker ways must agree with it."""
    with opened(path) as stream:
        yield from decoded(stream, all_packets(path, stream, []), [])


def plane_bytes(plane: Any, shape: tuple[int, int] | None = None) -> NDArray[np.uint8]:
    """The first `width` bytes of each row, without a copy. What pads the rows has no set value."""
    stride = abs(plane.line_size)
    return np.ndarray(shape or (plane.height, min(plane.width, stride)), np.uint8, plane, 0, (stride, 1))


def checksum(frame: av.VideoFrame) -> int:
    """Of every fourth row of the first plane, which crosses every block that a codec predicts."""
    tags = frame.colorspace << 8 | frame.color_range  # a decoder carries them over from earlier frames
    return xxhash.xxh3_64_intdigest(plane_bytes(VideoPlane(frame, 0))[::4].tobytes(), tags)
