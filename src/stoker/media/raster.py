"""Pixels with pending geometry and colour edits: what images, videos and masks have in common."""

import itertools
import math
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray

from stoker.base import buffers, tensors
from stoker.base.errors import ConfigError
from stoker.media.edits import Edit
from stoker.media.geometry.projection import Projection
from stoker.media.geometry.window import Size, Window
from stoker.media.lazy import Spatial
from stoker.media.render import project, render

_BYTES = np.dtype(np.uint8)
_IN_MEMORY = np.ndarray, torch.Tensor


class MediaFile(Protocol):
    """An undecoded file of uint8 pixels."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def resized(self, size: Size) -> "MediaFile | None":
        """This file with a leading fixed resize, which the cache keeps; None if it has one already."""

    def read(self) -> NDArray[np.uint8]:
        """The pixels, which the caller must not change."""


class Raster(Spatial):
    """Pixels [..., H, W] in a file, an array (borrowed: never changed) or a tensor (owned).

    Where geometry must start from finished pixels, the raster that gives them stands in the place of a file.
    """

    nearest: ClassVar[bool] = False

    def __init__(self, pixels: MediaFile | NDArray[Any] | torch.Tensor) -> None:
        if isinstance(pixels, PIL.Image.Image):
            name = type(self).__name__
            raise ConfigError(f"stoker.{name} takes no Pillow image. Give it numpy.asarray(image).")
        self._pixels: MediaFile | NDArray[Any] | torch.Tensor | Raster = pixels
        self._window: Window | Projection | None = None
        self._edits: tuple[Edit, ...] = ()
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
        if isinstance(self._pixels, _IN_MEMORY):
            return self._array().dtype.newbyteorder("=")
        return self._pixels.dtype if isinstance(self._pixels, Raster) else _BYTES

    @property
    def file(self) -> MediaFile | None:
        """The undecoded file that the pixels will come from, or None if they are in memory."""
        if isinstance(self._pixels, Raster):
            return self._pixels.file
        return None if isinstance(self._pixels, _IN_MEMORY) else self._pixels

    def holding(self, tensor: torch.Tensor) -> Self:
        return self._with(tensor)

    def like(self, plain: torch.Tensor) -> Self:
        """A copy of this value with other contents, which undoes `plain`.

        Args:
            plain: A tensor in the layout that the model gets.
        """
        return self.holding(plain)

    def borrowed(self) -> Self:
        return self if self.tensor is None else self._with(tensors.borrowed(self.tensor))

    def warp(self, window: Window | Projection) -> Self:
        """These pixels cropped, resized, flipped or turned. Nothing is decoded, and the original is unchanged.

        Args:
            window: What to do to them.
        """
        pixels, pending = self._pixels, self._window
        if pending is None and not self._edits and hasattr(pixels, "expect_view"):
            pixels.expect_view()
        if self._edits or (pending and not _can_join(pending, window)):
            return self._with(self, window)
        if isinstance(window, Window):
            if isinstance(pending, Window):
                return self._with(pixels, pending.then(window))
            # A step of its own with and without the cache, so that both give the same bits.
            file = self.file if window.fixed and not window.cubic else None
            if file is pixels and (resized := file.resized(window.size)):
                return self._with(resized)
        return self._with(pixels, window)

    def write(self, out: NDArray[Any]) -> None:
        if (window := self._window) is None:
            out[...] = self._array()
        elif isinstance(window, Projection):
            pixels = self._array().astype(self.dtype, copy=False)  # a mask's own type may not hold its void
            project(pixels, window, out, self._padding(window), self.nearest)
        else:
            if window.pads:
                out[...] = self._padding(window)
            self._render(window, out)

    def rendered(self) -> NDArray[Any]:
        self.write(pixels := buffers.empty(self.shape, self.dtype))
        return pixels

    def _render(self, window: Window, out: NDArray[Any]) -> None:
        render(self._array(), window, out, self.nearest)

    def _padding(self, window: Window | Projection) -> NDArray[Any] | int:
        return 0

    def _array(self) -> NDArray[Any]:
        if isinstance(self._pixels, torch.Tensor):
            return np.ascontiguousarray(tensors.as_array(self._pixels))
        if isinstance(self._pixels, Raster):
            return self._pixels.rendered()
        return self._pixels if isinstance(self._pixels, np.ndarray) else self._pixels.read()

    def _with(self, pixels: Any, window: Window | Projection | None = None, edits: tuple[Edit, ...] = ()) -> Self:
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, _pixels=pixels, _window=window, _edits=edits)
        other.tensor = pixels if window is None and not edits and isinstance(pixels, torch.Tensor) else None
        return other


def _can_join(first: Window | Projection, second: Window | Projection) -> bool:
    if isinstance(first, Projection) or isinstance(second, Projection) or second.separate:
        return False
    return first.fill == second.fill or not (first.pads and second.pads)


class Picture(Raster):
    """What `Image` and `Video` have in common: RGB values, which colour steps change.

    Args:
        pixels: An array or a tensor. Its channels are moved to `channel_axis`.
    """

    channel_axis: ClassVar[int]
    """The axis of the colours. It counts from the end, so that it holds with any clip and batch axes in front."""

    def __init__(self, pixels: MediaFile | NDArray[Any] | torch.Tensor) -> None:
        if isinstance(pixels, _IN_MEMORY) and pixels.ndim >= -self.channel_axis:
            pixels = self._channels_in_place(pixels)
        super().__init__(pixels)

    def edit(self, edit: Edit) -> Self:
        """This picture with other colours. Nothing is decoded, and the original is unchanged.

        Args:
            edit: What to do to its bytes, once the geometry so far has been applied.
        """
        if self.dtype != _BYTES or self.shape[self.channel_axis] != 3:
            raise ConfigError(
                f"This step needs RGB bytes; got {self.dtype} {list(self.shape)}. Put it before normalize."
            )
        return self._with(self._pixels, self._window, edit.after(self._edits))

    def write(self, out: NDArray[Any]) -> None:
        if self._edits and not (out.dtype == _BYTES and out.flags.c_contiguous):
            out[...] = self.rendered()
            return
        super().write(out)
        if self._edits:
            clips = out.reshape(-1, 3, math.prod(out.shape[self.channel_axis + 1 : -2]), *out.shape[-2:])
            for frame in itertools.chain.from_iterable(clips.swapaxes(1, 2)):
                for edit in self._edits:
                    edit.change(frame)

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

    def _padding(self, window: Window | Projection) -> NDArray[Any]:
        fill = window.fill if isinstance(window.fill, tuple | list) else (window.fill,)
        if self.dtype == np.uint8:
            if not 0 <= min(fill) <= max(fill) <= 255:
                raise ConfigError(f"Cannot pad with a fill of {window.fill}: pixels are 0 to 255 until normalised.")
            fill = tuple(map(round, fill))
        return np.array(fill, self.dtype).reshape(-1, *[1] * (-self.channel_axis - 1))
