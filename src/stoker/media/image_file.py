"""Decoding image files whole: OpenCV takes plain JPEGs (a quarter faster), and Pillow every other kind."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import cv2
import numpy as np
import PIL.ExifTags
import PIL.Image
import PIL.ImageFile
import PIL.TiffImagePlugin
from numpy.typing import NDArray

from stoker.base import buffers
from stoker.base.errors import DataError
from stoker.media import jpeg
from stoker.media.window import Size

MAX_PIXELS = 80_000_000
"""In one image or video frame."""

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_REDUCED = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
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


class Header(NamedTuple):
    size: Size
    """As stored."""
    orientation: int = 1
    """As EXIF numbers it."""
    is_reducible: bool = False
    """Whether it can be decoded at a half, a quarter and an eighth of its size."""


def read_header(path: str, content: bytes | None, oriented: bool) -> Header:
    with _opened(path, None if content is None else io.BytesIO(content)) as image:
        size = image.height, image.width
        if isinstance(image, PIL.TiffImagePlugin.TiffImageFile):
            size = image.tag_v2[PIL.ExifTags.Base.ImageLength], image.tag_v2[PIL.ExifTags.Base.ImageWidth]
        return Header(size, _orientation(image) if oriented else 1)


def _orientation(image: PIL.Image.Image) -> int:
    with suppress(
        SyntaxError, ValueError, OSError, struct.error
    ):  # viewers too show a picture with damaged EXIF as it is
        # Not the PNG reader's own method, which decodes the picture to look behind it.
        found = PIL.Image.Image.getexif(image).get(PIL.ExifTags.Base.Orientation)
        return int(found) if found in _UNDO_ORIENTATION else 1
    return 1


def _as_stored(image: PIL.Image.Image) -> PIL.Image.Image:
    """Pillow turns TIFFs, and only TIFFs, by their orientation tag."""
    orientation = image.getexif().get(PIL.ExifTags.Base.Orientation) if image.format == "TIFF" else None
    return image.transpose(_UNDO_ORIENTATION[orientation]) if orientation in _UNDO_ORIENTATION else image


def read_content(path: str | Path, most: int = -1) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (hot path)
            return file.read(most)
    except OSError as error:
        raise DataError(path, f"cannot be read: {error.strerror}") from None


def decode_rgb(path: str, content: bytes, is_plain_jpeg: bool, reduction: int) -> NDArray[np.uint8]:
    """RGB planes [3,H,W]. Only a plain JPEG can have a `reduction` above 1."""
    pixels = None
    if is_plain_jpeg and content.endswith(jpeg.END):
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | _REDUCED[reduction]
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if pixels is None:  # Pillow also says what is wrong with a file that OpenCV only refuses
        with _opened(path, io.BytesIO(content)) as image:
            if reduction > 1:
                image.draft(None, (image.width // reduction, image.height // reduction))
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
    with _opened(path, io.BytesIO(read_content(path))) as image:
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
