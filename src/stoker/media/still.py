"""Image and mask files that are not decoded yet.

A window is traced back to the stored pixels: through the orientation, through a fixed resize if there is one,
and to the smallest scale of a JPEG that still has detail to spare. Only what it covers there is decoded.
"""

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from stoker.base import activity, buffers, doubts
from stoker.base.errors import DataError
from stoker.media import image_file, jpeg, kernel
from stoker.media.colours import doubt_stretch
from stoker.media.grid import PIXEL, Grid
from stoker.media.image_file import Header
from stoker.media.render import render, sample, visible_part
from stoker.media.window import Size, Window
from stoker.storage import decoded
from stoker.storage.access import file_identity
from stoker.storage.cache import Cache
from stoker.storage.paths import as_path

Pixels = NDArray[np.uint8]
Identity = tuple[str, int, int, int]

# A reduced JPEG is averaged in squares, which aliases. With this much shrinking left for the proper filter,
# the worst black and white stripes stay within 12 grey levels of a full decode. With 2, they would be 32 away.
_LEAST_SHRINK_LEFT = 6
# What an image keeps lives as long as its batch is being made, so large photographs keep nothing.
_MOST_BYTES_KEPT = _MOST_PIXELS_KEPT = 1 << 20
_USUAL_HEADER = 1 << 17
_FIRST_SIDEWAYS, _MIRRORS_Y, _MIRRORS_X = 5, (3, 4, 7, 8), (2, 3, 6, 7)  # EXIF's orientations


class _Content:
    """The bytes of an image file. A small file is read once, and a large one's header ahead of the rest."""

    def __init__(self, identity: Identity) -> None:
        self.identity = identity
        self._is_small = identity[1] <= _MOST_BYTES_KEPT
        self._kept: tuple[bytes, jpeg.Layout | None] | None = None

    def load(self) -> tuple[bytes, jpeg.Layout | None]:
        if self._kept:
            return self._kept
        content = image_file.read_content(self.identity[0])
        loaded = content, jpeg.layout(content)
        self._kept = loaded if self._is_small else None
        return loaded

    def header(self) -> Header:
        path = self.identity[0]
        if self._is_small:
            content, layout = self.load()
        elif not (layout := jpeg.layout(content := image_file.read_content(path, _USUAL_HEADER))):
            header = image_file.read_header(path, None)
            return header._replace(is_reducible=content.startswith(jpeg.START) and self.load()[1] is not None)
        if layout is None:
            return image_file.read_header(path, content)
        image_file.check_pixels(path, *layout.size)
        return Header(layout.size, layout.orientation, True)


@functools.lru_cache(maxsize=1 << 14)
def _remembered_header(identity: Identity) -> Header:
    """For files whose pixels come from the cache, and which therefore need not be read again."""
    return _Content(identity).header()


def _through(cache: Cache | None, identity: Identity, variant: Hashable, make: Callable[[], Pixels]) -> Pixels:
    if cache is None:
        return make()
    entry = decoded.Entry(cache, identity, variant)
    if (pixels := entry.mapped()) is None:
        with doubts.watched() as found:
            pixels = make()
        if not found:  # or the next run would not hear of them
            entry.write((1, *pixels.shape), [pixels])
    return pixels


class _Scaled(ABC):
    """A stored picture at one size. The first view of it makes only its own part, and a second makes it whole."""

    def __init__(self, identity: Identity, variant: Hashable, size: Size) -> None:
        self.size = size
        self._identity, self._variant = identity, variant
        self._whole: Pixels | None = None
        self._is_small = size[0] * size[1] <= _MOST_PIXELS_KEPT
        self._was_viewed = False

    @abstractmethod
    def _make(self, rows: slice, columns: slice) -> Pixels: ...

    def whole(self, cache: Cache | None) -> Pixels:
        if self._whole is None:
            make = functools.partial(self._make, slice(0, self.size[0]), slice(0, self.size[1]))
            self._whole = _through(cache, self._identity, self._variant, make)
        return self._whole

    def sample(self, y: Grid, x: Grid, out: NDArray[Any], cache: Cache | None = None) -> None:
        if cache is None and self._whole is None and not self._was_viewed:
            self._was_viewed = True
            rows, columns = y.span(self.size[0]), x.span(self.size[1])
            if not self._is_small or (rows.stop - rows.start, columns.stop - columns.start) != self.size:
                sample(self._make(rows, columns), y.moved(-rows.start), x.moved(-columns.start), out)
                return
        sample(self.whole(cache), y, x, out)


