"""Decoding a whole picture with Pillow, and making 8-bit RGB of any of its modes."""

from typing import Any

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag

from stoker.base import buffers
from stoker.base.errors import DataError
from stoker.media.accept import Accepted, refuse
from stoker.media.geometry.orientation import reoriented
from stoker.media.image.header import has_pages, header_of, opened, packing

_USUAL_SENSOR_BITS = 14  # at most
_SIGNED, _WHITE_IS_ZERO, _UNNAMED_BAND = 2, 0, 0  # values of TIFF's tags
_NEAR_WHITE = 224


def decode(path: str, content: bytes, reduction: int, bit_depth: int | None, accept: Accepted) -> NDArray[np.uint8]:
    """The stored pixels [H,W,3] of a file. Only a JPEG can have a `reduction` above 1."""
    with opened(path, content) as image:
        if reduction > 1:
            image.draft(None, (image.width // reduction, image.height // reduction))
        if image.format != "TIFF":
            return as_rgb(image, path, bit_depth, content)
        if has_pages(image):
            refuse(path, "pages", "has several pages. Save each as a file of its own", accept)
        if _UNNAMED_BAND in getattr(image, "tag_v2", {}).get(Tag.ExtraSamples, ()):
            refuse(path, "bands", "has more bands than red, green and blue. Save the three that you want", accept)
        orientation = header_of(image).orientation  # decoders turn TIFFs, and only TIFFs
        return reoriented(as_rgb(image, path, bit_depth, content), orientation, undo=True)


def as_rgb(image: PIL.Image.Image, path: str, bit_depth: int | None = None, content: bytes = b"") -> NDArray[np.uint8]:
    """The pixels [H,W,3] of a Pillow image.

    `bit_depth` is how many of 16 bits are in use. `content` is the file, which is needed where Pillow drops some.
    """
    tags, is_deep = getattr(image, "tag_v2", {}), packing(image).partition(";")[2].startswith("16")
    is_deep_grey = image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM")
    if (image.mode in ("I", "F") and not is_deep_grey) or _SIGNED in tags.get(Tag.SampleFormat, ()):
        kind = "floating-point" if image.mode == "F" else "signed or 32-bit"
        raise DataError(path, f"has {kind} pixels of no known range. Save it with 8 or 16 bits, unsigned")
    if is_deep_grey:  # Pillow would clip these to 255, not scale them
        stated = 12 if tags.get(Tag.BitsPerSample) == (12,) else 16 if image.format == "PPM" and not is_deep else None
        grey = _narrowed(np.asarray(image), path, stated or bit_depth)
        return np.dstack([~grey if tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO else grey] * 3)
    is_deep &= image.mode in ("RGB", "RGBA") and image.format != "BMP"  # whose 16 bits are those of a whole pixel
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode == "La" else "RGBA").convert("RGBA")
        alpha = image.getchannel("A")
    pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    if is_deep and content and (bit_depth or not pixels.max() >> _USUAL_SENSOR_BITS - 8):
        pixels = _narrowed(_deep_colours(path, content, pixels.shape), path, bit_depth)
    return pixels if alpha is None else _on_background(pixels, alpha)


def planes_of(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """[C,H,W] of [H,W,C]."""
    planes = buffers.empty((pixels.shape[2], *pixels.shape[:2]), np.uint8)
    cv2.split(pixels, list(planes))
    return planes


def _deep_colours(path: str, content: bytes, shape: tuple[int, ...]) -> NDArray[Any]:
    """Pillow keeps only the high bytes of 16-bit colours."""
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    deep = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if deep is None or deep.dtype != np.uint16 or deep.shape != shape:
        raise DataError(path, "has 16-bit colours that cannot be decoded. Save it as PNG")
    return np.ascontiguousarray(deep[..., ::-1])


def _narrowed(values: NDArray[Any], path: str, bit_depth: int | None) -> NDArray[np.uint8]:
    """8 bits of 16. Never by the picture's own range, which would make a dark one as bright as the rest."""
    brightest = int(values.max())
    if bit_depth and brightest >> bit_depth:
        raise DataError(path, f"has the value {brightest}, which does not fit in {bit_depth} bits. Raise the bit_depth")
    # Multiples of 257 are 8 bits that were stretched over the whole range.
    if not bit_depth and not brightest >> _USUAL_SENSOR_BITS and (values % 257).any():
        raise DataError(
            path,
            f"has 16-bit pixels that reach only {brightest} of 65535. If the camera gives 12 bits, set "
            "dataset.bit_depth=12 (in Python, bit_depth=12 in stoker.Image.open). If the picture is just dark, set 16",
        )
    return np.asarray(values >> ((bit_depth or 16) - 8)).astype(np.uint8)


def _on_background(pixels: NDArray[np.uint8], alpha: PIL.Image.Image) -> NDArray[np.uint8]:
    """On white, or on black if it is drawn in white. Some tools leave alpha at zero throughout, and mean nothing."""
    if alpha.getextrema() in ((0, 0), (255, 255)):
        return pixels
    is_white = pixels[np.asarray(alpha) > 0].min() >= _NEAR_WHITE
    shown = PIL.Image.new("RGB", alpha.size, "black" if is_white else "white")
    shown.paste(PIL.Image.fromarray(pixels), mask=alpha)
    return np.asarray(shown)
