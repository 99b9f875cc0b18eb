"""The image classifier."""

import torch
from torch import nn

from .classifier import TransferClassifier


class ImageClassifier(TransferClassifier):
    """Classifies images, with a pretrained `backbone` or else with three convolutions, enough for the demo data."""

    key = "image"
    columns = "file", "label", "class", "confidence"

    def small_network(self, width: int) -> list[nn.Module]:
        layers: list[nn.Module] = [nn.AvgPool2d(2, ceil_mode=True)]
        for inputs, outputs in ((3, width), (width, 2 * width), (2 * width, 4 * width)):
            convolution = nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False)
            # A high momentum, or the running statistics would lag behind in a run of so few steps.
            layers += [convolution, nn.BatchNorm2d(outputs, momentum=0.3), nn.ReLU()]
        return [*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()]

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        """Logits or values [B, outputs] for [B,3,H,W]."""
        if backbone := self.backbone:
            (image,) = self.features(lambda images: [backbone(images)], image)
        return self.objective.outputs(self.network(image.to(self.dtype)))
