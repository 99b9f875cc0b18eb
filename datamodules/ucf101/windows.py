"""Long videos as the windows that slide along them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker

_ROUNDING_S = 0.001  # Matroska rounds times to milliseconds


class Windows(stoker.Source):
    """A sample for each window of each video, in order. A video's last window ends with it.

    Args:
        videos: Whole videos, or stretches of them.
        seconds: The length of a window.
        hop: The seconds from one window's start to the next one's.
    """

    draws = False

    def __init__(self, videos: stoker.Source, seconds: float, hop: float) -> None:
        each = [_windows(videos, index, seconds, hop) for index in range(len(videos))]
        self._videos, self._video_of = videos, np.repeat(np.arange(len(each)), list(map(len, each)))
        times, frames = np.hsplit(np.concatenate(each), 2)
        self._frames = frames.astype(np.int64)
        self.extra_columns = dict(zip(("start", "end"), times.round(3).T, strict=True))
        """What the table of predictions has beside each video's name."""

    def __len__(self) -> int:
        return len(self._video_of)

    def __getitem__(self, index: int) -> dict[str, Any]:
        whole, frames = self._videos[self._video_of.item(index)], np.arange(*self._frames[index])
        in_file = whole["frames"][frames] if "frames" in whole else frames
        return {**whole, "video": whole["video"].select(frames), "frames": in_file}

    def name(self, index: int) -> str:
        return self._videos.name(self._video_of.item(index))

    def file(self, index: int) -> str | None:
        return self._videos.file(self._video_of.item(index))


def _windows(videos: stoker.Source, index: int, seconds: float, hop: float) -> NDArray[np.float64]:
    """For each window of a video: its start and end in seconds, its first frame, and the one after its last."""
    try:
        times = videos[index]["video"].times()
    except stoker.DataError:  # it is raised again when the sample is read, where it can be skipped
        times = np.zeros(1)
    end = times[-1] + np.ptp(times) / max(len(times) - 1, 1)
    latest = max(end - seconds, times[0])
    starts = np.append(np.arange(times[0], latest - _ROUNDING_S, hop), latest)
    edges = np.stack([starts, np.minimum(starts + seconds, end)], 1)
    first, stop = times.searchsorted(edges - _ROUNDING_S).T
    return np.column_stack([edges, np.minimum(first, stop - 1).clip(0), stop.clip(1)])  # a pause shows the frame before
