"""The base classes of pipeline steps."""

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from stoker.base.info import Info
from stoker.media import Projection, Size, Window
from stoker.pipeline.sample import Sample

Stage = Literal["sample", "batch", "device"]


class Transform(ABC):
    """The base class of a step, which changes a sample or a batch on its way to the model. Define `__call__`.

    Take random numbers only from `rng` and keep no state between calls, so that runs repeat with any workers.
    """

    stage: Stage = "sample"
    """Whether the step gets each `sample`, each `batch` in the workers, or each batch on the `device`."""

    per_row: bool = False
    """Set it if the step is written for one sample. At a later stage, it is then called for each row."""

    draws: bool = True
    """Set it to False if the step never uses `rng`, which saves making one."""

    uses_global_rng: bool = False
    """Set it if the step draws from torch's, NumPy's or Python's global generator. Stoker then seeds them
    for each call, and runs the step in processes."""

    encodes: bool = False
    """Set it if the step decides how values reach the model, as normalising does. Training then stops unless
    evaluation has an equal step, or `task.accept=[encoding]` is set."""

    needs: tuple[str, ...] = ()
    """The entries of `info` that the step needs and that the data set computes only on request, such as a mean."""

    def setup(self, info: Info) -> None:  # noqa: B027 (optional)
        """Called once before the first sample, to keep what the step needs to know about the data.

        Args:
            info: The data set's facts, such as its `classes`.
        """

    @abstractmethod
    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        """Change the sample, or at a later stage the batch, and return it.

        Args:
            sample: It works like a dict of tensors, and may be changed in place.
            rng: A NumPy generator, seeded by the run's seed, the epoch, the sample and the step's name.
        """


class Geometric(Transform):
    """The base class of a step that crops, resizes, flips or rotates. Define `window`.

    Such a step touches no pixel: it only says what is to happen. Neighbouring ones are then done in one pass, and
    masks and boxes move with their picture.
    """

    per_row = True

    @abstractmethod
    def window(self, size: Size, rng: np.random.Generator) -> Window | Projection | None:
        """What to do to the picture, such as `Window.crop(size, ...)`, or None to leave it.

        Args:
            size: The picture's height and width, after the steps so far.
            rng: The only source of random numbers.
        """

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        window = self.window(sample.size, rng)
        return sample if window is None else sample.warp(window)
