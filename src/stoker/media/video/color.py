"""From decoded frames to RGB planes: resize and crop Y, U and V apart, then convert what is left."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane
from numpy.typing import NDArray

from stoker.base import buffers
from stoker.media import kernel
from stoker.media.geometry.grid import Grid
from stoker.media.geometry.orientation import is_sideways, stored_grids, transpose, turned
from stoker.media.geometry.window import Size, Window
from stoker.media.numpy_kernel import MIX_BITS, Mixing
from stoker.media.video.container import plane_bytes

_PLANAR_YUV = {f"yuv{full}{sampling}p" for full in ("", "j") for sampling in (420, 422, 444)}
_UNTAGGED = 2  # FFmpeg's AVCOL_SPC_UNSPECIFIED
_FULL_RANGE = 2  # FFmpeg's AVCOL_RANGE_JPEG
# The weights of red and blue in luma, by FFmpeg's AVColorSpace. Untagged video is BT.601, as in FFmpeg.
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}
_BT601 = (0.299, 0.114)


def yuv_frames(frames: Iterable[NDArray[np.uint8]], size: Size) -> Iterator[av.VideoFrame]:
    """The way back, for an encoder: from RGB [3,H,W], which is overwritten, to BT.601 with half-sized chroma."""
    y, x = (Grid.resizing(side, (side + 1) // 2) for side in size)
    halving = kernel.for_bytes().plan(size, y, x, False)
    rgb_to_yuv = _in_integers(np.linalg.inv(_weights(_UNTAGGED, False)), [0, 0, 0], [16, 128, 128])
    for planes in frames:
        kernel.mix(planes, rgb_to_yuv)
        frame = av.VideoFrame(size[1], size[0], "yuv420p")
        luma, blue, red = map(plane_bytes, frame.planes)
        luma[...] = planes[0]
        kernel.for_bytes().resample(halving, planes[1], blue)
        kernel.for_bytes().resample(halving, planes[2], red)
        yield frame


class Converter:
    """Writes frames as RGB [3,H,W]: upright, resized to `size`, and seen through `crop`, which must not pad.

    Only what `crop` shows is converted, and the bits are those of rendering it from whole RGB frames.
    """

    def __init__(self, orientation: int, size: Size, crop: Window) -> None:
        y, x = (Grid.of(axis, axis.visible, crop.cubic) for axis in (crop.y, crop.x))
        self._kernel = kernel.for_bytes()
        self._then: object = None
        if not (y.is_whole_pixels and x.is_whole_pixels):
            rows, columns = y.span(size[0]), x.span(size[1])
            shown = rows.stop - rows.start, columns.stop - columns.start
            self._then = self._kernel.plan(shown, y.moved(-rows.start), x.moved(-columns.start), False)
            self._rgb, y, x = buffers.empty((3, *shown), np.uint8), Grid.over(rows), Grid.over(columns)
        self._is_sideways, self._size = is_sideways(orientation), turned(size, orientation)
        self._y, self._x = stored_grids(y, x, size, orientation)
        self._kind: object = None

    def __call__(self, frame: av.VideoFrame, out: NDArray[np.uint8]) -> None:
        if (kind := (frame.format.name, frame.height, frame.width, frame.colorspace, frame.color_range)) != self._kind:
            self._kind, self._plans, self._mixing = kind, *self._prepared(frame)
        rgb = self._rgb if self._then else out
        stored = buffers.empty((3, self._y.length, self._x.length), np.uint8) if self._is_sideways else rgb
        packed = None if self._mixing else cv2.split(frame.to_ndarray(format="rgb24", threads=1))
        for channel, (shape, plan) in enumerate(self._plans):
            plane = packed[channel] if packed else plane_bytes(VideoPlane(frame, channel), shape)
            self._kernel.resample(plan, plane, stored[channel])
        if self._mixing:
            self._kernel.mix(stored, self._mixing)
        if self._is_sideways:
            transpose(stored, rgb)
        if self._then:
            self._kernel.resample(self._then, rgb, out)

    def _prepared(self, frame: av.VideoFrame) -> tuple[list[tuple[Size, object]], Mixing | None]:
        """Each plane's size and the plan to resample it, and the way from YUV. FFmpeg converts other formats to RGB."""
        is_yuv, plans = (name := frame.format.name) in _PLANAR_YUV, []
        for plane in frame.planes if is_yuv else [frame] * 3:
            y, x = Grid.resizing(plane.height, self._size[0]), Grid.resizing(plane.width, self._size[1])
            shape = plane.height, plane.width
            plans.append((shape, self._kernel.plan(shape, y.then(self._y), x.then(self._x), False)))
        is_full_range = frame.color_range == _FULL_RANGE or "yuvj" in name
        return plans, _yuv_to_rgb(frame.colorspace, is_full_range) if is_yuv else None


@functools.cache
def _yuv_to_rgb(colorspace: int, is_full_range: bool) -> Mixing:
    return _in_integers(_weights(colorspace, is_full_range), [0 if is_full_range else 16, 128, 128], [0, 0, 0])


def _weights(colorspace: int, is_full_range: bool) -> NDArray[np.float64]:
    """Of Y, U and V in each of R, G and B."""
    red, blue = _LUMA_WEIGHTS.get(colorspace, _BT601)
    green = 1 - red - blue
    v_to_red, u_to_blue = 2 * (1 - red), 2 * (1 - blue)
    mixing = np.array([[1, 0, v_to_red], [1, -u_to_blue * blue / green, -v_to_red * red / green], [1, u_to_blue, 0]])
    if not is_full_range:
        mixing *= [255 / 219, 255 / 224, 255 / 224]
    return mixing


def _in_integers(weights: NDArray[Any], black_before: list[int], black_after: list[int]) -> Mixing:
    factors = np.rint(weights * (1 << MIX_BITS)).astype(int)
    offsets = np.left_shift(black_after, MIX_BITS) + (1 << MIX_BITS - 1) - factors @ black_before
    return tuple(map(tuple, np.column_stack([factors, offsets]).tolist()))
