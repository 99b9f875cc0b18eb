"""The image classifier."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import nn

import stoker

from .backbone import PUBLISHED
from .classifier import Classifier
from .options import Config, Dropout, Share
from .transfer import Transfer


class ImageClassifier(Classifier, Transfer):
    """Three convolutions on half the resolution, enough for the demo data; or a linear head on `backbone`."""

    key = "image"
    columns = "file", "label", "class", "confidence"

    def __init__(
        self,
        info: stoker.Info,
        width: PositiveInt = 16,
        dropout: Dropout = 0.1,
        label_smoothing: Share = 0,
        backbone: str | None = None,
        weights: str | None = PUBLISHED,
        freeze: bool = False,
        backbone_lr_factor: NonNegativeFloat = 0.03,
        keep_features: bool = False,
        optimizer: Config = None,
        scheduler: Config = None,
    ) -> None:
        super().__init__(info, optimizer, scheduler)
        self.label_smoothing = label_smoothing
        chosen = self.use_backbone(backbone, weights, freeze, backbone_lr_factor, keep_features)
        layers, channels = ([], chosen.channels) if chosen else (_small(width), 4 * width)
        self.network = self.classifying(layers, channels, dropout)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        """Logits [B, classes] for [B,3,H,W]."""
        if backbone := self.backbone:
            (image,) = self.features(lambda images: [backbone(images)], image)
        logits: torch.Tensor = self.network(image.to(self.dtype))
        return logits


def _small(width: int) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.AvgPool2d(2, ceil_mode=True)]
    for inputs, outputs in ((3, width), (width, 2 * width), (2 * width, 4 * width)):
        # A high momentum, or the running statistics would lag behind in a run of so few steps.
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs, momentum=0.3), nn.ReLU()]
    return [*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()]
