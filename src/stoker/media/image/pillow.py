"""Pictures and masks that a data set opened with Pillow itself."""

import numpy as np
import PIL.Image

from stoker.base.errors import DataError
from stoker.media.image.image import Image, Mask
from stoker.media.image.rgb import as_rgb


def from_pillow(image: PIL.Image.Image, is_mask: bool) -> Image | Mask:
    """The pixels that the data set's own code saw, and that its labels refer to: nothing is turned or resized.

    Only the step to RGB is Stoker's, and follows the rules for files.
    """
    file = str(getattr(image, "filename", "") or "A Pillow image")
    try:
        if not is_mask:
            return Image(as_rgb(image, file).transpose(2, 0, 1))
        values = np.asarray(image.convert("I") if image.mode.startswith("I;") else image)
        return Mask(values.astype(np.uint8) if image.mode == "1" else values)
    except (OSError, SyntaxError) as error:  # Pillow decodes on first use
        raise DataError(file, f"cannot be decoded: {error}") from error
