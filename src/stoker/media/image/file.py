"""Image and mask files that are not decoded yet.

A window is traced back to the stored pixels: through the orientation, through a fixed resize if there is one,
and to the smallest scale of a JPEG that still has detail to spare. Only what it covers there is decoded.
"""

import copy
import functools
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stoker.base import activity, buffers
from stoker.base.errors import DataError
from stoker.media.accept import Accepted
from stoker.media.cached import Identity, cached_frames
from stoker.media.geometry.grid import PIXEL, Grid
from stoker.media.geometry.orientation import is_sideways, stored_grids, transpose, turned, with_square_pixels
from stoker.media.geometry.window import Size, Window
from stoker.media.image import jpeg, jpeg_layout, rgb
from stoker.media.image.header import Header, header_of, opened, read_content
from stoker.media.limits import check_pixels
from stoker.media.render import render, sample, visible_part
from stoker.storage import Cache, MemoryFile, as_path, file_identity

Pixels = NDArray[np.uint8]
Scale = int | Size
"""How many times smaller a picture is decoded, or the size that it is resized to."""

# A reduced JPEG is averaged in squares, which aliases. With this much shrinking left for the proper filter,
# the worst black and white stripes stay within 12 grey levels of a full decode. With 2, they would be 32 away.
_LEAST_SHRINK_LEFT = 6
# What an image keeps lives as long as its batch is being made, so large photographs keep nothing.
_MOST_BYTES_KEPT = _MOST_PIXELS_KEPT = 1 << 20
_USUAL_HEADER = 1 << 17


class Options(NamedTuple):
    """The arguments of `Image.open` that say how to read the file."""

    upright: bool = True
    square_pixels: bool = True
    bit_depth: int | None = None
    accept: Accepted = ()


class _Content:
    """The bytes of an image file. A small file is read once, and a large one's header ahead of the rest."""

    def __init__(self, identity: Identity) -> None:
        self._path, self._is_small = identity[0], identity[1] <= _MOST_BYTES_KEPT
        self._kept: tuple[bytes, jpeg_layout.Layout | None] | None = None

    def load(self) -> tuple[bytes, jpeg_layout.Layout | None]:
        loaded = self._kept or (content := read_content(self._path), jpeg_layout.layout(content))
        self._kept = loaded if self._is_small else None
        return loaded

    def header(self) -> Header:
        if self._is_small:
            start, layout = self.load()
        elif not (layout := jpeg_layout.layout(start := read_content(self._path, _USUAL_HEADER))):
            layout = self.load()[1] if start.startswith(jpeg_layout.START) else None
        if layout:
            check_pixels(self._path, *layout.header.size)
            return layout.header
        with opened(self._path, start if self._is_small else None) as image:
            return header_of(image)


@functools.lru_cache(maxsize=1 << 14)
def _remembered_header(identity: Identity) -> Header:
    """For files whose pixels come from the cache, and which therefore need not be read again."""
    return _Content(identity).header()


_remembered_entry = functools.lru_cache(maxsize=1 << 14)(cached_frames)
"""Naming an entry takes longer than reading it, and one that is kept is mapped and checked only once."""


def _through(cache: Cache | None, identity: Identity, variant: Hashable, make: Callable[[], Pixels]) -> Pixels:
    """What `make` gives, from the cache if it is there."""
    if cache is None:
        return make()
    entry = _remembered_entry(cache, identity, variant)
    if (pixels := entry.mapped()) is None:
        pixels = make()
        entry.write_frames((1, *pixels.shape), [pixels])
    return pixels


class _View(NamedTuple):
    """How a file is shown."""

    header: Header
    orientation: int
    resize: Size | None
    """Along the stored axes."""
    shape: tuple[int, int, int]

    @classmethod
    def of(cls, header: Header, orientation: int, resize: Size | None) -> Self:
        return cls(header, orientation, resize, (3, *turned(resize or header.size, orientation)))


