"""Listing a video's frames from its packets, where the headers in them foretell a plain decode."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import xxhash
from av.video.stream import VideoStream
from numpy.typing import NDArray

from stoker.media.bitstreams import h264, hevc, mpeg4
from stoker.media.bitstreams.syntax import UnsureError, require
from stoker.media.video_pictures import PICTURE, Codec, Pictures
from stoker.storage.access import open_bytes

_READERS = {"h264": h264.pictures, "hevc": hevc.pictures, "mpeg4": mpeg4.pictures}
# Containers that store each packet in one piece, and how far past its position. Matroska's blocks have a header.
_OFFSETS = {"avi": 0, "mov": 0, "matroska": 4}
_DEEPEST_REORDERING = 16
_NO_FRAME = np.iinfo(np.int64).min


def list_pictures(path: str, container: str, stream: VideoStream, packets: Iterable[Any]) -> Pictures:
    """One picture for each of the `packets`, or else `UnsureError`."""
    require(container in _OFFSETS and stream.codec_context.name in _READERS, "its format has no reader")
    try:
        codec = Codec.of(stream.codec_context)
    except UnicodeDecodeError:
        raise UnsureError("its codec has an odd tag") from None
    notes: list[tuple[int, bool, bool]] = []
    rows = [
        (position, xxhash.xxh3_64_intdigest(content), len(content), _NO_FRAME if order is None else order, *flags)
        for position, content, order, *flags in _READERS[codec.name](
            codec.configuration, _contents(packets, _OFFSETS[container], notes)
        )
    ]
    require(rows, "it has no packet")
    table = np.empty(len(rows), PICTURE)
    table["position"], table["checksum"], table["size"], orders, table["is_reference"], is_start = zip(
        *rows, strict=True
    )
    order, (times, is_key, is_cut) = np.array(orders), np.array(notes).T
    table["start"] = _starts(order, np.array(is_start))
    shown = np.argsort(order, kind="stable")[np.count_nonzero(order == _NO_FRAME) :]
    # Such as H.264's open GOPs. Only pixels show whether one can begin there, and without them seeking is slow.
    require((is_key & table["is_reference"] <= is_start)[shown].all(), "its keyframes promise too little")
    if codec.name == "mpeg4":
        require(not is_cut.any(), "it has an edit list")
    else:
        _check_order(order, shown, times, codec.reorder_depth)
    shown = shown[is_cut[shown] == 0]  # an edit list leaves these out
    require(len(shown), "it has no frame")
    table["frame"] = -1
    table["frame"][shown] = np.arange(len(shown))
    _check_places(path, table)
    return Pictures(codec, table)


def _contents(packets: Iterable[Any], offset: int, notes: list[Any]) -> Iterator[tuple[int, bytes]]:
    """Each packet's place and bytes. Its time, and whether it is a keyframe or is cut out, go to `notes`."""
    latest = -1
    for packet in packets:
        position = packet.pos
        if position is None or position <= latest:
            raise UnsureError("its packets share a place, or repeat")
        latest = position
        notes.append((packet.pts or 0, packet.is_keyframe, packet.is_discard))
        yield position + offset, bytes(packet)


def _starts(order: NDArray[np.int64], is_start: NDArray[np.bool_]) -> NDArray[np.intp]:
    """For each picture the latest start, or the one before that if the picture is shown earlier."""
    require(is_start[0], "it does not begin with a keyframe")
    starts, latest = np.flatnonzero(is_start), np.cumsum(is_start) - 1
    latest -= (order < order[starts[latest]]) & (order != _NO_FRAME)
    require(latest.min() >= 0, "its first frames refer to others that are gone")
    return np.asarray(starts[latest])


def _check_order(order: NDArray[np.int64], shown: NDArray[np.intp], times: NDArray[np.int64], depth: int) -> None:
    """The container's times must bear the headers out, and the decoder must wait long enough for late frames."""
    require((np.diff(order[shown]) > 0).all() and (np.diff(times[shown]) > 0).all(), "its times are out of order")
    delay = (shown - np.arange(len(shown))).max()
    require(delay <= min(depth, _DEEPEST_REORDERING), "the decoder may drop frames that come late")


def _check_places(path: str, table: NDArray[Any]) -> None:
    """A container may store packets in another form than it hands them out."""
    with open_bytes(path) as file:
        for position, checksum, size, *_ in table[[0, len(table) // 2, -1]].tolist():
            file.seek(position)
            content = file.read(size)
            require(xxhash.xxh3_64_intdigest(content) == checksum, "its packets are not stored as they are")
