"""The base classes of pipeline steps."""

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from stoker.base.info import Info
from stoker.media.window import Size, Window
from stoker.steps.sample import Sample

Stage = Literal["sample", "batch", "device"]


class Transform(ABC):
    """One step. It draws only from `rng` and keeps no state between calls: workers share it."""

    stage: Stage = "sample"
    """`sample` and `batch` steps run in the workers, `device` steps after the transfer."""

    per_row: bool = False
    """Set it if the step is written for one sample. At a later stage, it is then called for each row."""

    draws: bool = True
    """Unset it if the step never uses `rng`, to save making one."""

    uses_global_rng: bool = False
    """Set it if the step draws from torch's, NumPy's or Python's global generator. Stoker then seeds them
    for each call, and runs the step in processes."""

    encodes: bool = False
    """Set it if the step decides how values reach the model, as normalising does. Training then warns unless
    evaluation has an equal step."""

    needs: tuple[str, ...] = ()
    """The names in `info` that the data set works out only on request, such as statistics of all its frames."""

    def setup(self, info: Info) -> None:  # noqa: B027 (optional)
        """Take what the step needs to know about the data. Called before the first sample."""

    @abstractmethod
    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        """Change the sample, or at a later stage the batch, and return it."""


class Geometric(Transform):
    """A step that only chooses a window. Neighbouring ones fuse, and masks and boxes follow."""

    per_row = True

    @abstractmethod
    def window(self, size: Size, rng: np.random.Generator) -> Window | None:
        """What to show of a picture of `size`, or None to leave it."""

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        window = self.window(sample.size, rng)
        return sample if window is None else sample.warp(window)
