"""Decoding image files: Pillow reads headers and unusual kinds, OpenCV the plain JPEGs (a quarter faster)."""

import copy
import functools
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple, Self

import cv2
import numpy as np
import PIL.ExifTags
import PIL.Image
import PIL.ImageFile
import PIL.TiffImagePlugin
from numpy.typing import NDArray

from stoker.base import activity, buffers
from stoker.base.errors import DataError
from stoker.media.render import render
from stoker.media.window import Size, Window
from stoker.storage import decoded
from stoker.storage.cache import Cache, file_identity

MAX_PIXELS = 80_000_000
"""In one image or video frame."""

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_Turn = PIL.Image.Transpose
_UNDO_ORIENTATION = {
    2: _Turn.FLIP_LEFT_RIGHT,
    3: _Turn.ROTATE_180,
    4: _Turn.FLIP_TOP_BOTTOM,
    5: _Turn.TRANSPOSE,
    6: _Turn.ROTATE_90,
    7: _Turn.TRANSVERSE,
    8: _Turn.ROTATE_270,
}


def check_pixels(path: str | Path, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise DataError(path, f"declares {width}x{height} pixels; the limit is {MAX_PIXELS:,}")


@contextmanager
def _opened(path: str | Path, content: IO[bytes] | None = None) -> Iterator[PIL.ImageFile.ImageFile]:
    try:
        with PIL.Image.open(content or path, formats=_FORMATS) as image:
            check_pixels(path, image.height, image.width)
            yield image
    except PIL.Image.DecompressionBombError:
        raise DataError(path, f"declares more pixels than the limit of {MAX_PIXELS:,}") from None
    except PIL.UnidentifiedImageError:
        raise DataError(path, f"is not an image of a known kind ({', '.join(_FORMATS)}), or is truncated") from None
    except (OSError, SyntaxError, ValueError) as error:
        if reason := getattr(error, "strerror", None):
            raise DataError(path, f"cannot be read: {reason}") from None
        raise DataError(path, f"is truncated or damaged, and cannot be decoded: {error}") from None


class _Header(NamedTuple):
    size: Size
    is_plain_jpeg: bool = False


@functools.lru_cache(maxsize=1 << 14)
def _header(identity: tuple[str, int, int, int]) -> _Header:
    with _opened(identity[0]) as image:
        if isinstance(image, PIL.TiffImagePlugin.TiffImageFile):
            return _Header((image.tag_v2[PIL.ExifTags.Base.ImageLength], image.tag_v2[PIL.ExifTags.Base.ImageWidth]))
        return _Header((image.height, image.width), image.format == "JPEG" and image.mode == "RGB")


def _as_stored(image: PIL.Image.Image) -> PIL.Image.Image:
    """Pillow turns TIFFs, and only TIFFs, by their orientation tag."""
    orientation = image.getexif().get(PIL.ExifTags.Base.Orientation) if image.format == "TIFF" else None
    return image.transpose(_UNDO_ORIENTATION[orientation]) if orientation in _UNDO_ORIENTATION else image


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise DataError(path, f"cannot be read: {error.strerror}") from None


def _decode_rgb(path: Path, is_plain_jpeg: bool) -> NDArray[np.uint8]:
    """RGB planes [3,H,W]."""
    content, pixels = _content(path), None
    if is_plain_jpeg and content.endswith(b"\xff\xd9"):
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:  # Pillow also says what is wrong with a file that OpenCV only refuses
        with _opened(path, io.BytesIO(content)) as image:
            pixels = as_rgb(image, path)
    planes = buffers.empty((3, *pixels.shape[:2]), np.uint8)
    cv2.split(pixels, list(planes))
    return planes


def as_rgb(image: PIL.Image.Image, path: str | Path) -> NDArray[np.uint8]:
    """[H,W,3], from any of Pillow's modes."""
    sixteen_bits = image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM")
    if image.mode in ("I", "F") and not sixteen_bits:
        raise DataError(path, "has 32-bit pixels of no known range. Save it with 8 or 16 bits")
    image = _as_stored(image)
    if sixteen_bits:  # Pillow would clip these to 255, not scale them
        image = PIL.Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image.info.pop("transparency", None)
    return np.asarray(image.convert("RGB"))


def decode_labels(path: Path) -> NDArray[np.uint8]:
    """The labels [H,W] of a grey or palette image."""
    # From memory: given a path, Pillow maps a turned TIFF with its sides swapped.
    with _opened(path, io.BytesIO(_content(path))) as image:
        packing = str(image.tile[0][3]) if image.format == "PNG" and image.tile else ""
        labels = np.asarray(_as_stored(image))
    if packing in ("L;2", "L;4"):  # Pillow stretches these to 0..255
        labels = labels // (255 // (2 ** int(packing[-1]) - 1))
    if labels.ndim == 3:
        if packing.endswith(";16B"):  # Pillow keeps only the high bytes
            raise DataError(path, "has several 16-bit channels. Save masks as grey or palette images")
        if labels.shape[-1] > 2 and not (labels[..., :3] == labels[..., :1]).all():
            raise DataError(path, "is a colour image. Save masks as grey or palette images of class numbers")
        labels = labels[..., 0]
    if labels.dtype != np.uint8 and not np.array_equal(labels, labels.astype(np.uint8)):
        raise DataError(path, f"has labels from {labels.min()} to {labels.max()}; masks hold 0 to 255")
    return np.ascontiguousarray(labels, np.uint8)


class _StillFile(ABC):
    """A file that is decoded at most once, however many views share it."""

    nearest = False

    def __init__(self, path: str, cache: Cache | None, variant: str) -> None:
        self._identity = file_identity(path)
        self._cache = cache if cache and cache.keeps_media else None
        self._variant = variant
        self._resize: Size | None = None
        self._pixels: NDArray[np.uint8] | None = None
        self._unresized: NDArray[np.uint8] | None = None

    @abstractmethod
    def _decode(self, path: Path) -> NDArray[np.uint8]: ...

    def resized(self, size: Size) -> Self | None:
        if self._resize:
            return None
        other = copy.copy(self)
        other._resize, other._pixels, other._unresized = size, None, self._pixels
        return other

    def read(self) -> NDArray[np.uint8]:
        if self._pixels is None:
            self._pixels = self._from_cache(self._cache) if self._cache else self._from_file()
        return self._pixels

    def _from_cache(self, cache: Cache) -> NDArray[np.uint8]:
        entry = decoded.Entry(cache, self._identity, (self._variant, self._resize))
        if (pixels := entry.mapped()) is None:
            pixels = self._from_file()
            entry.write((1, *pixels.shape), [pixels])
        return pixels

    def _from_file(self) -> NDArray[np.uint8]:
        with activity.within("decode"):
            pixels = self._decode(Path(self._identity[0])) if self._unresized is None else self._unresized
        if self._resize is None:
            return pixels
        resized = buffers.empty((*pixels.shape[:-2], *self._resize), np.uint8)
        render(pixels, Window.resize((pixels.shape[-2], pixels.shape[-1]), self._resize), resized, self.nearest)
        return resized


class ImageFile(_StillFile):
    def __init__(self, path: str, cache: Cache | None) -> None:
        super().__init__(path, cache, "rgb")

    @property
    def shape(self) -> tuple[int, ...]:
        return (3, *(self._resize or _header(self._identity).size))

    def _decode(self, path: Path) -> NDArray[np.uint8]:
        return _decode_rgb(path, _header(self._identity).is_plain_jpeg)


class MaskFile(_StillFile):
    nearest = True

    def __init__(
        self, path: str, cache: Cache | None, decode: Callable[[Path], NDArray[np.uint8]], variant: str
    ) -> None:
        super().__init__(path, cache, f"labels {variant}")
        self._decoder = decode

    @property
    def shape(self) -> tuple[int, ...]:
        return self._resize or self.read().shape

    def _decode(self, path: Path) -> NDArray[np.uint8]:
        return np.ascontiguousarray(self._decoder(path), np.uint8)
