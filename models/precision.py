"""What the models do differently in half precision."""

from typing import Any

import pytorch_lightning as pl
import torch
from torch import nn

import stoker


class ChannelsLast(pl.LightningModule):
    """A model whose convolutions are channels-last in half precision, which is how tensor cores read them."""

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if "16" not in self.trainer.precision:
            return
        device = self.trainer.strategy.root_device.type
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and device in ("cuda", "cpu"):
                layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
            elif isinstance(layer, nn.Conv3d) and device == "cuda":  # a CPU gains nothing
                layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last_3d)


class StackedLSTM(nn.LSTM):
    """Batch first, with `dropout` between its layers. It ignores autocast on the CPU: many have no 16-bit LSTM."""

    def __init__(self, inputs: int, hidden_size: int, layers: int, dropout: float) -> None:
        super().__init__(inputs, hidden_size, layers, batch_first=True, dropout=dropout if layers > 1 else 0.0)

    def forward(self, input: Any, hx: Any = None) -> Any:
        with torch.autocast("cpu", enabled=False):
            return super().forward(input, hx)


def refuse_rounded(values: torch.Tensor, model: stoker.Model, name: str) -> None:
    """Lightning's `bf16-true` and `16-true` round every float in the batch, which positions and labels cannot bear."""
    if values.dtype == model.dtype and model.dtype in (torch.bfloat16, torch.float16):
        raise stoker.ConfigError(f"trainer.precision would round the {name} to 16 bits. Use bf16-mixed or 16-mixed.")
