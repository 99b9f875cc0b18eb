"""Generated videos in which each frame shows its own number, and a plain decode to compare with."""

import functools
from fractions import Fraction

import av
import numpy as np

from stoker.media.video.container import ANY_TAGS

BITS = 8


@functools.lru_cache(maxsize=256)
def numbered_frame(number, height=48, width=64):
    """The number in binary along the top, and below it a gradient that moves, so that prediction matters."""
    y, x = np.ogrid[:height, :width]
    frame = np.stack([128 + 90 * np.sin((x + 2 * number) / 7 + c) * np.cos(y / 9) for c in range(3)], -1)
    frame[:16] = (255 * (number >> (x[0] * BITS // width) & 1))[:, None]
    frame = frame.astype(np.uint8)
    frame.flags.writeable = False
    return frame


def numbers_shown(video):
    """The numbers in uint8 [3,T,H,W] of the original size."""
    width = video.shape[-1]
    bits = np.asarray(video)[1, :, 8, (np.arange(BITS) * 2 + 1) * width // (2 * BITS)] > 127
    return (bits.T << np.arange(BITS)).sum(1).tolist()


def write_video(
    path, count, codec="mpeg4", options=None, times=None, size=(48, 64), pix_fmt="yuv420p", **stream_fields
):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25, options={"b": "300k", "threads": "1", **(options or {})})
        stream.codec_context.height, stream.codec_context.width = size
        stream.codec_context.pix_fmt = pix_fmt
        for name, value in stream_fields.items():
            setattr(stream.codec_context, name, value)
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(numbered_frame(number, *size), format="rgb24")
            frame.pts, frame.time_base = times[number] if times else number, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def plain_frames(path):
    with av.open(str(path), **ANY_TAGS) as container:
        return list(container.decode(video=0))


def plain_rgb(path):
    """uint8 [3,T,H,W], converted by FFmpeg."""
    return np.stack([frame.to_ndarray(format="rgb24") for frame in plain_frames(path)]).transpose(3, 0, 1, 2)
