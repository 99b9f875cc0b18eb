"""Listing a video's frames from its packets, where the headers in them foretell a plain decode."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from av.video.stream import VideoStream
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stoker.media.video.bitstreams import h264, hevc, mpeg4
from stoker.media.video.bitstreams.syntax import NO_FRAME, UnsureError, require
from stoker.media.video.container import PACKET, all_packets, format_of
from stoker.media.video.pictures import PICTURE, PictureTable, read_packets
from stoker.storage import open_bytes

_READERS = {"h264": h264.pictures, "hevc": hevc.pictures, "mpeg4": mpeg4.pictures}
# Containers that store each packet in one piece, and how far past its position. Matroska's blocks have a header.
_OFFSETS = {"avi": 0, "mov": 0, "matroska": 4}
_DEEPEST_REORDERING = 16
_LISTED = np.dtype([*PICTURE.descr, ("order", "<i8"), ("is_start", "?")])


def list_pictures(path: str, stream: VideoStream) -> tuple[PictureTable, NDArray[Any]]:
    """A picture and a `PACKET` for each packet, or else `UnsureError`."""
    require(format_of(stream) in _OFFSETS and stream.codec_context.name in _READERS, "its format has no reader")
    context = stream.codec_context
    name, configuration, depth = context.name, context.extradata or b"", context.reorder_depth
    try:  # only MPEG-4's decoder reads the tag, to tell encoders apart
        tag = context.codec_tag if name == "mpeg4" else "\0" * 4
    except UnicodeDecodeError:
        raise UnsureError("its codec has an odd tag") from None
    rows: list[Any] = []
    contents = _contents(all_packets(path, stream, rows), _OFFSETS[format_of(stream)])
    found = [
        (position, xxh3_64_intdigest(content), len(content), -1, 0, is_reference, order, is_start)
        for position, content, order, is_reference, is_start in _READERS[name](configuration, contents)
    ]
    require(found, "it has no packet")
    listed, packets = np.array(found, _LISTED), np.array(rows, PACKET)
    table, order, is_start = listed[list(PICTURE.names or ())].astype(PICTURE), listed["order"], listed["is_start"]
    table["start"] = _starts(order, is_start)
    shown = np.argsort(order, kind="stable")[np.count_nonzero(order == NO_FRAME) :]
    # Such as H.264's open GOPs. Only pixels show whether one can begin there, and without them seeking is slow.
    require((packets["is_key"] & table["is_reference"] <= is_start)[shown].all(), "its keyframes promise too little")
    if name == "mpeg4":
        require(not packets["is_cut"].any(), "it has an edit list")
    else:
        _check_order(order, shown, packets["time"], depth)
    shown = shown[~packets["is_cut"][shown]]  # an edit list leaves these out
    require(len(shown), "it has no frame")
    table["frame"][shown] = np.arange(len(shown))
    with open_bytes(path) as file:  # a container may store packets in another form than it hands them out
        some = table[[0, len(table) // 2, -1]]
        require(len(list(read_packets(file, some))) == len(some), "its packets are not stored as they are")
    codec = name, tag, configuration, context.height, context.width, depth, context.colorspace, context.color_range
    return PictureTable(codec, table, shown), packets


def _contents(packets: Iterable[Any], offset: int) -> Iterator[tuple[int, bytes]]:
    """Each packet's place and bytes."""
    latest = -1
    for packet in packets:
        position = packet.pos
        if position is None or position <= latest:
            raise UnsureError("its packets share a place, or repeat")
        latest = position
        yield position + offset, bytes(packet)


def _starts(order: NDArray[np.int64], is_start: NDArray[np.bool_]) -> NDArray[np.intp]:
    """For each picture the latest start, or the one before that if the picture is shown earlier."""
    require(is_start[0], "it does not begin with a keyframe")
    starts, latest = np.flatnonzero(is_start), np.cumsum(is_start) - 1
    latest -= (order < order[starts[latest]]) & (order != NO_FRAME)
    require(latest.min() >= 0, "its first frames refer to others that are gone")
    return np.asarray(starts[latest])


def _check_order(order: NDArray[np.int64], shown: NDArray[np.intp], times: NDArray[np.int64], depth: int) -> None:
    """The container's times must bear the headers out, and the decoder must wait long enough for late frames."""
    require((np.diff(order[shown]) > 0).all() and (np.diff(times[shown]) > 0).all(), "its times are out of order")
    delay = (shown - np.arange(len(shown))).max()
    require(delay <= min(depth, _DEEPEST_REORDERING), "the decoder may drop frames that come late")
