"""A line for each epoch."""

import logging
import math
from typing import Any

import pytorch_lightning as pl
import torch

from stoker.base.stopwatch import Stopwatch
from stoker.lightning.datamodule import DataModule
from stoker.lightning.model import Model

log = logging.getLogger(__name__)


class EpochReport(pl.Callback):
    """Logs each epoch's scores, and the share of training time in which the model waited for data."""

    def __init__(self, data: DataModule, model: Model) -> None:
        self._data = data
        self._model = model
        self._computing = Stopwatch()
        self._reported = (0.0, 0.0)
        self._loss_sum: torch.Tensor | float = 0.0
        self._batches = 0

    @property
    def wait_share(self) -> float | None:
        """None until a batch has been trained on."""
        return _share(self._data.waiting.seconds, computed) if (computed := self._computing.seconds) else None

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        self._computing.start(trainer.strategy.root_device)

    def on_train_batch_end(self, trainer: pl.Trainer, pl_module: Any, outputs: Any, *_: Any, **__: Any) -> None:
        returned = (outputs or {}).get("loss", math.nan) * trainer.accumulate_grad_batches  # Lightning has divided it
        self._loss_sum = self._loss_sum + trainer.callback_metrics.get("train/loss", returned)
        self._batches += 1
        self._computing.stop()

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        waited, computed = self._reported
        self._reported = self._data.waiting.seconds, self._computing.seconds
        if not self._batches:
            return
        share = _share(self._reported[0] - waited, self._reported[1] - computed)
        mean = {"train/mean_loss": float(self._loss_sum) / self._batches}
        self._loss_sum, self._batches = 0.0, 0
        pl_module.log_dict({**mean, "train/wait_share": share}, sync_dist=True)
        scores = ", ".join(f"{name} {value:.4g}" for name, value in (mean | self._model.scores).items())
        log.info("Epoch %d: %s; waited for data %.0f%% of the time", trainer.current_epoch, scores, 100 * share)


def _share(waited: float, computed: float) -> float:
    return waited / (waited + computed)
