"""How a video is meant to be shown: which way up, and in what shape."""

import math
import struct
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from stoker.media.window import Size

_HDR_CURVES = (16, 18)  # FFmpeg's numbers for PQ and HLG
_MOST_STRETCH = 8


class Orientation(NamedTuple):
    """How to show a frame: mirror it, then turn it anticlockwise."""

    mirrored: bool = False
    quarter_turns: int = 0

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        matrix: Any = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = struct.unpack_from("=5i", matrix)
        sign = -1 if a * d < b * c else 1
        return cls(sign < 0, round(math.atan2(-sign * b, sign * a) / (math.pi / 2)) % 4)


def shown_size(stream: VideoStream, stored: Size, orientation: Orientation) -> Size:
    """With square pixels. As in players, the rows stay as they are."""
    (height, width), aspect = stored, stream.sample_aspect_ratio
    if aspect and 1 / _MOST_STRETCH <= aspect <= _MOST_STRETCH and abs(aspect - 1) > 0.01:
        width = max(round(width * aspect), 1)
    return (width, height) if orientation.quarter_turns % 2 else (height, width)


def left_out(container: InputContainer, stream: VideoStream) -> list[str]:
    """What the file shows a player and not Stoker."""
    reasons, streams = [], container.streams.video
    if len(streams) > 1 and sum(not own.disposition & Disposition.attached_pic for own in streams) > 1:
        reasons.append(
            "has several video streams, and only the main one is read. Copy the one you mean to its own file"
        )
    if stream.codec_context.color_trc in _HDR_CURVES:
        reasons.append("is HDR, which is not tone-mapped, so its colours come out pale. Convert it to SDR")
    return reasons


def change_of_view(first: av.VideoFrame, frame: av.VideoFrame) -> str | None:
    """Every frame is resized to the first one's size, which distorts only one of another shape."""
    if 0.97 < frame.width * first.height / (frame.height * first.width) < 1.03:
        return None
    return "changes its shape midway, and later frames are stretched to that of the first. Cut it where it changes"
