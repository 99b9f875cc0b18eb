"""Opening an image file with Pillow, and what it says of its picture before any pixel is decoded."""

import functools
import importlib
import io
import itertools
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import PIL.Image
import PIL.ImageFile
import PIL.ImageSequence
from PIL.ExifTags import Base as Tag

from stoker.base.errors import ConfigError, DataError
from stoker.media.geometry.window import Size
from stoker.media.image import exif
from stoker.media.limits import MAX_PIXELS, check_pixels
from stoker.storage import open_bytes

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000", "TGA")
_NEEDS_PLUGIN = re.compile(rb"(?P<HEIF>....ftyp(he[iv]|m[is]f1))|(?P<JXL>\xff\x0a|....JXL )", re.DOTALL)
_PLUGINS = {"HEIF": ("pillow_heif", "pillow-heif"), "JXL": ("pillow_jxl", "pillow-jxl-plugin")}
_LONGEST_EXIF = 1 << 16
_LATE_EXIF = re.compile(rb"eXIf((?:II\*\0|MM\0\*).*)", re.DOTALL)
_PREVIEW_OR_MASK = 0b101  # in a TIFF page's NewSubfileType
_MOST_PREVIEWS = 16


class Header(NamedTuple):
    size: Size
    """As stored."""
    orientation: int
    density: tuple[float, float]
    """The pixels in some length, across and down."""
    is_reducible: bool = False
    """Whether it can be decoded at a half, a quarter and an eighth of its size."""
    palette: bytes = b""


def read_content(path: str | Path, most: int = -1) -> bytes:
    try:
        with open_bytes(path) as file:
            return file.read(most)
    except OSError as error:
        raise DataError(path, f"cannot be read: {error.strerror}") from None


@contextmanager
def opened(path: str | Path, content: bytes | None = None) -> Iterator[PIL.ImageFile.ImageFile]:
    """The file as a Pillow image. Whatever Pillow raises meanwhile becomes a `DataError`."""
    try:
        with open_bytes(path) if content is None else io.BytesIO(content) as file:
            other = (match := _NEEDS_PLUGIN.match(file.read(12))) and match.lastgroup
            if other and not _load_plugin(other):
                remedy = f"Run: pip install {_PLUGINS[other][1]} (Stoker's extra `{other.lower()}`)"
                raise ConfigError(f"{path} is a {other} picture, which needs another package. {remedy}")
            with PIL.Image.open(file, formats=(*_FORMATS, other) if other else _FORMATS) as image:
                check_pixels(path, image.height, image.width)
                yield image
    except PIL.Image.DecompressionBombError:
        raise DataError(path, f"declares more pixels than the limit of {MAX_PIXELS:,}") from None
    except PIL.UnidentifiedImageError:
        kinds = f"{', '.join([*_FORMATS, *_PLUGINS])}, with up to four channels of 8 or 16 bits"
        raise DataError(path, f"is not an image of a known kind ({kinds}), or is truncated") from None
    except (OSError, SyntaxError, ValueError, EOFError, TypeError, KeyError, OverflowError, RuntimeError) as error:
        if reason := getattr(error, "strerror", None):
            raise DataError(path, f"cannot be read: {reason}") from None
        raise DataError(path, f"is truncated or damaged, and cannot be decoded: {error}") from None


@functools.cache
def _load_plugin(name: str) -> bool:
    """Whether the package that teaches Pillow this format is installed."""
    with suppress(ImportError):
        module = importlib.import_module(_PLUGINS[name][0])
        if name == "HEIF":
            module.register_heif_opener()
        return True
    return False


def header_of(image: Any) -> Header:
    """Of an image that has just been opened."""
    size, info = (image.height, image.width), image.info
    if image.format == "TIFF":  # Pillow's own size is that of the turned picture
        size = image.tag_v2[Tag.ImageLength], image.tag_v2[Tag.ImageWidth]
    names = ("jfif_density",) if image.format in ("JPEG", "MPO") else ("dpi", "aspect", "resolution")
    across, down = next(filter(None, map(info.get, names)), (1, 1))
    return Header(size, _orientation(image), (float(across), float(down)), False, _palette(image))


def _orientation(image: Any) -> int:
    if image.format == "HEIF" or (image.format == "JXL" and not image.jpeg):  # their decoders turn them
        return 1
    if image.format == "TIFF" or "Raw profile type exif" in image.info:
        with suppress(SyntaxError, ValueError, OSError, struct.error):
            # Not the PNG reader's own method, which decodes the picture to look behind it.
            found = PIL.Image.Image.getexif(image).get(Tag.Orientation, 1)
            return int(found) if found in range(1, 9) else 1
    if image.format == "PNG" and "exif" not in image.info:  # some tools append it to the pixels
        image.fp.seek(max(image.fp.seek(0, io.SEEK_END) - _LONGEST_EXIF, 0))
        if late := _LATE_EXIF.search(image.fp.read()):
            image.info["exif"] = late[1]
    return exif.orientation(*(block for name in ("exif", "xmp") if isinstance(block := image.info.get(name), bytes)))


def _palette(image: PIL.Image.Image) -> bytes:
    """Red, green and blue of each entry. `getpalette` would decode the picture."""
    if image.mode != "P" or image.palette is None:
        return b""
    mode, entries = image.palette.rawmode or image.palette.mode, bytes(image.palette.palette)
    count = len(entries) // (3 if mode in ("RGB", "BGR", "RGB;L") else 4)
    return PIL.Image.frombytes("RGB", (count, 1), entries, "raw", mode.replace("A", "X")).tobytes()


def packing(image: PIL.Image.Image) -> str:
    """Pillow's name for how the samples are stored, such as "RGB;16B". It is known until they are decoded."""
    arguments = tile[0][3] if (tile := getattr(image, "tile", None)) else ""
    if image.format == "PPM" and arguments[-1:] == (65535,):
        return f"{image.mode};16"
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def has_pages(image: Any) -> bool:
    """Whether a file that has just been opened holds more than one picture. A TIFF's previews do not count."""
    if image.format != "TIFF" or not image.is_animated:
        return bool(getattr(image, "is_animated", False))
    pages: Iterator[Any] = itertools.islice(PIL.ImageSequence.Iterator(image), 1, _MOST_PREVIEWS)
    found = any(not page.tag_v2.get(Tag.NewSubfileType, 0) & _PREVIEW_OR_MASK for page in pages)
    image.seek(0)
    return found
