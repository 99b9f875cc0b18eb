"""The base of the built-in models: a subclass gives a loss and per-sample results, and this does the rest.

Scores are computed from every sample's results, gathered from all ranks and sorted by index. Each sample then
counts exactly once, however unevenly the ranks shared them.
"""

import itertools
import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

import pytorch_lightning as pl
import torch
from torch.optim.lr_scheduler import ReduceLROnPlateau

from stoker.base import ranks
from stoker.base.errors import ConfigError
from stoker.base.info import Info
from stoker.config.instantiate import instantiate, locate
from stoker.lightning import lightning_private
from stoker.lightning.datamodule import DataModule
from stoker.sources.source import Source
from stoker.storage import write_csv

Rows = Mapping[str, Any]
"""Results with one entry for each sample: tensors [B, ...] of a fixed row shape, or lists of anything."""


class Model(pl.LightningModule, ABC):
    """A `LightningModule` that needs only `loss` and `evaluate`, and scores each sample once on any number of ranks.

    A subclass's argument `weights` is for pretrained ones, and is None whenever a checkpoint supplies the parameters.

    Args:
        info: The data set's facts, such as its `classes`.
        optimizer: Its `_target_` and arguments. By default Adam.
        scheduler: Its `_target_` and arguments, and `interval: step` unless it steps each epoch.
            `steps_per_epoch: auto` becomes the number of optimiser steps in an epoch.
            `ReduceLROnPlateau` follows `monitor`, and its patience counts validations.
    """

    monitor: str = "val/loss"
    """The score that picks `best.ckpt` and that a sweep job returns, unless val is the test split."""

    monitor_mode: Literal["min", "max"] = "min"
    """Whether the `min` or the `max` of that score is best. Whatever sets `monitor` must set this too."""

    lr_factors: Mapping[str, float] = MappingProxyType({})
    """Parameters whose names start with one of these keys learn at that multiple of the optimiser's rate."""

    def __init__(
        self, info: Info, optimizer: Mapping[str, Any] | None = None, scheduler: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__()
        self.info = info
        self.scores: dict[str, float] = {}
        """The latest scores, such as `val/accuracy`."""
        self.samples: dict[str, int] = {}
        """How many samples each split's latest evaluation counted."""
        self.predictions: Rows = {}
        self._optimizer = optimizer or {"_target_": "torch.optim.Adam", "lr": 1e-3}
        self._scheduler = scheduler
        self._rows: list[Rows] = []

    # What a model provides

    @abstractmethod
    def loss(self, batch: dict[str, Any]) -> torch.Tensor:
        """Compute the training loss.

        Args:
            batch: A batch of the train split, on the model's device.
        """

    @abstractmethod
    def evaluate(self, batch: dict[str, Any]) -> Rows:
        """Compute what `score` needs to know of each sample. Keep it small: it is held for the whole split.

        Args:
            batch: A batch of the val or test split.
        """

    def score(self, rows: Rows) -> Mapping[str, float | torch.Tensor]:
        """Compute a split's metrics. By default they are the means of the rows.

        Args:
            rows: What `evaluate` gave for the whole split, in order and on the CPU, with `index`.
        """
        return {name: column.double().mean() for name, column in rows.items() if name != "index"}

    def predict(self, batch: dict[str, Any]) -> Rows:
        """Compute each sample's prediction, for `task=predict` and `load_run`.

        Args:
            batch: A batch that may have no labels.
        """
        raise ConfigError(f"{type(self).__name__} cannot predict, since it does not define predict(batch).")

    def write_predictions(self, rows: Rows, source: Source, folder: Path) -> Path:
        """Write a split's predictions, and return the file or folder.

        By default `predictions.csv`, with `index`, the `sample`'s name and its `answer`. An array is one cell of JSON.

        Args:
            rows: What `predict` gave for the whole split, in order, with `index`.
            source: The split, for its samples' names.
            folder: The run's folder.
        """
        table = []
        for row in each_row(rows):
            index = int(row.pop("index"))
            table.append({"index": index, "sample": source.name(index), **self.answer(row)})
        header = list(dict.fromkeys(name for row in table for name in row))
        file = folder / "predictions.csv"
        write_csv(file, header, ([_cell(row.get(key)) for key in header] for row in table))
        return file

    def answer(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        """Put one sample's prediction as a user wants it, such as a class's name for its number.

        Args:
            row: That sample's entries of what `predict` gave.
        """
        return row

    def review(self, batch: dict[str, Any]) -> Rows:
        """Compute what `task=report` shows of each sample. Every entry is optional.

        `truth` and `prediction` are class numbers of any shape, for the confusion matrix. Where a sample has several
        labels, they are booleans [B, classes], and each class is scored on its own. A detector gives `matches` instead:
        for each sample a dict with lists of the class numbers that are `right`, `missed` and `false`. A regression
        gives `values`: for each sample a dict from a quantity's name to its true and its predicted value.

        The samples with the most `badness` above 0 are drawn, with their `caption`, and with what is `found`: a dict
        with a `Mask`, or with `boxes` and `boxes_names`.

        Args:
            batch: A batch with labels.
        """
        losses = self.evaluate(batch).get("loss")
        return {} if losses is None else {"badness": losses, "caption": [f"loss {float(loss):.3g}" for loss in losses]}

    @classmethod
    def backbone_input(cls, backbone: str) -> Mapping[str, Any]:
        """Say what input a backbone expects, such as `mean`. A data set's steps take it as `${backbone:mean,DEFAULT}`.

        Args:
            backbone: The value of `model.backbone`.
        """
        return {}

    # Lightning

    def configure_optimizers(self) -> Any:
        optimizer = self._make_optimizer()
        if not self._scheduler:
            return optimizer
        arguments = dict(self._scheduler)
        interval = arguments.pop("interval", "epoch")
        if "_target_" in arguments and locate(arguments["_target_"], "model.scheduler") is ReduceLROnPlateau:
            arguments.setdefault("mode", self.monitor_mode)
        if arguments.get("steps_per_epoch") == "auto":
            arguments["steps_per_epoch"] = lightning_private.steps_per_epoch(self.trainer)
        scheduler = instantiate(arguments, "model.scheduler", optimizer=optimizer)
        schedule = {"scheduler": scheduler, "interval": interval, "monitor": self.monitor}
        if isinstance(scheduler, ReduceLROnPlateau):
            # It steps with each validation. Lightning would step it after the checkpoint, and not in a resumed epoch.
            schedule["frequency"] = sys.maxsize
            data = getattr(self.trainer, "datamodule", None)
            if isinstance(data, DataModule) and not (self.trainer.enable_validation and data.has_split("val")):
                raise ConfigError(
                    "ReduceLROnPlateau needs validation, and this run has none. Set dataset.val_fraction=0.1 and "
                    "leave trainer.limit_val_batches above 0, or choose another model.scheduler."
                )
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def _make_optimizer(self) -> Any:
        groups: dict[str, list[torch.nn.Parameter]] = {}
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                groups.setdefault(next(filter(name.startswith, self.lr_factors), ""), []).append(parameter)
        # Without factors a plain list, which is all that some optimisers take.
        params = [{"params": group} for group in groups.values()] if self.lr_factors else groups.get("", [])
        optimizer = instantiate(self._optimizer, "model.optimizer", params=params)
        for prefix, group in zip(groups, optimizer.param_groups, strict=False):
            if prefix in self.lr_factors:
                group["lr"] = group["lr"] * self.lr_factors[prefix]
        return optimizer

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> torch.Tensor:
        loss = self.loss(batch)
        self.log("train/loss", loss, prog_bar=True, batch_size=len(batch["index"]))
        return loss

    def validation_step(self, batch: dict[str, Any], batch_idx: int) -> None:
        if len(batch["index"]):
            self._keep(batch, self.evaluate(batch))

    def test_step(self, batch: dict[str, Any], batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def predict_step(self, batch: dict[str, Any], batch_idx: int) -> Any:
        return self._keep(batch, self.predict(batch)) if len(batch["index"]) else {}

    def on_validation_epoch_end(self) -> None:
        self._report("val")
        if not (self.scores and lightning_private.is_scheduled_validation(self.trainer)):
            return
        schedulers = (one.scheduler for one in self.trainer.lr_scheduler_configs)
        plateaus = [one for one in schedulers if isinstance(one, ReduceLROnPlateau)]
        if self.monitor not in self.scores and (plateaus or self.monitor != Model.monitor):
            raise ConfigError(f"The model's monitor is {self.monitor}. It must be one of {', '.join(self.scores)}.")
        for scheduler in plateaus:
            scheduler.step(self.scores[self.monitor])

    def on_test_epoch_end(self) -> None:
        self._report("test")

    def on_predict_epoch_end(self) -> None:
        self.predictions = self._gathered()

    def _keep(self, batch: dict[str, Any], rows: Rows) -> Rows:
        self._rows.append({name: _on_cpu(column) for name, column in {**rows, "index": batch["index"]}.items()})
        return self._rows[-1]

    def _gathered(self) -> Rows:
        own, self._rows = self._rows, []
        parts = list(itertools.chain.from_iterable(ranks.gather(own)))
        if not parts:
            return {}
        order = torch.cat([part["index"] for part in parts]).argsort()
        return {name: _ordered([part[name] for part in parts], order) for name in parts[0]}

    def _report(self, split: str) -> None:
        rows = self._gathered()
        if not rows or self.trainer.sanity_checking:
            return
        scores = {f"{split}/{name}": float(value) for name, value in self.score(rows).items()}
        self.scores.update(scores)
        self.samples[split] = len(rows["index"])
        for name, value in scores.items():
            # Every rank holds the same value, so reducing by `max` changes nothing.
            self.log(name, value, prog_bar=name == self.monitor, sync_dist=True, reduce_fx="max")


def each_row(rows: Rows) -> Iterator[dict[str, Any]]:
    """Each sample's entries, on the CPU."""
    for values in zip(*rows.values(), strict=True):
        yield {name: own.cpu() if torch.is_tensor(own) else own for name, own in zip(rows, values, strict=True)}


def _cell(value: Any) -> object:
    def plain(own: Any) -> Any:
        return own.tolist() if hasattr(own, "tolist") else str(own)

    if hasattr(value, "tolist"):
        value = value.tolist()
    return json.dumps(value, ensure_ascii=False, default=plain) if isinstance(value, list | tuple | dict) else value


def _on_cpu(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_on_cpu(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    # A copy, since a view would keep its whole batch alive.
    half = value.dtype in (torch.float16, torch.bfloat16)
    return value.detach().to("cpu", torch.float32 if half else value.dtype, copy=True)


def _ordered(parts: Sequence[Any], order: torch.Tensor) -> torch.Tensor | list[Any]:
    if isinstance(parts[0], torch.Tensor):
        return torch.cat(list(parts))[order]
    items = list(itertools.chain.from_iterable(parts))
    return [items[position] for position in order.tolist()]
