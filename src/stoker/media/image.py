"""Images and label masks."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.base import buffers
from stoker.base.errors import ConfigError
from stoker.media.labels import decode_labels
from stoker.media.raster import MediaFile, Picture, Raster
from stoker.media.still import ImageFile, MaskFile
from stoker.media.window import Window
from stoker.storage.cache import Cache


class Image(Picture):
    """RGB [3,H,W]; uint8 until it is normalised."""

    channel_axis = -3

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        cache: Cache | None = None,
        upright: bool = False,
        bit_depth: int | None = None,
    ) -> Self:
        """Any image file, as RGB.

        `upright` turns it by its EXIF orientation. Leave that off where masks or boxes refer to the stored pixels.
        `bit_depth` is how many bits a 16-bit file uses, such as 12. It changes no other file.
        """
        if bit_depth is not None and bit_depth not in range(8, 17):
            raise ConfigError(f"bit_depth: got {bit_depth!r}; expected 8 to 16.")
        return cls(ImageFile(os.fspath(path), cache, upright, bit_depth))

    @property
    def orientation(self) -> int:
        """The EXIF orientation of its file, whether or not it is applied: 1 is upright, and 5 to 8 lie sideways."""
        return self._pixels.orientation if isinstance(self._pixels, ImageFile) else 1

    def verify(self) -> None:
        """Decode the whole file, since a crop meets only the damage that it covers."""
        if isinstance(self._pixels, ImageFile):
            self._pixels.verify()

    def _render(self, window: Window, out: NDArray[Any]) -> None:
        if isinstance(self._pixels, ImageFile):
            self._pixels.render(window, out)
        else:
            super()._render(window, out)


class Mask(Raster):
    """Class labels [H,W], resized by nearest neighbour and padded with `void`. The model gets int64."""

    nearest = True

    def __init__(self, pixels: MediaFile | NDArray[Any] | torch.Tensor, void: int = 255) -> None:
        super().__init__(pixels)
        self.void = void

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        cache: Cache | None = None,
        decode: Callable[[Path], NDArray[np.uint8]] = decode_labels,
        variant: str = "",
        void: int = 255,
    ) -> Self:
        """A grey or palette image, or whatever `decode` reads.

        `variant` keys the cache: it must change whenever `decode` would give other labels for the same file.
        """
        return cls(MaskFile(os.fspath(path), cache, decode, variant), void)

    @property
    def orientation(self) -> int:
        """The EXIF orientation of its image file, which is not applied."""
        return self._pixels.header.orientation if isinstance(self._pixels, MaskFile) else 1

    @property
    def palette(self) -> bytes:
        """Red, green and blue for each value, if its image file has a palette."""
        return self._pixels.header.palette if isinstance(self._pixels, MaskFile) else b""

    @property
    def dtype(self) -> np.dtype[Any]:
        """Wide enough for `void`, which would be True in a mask of booleans."""
        void = self.void if self.void < 256 else ~self.void  # a signed type, since torch can do little with uint16
        return np.promote_types(super().dtype, np.min_scalar_type(void))

    def plain(self) -> torch.Tensor | None:
        """Masks travel as bytes, and losses want int64."""
        if self.tensor is None or self.tensor.is_floating_point():
            return self.tensor
        if self.tensor.device.type != "cpu":
            return self.tensor.long()
        return torch.from_numpy(buffers.empty(self.shape, np.int64)).copy_(self.tensor)

    def _padding(self, window: Window) -> int:
        return self.void
