"""Weight averaging, for `trainer.callbacks`."""

from collections.abc import Sequence
from typing import Annotated

import pytorch_lightning as pl
import torch
from pydantic import Field
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class MovingAverage(pl.callbacks.WeightAveraging):
    """Validation and checkpoints use an exponential average of the weights.

    Its decay rises to `decay` with the steps, or the average of a short run would be mostly the initial weights.

    Args:
        decay: The share of the average that each step keeps.
    """

    def __init__(self, decay: Annotated[float, Field(ge=0, lt=1)] = 0.999) -> None:
        super().__init__(multi_avg_fn=self._blend)
        self.decay = decay

    def _blend(self, averages: Sequence[torch.Tensor], weights: Sequence[torch.Tensor], _: torch.Tensor) -> None:
        steps = self.state_dict()["latest_update_step"]  # torch's own count is on the device, where the host would wait
        get_ema_multi_avg_fn(min(self.decay, (1 + steps) / (10 + steps)))(averages, weights, None)

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Lightning made its copy before the model went to its device and memory layout.

        `_average_model` is private to Lightning. `tests/models/test_recipe.py` notices if it changes.
        """
        assert self._average_model is not None
        for average, weight in zip(_tensors(self._average_model.module), _tensors(pl_module), strict=True):
            average.data = torch.empty_like(weight).copy_(average.data)


def _tensors(module: nn.Module) -> list[torch.Tensor]:
    return [*module.parameters(), *module.buffers()]