class ImageFile:
    """A picture in a file. A lone window on it decodes only its own part, and several share one whole decode."""

    def __init__(self, path: str, cache: Cache | None, options: Options) -> None:
        identity, self._options = file_identity(path), options
        self._content = _Content(identity)
        self._identity = str(path), *identity[1:]  # the cache's keys outlive a picture, and must not keep its bytes
        self._cache = cache if cache and cache.keeps_media else None
        self._remembers_header = self._cache and not isinstance(path, MemoryFile)
        self._view: _View | None = None
        self._is_resized = False
        self._views = 0
        self._wholes: dict[Scale, Pixels | None] = {}  # None once a part was made. Resized copies share them

    @property
    def view(self) -> _View:
        if self._view is None:
            header = _remembered_header(self._identity) if self._remembers_header else self._content.header()
            (across, down), options, resize = header.density, self._options, None
            # Densities that nearly agree were only rounded.
            if options.upright and options.square_pixels and across and not 0.9 < down / across < 1.1:
                check_pixels(self._identity[0], *(resize := with_square_pixels(header.size, down / across)))
            self._view = _View.of(header, header.orientation if options.upright else 1, resize)
        return self._view

    @property
    def shape(self) -> tuple[int, int, int]:
        return (self._view or self.view).shape

    def expect_view(self) -> None:
        self._views += 1

    def resized(self, size: Size) -> Self | None:
        if self._is_resized:
            return None
        header, orientation, _, _ = self.view
        other = copy.copy(self)
        other._view, other._is_resized, other._views = _View.of(header, orientation, turned(size, orientation)), True, 0
        return other

    def read(self) -> Pixels:
        pixels = self._whole(self.view.resize or 1, self._cache)
        if self.view.orientation > 1:
            pixels = buffers.empty(self.shape, np.uint8)
            self.render(Window.resize(self.shape[1:], self.shape[1:]), pixels)
        return pixels

    def render(self, window: Window, out: NDArray[Any]) -> None:
        """Show the picture through `window` in `out` [3,H,W]. Padding is left as it is."""
        y, x, out = visible_part(window, out)
        if not out.size:
            return
        _, orientation, resize, _ = self.view
        if orientation > 1:
            y, x = stored_grids(y, x, self.shape[1:], orientation)
        stored = buffers.empty((3, y.length, x.length), np.uint8) if is_sideways(orientation) else out
        self._sample(resize, y, x, stored, self._cache)
        if stored is not out:
            transpose(stored, out)

    def _sample(self, resize: Size | None, y: Grid, x: Grid, out: NDArray[Any], cache: Cache | None) -> None:
        """Fill `out` from the stored pixels, or from their `resize`."""
        header, scale = self.view.header, resize or 1
        most = min(abs(y.step) // PIXEL, abs(x.step) // PIXEL, *header.size) // _LEAST_SHRINK_LEFT
        if most > 1 and header.is_reducible and not resize:
            scale = min(1 << most.bit_length() - 1, 8)
            y, x = y.reduced(scale), x.reduced(scale)
        height, width = self._size_at(scale)
        rows, columns = y.span(height), x.span(width)
        sample(self._part(scale, rows, columns, cache), y.moved(-rows.start), x.moved(-columns.start), out)

    def part(self, rows: slice, columns: slice) -> Pixels:
        """These stored pixels, without a copy."""
        return self._part(self.view.resize or 1, rows, columns, self._cache)

    def _part(self, scale: Scale, rows: slice, columns: slice, cache: Cache | None) -> Pixels:
        if cache or self._views > 1 or scale in self._wholes:
            return self._whole(scale, cache)[:, rows, columns]
        self._wholes[scale] = None
        return self._make(scale, rows, columns)

    def _size_at(self, scale: Scale) -> Size:
        height, width = self.view.header.size
        return (-(-height // scale), -(-width // scale)) if isinstance(scale, int) else scale

    def _whole(self, scale: Scale, cache: Cache | None) -> Pixels:
        if (whole := self._wholes.get(scale)) is None:
            make = functools.partial(self._make, scale, *(slice(0, side) for side in self._size_at(scale)))
            variant = "rgb", scale, self._options.bit_depth, self._options.accept
            whole = self._wholes[scale] = _through(cache, self._identity, variant, make)
        return whole

    def _make(self, scale: Scale, rows: slice, columns: slice) -> Pixels:
        """These `rows` and `columns` of the picture at `scale`. A small one that came out whole is kept."""
        if isinstance(scale, int):
            with activity.within("decode"):
                pixels = self._decode(scale, rows, columns)
        else:
            y, x = map(Grid.resizing, self.view.header.size, scale)
            y, x = y.then(Grid.over(rows)), x.then(Grid.over(columns))
            self._sample(None, y, x, pixels := buffers.empty((3, y.length, x.length), np.uint8), None)
        if pixels.shape[1:] != self._size_at(scale):
            return pixels
        self._wholes[scale] = pixels if pixels[0].size <= _MOST_PIXELS_KEPT else None
        return pixels[:, rows, columns]

    def _decode(self, reduction: int, rows: slice, columns: slice) -> Pixels:
        """These `rows` and `columns`, or the whole picture where no part can be decoded."""
        path, key, (content, layout) = self._identity[0], hash(self._identity), self._content.load()
        size, whole, (_, _, bit_depth, accept) = self._size_at(reduction), None, self._options
        if layout and layout.header.size == self.view.header.size:
            if (part := jpeg.decode_part(key, content, layout, reduction, rows, columns)) is not None:
                return part
            whole = jpeg.decode_whole(path, key, content, layout, size, accept)
        if whole is None:
            whole = rgb.decode(path, content, reduction, bit_depth, accept)
        if whole.shape[:2] != size:
            raise DataError(path, "changed its size while it was being read")
        return rgb.planes_of(whole)


class MaskFile:
    """Labels that are decoded at most once, however many views share them."""

    def __init__(self, path: str, cache: Cache | None, decode: Callable[[Path], Pixels], variant: Hashable) -> None:
        self._identity = file_identity(path)
        self._cache = cache if cache and cache.keeps_media else None
        self._decode, self._variant = decode, variant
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
            self._pixels = _through(self._cache, self._identity, ("labels", self._variant, self._resize), self._make)
        return self._pixels

    def _make(self) -> Pixels:
        if (labels := self._unresized) is None:
            with activity.within("decode"):
                labels = np.ascontiguousarray(self._decode(as_path(self._identity[0])), np.uint8)
        if self._resize is None:
            return labels
        resized = buffers.empty((*labels.shape[:-2], *self._resize), np.uint8)
        render(labels, Window.resize((labels.shape[-2], labels.shape[-1]), self._resize), resized, nearest=True)
        return resized
