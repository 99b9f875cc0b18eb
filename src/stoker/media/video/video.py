"""Videos."""

import os
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.media.accept import accepted
from stoker.media.geometry.window import Window
from stoker.media.raster import MediaFile, Picture
from stoker.media.video.decode import seeks_exactly, verify
from stoker.media.video.file import VideoFile
from stoker.storage import Bytes, Cache, file_name


class Video(Picture):
    """RGB frames [3,T,H,W], or several clips [N,3,T,H,W]. They are uint8 until they are normalised.

    Geometric steps treat all frames alike. Make one from pixels, or with `Video.open`.

    Args:
        pixels: An array or a tensor, as [3,T,H,W], [T,3,H,W] or [T,H,W,3]. Or a file's bytes, as for `Video.open`.
    """

    channel_axis = -4

    def __init__(self, pixels: MediaFile | NDArray[Any] | torch.Tensor | Bytes) -> None:
        super().__init__(VideoFile.open(file_name(pixels), None, ()) if isinstance(pixels, Bytes) else pixels)

    @classmethod
    def open(
        cls, path: str | os.PathLike[str] | Bytes, cache: Cache | None = None, *, accept: Iterable[str] = ()
    ) -> Self:
        """A video file as a player shows it. Only the frames that the steps keep are decoded, when the batch is made.

        Frame n is the n-th frame that a plain decode from the start yields.

        Args:
            path: A file, a URL, or a file's bytes, such as a cell of a table.
            cache: Keeps the list of its frames, and with `keeps_media` their pixels.
            accept: Causes for which the file is not refused, such as `["hdr"]`. The error names its cause.
        """
        return cls(VideoFile.open(file_name(path), cache, accepted(accept)))

    @property
    def length(self) -> int:
        """The number of frames, in each clip if there are several."""
        return self.shape[-3]

    def times(self) -> NDArray[np.float64]:
        """When each frame is shown, in seconds from the file's first. Only a video that is still unread knows."""
        if not isinstance(file := self.file, VideoFile):
            raise ValueError("only a video from Video.open has times, until its pixels are read")
        return file.index.times[file.frames]

    def select(self, frames: NDArray[np.int64]) -> Self:
        """Chosen frames of this video. Nothing is decoded.

        Args:
            frames: Their numbers: [T] for one clip, or [N,T] for several.
        """
        if len(self.shape) != 4:
            raise ValueError(f"frames can be selected from one clip [3,T,H,W]; got {self.shape}")
        if isinstance(self._pixels, VideoFile | Video):
            return self._with(self._pixels.select(frames), self._window, self._edits)
        chosen = np.moveaxis(self._array()[:, frames], 0, -4)
        return self._with(torch.from_numpy(np.ascontiguousarray(chosen)), self._window, self._edits)

    def _render(self, window: Window, out: NDArray[Any]) -> None:
        if isinstance(self._pixels, VideoFile) and out.dtype == np.uint8 and out.flags.c_contiguous and not window.pads:
            self._pixels.write(window, out)
        else:
            super()._render(window, out)

    def verify(self) -> None:
        """Decode the whole file, and raise `DataError` if it is damaged."""
        if isinstance(self._pixels, VideoFile):
            verify(self._pixels.identity[0], self._pixels.index)

    def seeks_exactly(self) -> bool:
        """Whether seeking gives the right frames, by a spot check. If not, each clip is decoded from the start."""
        pixels = self._pixels
        return not isinstance(pixels, VideoFile) or seeks_exactly(pixels.identity[0], pixels.index)
