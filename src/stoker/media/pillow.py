"""Pictures and masks that a data set opened with Pillow itself."""

import functools
import posixpath

import numpy as np
import PIL.Image

from stoker.base.doubts import doubt
from stoker.base.errors import DataError
from stoker.media import image_file, labels
from stoker.media.colours import as_rgb, doubt_pages
from stoker.media.image import Image, Mask


def from_pillow(image: PIL.Image.Image, is_mask: bool) -> Image | Mask:
    """With the pixels that Pillow gives, as `DataLoader`'s transforms would see them."""
    file = str(getattr(image, "filename", "") or "A Pillow image")
    try:
        if image.tell() == 0 and getattr(image, "fp", None):  # just opened
            doubt_pages(image, file)
        if image.format != "TIFF" and image_file.orientation_of(image) > 1:  # Pillow turns TIFFs
            doubt(
                file,
                "has an EXIF orientation, which Pillow does not apply. Turn it with PIL.ImageOps.exif_transpose, "
                "or clear its info if the stored pixels are meant",
            )
        return _mask(image, file) if is_mask else _picture(image, file)
    except (OSError, SyntaxError) as error:  # Pillow decodes on first use
        raise DataError(file, f"cannot be decoded: {error}") from error


def _picture(image: PIL.Image.Image, file: str) -> Image:
    has_deep_colours = image_file.has_deep_colours(image)
    pixels = as_rgb(image, file)
    if has_deep_colours and pixels.max() < 64:
        doubt(
            file,
            "has 16-bit colours that come out dark. If the camera gives 12 bits, "
            "open it with stoker.Image.open and bit_depth=12",
        )
    return Image(pixels.transpose(2, 0, 1))


def _mask(image: PIL.Image.Image, file: str) -> Mask:
    if labels.is_lossy(image):
        labels.doubt_loss(file)
    values = np.asarray(image.convert("I") if image.mode.startswith("I;") else image)
    if image.mode == "P" and (folder := posixpath.dirname(file)):
        _palettes_in(folder).compare(file, image_file.palette_of(image), lambda: values)
    return Mask(values.astype(np.uint8) if image.mode == "1" else values)


@functools.lru_cache(maxsize=64)
def _palettes_in(folder: str) -> labels.Palettes:
    return labels.Palettes()
