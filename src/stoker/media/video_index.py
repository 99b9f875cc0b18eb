"""A video's true frames, and where decoding can start: from its packets if they tell, or else from a plain decode.

A container's lengths overstate and packed B-frames scramble timestamps, so neither is trusted. Packets are numbered
as they are read, and the decoder hands that number on to the frame that each one produces.
"""

import functools
import itertools
import logging
import os
import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import av
import numpy as np
import xxhash
from av.container import InputContainer
from av.video.frame import PictureType
from av.video.plane import VideoPlane
from av.video.stream import VideoStream
from numpy.typing import NDArray

from stoker.base import activity
from stoker.base.errors import DataError
from stoker.media import video_damage, video_view
from stoker.media.bitstreams.syntax import UnsureError, require
from stoker.media.image_file import check_pixels
from stoker.media.video_listing import list_pictures
from stoker.media.video_pictures import Pictures
from stoker.media.video_view import Orientation
from stoker.media.window import Size
from stoker.storage.access import open_bytes
from stoker.storage.cache import Cache, digest
from stoker.storage.files import replacing

log = logging.getLogger(__name__)

MAX_FRAMES = 5_000_000

Packet: TypeAlias = "av.Packet[VideoStream]"

_VERSION = 8
_HEADER = struct.Struct("<7q3d16s")
_PACKETS_AT_ONCE = 32
_MOST_REORDERED = 32  # frames
PACKET = np.dtype([("position", "<i8"), ("size", "<i8"), ("time", "<i8")])
FRAME = np.dtype([("packet", "<i8"), ("checksum", "<u8"), ("is_start", "?")])
# Containers that hold their own frames. Playlists and the like would make FFmpeg open other files.
_CONTAINERS = "avi,mov,matroska,mpeg,mpegts,mpegvideo,m4v,h264,hevc,flv,asf,ogg,gif,ivf,yuv4mpegpipe,mxf,nut"
# Tags need not be UTF-8. From version 19 on, PyAV accepts that unasked.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}


@dataclass(frozen=True)
class VideoIndex:
    size: Size
    """As shown: turned, and with square pixels."""
    orientation: Orientation
    share_of_declared: float
    """How much of the length that its header declares the file has."""
    tick: float
    """The seconds in one unit of a packet's time."""
    rate: float
    """Frames in a second, as FFmpeg guesses it."""
    container: str
    """FFmpeg's name for it. Trying all its formats takes a third of the time to open a file."""
    packets: NDArray[Any]
    frames: NDArray[Any]
    pictures: Pictures | None = None
    """Where the packets told the frames. These then need no checksums, and have none."""
    doubts: tuple[str, ...] = ()

    def times(self) -> NDArray[np.float64]:
        """Seconds from the first frame to each: by the timestamps in ascending order, or else by the rate."""
        packets = self.frames["packet"]
        stored = self.packets["time"][packets]
        stamps = np.sort(stored)
        starts_over = (stored[_MOST_REORDERED:] < stored[:-_MOST_REORDERED]).any()  # recordings that were joined
        if starts_over or packets.min() < 0 or not self.tick or (stamps[1:] == stamps[:-1]).any():
            return np.arange(len(packets), dtype=np.float64) / self.rate
        return np.asarray((stamps - stamps[0]) * self.tick)

    def to_bytes(self) -> bytes:
        doubts = "\n".join(self.doubts).encode()
        counts = len(self.packets), len(self.frames), len(doubts)
        timing = self.share_of_declared, self.tick, self.rate
        header = _HEADER.pack(*self.size, *self.orientation, *counts, *timing, self.container.encode())
        body = (
            header
            + self.packets.tobytes()
            + self.frames.tobytes()
            + doubts
            + (self.pictures.to_bytes() if self.pictures else b"")
        )
        return xxhash.xxh3_64_digest(body) + body

    @classmethod
    def from_bytes(cls, content: bytes) -> "VideoIndex | None":
        body = content[8:]
        if xxhash.xxh3_64_digest(body) != content[:8]:
            return None
        height, width, mirrored, turns, packet_count, frame_count, text, *timing, container = _HEADER.unpack_from(body)
        share, tick, rate = timing
        packets = np.frombuffer(body, PACKET, packet_count, _HEADER.size)
        frames = np.frombuffer(body, FRAME, frame_count, _HEADER.size + packets.nbytes)
        orientation = Orientation(bool(mirrored), turns)
        end, name = _HEADER.size + packets.nbytes + frames.nbytes, container.rstrip(b"\0").decode()
        pictures = Pictures.from_bytes(body, end + text) if end + text < len(body) else None
        doubts = tuple(body[end : end + text].decode().splitlines())
        return cls((height, width), orientation, share, tick, rate, name, packets, frames, pictures, doubts)


