"""From decoded frames to RGB planes: resize and crop Y, U and V apart, then convert what is left."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from stoker.base import buffers
from stoker.media import kernel
from stoker.media.grid import Grid
from stoker.media.plain import MIX_BITS, Mixing
from stoker.media.render import visible_part
from stoker.media.video_index import plane_bytes
from stoker.media.video_view import Orientation
from stoker.media.window import Size, Window

_PLANAR_YUV = {f"yuv{full}{sampling}p" for full in ("", "j") for sampling in (420, 422, 444)}
_BYTES_AT_ONCE = 1 << 19
_UNTAGGED = 2  # FFmpeg's AVCOL_SPC_UNSPECIFIED
_FULL_RANGE = 2  # FFmpeg's AVCOL_RANGE_JPEG
# The weights of red and blue in luma, by FFmpeg's AVColorSpace. Untagged video is BT.601, as in FFmpeg.
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}
_BT601 = (0.299, 0.114)


def write_rgb(
    frames: Iterable[av.VideoFrame], orientation: Orientation, size: Size, crop: Window | None, out: NDArray[np.uint8]
) -> None:
    """Fill `out` [3,T,H,W] with the frames: upright, resized to `size`, and seen through `crop`, which must not pad.

    Only what `crop` shows is converted, and the bits are those of rendering it from whole RGB frames.
    """
    y, x, _ = visible_part(crop or Window.resize(size, size), out)
    targets = zip(out.swapaxes(0, 1), frames, strict=False)
    if y.is_whole_pixels and x.is_whole_pixels:
        convert = _Converter(orientation, size, y, x)
        for target, frame in targets:
            convert(frame, target)
        return
    rows, columns = y.span(size[0]), x.span(size[1])
    convert = _Converter(orientation, size, Grid.over(rows), Grid.over(columns))
    shown = rows.stop - rows.start, columns.stop - columns.start
    resample = kernel.Resampler(shown, y.moved(-rows.start), x.moved(-columns.start))
    rgb = buffers.empty((3, *shown), np.uint8)
    for target, frame in targets:
        convert(frame, rgb)
        resample(rgb, target)


def rgb_blocks(frames: Iterator[av.VideoFrame], orientation: Orientation, size: Size) -> Iterator[NDArray[np.uint8]]:
    """Whole frames as `write_rgb` makes them, a few at a time [T,3,H,W]. Each block overwrites the one before."""
    convert = _Converter(orientation, size, *(Grid.over(slice(0, side)) for side in size))
    block = buffers.empty((max(_BYTES_AT_ONCE // (3 * size[0] * size[1]), 1), 3, *size), np.uint8)
    while True:
        filled = 0
        for target, frame in zip(block, frames, strict=False):
            convert(frame, target)
            filled += 1
        if not filled:
            return
        yield block[:filled]


def yuv_frames(frames: Iterable[NDArray[np.uint8]], size: Size) -> Iterator[av.VideoFrame]:
    """The way back, for an encoder: from RGB [3,H,W], which is overwritten, to BT.601 with half-sized chroma."""
    y, x = (Grid.resizing(side, (side + 1) // 2) for side in size)
    halve = kernel.Resampler(size, y, x)
    rgb_to_yuv = _in_integers(np.linalg.inv(_weights(_UNTAGGED, False)), [0, 0, 0], [16, 128, 128])
    for planes in frames:
        kernel.mix(planes, rgb_to_yuv)
        frame = av.VideoFrame(size[1], size[0], "yuv420p")
        luma, blue, red = map(plane_bytes, frame.planes)
        luma[...] = planes[0]
        halve(planes[1], blue)
        halve(planes[2], red)
        yield frame


class _Converter:
    """Writes the whole pixels `y` and `x` of a frame, as it is when upright and of `size`, as RGB [3,H,W]."""

    def __init__(self, orientation: Orientation, size: Size, y: Grid, x: Grid) -> None:
        mirrored, quarter_turns = orientation
        self._is_sideways = quarter_turns % 2 == 1
        for _ in range(quarter_turns % 4):  # back to the picture as it is stored
            y, x, size = x, y.mirrored(size[0]), (size[1], size[0])
        self._size, self._y, self._x = size, y, x.mirrored(size[1]) if mirrored else x
        self._resamplers: dict[tuple[int, ...], kernel.Resampler] = {}

    def __call__(self, frame: av.VideoFrame, out: NDArray[np.uint8]) -> None:
        stored = buffers.empty((3, self._y.length, self._x.length), np.uint8) if self._is_sideways else out
        colours = _colours(frame)
        for channel, plane in enumerate(_planes(frame, colours is not None)):
            self._resampler(plane.shape)(plane, stored[channel])
        if colours:
            kernel.mix(stored, _yuv_to_rgb(*colours))
        if self._is_sideways:
            for source, target in zip(stored, out, strict=True):
                target[...] = cv2.transpose(source)

    def _resampler(self, shape: tuple[int, ...]) -> kernel.Resampler:
        if shape not in self._resamplers:
            height, width = shape
            y, x = Grid.resizing(height, self._size[0]), Grid.resizing(width, self._size[1])
            self._resamplers[shape] = kernel.Resampler((height, width), y.then(self._y), x.then(self._x))
        return self._resamplers[shape]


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
