"""The backbones: a small one for a CPU, and torchvision's."""

from typing import Literal

import torch
import torchvision
from pydantic import PositiveInt
from torch import nn

import stoker

from .. import pretrained
from ..options import Config, Share
from .detector import Detector
from .heads import HEADS, HeadName, Regions

_SHRINK = 16
_PIXEL_SPREAD = 64


class _Shrink(nn.Module):
    """Each 16x16 block's mean over 16 of its pixels, brought from grey levels to about unit size."""

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        sparse = nn.functional.avg_pool2d(image, 1, _SHRINK // 4)
        return nn.functional.avg_pool2d(sparse, 4, ceil_mode=True) / _PIXEL_SPREAD


class Small(Detector):
    """Detects objects from image labels with two convolutions: enough for the demo data, on a CPU.

    Args:
        info: The data's facts, with its `classes`.
        head: `wsddn`, or ContextLocNet's `contrastive`.
        width: The convolutions' channels.
        nms_iou: A box is dropped if it overlaps a better one by more than this.
        max_detections: For each image and class.
        optimizer: Its `_target_` and arguments.
        scheduler: Its `_target_` and arguments.
    """

    def __init__(
        self,
        info: stoker.Info,
        head: HeadName = "contrastive",
        width: PositiveInt = 16,
        nms_iou: Share = 0.4,
        max_detections: PositiveInt = 100,
        optimizer: Config = None,
        scheduler: Config = None,
    ) -> None:
        super().__init__(info, nms_iou, max_detections, optimizer, scheduler)
        self.backbone = nn.Sequential(
            _Shrink(), nn.Conv2d(3, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 1), nn.ReLU()
        )
        neck = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 4 * width), nn.ReLU())
        self.head = HEADS[head](Regions(neck, 4 * width, bins=4, stride=_SHRINK, samples=1), len(info.classes))


class Pretrained(Detector):
    """Detects objects from image labels with a torchvision classifier, whose last layers see each box.

    Args:
        info: The data's facts, with its `classes`.
        head: `wsddn`, or ContextLocNet's `contrastive`.
        backbone: The classifier. Its layers up to stride 16 see the whole image.
        weights: `imagenet` (from torchvision), a file with that classifier's state dict, or None.
        nms_iou: A box is dropped if it overlaps a better one by more than this.
        max_detections: For each image and class.
        optimizer: Its `_target_` and arguments.
        scheduler: Its `_target_` and arguments.
    """

    def __init__(
        self,
        info: stoker.Info,
        head: HeadName = "contrastive",
        backbone: Literal["alexnet", "vgg16", "resnet18", "resnet50"] = "alexnet",
        weights: str | None = None,
        nms_iou: Share = 0.4,
        max_detections: PositiveInt = 100,
        optimizer: Config = None,
        scheduler: Config = None,
    ) -> None:
        super().__init__(info, nms_iou, max_detections, optimizer, scheduler)
        is_resnet = backbone.startswith("resnet")
        # Batch statistics of one image would be noise.
        options = {"norm_layer": torchvision.ops.FrozenBatchNorm2d} if is_resnet else {}
        network = torchvision.models.get_model(backbone, **options)
        if weights:
            state = pretrained.read(weights, {"imagenet": backbone})
            pretrained.load(network, state, head=("fc.", "classifier.6."), chosen_by=f"model.backbone={backbone}")
            self.uses_outside_data.fill_(True)
        if is_resnet:
            self.backbone = nn.Sequential(*list(network.children())[:-3])
            neck = nn.Sequential(network.layer4, network.avgpool, nn.Flatten())
            width, bins = network.fc.in_features, 7
        else:
            self.backbone = network.features[:-1]
            neck = nn.Sequential(nn.Flatten(), *network.classifier[:-1])
            width, bins = network.classifier[-1].in_features, network.avgpool.output_size[0]
        self.head = HEADS[head](Regions(neck, width, bins, stride=16, samples=2), len(info.classes))
