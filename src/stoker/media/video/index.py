"""A video's true frames, and where decoding can start: from its packets if they tell, or else from a plain decode.

A container's lengths overstate and packed B-frames scramble timestamps, so neither is trusted. Packets are numbered
as they are read, and the decoder hands that number on to the frame that each one produces.
"""

import functools
import logging
import marshal
import math
import struct
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.frame import PictureType
from av.video.stream import VideoStream
from numpy.typing import NDArray

from stoker.base import activity
from stoker.base.errors import DataError
from stoker.media.cached import Identity
from stoker.media.geometry.orientation import turned, with_square_pixels
from stoker.media.geometry.window import Size
from stoker.media.video.bitstreams.syntax import MissingPictureError, UnsureError, require
from stoker.media.video.container import PACKET, all_packets, checksum, container_of, decoded, format_of, opened
from stoker.media.video.listing import list_pictures
from stoker.media.video.pictures import PICTURE, PictureTable, read_packets
from stoker.media.video.seeking import FRAME, SeekTable
from stoker.storage import Cache, CacheEntry, MemoryFile, open_bytes

log = logging.getLogger(__name__)

_VERSION = 10
_MOST_REORDERED = 32  # frames
_HDR_CURVES = (16, 18)  # FFmpeg's numbers for PQ and HLG
_DECLARE_A_LENGTH = ("avi", "mov", "matroska", "flv", "asf")  # FFmpeg only estimates that of the others
_LEAST_SHARE = 0.75  # of the declared length, which sound files overstate too
_NEVER_REFUSED = ("h264", "mov"), ("h264", "matroska")  # their decoder takes a sound packet even without a keyframe
_ORIENTATIONS = (1, 8, 3, 6), (2, 5, 4, 7)  # plain and mirrored, by quarter turns anticlockwise

Table = PictureTable | SeekTable


class VideoIndex(NamedTuple):
    size: Size
    """As shown: turned, and with square pixels."""
    orientation: int
    faults: dict[str, str]
    """Why its frames are probably not what the user wants, by the names of `accept`."""
    times: NDArray[np.float64]
    """The seconds from the first frame to each."""
    table: Table

    def to_bytes(self) -> bytes:
        parts: Any = (*self[:-1], isinstance(self.table, PictureTable), *self.table)
        return marshal.dumps(parts)  # arrays become bytes

    @classmethod
    def from_bytes(cls, content: bytes) -> "VideoIndex":
        size, orientation, faults, times, has_pictures, origin, *arrays = marshal.loads(content)
        kind, types = (PictureTable, (PICTURE, np.dtype(np.int64))) if has_pictures else (SeekTable, (PACKET, FRAME))
        rows = (np.frombuffer(array, dtype) for array, dtype in zip(arrays, types, strict=True))
        return cls(size, orientation, faults, np.frombuffer(times), kind(origin, *rows))

    def damaged(self, sign: str) -> "VideoIndex":
        """This index with a sign of damage, unless it has one."""
        return self._replace(faults={"damage": f"is damaged: {sign}. Download or copy it again"} | self.faults)


def load(identity: Identity, cache: Cache | None, checked: bool = False) -> VideoIndex:
    """The index of a file: from the cache, or built on first touch. Bytes in memory must not be kept alive by it."""
    return (_load.__wrapped__ if isinstance(identity[0], MemoryFile) else _load)(identity, cache, checked)


@functools.lru_cache(maxsize=256)
def _load(identity: Identity, cache: Cache | None, checked: bool) -> VideoIndex:
    with activity.within("index"):
        if not cache:
            return build(identity[0], checked)
        version = _VERSION, identity, av.library_versions["libavcodec"]
        entry = CacheEntry(cache, ("video", identity[0], checked), version, is_index=True)
        return VideoIndex.from_bytes(entry.get(lambda: build(identity[0], checked).to_bytes()))


def build(path: str, checked: bool = False) -> VideoIndex:
    """A `checked` index has been held against a plain decode, and so knows of damage inside packets too."""
    try:
        listed = from_packets(path)
    except UnsureError as reason:
        log.debug("%s is decoded whole to index it: %s", path, reason)
        return scan(path).damaged(str(reason)) if isinstance(reason, MissingPictureError) else scan(path)
    if not checked:
        return listed
    scanned: Any = scan(path)
    found = [checksum(frame) for frame in listed.table.decode(path, range(len(listed.times)))]
    is_borne_out = len(found) == len(listed.times) and found == scanned.table.frames["checksum"].tolist()
    return listed if is_borne_out else scanned.damaged("its frames are not what its packets announce")


