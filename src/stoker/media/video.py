"""Videos."""

import os
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.media.raster import Picture
from stoker.media.video_decode import seeks_exactly, verify
from stoker.media.video_file import VideoFile
from stoker.storage.cache import Cache


class Video(Picture):
    """RGB [3,T,H,W], or several clips [N,3,T,H,W]; uint8 until it is normalised."""

    channel_axis = -4

    @classmethod
    def open(cls, path: str | os.PathLike[str], cache: Cache | None = None) -> Self:
        """A video file, turned upright. Frame n is the n-th frame that a plain decode from the start yields.

        Its frames are counted from its packets, or by a full decode where those cannot tell. `cache` keeps the result.
        """
        return cls(VideoFile.open(os.fspath(path), cache))

    @property
    def length(self) -> int:
        """The number of frames, in each clip if there are several."""
        return self.shape[-3]

    def times(self) -> NDArray[np.float64]:
        """When each frame is shown, in seconds from the file's first. Only a video that is still unread knows."""
        if not isinstance(self._pixels, VideoFile):
            raise ValueError("only a video from Video.open has times, until its pixels are read")
        return self._pixels.index.times()[self._pixels.frames]

    def select(self, frames: NDArray[np.int64]) -> Self:
        """The frames [T] as one clip, or [N,T] as several. Nothing is decoded."""
        if len(self.shape) != 4:
            raise ValueError(f"frames can be selected from one clip [3,T,H,W]; got {self.shape}")
        if isinstance(self._pixels, VideoFile):
            return self._with(self._pixels.select(frames), self._window)
        chosen = np.moveaxis(self._array()[:, frames], 0, -4)
        return self._with(torch.from_numpy(np.ascontiguousarray(chosen)), self._window)

    def write(self, out: NDArray[Any]) -> None:
        file, crop, is_plain = self._pixels, self._window, out.dtype == np.uint8 and out.flags.c_contiguous
        if crop and is_plain and isinstance(file, VideoFile) and file.can_write_cropped(crop):
            file.write_cropped(crop, out)
        else:
            super().write(out)

    def verify(self) -> None:
        """Decode the whole file, and raise `DataError` if it is damaged or its index is wrong."""
        if isinstance(self._pixels, VideoFile):
            verify(self._pixels.identity, self._pixels.cache)

    def seeks_exactly(self) -> bool:
        """Spot-check seeking against a plain decode. Where it fails, clips come from a plain decode, slowly."""
        pixels = self._pixels
        return not isinstance(pixels, VideoFile) or seeks_exactly(pixels.identity[0], pixels.index)
