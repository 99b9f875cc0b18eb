"""Images and label masks."""

import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.base import buffers
from stoker.base.errors import ConfigError
from stoker.media.accept import accepted
from stoker.media.geometry.projection import Projection
from stoker.media.geometry.window import Window
from stoker.media.image.file import ImageFile, MaskFile, Options
from stoker.media.image.labels import decode_labels
from stoker.media.image.pillow_file import PillowFile
from stoker.media.raster import MediaFile, Picture, Raster
from stoker.storage import Bytes, Cache, file_name


class Image(Picture):
    """An RGB picture [3,H,W], which is uint8 until it is normalised.

    Geometric steps move it together with the sample's masks and boxes. Make one from pixels, or with `Image.open`.

    Args:
        pixels: An array or a tensor, with its channels first or last. Or a file's bytes, as for `Image.open`.
    """

    channel_axis = -3

    def __init__(self, pixels: MediaFile | NDArray[Any] | torch.Tensor | Bytes) -> None:
        super().__init__(ImageFile(file_name(pixels), None, Options()) if isinstance(pixels, Bytes) else pixels)

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str] | Bytes,
        cache: Cache | None = None,
        upright: bool = True,
        bit_depth: int | None = None,
        *,
        square_pixels: bool = True,
        accept: Iterable[str] = (),
    ) -> Self:
        """An image file as a viewer shows it. Only what the steps keep of it is decoded, when the batch is made.

        Args:
            path: A file, a URL, or a file's bytes, such as a cell of a table.
            cache: Keeps the decoded pixels, if it has `keeps_media`.
            upright: `False` gives the pixels as they are stored, for masks or boxes that were made on those.
            bit_depth: How many bits a 16-bit file uses, such as 12. It changes no other file.
            square_pixels: `False` turns the picture, but keeps its size where its pixels are not square.
            accept: Causes for which the file is not refused, such as `["pages"]`. The error names its cause.
        """
        if bit_depth is not None and bit_depth not in range(8, 17):
            raise ConfigError(f"bit_depth: got {bit_depth!r}; expected 8 to 16.")
        return cls(ImageFile(file_name(path), cache, Options(upright, square_pixels, bit_depth, accepted(accept))))

    @property
    def orientation(self) -> int:
        """The EXIF orientation of its file, whether or not it is applied: 1 is upright, and 5 to 8 lie sideways."""
        return self._pixels.view.header.orientation if isinstance(self._pixels, ImageFile) else 1

    @property
    def is_plain_jpeg(self) -> bool:
        return isinstance(self._pixels, ImageFile) and self._pixels.view.header.is_reducible

    def verify(self) -> None:
        """Decode the whole file, and raise `DataError` if it is bad."""
        if isinstance(self._pixels, ImageFile):
            self._pixels.read()

    def rendered(self) -> NDArray[Any]:
        file, crop = self._pixels, self._window
        if isinstance(file, ImageFile) and isinstance(crop, Window) and not self._edits:
            y, x = crop.y, crop.x
            if crop.only_picks_pixels and y.step == x.step == file.view.orientation == 1:  # needs no copy
                top, left = round(y.start), round(x.start)
                return file.part(slice(top, top + y.length), slice(left, left + x.length))
        return super().rendered()

    def _render(self, window: Window, out: NDArray[Any]) -> None:
        if isinstance(self._pixels, ImageFile | PillowFile):
            self._pixels.render(window, out)
        else:
            super()._render(window, out)


class Mask(Raster):
    """A class number for each pixel [H,W]. It is resized by nearest neighbour, and reaches the model as int64.

    Args:
        pixels: An array or a tensor of labels.
        void: The label of pixels to ignore, which also pads the mask.
    """

    nearest = True

    def __init__(self, pixels: MediaFile | NDArray[Any] | torch.Tensor, void: int = 255) -> None:
        super().__init__(pixels)
        self.void = void

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        cache: Cache | None = None,
        decode: Callable[[Path], NDArray[np.uint8]] | None = None,
        variant: str = "",
        void: int = 255,
        *,
        upright: bool = True,
        white: int = 1,
        accept: Iterable[str] = (),
    ) -> Self:
        """A mask in a grey or palette image file, or in any file that `decode` reads.

        Args:
            path: A file or a URL.
            cache: Keeps the labels, if it has `keeps_media`.
            decode: Your own reader, from a path to labels [H,W]. `upright`, `white` and `accept` then do nothing.
            variant: A key for the cache. It must change whenever `decode` would give other labels for the same file.
            void: The label of pixels to ignore.
            upright: `False` gives the labels as they are stored, whatever the file's EXIF orientation.
            white: The label of white in a file of one bit. Give 255 for grey masks that an optimiser may have packed.
            accept: Causes for which the file is not refused, such as `["lossy"]`. The error names its cause.
        """
        options = upright, white, accepted(accept)
        read = decode or functools.partial(decode_labels, upright=upright, white=white, accept=options[2])
        return cls(MaskFile(os.fspath(path), cache, read, (variant, options)), void)

    @property
    def orientation(self) -> int:
        """The EXIF orientation of its image file, whether or not it is applied."""
        return self._pixels.header.orientation if isinstance(self._pixels, MaskFile) else 1

    @property
    def palette(self) -> bytes:
        """Red, green and blue for each value, if its image file has a palette."""
        return self._pixels.header.palette if isinstance(self._pixels, MaskFile) else b""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The labels' type, widened where it cannot hold `void`."""
        void = self.void if self.void < 256 else ~self.void  # a signed type, since torch can do little with uint16
        return np.promote_types(super().dtype, np.min_scalar_type(void))

    def plain(self) -> torch.Tensor | None:
        """The labels as the model gets them: as int64, which losses want."""
        if self.tensor is None or self.tensor.is_floating_point():
            return self.tensor
        if self.tensor.device.type != "cpu":
            return self.tensor.long()
        return torch.from_numpy(buffers.empty(self.shape, np.int64)).copy_(self.tensor)

    def _padding(self, window: Window | Projection) -> int:
        return self.void
