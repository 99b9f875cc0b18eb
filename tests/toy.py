"""A tiny data set, steps and model for testing the core. `ARGUMENTS` selects them on the command line."""

import os
import select
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch

import stoker


class Numbers(stoker.Source):
    def __init__(self, size, bad=(), reads=None):
        self.values = np.random.default_rng(size).normal(size=(size, 4)).astype(np.float32)
        self.bad = bad
        self.reads = reads

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        if self.reads:
            with Path(self.reads).open("a") as file:
                file.write(f"{index}\n")
        if index in self.bad:
            raise stoker.DataError(self.file(index), "is damaged")
        return {"x": self.values[index], "y": int(self.values[index].sum() > 0)}

    def file(self, index):
        return f"number{index}.dat"

    def lengths(self):
        return np.arange(len(self)) * 7 % 50


class Toy(stoker.DataModule):
    def __init__(
        self, root=None, size=22, test_size=11, bad=(), reads=None, splits=("train", "val", "test"), **options
    ):
        super().__init__(root or ".", **options)
        self.sizes = {split: size if split == "train" else test_size for split in splits}
        self.bad = bad
        self.reads = reads

    def splits(self):
        return list(self.sizes)

    def open(self, split):
        return Numbers(self.sizes[split], self.bad, self.reads if split == "train" else None)


@stoker.register("toy_noise")
@dataclass
class Noise(stoker.Transform):
    key: str = "x"

    def __call__(self, sample, rng):
        sample[self.key] = sample["x"].add_(float(rng.normal(scale=0.1))) if self.key == "x" else rng.random()
        return sample


@stoker.register("toy_row_noise")
class RowNoise(stoker.Transform):
    stage = "batch"

    def __call__(self, sample, rng):
        sample["row_noise"] = torch.tensor([row.random() for row in stoker.row_generators(rng)])
        return sample


class Encodes(stoker.Transform):
    encodes = True

    def __call__(self, sample, rng):
        return sample


@stoker.register("toy_trouble")
@dataclass
class Trouble(stoker.Transform):
    """Misbehaves on one sample."""

    how: str
    at: int = 5

    def __call__(self, sample, rng):
        if sample["index"] == self.at:
            if self.how == "hang":
                print("hanging", flush=True)
                time.sleep(3600)
            if self.how == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            raise ZeroDivisionError("a bug")
        return sample


class ToyModel(stoker.Model):
    """`$TOY_SIGNAL`, such as `SIGTERM 3`, makes the last rank signal itself in its third batch.

    With `$TOY_DIES_VALIDATING`, it is killed in the first validation that follows a batch.
    """

    def __init__(self, info=None, optimizer=None, scheduler=None):
        super().__init__(info or stoker.Info(), optimizer, scheduler)
        nn = torch.nn
        self.network = nn.Sequential(nn.Linear(4, 16), nn.Dropout(0.5), nn.ReLU(), nn.Linear(16, 2))
        self.seen = []

    def loss(self, batch):
        self.seen.append(batch["index"].tolist())
        name, _, count = os.environ.get("TOY_SIGNAL", "").partition(" ")
        if name and len(self.seen) == int(count) and self.global_rank == self.trainer.world_size - 1:
            os.kill(os.getpid(), getattr(signal, name))
        return torch.nn.functional.cross_entropy(self.network(batch["x"]), batch["y"])

    def evaluate(self, batch):
        if self.trainer.sanity_checking and os.environ.get("TOY_SIGNAL") == "SIGTERM 0":
            os.kill(os.getpid(), signal.SIGTERM)
        if self.seen and os.environ.get("TOY_DIES_VALIDATING"):
            os.kill(os.getpid(), signal.SIGKILL)
        loss = torch.nn.functional.cross_entropy(self.network(batch["x"]), batch["y"], reduction="none")
        return {"loss": loss, "mean_index": batch["index"]}

    def predict(self, batch):
        return {"prediction": self.network(batch["x"]).argmax(1).tolist()}

    def write_predictions(self, rows, source, folder):
        table = zip(rows["index"].tolist(), rows["prediction"], strict=True)
        stoker.write_csv(folder / "predictions.csv", ["index", "prediction"], table)
        return folder / "predictions.csv"


class HookedModel(ToyModel):
    """Changes its weights in the hooks that follow a callback's, and its score worsens with every step."""

    def on_train_batch_end(self, *_):
        self.network[0].bias.data.mul_(0.9)

    def on_train_epoch_end(self):
        self.network[0].weight.data.mul_(0.9)

    def score(self, rows):
        return {"loss": self.global_step}


class PausingModel(ToyModel):
    """If there is a file `pause N`, a rank moves its pid to `paused N` before step N, and awaits a signal.

    That is the rank whose number is in the file, or else the last.
    """

    def loss(self, batch):
        wanted = Path(f"pause {self.global_step}")
        with suppress(FileNotFoundError):
            if self.global_rank == int(wanted.read_text() or self.trainer.world_size - 1):
                self._pause(wanted)
        return super().loss(batch)

    def _pause(self, wanted):
        reader, writer = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(writer)
        (own := wanted.rename("pausing")).write_text(str(os.getpid()))
        own.rename(f"paused {self.global_step}")
        select.select([reader], [], [])


class BestAtSix(ToyModel):
    def score(self, rows):
        return {"loss": abs(self.global_step - 6)}


class NormedModel(ToyModel):
    """With a backbone and batch statistics, which some of Lightning's callbacks treat specially."""

    def __init__(self, info=None, optimizer=None, scheduler=None):
        super().__init__(info, optimizer, scheduler)
        self.backbone = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))

    def loss(self, batch):
        return super().loss(batch | {"x": self.backbone(batch["x"])})


class OddModel(ToyModel):
    """Sound, with tensors that have no finite norm, or none at all."""

    def __init__(self, info=None, optimizer=None, scheduler=None):
        super().__init__(info, optimizer, scheduler)
        self.network.insert(0, torch.nn.LazyBatchNorm1d())
        self.transitions = torch.nn.Parameter(torch.tensor([0, -torch.inf]))
        self.register_buffer("mask", torch.full((2,), torch.finfo(torch.float32).min))
        self.register_buffer("unset", torch.tensor(torch.nan))
        self.register_buffer("graph", torch.eye(2).to_sparse(), persistent=False)


class Spoils(pl.Callback):
    """Makes one step's input, or the weights after it, NaN."""

    def __init__(self, what, step):
        self.what, self.step = what, step

    def on_train_batch_start(self, trainer, model, batch, _):
        if self.what == "loss" and trainer.global_step + 1 == self.step and model.global_rank == trainer.world_size - 1:
            batch["x"].fill_(torch.nan)

    def on_train_batch_end(self, trainer, model, *_):
        if self.what == "weights" and trainer.global_step == self.step:
            model.network[0].bias.data[0] = torch.inf


class Accumulates(pl.callbacks.GradientAccumulationScheduler):
    def __init__(self):
        super().__init__({1: 2, 3: 1})


class StopsInFirstBatch(pl.Callback):
    """As `trainer.max_time` may."""

    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop |= trainer.global_step == 0


ARGUMENTS = (f"--config-dir={Path(__file__).with_name('conf')}", "plugins=[tests.toy]", "dataset=toy")
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
