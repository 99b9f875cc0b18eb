"""From decoded frames to RGB planes: resize and crop Y, U and V apart, then convert what is left."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from stoker.base import buffers
from stoker.media.render import Resampler, render
from stoker.media.video_index import Orientation, plane_bytes
from stoker.media.window import Size, Window

_PLANAR_YUV = {f"yuv{full}{sampling}p" for full in ("", "j") for sampling in (420, 422, 444)}
_PIXELS_AT_ONCE = 750_000  # a usual clip: taking turns with the decoder would cost each its place in the CPU's caches
_FULL_RANGE = 2  # FFmpeg's AVCOL_RANGE_JPEG
# The weights of red and blue in luma, by FFmpeg's AVColorSpace. Untagged video is BT.601, as in FFmpeg.
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}
_BT601 = (0.299, 0.114)


def write_rgb(
    frames: Iterable[av.VideoFrame], orientation: Orientation, size: Size, crop: Window | None, out: NDArray[np.uint8]
) -> None:
    """Fill the contiguous `out` [3,T,H,W] with the frames: upright, resized to `size`, and seen through `crop`.

    A `crop` only picks pixels, so it gives the same bits before the conversion as after it.
    """
    mirrored, quarter_turns = orientation
    count = min(max(_PIXELS_AT_ONCE // (size[0] * size[1]), 1), out.shape[1])
    resized = buffers.empty((3, count, *(size[::-1] if quarter_turns % 2 else size)), np.uint8)
    upright = np.rot90(resized[..., ::-1] if mirrored else resized, quarter_turns, (2, 3))
    done = 0
    for colours, alike in itertools.groupby(frames, _colours):
        while filled := _resize_into(resized, alike, colours is not None):
            planes, target = upright[:, :filled], out[:, done : done + filled]
            if crop:
                render(planes, crop, target)
            _convert(target if crop else planes, colours, target)
            done += filled


def _resize_into(out: NDArray[np.uint8], frames: Iterator[av.VideoFrame], is_yuv: bool) -> int:
    """Take as many frames as `out` [3,T,H,W] holds, or as there are, and return their number."""
    size, filled = out.shape[2:], 0
    for targets, frame in zip(zip(*out, strict=True), frames, strict=False):
        for plane, target in zip(_planes(frame, is_yuv), targets, strict=True):
            _resampler(plane.shape, size)(plane, target)
        filled += 1
    return filled


def _convert(planes: NDArray[np.uint8], colours: tuple[int, bool] | None, out: NDArray[np.uint8]) -> None:
    shape = (3, -1, out.shape[-1])
    packed, rgb = buffers.empty((2, out.shape[1] * out.shape[2], out.shape[3], 3), np.uint8)
    pixels = cv2.merge(list(planes.reshape(shape)), packed)
    cv2.split(cv2.transform(pixels, _yuv_to_rgb(*colours), rgb) if colours else pixels, list(out.reshape(shape)))


def _colours(frame: av.VideoFrame) -> tuple[int, bool] | None:
    """The colour space and whether it has the full range, or None for a format that FFmpeg must convert."""
    name = frame.format.name
    if name not in _PLANAR_YUV:
        return None
    return frame.colorspace, frame.color_range == _FULL_RANGE or name.startswith("yuvj")


def _planes(frame: av.VideoFrame, is_yuv: bool) -> Sequence[NDArray[Any]]:
    if is_yuv:
        return [plane_bytes(plane) for plane in frame.planes]
    return cv2.split(frame.reformat(format="rgb24", threads=1).to_ndarray())


@functools.lru_cache(maxsize=64)
def _resampler(shape: Size, size: Size) -> Resampler:
    window = Window.resize(shape, size)
    return Resampler(shape, window.y, window.x)


@functools.cache
def _yuv_to_rgb(colorspace: int, is_full_range: bool) -> NDArray[np.float32]:
    """The affine map [3,4]."""
    red, blue = _LUMA_WEIGHTS.get(colorspace, _BT601)
    green = 1 - red - blue
    v_to_red, u_to_blue = 2 * (1 - red), 2 * (1 - blue)
    mixing = np.array([[1, 0, v_to_red], [1, -u_to_blue * blue / green, -v_to_red * red / green], [1, u_to_blue, 0]])
    if not is_full_range:
        mixing *= [255 / 219, 255 / 224, 255 / 224]
    origin = [0 if is_full_range else 16, 128, 128]
    return np.column_stack([mixing, -mixing @ origin]).astype(np.float32)
