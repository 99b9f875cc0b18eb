"""From each of Pillow's modes to RGB, with a doubt wherever that leaves out a part of the picture."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag

from stoker.base.doubts import doubt
from stoker.base.errors import DataError

_USUAL_SENSOR_BITS = 14  # at most
_SIGNED, _WHITE_IS_ZERO, _PREVIEW_OR_MASK = 2, 0, 0b101  # values of TIFF's tags
_HIDDEN_SHARE, _HIDDEN_SPREAD = 0.01, 8


def as_rgb(image: PIL.Image.Image, path: str | Path, bit_depth: int | None = None) -> NDArray[np.uint8]:
    """[H,W,3]. `bit_depth` is how many of 16 bits are in use."""
    tags = getattr(image, "tag_v2", {})
    is_deep = image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM")
    if (image.mode in ("I", "F") and not is_deep) or _SIGNED in tags.get(Tag.SampleFormat, ()):
        kind = "floating-point" if image.mode == "F" else "signed or 32-bit"
        raise DataError(path, f"has {kind} pixels of no known range. Save it with 8 or 16 bits, unsigned")
    _doubt_layout(image, path)
    if is_deep:  # Pillow would clip these to 255, not scale them
        stated = 16 if image.format == "PPM" else 12 if tags.get(Tag.BitsPerSample) == (12,) else None
        grey = narrowed(np.asarray(image), path, stated or bit_depth)
        is_inverted = tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
        return np.repeat((~grey if is_inverted else grey)[..., None], 3, -1)
    if not image.has_transparency_data:
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    rgba = np.asarray(image.convert("LA" if image.mode == "La" else "RGBA").convert("RGBA"))
    rgb = np.asarray(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), np.uint8)
    _doubt_alpha(rgb, cv2.extractChannel(rgba, 3), path)
    return rgb


def narrowed(values: NDArray[Any], path: str | Path, bit_depth: int | None) -> NDArray[np.uint8]:
    """8 bits of 16. Never by the picture's own range, which would make a dark one as bright as the rest."""
    brightest = int(values.max())
    if bit_depth and brightest >> bit_depth:
        raise DataError(path, f"has the value {brightest}, which does not fit in {bit_depth} bits. Raise the bit_depth")
    # Multiples of 257 are 8 bits that were stretched over the whole range.
    if not bit_depth and not brightest >> _USUAL_SENSOR_BITS and (values % 257).any():
        doubt(
            path,
            f"has 16-bit pixels that reach only {brightest} of 65535, so it comes out dark. If the camera gives 12 "
            "bits, set dataset.bit_depth=12, or bit_depth=12 in stoker.Image.open. If it gives all 16, set 16",
            "bit depth",
        )
    return np.asarray(values >> ((bit_depth or 16) - 8)).astype(np.uint8)


def _doubt_alpha(rgb: NDArray[np.uint8], alpha: NDArray[Any], path: str | Path) -> None:
    if alpha.min() == alpha.max():
        return
    remedy = "Paste it on a background, or save it without transparency"
    if not cv2.meanStdDev(rgb)[1].any():
        remedy += ". If it is a mask, save or pass that channel alone"
        doubt(path, f"is drawn in its alpha channel alone, which is dropped, so it comes out blank. {remedy}")
        return
    hidden = (alpha == 0).view(np.uint8)
    is_many = cv2.countNonZero(hidden) > _HIDDEN_SHARE * hidden.size
    if is_many and cv2.meanStdDev(rgb, mask=hidden)[1].max() > _HIDDEN_SPREAD:
        doubt(path, f"hides a part of its picture by transparency, which is dropped, so that part shows. {remedy}")


def _doubt_layout(image: PIL.Image.Image, path: str | Path) -> None:
    if 0 in getattr(image, "tag_v2", {}).get(Tag.ExtraSamples, ()):
        doubt(path, "has more bands than red, green and blue, and they are dropped. Save the three that you want")
    doubt_stretch(path, *(image.info.get("dpi") or image.info.get("aspect") or (1, 1)))


def doubt_stretch(path: str | Path, across: float, down: float) -> None:
    """`across` and `down` are the pixels in some length."""
    if float(across) > 0 and float(down) > 0 and not 0.9 < float(across) / float(down) < 1.1:
        doubt(path, "has pixels that are not square, so it comes out stretched. Resize it to its shown shape")


def doubt_pages(image: PIL.Image.Image, path: str | Path) -> None:
    """For a file that has just been opened. Previews and a camera's extra views are no pages."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return
    if image.format == "TIFF":
        tiff: Any = image
        kinds = []
        for page in (*range(1, min(tiff.n_frames, 16)), 0):
            tiff.seek(page)
            kinds.append(tiff.tag_v2.get(Tag.NewSubfileType, 0))
        if all(kind & _PREVIEW_OR_MASK for kind in kinds[:-1]):
            return
    doubt(path, "has several pages or frames, and only the first is read. Save each as a file of its own")
