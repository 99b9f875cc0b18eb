"""The LSTM that the models share."""

from typing import Any

import torch
from torch import nn


class StackedLSTM(nn.LSTM):
    """Batch first, with `dropout` between its layers. It ignores autocast on the CPU: many have no 16-bit LSTM."""

    def __init__(self, inputs: int, hidden_size: int, layers: int, dropout: float) -> None:
        super().__init__(inputs, hidden_size, layers, batch_first=True, dropout=dropout if layers > 1 else 0.0)

    def forward(self, input: Any, hx: Any = None) -> Any:
        with torch.autocast("cpu", enabled=False):
            return super().forward(input, hx)