@contextmanager
def opened(path: str, known_as: str | None = None) -> Iterator[tuple[InputContainer, VideoStream]]:
    options = {"format_whitelist": _CONTAINERS}
    try:
        with (
            _for_ffmpeg(path) as file,
            av.open(file, "r", format=known_as, container_options=options, **ANY_TAGS) as container,
        ):
            stream = container.streams.best("video")
            if not isinstance(stream, VideoStream) or stream.codec_context is None:
                raise DataError(path, "has no video stream that FFmpeg can decode")
            check_pixels(path, stream.codec_context.height, stream.codec_context.width)
            stream.codec_context.thread_count = 1
            yield container, stream
    except av.FFmpegError as error:
        raise DataError(path, f"cannot be decoded as a video: {error.strerror}") from None


def _for_ffmpeg(path: str) -> AbstractContextManager[Any]:
    """A file on disk goes by name, so that FFmpeg reads it without Python."""
    try:
        file: Any = None if os.path.exists(path) else open_bytes(path)  # noqa: PTH110 (hot path)
    except OSError as error:
        raise DataError(path, f"cannot be read: {error.strerror}") from None
    if file and not hasattr(file, "name"):
        file.name = path  # a bare stream is known by its suffix
    return file or nullcontext(f"file:{path}")


def data_packets(container: InputContainer, stream: VideoStream) -> Iterator[Packet]:
    """The packets that hold data. An empty one would tell the decoder that the stream has ended."""
    return (packet for packet in container.demux(stream) if packet.size)


def in_runs(packets: Iterator[Packet]) -> Iterator[list[Packet]]:
    """Taking turns for each packet would cost the container and its reader their places in the CPU's caches."""
    return iter(lambda: list(itertools.islice(packets, _PACKETS_AT_ONCE)), [])


def plane_bytes(plane: Any) -> NDArray[np.uint8]:
    """The first `width` bytes of each row, without a copy. What pads the rows has no set value."""
    stride = abs(plane.line_size)
    return np.ndarray((plane.height, min(plane.width, stride)), np.uint8, plane, 0, (stride, 1))


def checksum(frame: av.VideoFrame) -> int:
    """Of every fourth row of the first plane, which crosses every block that a codec predicts."""
    tags = frame.colorspace << 8 | frame.color_range  # a decoder carries them over from earlier frames
    return xxhash.xxh3_64_intdigest(plane_bytes(VideoPlane(frame, 0))[::4].tobytes(), tags)


def plain_decode(path: str, refused: list[int] | None = None) -> Iterator[av.VideoFrame]:
    """Every frame from the start, with its packet's number as `pts`. `refused` gets the numbers of bad packets."""
    with opened(path) as (container, stream):
        yield from _decoded(stream, _noted(path, container, stream, []), [] if refused is None else refused)


def _noted(path: str, container: InputContainer, stream: VideoStream, notes: list[Any]) -> Iterator[Packet]:
    """Every packet from the start. A row of `PACKET` for each goes to `notes`."""
    for run in in_runs(data_packets(container, stream)):
        for packet in run:
            # A transport stream raises the flag at every join between recordings, too.
            if packet.is_corrupt and container.format.name != "mpegts":
                raise DataError(path, f"is truncated or damaged at packet {len(notes)}. Download or copy it again")
            time, position = packet.pts, packet.pos
            notes.append((-1 if position is None else position, packet.size, packet.dts or 0 if time is None else time))
            yield packet
        if len(notes) > MAX_FRAMES:
            raise DataError(path, f"has more than {MAX_FRAMES:,} frames, which is the limit. Cut it into parts")
        activity.begin(activity.current().step, activity.current().index)  # a long video is progress, not a hang


def _decoded(stream: VideoStream, packets: Iterator[Packet], refused: list[int]) -> Iterator[av.VideoFrame]:
    for number, packet in enumerate(packets):
        packet.pts = number
        try:
            yield from stream.codec_context.decode(packet)
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
            refused.append(number)
    yield from stream.codec_context.decode(None)


def build(path: str) -> VideoIndex:
    try:
        return from_packets(path)
    except UnsureError as reason:
        log.debug("%s is decoded whole to index it: %s", path, reason)
        return scan(path)


def from_packets(path: str) -> VideoIndex:
    """The index without a decode, or else `UnsureError`."""
    notes: list[Any] = []
    with opened(path) as (container, stream):
        packets = _noted(path, container, stream, notes)
        first = list(itertools.islice(packets, 1))
        pictures = list_pictures(path, _name(container), stream, itertools.chain(first, packets))
        frames = np.zeros(len(pictures.of_frames), FRAME)
        frames["packet"] = pictures.of_frames
        codec = stream.codec_context
        cannot_turn = (_name(container), codec.name) == ("avi", "mpeg4")
        view = ((codec.height, codec.width), Orientation()) if cannot_turn else _view(_first_picture(stream, first[0]))
        return _index(container, stream, view, np.array(notes, PACKET), frames, pictures)


