"""Pixels with a pending window: what images, videos and masks have in common."""

from typing import Any, ClassVar, Protocol, Self

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray

from stoker.base import tensors
from stoker.base.errors import ConfigError
from stoker.media.lazy import Spatial
from stoker.media.render import render
from stoker.media.window import Size, Window


class MediaFile(Protocol):
    """An undecoded file of uint8 pixels."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def resized(self, size: Size) -> "MediaFile | None":
        """This file with a leading fixed resize, which the cache keeps; None if it has one already."""

    def read(self) -> NDArray[np.uint8]:
        """The pixels, which the caller must not change."""


class Raster(Spatial):
    """Pixels [..., H, W] in a file, an array (borrowed: never changed) or a tensor (owned)."""

    nearest: ClassVar[bool] = False

    def __init__(self, pixels: MediaFile | NDArray[Any] | torch.Tensor) -> None:
        if isinstance(pixels, PIL.Image.Image):
            name = type(self).__name__
            raise ConfigError(f"stoker.{name} takes no Pillow image. Give it numpy.asarray(image).")
        self._pixels = pixels
        self._window: Window | None = None
        self.tensor = pixels if isinstance(pixels, torch.Tensor) else None

    @property
    def shape(self) -> tuple[int, ...]:
        shape = tuple(self._pixels.shape)
        return (*shape[:-2], *self._window.size) if self._window else shape

    @property
    def size(self) -> Size:
        """The height and width, after the geometry so far. Asking decodes nothing."""
        if self._window:
            return self._window.size
        height, width = self._pixels.shape[-2:]
        return height, width

    @property
    def dtype(self) -> np.dtype[Any]:
        if isinstance(self._pixels, torch.Tensor | np.ndarray):
            return self._array().dtype.newbyteorder("=")
        return np.dtype(np.uint8)

    @property
    def file(self) -> MediaFile | None:
        """Where the pixels will come from, while they are unread."""
        return None if isinstance(self._pixels, torch.Tensor | np.ndarray) else self._pixels

    def holding(self, tensor: torch.Tensor) -> Self:
        return self._with(tensor)

    def like(self, plain: torch.Tensor) -> Self:
        """The inverse of `plain`."""
        return self.holding(plain)

    def borrowed(self) -> Self:
        return self if self.tensor is None else self._with(tensors.borrowed(self.tensor))

    def warp(self, window: Window) -> Self:
        """The same pixels as seen through `window`, still unread. The original is unchanged."""
        pixels, pending = self._pixels, self._window
        if pending is None:
            # A step of its own with and without the cache, so that both give the same bits.
            resized = None
            if window.fixed and not isinstance(pixels, torch.Tensor | np.ndarray):
                resized = pixels.resized(window.size)
            return self._with(resized) if resized else self._with(pixels, window)
        if pending.pads and window.pads and pending.fill != window.fill:
            return self._with(self.read(), window)
        return self._with(pixels, pending.then(window))

    def write(self, out: NDArray[Any]) -> None:
        if self._window is None:
            out[...] = self._array()
            return
        if self._window.pads:
            out[...] = self._padding(self._window)
        self._render(self._window, out)

    def _render(self, window: Window, out: NDArray[Any]) -> None:
        render(self._array(), window, out, self.nearest)

    def _padding(self, window: Window) -> NDArray[Any] | int:
        return 0

    def _array(self) -> NDArray[Any]:
        if isinstance(self._pixels, torch.Tensor):
            return np.ascontiguousarray(tensors.as_array(self._pixels))
        return self._pixels if isinstance(self._pixels, np.ndarray) else self._pixels.read()

    def _with(self, pixels: MediaFile | NDArray[Any] | torch.Tensor, window: Window | None = None) -> Self:
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, _pixels=pixels, _window=window)
        other.tensor = pixels if window is None and isinstance(pixels, torch.Tensor) else None
        return other


class Picture(Raster):
    """An image or a video: RGB values, which colour steps change."""

    channel_axis: ClassVar[int]
    """Counted from the end, so that it holds with any clip and batch axes in front."""

    def __init__(self, pixels: MediaFile | NDArray[Any] | torch.Tensor) -> None:
        if isinstance(pixels, np.ndarray | torch.Tensor) and pixels.ndim >= -self.channel_axis:
            pixels = self._channels_in_place(pixels)
        super().__init__(pixels)

    def _channels_in_place(self, pixels: NDArray[Any] | torch.Tensor) -> NDArray[Any] | torch.Tensor:
        """Pillow and OpenCV put the channels last, and torchvision puts a video's after its frames."""
        shape, own = tuple(pixels.shape), self.channel_axis
        found = [axis for axis in dict.fromkeys((own, -3, -1)) if shape[axis] == 3]
        found = found or [axis for axis in dict.fromkeys((own, -3, -1)) if shape[axis] in (1, 4)]
        if not found or found[0] == own:
            return pixels
        if len(found) > 1:
            raise ConfigError(f"Cannot tell which axis of {list(shape)} has the channels. Move them to axis {own}.")
        if isinstance(pixels, torch.Tensor):
            return pixels.movedim(found[0], own).contiguous()
        return np.ascontiguousarray(np.moveaxis(pixels, found[0], own))

    def _padding(self, window: Window) -> NDArray[Any]:
        fill = window.fill if isinstance(window.fill, tuple | list) else (window.fill,)
        if self.dtype == np.uint8:
            if not 0 <= min(fill) <= max(fill) <= 255:
                raise ConfigError(f"Cannot pad with a fill of {window.fill}: pixels are 0 to 255 until normalised.")
            fill = tuple(map(round, fill))
        return np.array(fill, self.dtype).reshape(-1, *[1] * (-self.channel_axis - 1))
