"""A task and a model that tell what a sweep did with them."""

import os
import signal
import threading
from dataclasses import dataclass
from pathlib import Path

import stoker
from tests.toy import ToyModel


@dataclass
class Square:
    """Square a number."""

    x: float = 0
    note: str = ""

    def __call__(self, run):
        with Path("calls").open("a") as calls:
            calls.write(f"{self.x:g}\n")
        if Path(f"block {self.note}").exists():
            raise stoker.ConfigError("=blocked [bold]")
        if self.note == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.note == "bug":
            raise ZeroDivisionError("a bug")
        return {"square": self.x**2}


class Interrupted(ToyModel):
    """Notes each step in `steps`. In the third it waits to be stopped, after the signal that `$PROBE` names."""

    def loss(self, batch):
        if self.global_rank == 0:
            with Path("steps").open("a") as steps:
                steps.write(f"{self.global_step}\n")
            if self.global_step == 2 and "PROBE" in os.environ:
                self._be_interrupted(signal.Signals[os.environ["PROBE"]])
        return super().loss(batch)

    def _be_interrupted(self, number):
        told = threading.Event()
        handler = signal.signal(signal.SIGTERM, lambda *_: told.set())
        if number == signal.SIGUSR2:  # SLURM signals every process of the job
            os.kill(os.getppid(), number)
            os.kill(os.getpid(), number)
        else:
            print("Ready to be stopped", flush=True)
        for _ in range(3000):
            if told.wait(0.1):
                break
        signal.signal(signal.SIGTERM, handler)
        signal.raise_signal(signal.SIGTERM)