def _first_picture(stream: VideoStream, packet: Packet) -> av.VideoFrame:
    """Only a frame tells how it is turned. The copy is one that no edit list discards."""
    copy: Any = av.Packet(packet.size)
    copy.update(packet)
    frames = list(_decoded(stream, iter([copy]), []))
    require(frames and not frames[0].is_corrupt, "its first picture is damaged")
    return frames[0]


def scan(path: str) -> VideoIndex:
    """The index from a plain decode."""
    notes: list[Any] = []
    rows: list[tuple[int, int, bool]] = []
    refused: list[int] = []
    spoilt: list[int] = []
    reshaped = None
    with opened(path) as (container, stream):
        noted = _noted(path, container, stream, notes)
        head = list(itertools.islice(noted, 1))
        for frame in _decoded(stream, itertools.chain(head, noted), refused):
            if not rows:
                first, view = frame, _view(frame)
            if frame.is_corrupt:
                spoilt.append(len(rows))
            reshaped = reshaped or video_view.change_of_view(first, frame)
            is_start = frame.key_frame and frame.pict_type == PictureType.I and frame.pts is not None
            rows.append((-1 if frame.pts is None else frame.pts, checksum(frame), is_start))
        if not rows:
            raise DataError(path, "has no frame that can be decoded")
        packets, frames = np.array(notes, PACKET), np.array(rows, FRAME)
        if refused:
            frames = video_damage.with_lost_frames(frames, packets["time"], refused, _name(container) != "avi")
            video_damage.check_loss(path, len(frames) - len(rows), len(frames))
            spoilt += np.flatnonzero(frames["checksum"] == video_damage.LOST).tolist() or refused
        index = _index(container, stream, view, packets, frames)
    is_headless = not head[0].is_keyframe and frames["packet"].min() > 0
    doubts = reshaped, video_damage.damage_at(min(spoilt)) if spoilt else video_damage.HEADLESS * bool(is_headless)
    return replace(index, doubts=(*index.doubts, *filter(None, doubts)))


def _view(frame: av.VideoFrame) -> tuple[Size, Orientation]:
    return (frame.height, frame.width), Orientation.of(frame)


def _index(
    container: InputContainer,
    stream: VideoStream,
    view: tuple[Size, Orientation],
    packets: NDArray[Any],
    frames: NDArray[Any],
    pictures: Pictures | None = None,
) -> VideoIndex:
    timing = (
        _share_of_declared(container, stream, packets),
        float(stream.time_base or 0),
        float(stream.guessed_rate or 25),
    )
    size, doubts = video_view.shown_size(stream, *view), tuple(video_view.left_out(container, stream))
    return VideoIndex(size, view[1], *timing, _name(container), packets, frames, pictures, doubts)


def _name(container: InputContainer) -> str:
    return container.format.name.partition(",")[0]


def _share_of_declared(container: InputContainer, stream: VideoStream, packets: NDArray[Any]) -> float:
    if stream.frames and _name(container) == "avi" and len(packets) > 1:  # it counts ticks without a frame too
        return max(float(np.ptp(packets["time"])) / (len(packets) - 1), 1) * len(packets) / stream.frames
    if stream.frames:
        return len(packets) / stream.frames
    if not (container.duration and stream.time_base) or len(packets) < 2:
        return 1.0
    seconds = float(np.ptp(packets["time"]) * stream.time_base) * len(packets) / (len(packets) - 1)
    return seconds * av.time_base / container.duration or 1.0


@functools.lru_cache(maxsize=256)
def load(identity: tuple[str, int, int, int], cache: Cache | None) -> VideoIndex:
    """The index of a file: from the cache, or built on first touch."""
    with activity.within("index"):
        if not cache:
            return build(identity[0])
        with suppress(OSError):
            if index := VideoIndex.from_bytes(_place(identity, cache).read_bytes()):
                return index
        keep(identity, cache, index := build(identity[0]))
        return index


def keep(identity: tuple[str, int, int, int], cache: Cache, index: VideoIndex) -> None:
    with cache.writing(), replacing(_place(identity, cache)) as temporary:
        temporary.write_bytes(index.to_bytes())


def _place(identity: tuple[str, int, int, int], cache: Cache) -> Path:
    name = digest((_VERSION, identity, av.library_versions["libavcodec"]))
    return Path(f"{cache.root}/videos/{name[:2]}/{name}")
