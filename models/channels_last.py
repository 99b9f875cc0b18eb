"""The memory layout of the models that see pictures."""

import pytorch_lightning as pl
import torch
from torch import nn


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
