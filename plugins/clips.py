"""Choosing the clips of a video: their frames, and the crops that are tested."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt

import stoker

from ._arguments import Sides, sides
from ._steps import lacking


def _videos(sample: stoker.Sample) -> list[tuple[Any, Any, stoker.Video]]:
    if not (videos := sample.find(stoker.Video)):
        raise lacking(sample, "a video")
    return videos


@stoker.register("clip")
@dataclass
class Clip(stoker.Transform):
    """Take `length` frames from a video: `stride` apart, at `fps`, or `spread` over all of it. Short videos loop.

    Args:
        length: The number of frames in a clip.
        stride: How many frames apart they are, unless `fps` or `spread` is set.
        start: Whether a clip lies anywhere, or in the centre. With `spread`, this holds for each frame in its part.
        count: The number of clips. Several are evenly spaced, or random.
        spread: Take one frame from each of `length` equal parts of the video.
        fps: Take this many frames a second, whatever the video's own rate.
    """

    length: PositiveInt = 32
    stride: PositiveInt = 1
    start: Literal["random", "center"] = "random"
    count: PositiveInt = 1
    spread: bool = False
    fps: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    per_row = True

    def __post_init__(self) -> None:
        if self.spread and self.fps:
            raise ValueError("spread and fps each say how far apart the frames are. Set spread=false, or fps=null")

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        videos = _videos(sample)
        frames = self._frames(min((video for _, _, video in videos), key=lambda video: video.length), rng)
        if self.count == 1:
            frames = frames[0]
        for holder, key, video in videos:
            holder[key] = video.select(frames)
        if sample.takes_new_keys or "frames" in sample:
            sample["frames"] = sample["frames"].numpy()[frames] if "frames" in sample else frames
        return sample

    def _frames(self, video: stoker.Video, rng: np.random.Generator) -> Any:
        """Their numbers [count, length]."""
        if self.spread:
            edges = np.arange(self.length + 1) * video.length // self.length
            centres = (np.arange(self.count)[:, None] + 0.5) / self.count
            places = rng.random((self.count, self.length)) if self.start == "random" else centres
            return edges[:-1] + (places * np.diff(edges)).astype(np.int64)
        if not self.fps:
            offsets = np.arange(self.length) * self.stride
            return (self._starts(max(video.length - int(offsets[-1]) - 1, 0), rng)[:, None] + offsets) % video.length
        if video.file is None:
            raise stoker.ConfigError("clip.fps needs a video's file, since pixels in memory have no times.")
        times = (times := video.times()) - times[0]
        step = np.median(np.diff(times)) if len(times) > 1 else 1
        # At a steady rate this picks the nearest frame, and in a pause the one that is on show.
        due = np.arange(self.length) / self.fps + 0.499 * step
        starts = self._starts(max(int(times.searchsorted(times[-1] + step - due[-1])) - 1, 0), rng)
        return times.searchsorted((times[starts, None] + due) % (times[-1] + step), "right") - 1

    def _starts(self, latest: int, rng: np.random.Generator) -> np.ndarray:
        if self.start == "random":
            return rng.integers(latest + 1, size=self.count)
        if self.count == 1:
            return np.array([latest // 2])
        return np.arange(self.count) * latest // (self.count - 1)


@stoker.register("crops")
@dataclass
class Crops(stoker.Transform):
    """Make several clips of each, by cropping it from one end of its long side to the other. A frame is decoded once.

    Args:
        size: Of each crop: its side, or its height and width.
        count: The number of crops. With 1, the video is left as it is.
    """

    size: Sides
    count: PositiveInt = 3
    per_row, draws = True, False

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        if self.count == 1:
            return sample
        for holder, key, video in _videos(sample):
            whole, spare = video.holding(video.read()), np.subtract(video.size, sides(self.size))
            along = spare * (np.arange(2) == spare.argmax())
            corners = (spare / 2 + np.linspace(-0.5, 0.5, self.count)[:, None] * along).astype(int).tolist()
            crops = [whole.warp(stoker.Window.crop(video.size, y, x, *sides(self.size))).read() for y, x in corners]
            holder[key] = video.holding(torch.stack(crops, -5).flatten(0, -5))
        if "frames" in sample:
            sample["frames"] = torch.atleast_2d(sample["frames"]).repeat_interleave(self.count, 0)
        return sample
