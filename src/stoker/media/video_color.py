"""From decoded frames to RGB planes: resize and crop Y, U and V apart, then convert what is left."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from stoker import buffers
from stoker.media.render import Resampler, render
from stoker.media.video_index import Orientation, plane_bytes
from stoker.media.window import Size, Window

_PLANAR_YUV = {f"yuv{full}{sampling}p" for full in ("", "j") for sampling in (420, 422, 444)}
_PIXELS_AT_ONCE = 180_000  # so that the intermediate arrays stay in the CPU's cache
_MOST_FRAMES_AT_ONCE = 8  # which are held at their full size
_FULL_RANGE = 2  # FFmpeg's AVCOL_RANGE_JPEG
# The weights of red and blue in luma, by FFmpeg's AVColorSpace. Untagged video is BT.601, as in FFmpeg.
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}
_BT601 = (0.299, 0.114)


def write_rgb(
    frames: Iterable[av.VideoFrame], orientation: Orientation, size: Size, crop: Window | None, out: NDArray[np.uint8]
) -> None:
    """Fill `out` [T,3,H,W] with the frames: upright, resized to `size`, and then seen through `crop`.

    A `crop` only picks pixels, so it gives the same bits before the conversion as after it.
    Colours are converted a few frames at a time, which takes the GIL less often.
    """
    mirrored, quarter_turns = orientation
    stored = size[::-1] if quarter_turns % 2 else size
    count = min(max(_PIXELS_AT_ONCE // (size[0] * size[1]), 1), _MOST_FRAMES_AT_ONCE)
    resized = buffers.empty((3, count, *stored), np.uint8)
    upright = np.rot90(resized[..., ::-1] if mirrored else resized, quarter_turns, (2, 3))
    height, width = out.shape[2:]
    cropped = buffers.empty((3, count, height, width), np.uint8) if crop else upright
    packed, rgb = buffers.empty((2, count * height, width, 3), np.uint8)
    targets = iter(out)
    for colours, alike in itertools.groupby(frames, _colours):
        while chunk := [_planes(frame, colours is not None) for frame in itertools.islice(alike, count)]:
            for sources, planes in zip(zip(*chunk, strict=True), resized, strict=True):
                for source, plane in zip(sources, planes, strict=False):
                    _resampler(source.shape, stored)(source, plane)
            if crop:
                render(upright, crop, cropped)
            rows = len(chunk) * height
            pixels = cv2.merge(list(cropped[:, : len(chunk)].reshape(3, rows, width)), packed[:rows])
            if colours:
                pixels = cv2.transform(pixels, _yuv_to_rgb(*colours), rgb[:rows])
            for picture, target in zip(pixels.reshape(-1, height, width, 3), targets, strict=False):
                cv2.split(picture, list(target))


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
