"""Choosing the frames of a video."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import PositiveInt

import stoker

from ._keys import lacking


@stoker.register("clip")
@dataclass
class Clip(stoker.Transform):
    """Take `length` frames, `stride` apart. `count` clips are evenly spaced, or random. Short videos loop."""

    length: PositiveInt = 32
    stride: PositiveInt = 1
    start: Literal["random", "center"] = "random"
    count: PositiveInt = 1
    per_row = True

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        videos = sample.find(stoker.Video)
        if not videos:
            raise lacking(sample, "a video")
        available = min(video.length for _, _, video in videos)
        offsets = np.arange(self.length) * self.stride
        frames = (self._starts(max(available - int(offsets[-1]) - 1, 0), rng)[:, None] + offsets) % available
        if self.count == 1:
            frames = frames[0]
        for holder, key, video in videos:
            holder[key] = video.select(frames)
        sample["frames"] = sample["frames"].numpy()[frames] if "frames" in sample else frames
        return sample

    def _starts(self, latest: int, rng: np.random.Generator) -> np.ndarray:
        if self.start == "random":
            return rng.integers(latest + 1, size=self.count)
        if self.count == 1:
            return np.array([latest // 2])
        return np.arange(self.count) * latest // (self.count - 1)
