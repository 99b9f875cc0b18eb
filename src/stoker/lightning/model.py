"""The base of the built-in models: a subclass gives a loss and per-sample results, and this does the rest.

Scores are computed from every sample's results, gathered from all ranks and sorted by index. Each sample then
counts exactly once, however unevenly the ranks shared them.
"""

import itertools
import json
import logging
import math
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
from stoker.lightning import progress
from stoker.sources.source import Source
from stoker.storage.files import write_csv

log = logging.getLogger(__name__)

Rows = Mapping[str, Any]
"""Results with one entry for each sample: tensors [B, ...] of a fixed row shape, or lists of anything."""


class Model(pl.LightningModule, ABC):
    """A `LightningModule` that needs only `loss` and `evaluate`, and scores each sample once on any number of ranks.

    An argument called `weights` is for pretrained ones, and is None whenever a checkpoint supplies the parameters.
    `optimizer` and `scheduler` are `_target_` mappings; a scheduler may add `interval: step`.
    A scheduler's `steps_per_epoch: auto` becomes the number of optimiser steps in an epoch.
    `ReduceLROnPlateau` follows `monitor`, and its patience counts validations.
    """

    monitor: str = "val/loss"
    """The score that picks `best.ckpt` and that a sweep job returns."""

    monitor_mode: Literal["min", "max"] = "min"
    """Whether the `min` or the `max` of that score is best. Whatever sets `monitor` must set this too."""

    lr_factors: Mapping[str, float] = MappingProxyType({})
    """Parameters whose names start with one of these keys learn at that multiple of the optimiser's rate."""

    def __init__(
        self,
        info: Info,
        optimizer: Mapping[str, Any] | None = None,
        scheduler: Mapping[str, Any] | None = None,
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
        """The training loss."""

    @abstractmethod
    def evaluate(self, batch: dict[str, Any]) -> Rows:
        """What `score` needs to know of each sample. Keep it small: it is held for the whole split."""

    def score(self, rows: Rows) -> Mapping[str, float | torch.Tensor]:
        """The metrics, from `evaluate`'s rows for the whole split, on the CPU. By default, their means."""
        return {name: column.double().mean() for name, column in rows.items() if name != "index"}

    def predict(self, batch: dict[str, Any]) -> Rows:
        """The results for each sample, whose batch may have no labels."""
        raise ConfigError(f"{type(self).__name__} cannot predict, since it does not define predict(batch).")

    def write_predictions(self, rows: Rows, source: Source, folder: Path) -> Path:
        """Write `predict`'s rows, which are in order and have `index`, and return the file or folder.

        By default `predictions.csv`, with `index`, the `sample`'s name and its `answer`. An array is one cell of JSON.
        """
        table = []
        for row in each_row(rows):
            index = int(row.pop("index"))
            table.append({"index": index, "sample": source.name(index), **self.answer(row)})
        header = list(dict.fromkeys(name for row in table for name in row))
        write_csv(
            file := folder / "predictions.csv", header, ([_cell(row.get(key)) for key in header] for row in table)
        )
        return file

    def answer(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        """One sample's results from `predict`, as `load_run(...).predict` gives them."""
        return row

    def review(self, batch: dict[str, Any]) -> Rows:
        """What `task=report` shows of each sample. Every entry is optional.

        `truth` and `prediction` are class numbers of any shape, for the confusion matrix. Where a sample has several
        labels, they are booleans [B, classes], and each class is scored on its own. The samples with the most
        `badness` above 0 are drawn, with their `caption`, and with what is `found`: a dict with a `Mask`, or with
        `boxes` and `boxes_names`.
        """
        losses = self.evaluate(batch).get("loss")
        return {} if losses is None else {"badness": losses, "caption": [f"loss {float(loss):.3g}" for loss in losses]}

    @classmethod
    def backbone_input(cls, backbone: str) -> Mapping[str, Any]:
        """What `model.backbone` expects, such as `mean`. A data set's steps take it as `${backbone:mean,DEFAULT}`."""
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
            self.trainer.fit_loop.setup_data()
            steps = math.ceil(self.trainer.num_training_batches / self.trainer.accumulate_grad_batches)
            arguments["steps_per_epoch"] = steps
        scheduler = instantiate(arguments, "model.scheduler", optimizer=optimizer)
        schedule = {"scheduler": scheduler, "interval": interval, "monitor": self.monitor}
        if isinstance(scheduler, ReduceLROnPlateau):
            # It steps with each validation. Lightning would step it after the checkpoint, and not in a resumed epoch.
            schedule["frequency"] = sys.maxsize
            if not self.trainer.enable_validation:
                log.warning("Without validation, ReduceLROnPlateau never changes the learning rate.")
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
        if not len(batch["index"]):
            return {}
        return self._keep(batch, self.predict(batch))

    def on_validation_epoch_end(self) -> None:
        self._report("val")
        if self.monitor in self.scores and progress.is_scheduled_validation(self.trainer):
            for scheduled in self.trainer.lr_scheduler_configs:
                if isinstance(scheduled.scheduler, ReduceLROnPlateau):
                    scheduled.scheduler.step(self.scores[self.monitor])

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
    for values in zip(*rows.values(), strict=True):
        yield {
            name: value.cpu() if isinstance(value, torch.Tensor) else value
            for name, value in zip(rows, values, strict=True)
        }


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
