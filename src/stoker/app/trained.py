"""A run's trained model, ready to be asked about files and arrays."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from lightning_fabric.plugins.environments.lightning import LightningEnvironment

import stoker
from stoker.app import console, run_folder
from stoker.app.runs import Run
from stoker.base.errors import ConfigError, DataError
from stoker.config import composition, stored
from stoker.config.instantiate import call
from stoker.config.overrides import quote, quoted
from stoker.lightning import checkpoints
from stoker.lightning.model import each_row
from stoker.lightning.precision import fastest_precision
from stoker.sources.source import Source


def load_run(folder: str | os.PathLike[str], *overrides: str, device: torch.device | str = "cpu") -> "Trained":
    """Load a run's best model, to predict with. The data that it was trained on is not needed.

    Args:
        folder: The run's folder.
        *overrides: As on the command line. `"ckpt=last"` takes the last checkpoint. If the run used plugins that are
            not installed, name them with `"plugins=[FILE.py]"`, or allow all of its code with `"trust=true"`.
        device: Where the model runs.
    """
    stored.find_config(folder, "load_run")
    composed = composition.compose([f"resume={quote(os.fspath(folder))}", "task=predict", *map(quoted, overrides)])
    run_folder.anchor_paths(composed)
    if not composed.get("ckpt") and not run_folder.latest_checkpoint(Path(composed.resume)):
        raise ConfigError(f"load_run: {folder} has no checkpoint. Give the folder of a run that trained a model.")
    return Trained(Run(composed, Path(composed.resume)), torch.device(device))


class Trained:
    """A trained model with its evaluation steps, as `stoker.load_run` returns it.

    `model` is the torch module, in evaluation mode. `classes` has the names, and `info` all facts about the data.
    """

    def __init__(self, run: Run, device: torch.device) -> None:
        self.checkpoint = run.checkpoint_path("best")
        assert self.checkpoint is not None
        run.use_settings_of(self.checkpoint, checkpoint := checkpoints.read(self.checkpoint))
        self.data, self.device = run.data, device
        self.data.use_info(checkpoint["stoker"]["info"])
        self.info, self.steps = self.data.info, self.data.pipeline("test")
        self.classes: Sequence[Any] = self.info.get("classes") or ()
        with torch.random.fork_rng(devices=[]):  # building a model seeds torch
            self.model = run.model(self.checkpoint)
        precision = run.config["trainer"].get("precision")
        # The run's precision and memory layout, so that the results are those of `task=predict`.
        settings = {
            "accelerator": device.type,
            "devices": [device.index or 0] if device.type == "cuda" else 1,
            "precision": fastest_precision(device) if precision == "auto" else precision,
        }
        with console.without_banners():
            trainer = call(pl.Trainer, settings, f"device={device}", plugins=LightningEnvironment(), barebones=True)
        self.model.trainer = trainer
        self.model.setup("predict")
        self._precision = trainer.precision_plugin
        self._precision.convert_module(self.model).to(device).eval()

    def predict(self, given: Any) -> Any:
        """The model's results for one input as a dict, or for a list of inputs as a list.

        Args:
            given: A file, an array, a dict that is a whole sample, or a list of those.
        """
        is_many = isinstance(given, list | tuple | Iterator)
        inputs = given if is_many else [given]
        samples = [one if isinstance(one, Mapping) else self.data.sample_of(one) for one in inputs]
        try:
            answers = self._answers(samples)
        except DataError as error:  # without the loader's advice to skip it
            raise DataError(error.file, error.reason) from None
        return answers if is_many else answers[0]

    __call__ = predict

    def _answers(self, samples: list[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
        answers: list[Mapping[str, Any]] = []
        options = {"seed": self.data.seed, "device": self.device, "num_workers": 0, "rank": 0, "world_size": 1}
        with stoker.Loader(_Samples(samples), self.steps, self.data.batch_size, **options) as loader:  # type: ignore[arg-type]
            for batch in loader:
                with self.running(batch) as ready:
                    rows = self.model.predict(ready)
                answers += (self.model.answer(row) for row in each_row(rows))
        return answers

    @contextmanager
    def running(self, batch: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """A context for calling the model without gradients, in the run's precision.

        Args:
            batch: A batch, which is yielded in that precision.
        """
        with torch.no_grad(), self._precision.predict_step_context():
            yield self._precision.convert_input(batch)


class _Samples(Source):
    draws = False

    def __init__(self, samples: list[Mapping[str, Any]]) -> None:
        self._samples = samples

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Mapping[str, Any]:
        return self._samples[index]