def from_packets(path: str) -> VideoIndex:
    """The index without a decode, or else `UnsureError`."""
    with opened(path) as stream:
        table, packets = list_pictures(path, stream)
        first: Any = stream.codec_context
        if (format_of(stream), first.name) != ("avi", "mpeg4"):  # only a frame tells how the others are turned
            with open_bytes(path) as file:
                first = next(decoded(stream, read_packets(file, table.pictures[:1]), []), None)
            require(first and not first.is_corrupt, "its first picture is damaged")
        return _index(path, stream, first, packets, table)


def scan(path: str) -> VideoIndex:
    """The index from a plain decode."""
    rows: list[Any] = []
    found: list[tuple[int, int, bool]] = []
    refused: list[int] = []
    spoilt, faults = [], {}
    with opened(path) as stream:
        for frame in decoded(stream, all_packets(path, stream, rows), refused):
            if not found:
                first = frame
            if frame.is_corrupt or (frame.pts == 0 and frame.pict_type == PictureType.P):
                spoilt.append(len(found))
            if not 0.97 < frame.width * first.height / (frame.height * first.width) < 1.03:
                faults["stretch"] = "changes its shape midway. Cut it where it changes"
            is_start = frame.key_frame and frame.pict_type == PictureType.I and frame.pts is not None
            found.append((-1 if frame.pts is None else frame.pts, checksum(frame), is_start))
        if not found:
            raise DataError(path, "has no frame that can be decoded")
        table = SeekTable(format_of(stream), np.array(rows, PACKET), np.array(found, FRAME))
        is_first_decodable = table.packets["is_key"][0] or (stream.name, table.container) in _NEVER_REFUSED
        index = _index(path, stream, first, table.packets, table)
    index.faults.update(faults)
    # Where a video was cut, the packets that are due before its first frame are no damage. Players skip them too.
    times = table.packets["time"]
    spoilt += [n for n in refused if times[n] >= times[first.pts or 0] or (n == 0 and is_first_decodable)]
    return index.damaged(f"decoding fails near frame {min(spoilt)}") if spoilt else index


def _index(path: str, stream: VideoStream, first: Any, packets: NDArray[Any], table: Table) -> VideoIndex:
    """`first` is the first frame, or the codec where that is known to be upright."""
    size, aspect, faults = (first.height, first.width), float(stream.sample_aspect_ratio or 1), {}
    size = with_square_pixels(size, aspect) if abs(aspect - 1) > 0.01 else size
    orientation = _orientation(first) if isinstance(first, av.VideoFrame) else 1
    if stream.codec_context.color_trc in _HDR_CURVES:
        faults["hdr"] = "is HDR, which Stoker does not tone-map. Convert it to SDR"
    if (share := _share_of_declared(path, stream, packets["time"])) < _LEAST_SHARE:
        faults["short"] = f"has only {share:.0%} of the length that its header declares. Download or copy it again"
    return VideoIndex(turned(size, orientation), orientation, faults, _times(stream, packets, table.of_frames), table)


def _orientation(frame: av.VideoFrame) -> int:
    matrix: Any = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else struct.unpack_from("=5i", matrix)
    sign = -1 if a * d < b * c else 1
    return _ORIENTATIONS[sign < 0][round(math.atan2(-sign * b, sign * a) / (math.pi / 2)) % 4]


def _times(stream: VideoStream, packets: NDArray[Any], packet_of_frame: NDArray[Any]) -> NDArray[np.float64]:
    """By the timestamps in ascending order, or else by the frame rate."""
    stamps = np.sort(stored := packets["time"][packet_of_frame])
    starts_over = (stored[_MOST_REORDERED:] < stored[:-_MOST_REORDERED]).any()  # recordings that were joined
    if starts_over or packet_of_frame.min() < 0 or not stream.time_base or (stamps[1:] == stamps[:-1]).any():
        return np.arange(len(stamps), dtype=np.float64) / float(stream.guessed_rate or 25)
    return np.asarray((stamps - stamps[0]) * float(stream.time_base))


def _share_of_declared(path: str, stream: VideoStream, times: NDArray[Any]) -> float:
    """How much of the length that its header declares the file has."""
    tick, name = float(stream.time_base or 0), format_of(stream)
    declared = stream.frames * tick if name == "avi" else (container_of(stream).duration or 0) / av.time_base
    if name not in _DECLARE_A_LENGTH or declared <= 0 or len(times) < 2:
        return 1.0
    end = float(times.max() + np.ptp(times) / (len(times) - 1)) * tick
    if end < _LEAST_SHARE * declared:  # the sound may go on, or the last frame stay
        with opened(path) as again:
            ends = (
                ((own.pts or 0) + (own.duration or 0)) * (own.time_base or 0) for own in container_of(again).demux()
            )
            end = max(end, float(max(ends)))
    return end / declared