class _Decoded(_Scaled):
    def __init__(self, content: _Content, stored: Size, reduction: int, bit_depth: int | None) -> None:
        size = -(-stored[0] // reduction), -(-stored[1] // reduction)
        super().__init__(content.identity, ("rgb", reduction, bit_depth), size)
        self._content, self._stored, self._reduction, self.bit_depth = content, stored, reduction, bit_depth

    def _make(self, rows: slice, columns: slice) -> Pixels:
        with activity.within("decode"):
            path, (content, layout) = self._identity[0], self._content.load()
            if layout:
                doubt_stretch(path, *layout.density)
            if layout and layout.scan and layout.size == self._stored and kernel.decodes_jpeg():
                return jpeg.decode(path, content, layout.size, layout.scan, self._reduction, rows, columns)
            whole = image_file.decode_rgb(path, content, layout is not None, self._reduction, self.bit_depth)
        if whole.shape[1:] != self.size:
            raise DataError(path, "changed its size while it was being read")
        self._whole = whole if self._is_small else None
        return whole[:, rows, columns]


class _Resized(_Scaled):
    def __init__(self, identity: Identity, source: _Decoded, y: Grid, x: Grid) -> None:
        super().__init__(identity, ("rgb", (y.length, x.length), source.bit_depth), (y.length, x.length))
        self._source, self._y, self._x = source, y, x

    def _make(self, rows: slice, columns: slice) -> Pixels:
        y, x = self._y.then(Grid.over(rows)), self._x.then(Grid.over(columns))
        pixels = buffers.empty((3, y.length, x.length), np.uint8)
        self._source.sample(y, x, pixels)
        return pixels


class ImageFile:
    def __init__(self, path: str, cache: Cache | None, upright: bool = False, bit_depth: int | None = None) -> None:
        self._content = _Content(file_identity(path))
        self._cache = cache if cache and cache.keeps_media else None
        self._upright, self._bit_depth = upright, bit_depth
        self._tag = 1
        self._known_header: Header | None = None
        self._scales: dict[int, _Decoded] = {}  # shared with resized copies
        self._resized: _Resized | None = None

    @property
    def _header(self) -> Header:
        if self._known_header is None:
            header = _remembered_header(self._content.identity) if self._cache else self._content.header()
            self._tag = header.orientation
            self._known_header = header if self._upright or self._tag == 1 else header._replace(orientation=1)
        return self._known_header

    @property
    def orientation(self) -> int:
        """As the file states it, whether or not it is applied."""
        return max(self._header.orientation, self._tag)

    @property
    def shape(self) -> tuple[int, ...]:
        header = self._header
        height, width = self._resized.size if self._resized else header.size
        return (3, width, height) if header.orientation >= _FIRST_SIDEWAYS else (3, height, width)

    def resized(self, size: Size) -> Self | None:
        if self._resized:
            return None
        stored, orientation, _, _ = self._header
        y, x = map(Grid.resizing, stored, size[::-1] if orientation >= _FIRST_SIDEWAYS else size)
        other = copy.copy(self)
        other._resized = _Resized(self._content.identity, *self._traced(y, x))
        return other

    def _traced(self, y: Grid, x: Grid) -> tuple[_Decoded, Grid, Grid]:
        """The scale to decode for two grids over the stored pixels, and the same grids over that scale."""
        (size, _, is_reducible, _), reduction = self._header, 1
        most = min(abs(y.step) // PIXEL, abs(x.step) // PIXEL, *size) // _LEAST_SHRINK_LEFT
        if is_reducible and most > 1:
            reduction = min(1 << most.bit_length() - 1, 8)
            y, x = y.reduced(reduction), x.reduced(reduction)
        return self._scale(reduction), y, x

    def _scale(self, reduction: int) -> _Decoded:
        if reduction not in self._scales:
            self._scales[reduction] = _Decoded(self._content, self._header.size, reduction, self._bit_depth)
        return self._scales[reduction]

    def read(self) -> Pixels:
        pixels, orientation = (self._resized or self._scale(1)).whole(self._cache), self._header.orientation
        if orientation == 1:
            return pixels
        _, height, width = self.shape
        turned = buffers.empty(self.shape, np.uint8)
        self.render(Window.resize((height, width), (height, width)), turned)
        return turned

    def verify(self) -> None:
        self.read()
        content, layout = self._content.load()
        if layout and not (layout.scan and kernel.decodes_jpeg()):
            jpeg.verify(self._content.identity[0], content)

    def render(self, window: Window, out: NDArray[Any]) -> None:
        """Show the picture through `window` in `out` [3,H,W]. Padding is left as it is."""
        y, x, out = visible_part(window, out)
        if not out.size:
            return
        if (orientation := self._header.orientation) > 1:
            _, height, width = self.shape
            y = y.mirrored(height) if orientation in _MIRRORS_Y else y
            x = x.mirrored(width) if orientation in _MIRRORS_X else x
        if orientation < _FIRST_SIDEWAYS:
            self._sample_stored(y, x, out)
            return
        sideways = buffers.empty((3, x.length, y.length), np.uint8)
        self._sample_stored(x, y, sideways)
        for source, target in zip(sideways, out, strict=True):
            target[...] = cv2.transpose(source)

    def _sample_stored(self, y: Grid, x: Grid, out: NDArray[Any]) -> None:
        scaled, y, x = (self._resized, y, x) if self._resized else self._traced(y, x)
        scaled.sample(y, x, out, self._cache)


class MaskFile:
    """Labels that are decoded at most once, however many views share them."""

    def __init__(self, path: str, cache: Cache | None, decode: Callable[[Path], Pixels], variant: str) -> None:
        self._identity = file_identity(path)
        self._cache = cache if cache and cache.keeps_media else None
        self._decode, self._variant = decode, f"labels {variant}"
        self._resize: Size | None = None
        self._pixels: Pixels | None = None
        self._unresized: Pixels | None = None

    @property
    def header(self) -> Header:
        return _remembered_header(self._identity)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._resize or self.read().shape

    def resized(self, size: Size) -> Self | None:
        if self._resize:
            return None
        other = copy.copy(self)
        other._resize, other._pixels, other._unresized = size, None, self._pixels
        return other

    def read(self) -> Pixels:
        if self._pixels is None:
            self._pixels = _through(self._cache, self._identity, (self._variant, self._resize), self._from_file)
        return self._pixels

    def _from_file(self) -> Pixels:
        if (labels := self._unresized) is None:
            with activity.within("decode"):
                labels = np.ascontiguousarray(self._decode(as_path(self._identity[0])), np.uint8)
        if self._resize is None:
            return labels
        resized = buffers.empty((*labels.shape[:-2], *self._resize), np.uint8)
        render(labels, Window.resize((labels.shape[-2], labels.shape[-1]), self._resize), resized, nearest=True)
        return resized
