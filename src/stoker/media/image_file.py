"""Decoding image files whole: OpenCV takes plain JPEGs (a quarter faster), and Pillow every other kind."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import cv2
import numpy as np
import PIL.Image
import PIL.ImageFile
import PIL.TiffImagePlugin
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag

from stoker.base import buffers
from stoker.base.errors import DataError
from stoker.media import exif, jpeg
from stoker.media.colours import as_rgb, doubt_pages, narrowed
from stoker.media.window import Size
from stoker.storage.access import open_bytes

MAX_PIXELS = 80_000_000
"""The most pixels in one image or video frame. A larger one is refused."""

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_UNKNOWN = (
    f"is not an image of a known kind ({', '.join(_FORMATS)}, with up to four channels of 8 or 16 bits), "
    "or is truncated"
)
_REDUCED = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
# The steps down and across, and whether the axes are then swapped.
_UNDO_ORIENTATION = {
    2: (1, -1, False),
    3: (-1, -1, False),
    4: (-1, 1, False),
    5: (1, 1, True),
    6: (1, -1, True),
    7: (-1, -1, True),
    8: (-1, 1, True),
}
_LONGEST_EXIF = 1 << 16
_LATE_EXIF = re.compile(rb"eXIf((?:II\*\0|MM\0\*).*)", re.DOTALL)


def check_pixels(path: str | Path, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise DataError(path, f"declares {width}x{height} pixels; the limit is {MAX_PIXELS:,}")


@contextmanager
def opened(path: str | Path, content: IO[bytes] | None = None) -> Iterator[PIL.ImageFile.ImageFile]:
    try:
        with content or open_bytes(path) as file, PIL.Image.open(file, formats=_FORMATS) as image:
            check_pixels(path, image.height, image.width)
            yield image
    except PIL.Image.DecompressionBombError:
        raise DataError(path, f"declares more pixels than the limit of {MAX_PIXELS:,}") from None
    except PIL.UnidentifiedImageError:
        raise DataError(path, _UNKNOWN) from None
    except (OSError, SyntaxError, ValueError, EOFError, TypeError, KeyError, OverflowError) as error:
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
    palette: bytes = b""


def read_header(path: str, content: bytes | None) -> Header:
    with opened(path, None if content is None else io.BytesIO(content)) as image:
        size = image.height, image.width
        if isinstance(image, PIL.TiffImagePlugin.TiffImageFile):
            size = image.tag_v2[Tag.ImageLength], image.tag_v2[Tag.ImageWidth]
        palette = palette_of(image)
        if image.format == "PNG" and "exif" not in image.info and image.fp:
            image.fp.seek(max(image.fp.seek(0, io.SEEK_END) - _LONGEST_EXIF, 0))
            if found := _LATE_EXIF.search(image.fp.read()):  # some tools append it to the pixels
                image.info["exif"] = found[1]
        return Header(size, orientation_of(image), False, palette)


def orientation_of(image: PIL.Image.Image) -> int:
    if image.format == "TIFF" or "Raw profile type exif" in image.info:
        with suppress(SyntaxError, ValueError, OSError, struct.error):
            # Not the PNG reader's own method, which decodes the picture to look behind it.
            found = PIL.Image.Image.getexif(image).get(Tag.Orientation)
            return int(found) if found in _UNDO_ORIENTATION else 1
    blocks = [block for name in ("exif", "xmp") if isinstance(block := image.info.get(name), bytes)]
    return exif.orientation(*blocks) if blocks else 1


def palette_of(image: PIL.Image.Image) -> bytes:
    """Red, green and blue of each entry, without decoding the picture."""
    if image.mode != "P" or image.palette is None:
        return b""
    mode, entries = image.palette.rawmode or image.palette.mode, bytes(image.palette.palette)
    if mode == "RGB":
        return entries[: len(entries) // 3 * 3]
    count = len(entries) // (3 if mode in ("BGR", "RGB;L") else 4)
    return PIL.Image.frombytes("RGB", (count, 1), entries, "raw", mode.replace("A", "X")).tobytes()


def packing(image: PIL.Image.Image) -> str:
    """Pillow's name for how the samples are stored, while they are not decoded."""
    arguments = tile[0][3] if (tile := getattr(image, "tile", None)) else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def has_deep_colours(image: PIL.Image.Image) -> bool:
    return packing(image).startswith(("RGB;16", "RGBA;16", "RGBX;16", "LA;16"))


def as_stored(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Undo an orientation in [H,W,...]. Decoders turn TIFFs, and only TIFFs."""
    if orientation not in _UNDO_ORIENTATION:
        return pixels
    down, across, is_sideways = _UNDO_ORIENTATION[orientation]
    pixels = pixels[::down, ::across]
    return np.ascontiguousarray(pixels.swapaxes(0, 1) if is_sideways else pixels)


def read_content(path: str | Path, most: int = -1) -> bytes:
    try:
        with open_bytes(path) as file:
            return file.read(most)
    except OSError as error:
        raise DataError(path, f"cannot be read: {error.strerror}") from None


def decode_rgb(
    path: str, content: bytes, is_plain_jpeg: bool, reduction: int, bit_depth: int | None
) -> NDArray[np.uint8]:
    """RGB planes [3,H,W]. Only a plain JPEG can have a `reduction` above 1."""
    pixels = None
    if is_plain_jpeg and content.endswith(jpeg.END):
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | _REDUCED[reduction]
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if pixels is None:  # Pillow also says what is wrong with a file that OpenCV only refuses
        with opened(path, io.BytesIO(content)) as image:
            if reduction > 1:
                image.draft(None, (image.width // reduction, image.height // reduction))
            pixels = _from_pillow(image, path, content, bit_depth)
    planes = buffers.empty((3, *pixels.shape[:2]), np.uint8)
    cv2.split(pixels, list(planes))
    return planes


def _from_pillow(image: PIL.Image.Image, path: str, content: bytes, bit_depth: int | None) -> NDArray[np.uint8]:
    doubt_pages(image, path)
    turn = orientation_of(image) if image.format == "TIFF" else 1
    is_deep = has_deep_colours(image)
    pixels = as_rgb(image, path, bit_depth)
    if is_deep and (bit_depth or pixels.max() < 64):  # Pillow keeps only the high bytes
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
        deep = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
        if deep is None or deep.dtype != np.uint16 or deep.shape != pixels.shape:
            raise DataError(path, "has 16-bit colours that cannot be decoded. Save it as PNG")
        pixels = narrowed(np.ascontiguousarray(deep[..., ::-1]), path, bit_depth)
    return as_stored(pixels, turn)
