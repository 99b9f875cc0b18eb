"""From decoded frames to RGB planes: resize Y, U and V apart, then convert only the pixels that are kept."""

import functools
from typing import Any

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from stoker.media.render import Resampler
from stoker.media.video_index import plane_bytes
from stoker.media.window import Size, Window

_PLANAR_YUV = {f"yuv{full}{sampling}p" for full in ("", "j") for sampling in (420, 422, 444)}
_FULL_RANGE = 2  # FFmpeg's AVCOL_RANGE_JPEG
# The weights of red and blue in luma, by FFmpeg's AVColorSpace. Untagged video is BT.601, as in FFmpeg.
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}
_BT601 = (0.299, 0.114)


class RgbConverter:
    """Writes frames into uint8 [3,H,W] of `size`, after `quarter_turns` anticlockwise."""

    def __init__(self, size: Size, quarter_turns: int) -> None:
        self._turns = quarter_turns
        self._size = (size[1], size[0]) if quarter_turns % 2 else size
        self._resized = list(np.empty((3, *self._size), np.uint8))
        self._packed = np.empty((*self._size, 3), np.uint8)
        self._rgb = np.empty_like(self._packed)

    def __call__(self, frame: av.VideoFrame, out: NDArray[np.uint8]) -> None:
        is_yuv = frame.format.name in _PLANAR_YUV
        if is_yuv:
            planes: list[NDArray[Any]] = [plane_bytes(plane) for plane in frame.planes]
        else:
            planes = list(cv2.split(frame.reformat(format="rgb24", threads=1).to_ndarray()))
        for plane, resized in zip(planes, self._resized, strict=True):
            _resampler(plane.shape, self._size)(plane, resized)
        pixels = cv2.merge(self._resized, self._packed)
        if is_yuv:
            is_full = frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj")
            pixels = cv2.transform(pixels, _yuv_to_rgb(frame.colorspace, is_full), self._rgb)
        if self._turns:
            pixels = np.ascontiguousarray(np.rot90(pixels, self._turns))
        cv2.split(pixels, list(out))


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
