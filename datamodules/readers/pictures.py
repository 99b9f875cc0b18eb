"""Opening images, masks and videos with a data set's settings."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import PIL.Image
import PIL.ImageOps
import torch
from numpy.typing import NDArray

import stoker

from .errors import OWN_FAULTS

Orientation = Literal["auto", "stored", "upright"]

_FIRST_SIDEWAYS = 5
_COPY = re.compile(r"\.rf\.\w+$")


class MediaOpener:
    """Opens a data set's files without decoding them.

    Args:
        cache: The data set's cache.
        accept: `dataset.accept`.
        bit_depth: `dataset.bit_depth`.
        orientation: `dataset.orientation`, where masks or boxes refer to the images' pixels.
    """

    def __init__(
        self,
        cache: stoker.Cache,
        accept: Sequence[str],
        bit_depth: int | None = None,
        orientation: Orientation = "auto",
    ) -> None:
        if bit_depth is not None and bit_depth not in range(8, 17):
            raise stoker.ConfigError(f"dataset.bit_depth: got {bit_depth!r}; expected 8 to 16, or null.")
        self.cache, self.bit_depth, self.orientation = cache, bit_depth, orientation
        self.accept = tuple(name for name in accept if name not in OWN_FAULTS)

    def video(self, file: str) -> stoker.Video:
        return stoker.Video.open(file, self.cache, accept=self.accept)

    def photograph(self, file: str) -> stoker.Image:
        """As a viewer shows it."""
        return stoker.Image.open(file, self.cache, upright=True, bit_depth=self.bit_depth, accept=self.accept)

    def image(self, file: str, upright: bool | None = None) -> stoker.Image:
        """For masks and boxes. Labelling tools may turn a picture, and never resize its pixels."""
        upright = self.orientation != "stored" if upright is None else upright
        return stoker.Image.open(file, self.cache, upright, self.bit_depth, square_pixels=False, accept=self.accept)

    def is_upright(self, file: str, tag: int, fits_stored: bool, fits_upright: bool) -> bool:
        """Whether a `file` with the EXIF orientation `tag` was labelled as a viewer shows it."""
        if self.orientation == "auto" and fits_stored and fits_upright:
            raise stoker.DataError(
                file,
                f"has the EXIF orientation {tag}, and nothing shows which way up it was labelled. If the labelling "
                "tool showed it upright, set dataset.orientation=upright, or else dataset.orientation=stored",
            )
        return fits_upright if self.orientation == "auto" else self.orientation == "upright"


def upright_size(stored: stoker.Size, tag: int) -> stoker.Size:
    """The height and width that a viewer shows, for the EXIF orientation `tag`."""
    return stored[::-1] if tag >= _FIRST_SIDEWAYS else stored


def copies_of_one_picture(names: Sequence[str]) -> NDArray[np.str_] | None:
    """`Source.groups` where Roboflow has written augmented copies, which it calls `NAME.rf.HASH`; otherwise None."""
    originals = [_COPY.sub("", name) for name in names]
    return np.array(originals) if len(set(originals)) < len(set(names)) else None


def as_picture(value: Any, kind: type[stoker.Picture], open_file: Callable[[str], stoker.Picture]) -> Any:
    """The image or video for a file, a Pillow image or an array that a trained model is asked about."""
    if isinstance(value, str | os.PathLike):
        return open_file(os.path.expanduser(value))  # noqa: PTH111 (a Path would spoil a URL)
    if isinstance(value, PIL.Image.Image) and kind is stoker.Image:
        return PIL.ImageOps.exif_transpose(value)
    axes, is_bytes = -kind.channel_axis, isinstance(value, np.ndarray | torch.Tensor) and "uint8" in str(value.dtype)
    if not is_bytes or value.ndim not in (axes, 2 if kind is stoker.Image else axes):
        got = f"{value.dtype} {list(value.shape)}" if hasattr(value, "dtype") else type(value).__name__
        expected = f"a file, or uint8 RGB pixels of 0 to 255 with {axes} axes, or a list of those"
        raise stoker.ConfigError(f"Expected {expected}; got {got}.")
    return PIL.Image.fromarray(np.asarray(value)) if value.ndim == 2 else kind(value)
