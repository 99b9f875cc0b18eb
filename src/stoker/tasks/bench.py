"""`task=bench`."""

from dataclasses import dataclass
from typing import Literal

from pydantic import PositiveFloat

from stoker.runs import Run
from stoker.throughput import measure
from stoker.trainer import choose_device


@dataclass
class Bench:
    """Measure the loader: samples per second, time to the first batch, batch latency and memory."""

    split: Literal["train", "val", "test"] = "train"
    seconds: PositiveFloat = 5

    def __call__(self, run: Run) -> dict[str, float]:
        return measure(run.data, self.split, choose_device(run.config["trainer"]), self.seconds)
