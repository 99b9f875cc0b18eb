"""An RGB Pillow image in the place of a file. Copying out of Pillow is slow, so only what a window covers is copied."""

from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from stoker.media.geometry.window import Size, Window
from stoker.media.image.rgb import planes_of
from stoker.media.render import sample, visible_part


class PillowFile(NamedTuple):
    image: PIL.Image.Image

    @property
    def shape(self) -> tuple[int, ...]:
        return 3, self.image.height, self.image.width

    def resized(self, size: Size) -> None:
        return None

    def read(self) -> NDArray[np.uint8]:
        return _planes(self.image)

    def render(self, window: Window, out: NDArray[Any]) -> None:
        y, x, out = visible_part(window, out)
        if out.size:
            rows, columns = y.span(self.image.height), x.span(self.image.width)
            part = self.image.crop((columns.start, rows.start, columns.stop, rows.stop))
            sample(_planes(part), y.moved(-rows.start), x.moved(-columns.start), out)


def _planes(image: PIL.Image.Image) -> NDArray[np.uint8]:
    """Pillow keeps four bytes for a pixel, and gives them fastest as they are."""
    pixels = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8).reshape(image.height, image.width, 4)
    return planes_of(pixels)[:3]
