"""Video classifiers: a head on a pretrained backbone, or (2+1)D convolutions, which are spatial and then temporal."""

from typing import Literal

import torch
from torch import nn
from torchvision.models.video import resnet

import stoker

from . import pretrained
from .backbone import Backbone
from .classifier import Classifier, TransferClassifier
from .options import Config
from .video_backbone import NAMES, VideoBackbone


class VideoClassifier(Classifier):
    """A classifier of clips. It scores `clip_top1`, `clip_top5` and, with several clips of a video, `video_top1`."""

    accuracy_prefix = "clip_"
    key = "video"
    columns = "video", "label", "prediction", "probability"

    def forward(self, video: torch.Tensor) -> torch.Tensor:
        """Logits or values [B, clips, outputs] for [B,3,T,H,W] or [B,clips,3,T,H,W]."""
        clips = video if video.ndim == 6 else video.unsqueeze(1)
        # One clip at a time, so that memory does not grow with their number.
        return self.objective.outputs(torch.stack([self.classify(clip.to(self.dtype)) for clip in clips.unbind(1)], 1))

    def classify(self, clips: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.network(clips)
        return logits


class Small(VideoClassifier, TransferClassifier):
    """Classifies videos with a pretrained `backbone`, or else with three small (2+1)D blocks.

    The backbone is one of torchvision's video networks, or one of timm, whose features are averaged over the frames.
    """

    @classmethod
    def backbone_class(cls, name: str) -> type[Backbone]:
        return VideoBackbone if name in NAMES else Backbone

    def small_network(self, width: int) -> list[nn.Module]:
        blocks = *_block(6, width), *_block(width, 2 * width), *_block(2 * width, 4 * width)
        return [_Shrink(), _WithChanges(), *blocks, nn.AdaptiveAvgPool3d(1), nn.Flatten()]

    def classify(self, clips: torch.Tensor) -> torch.Tensor:
        if not (backbone := self.backbone):
            return super().classify(clips)

        def of_clips(clips: torch.Tensor) -> list[torch.Tensor]:
            if isinstance(backbone, VideoBackbone):
                return [backbone(clips)]
            return [backbone(clips.transpose(1, 2).flatten(0, 1)).unflatten(0, (len(clips), -1)).mean(1)]

        return super().classify(*self.features(of_clips, clips))


class _Shrink(nn.Module):
    """The mean of each 4x4 pixels. `AvgPool3d` would do, but has no half precision on the CPU."""

    def forward(self, video: torch.Tensor) -> torch.Tensor:
        planes = nn.functional.avg_pool2d(video.flatten(1, 2), 4)
        return planes.reshape(*video.shape[:3], *planes.shape[2:])


class _WithChanges(nn.Module):
    """Adds each frame's change as channels, so that motion need not be discovered first."""

    def forward(self, video: torch.Tensor) -> torch.Tensor:
        change = torch.diff(video, dim=2, prepend=video[:, :, :1])
        return torch.cat([video, 4 * change], 1)


def _block(inputs: int, outputs: int) -> list[nn.Module]:
    # A high momentum, or the running statistics would lag behind in a run of so few steps.
    return [
        nn.Conv3d(inputs, outputs, (1, 3, 3), stride=(1, 2, 2), padding=(0, 1, 1), bias=False),
        nn.BatchNorm3d(outputs, momentum=0.3),
        nn.ReLU(),
        nn.Conv3d(outputs, outputs, (3, 1, 1), stride=(2, 1, 1), padding=(1, 0, 0), bias=False),
        nn.BatchNorm3d(outputs, momentum=0.3),
        nn.ReLU(),
    ]


class R2Plus1D(VideoClassifier):
    """Classifies videos with R(2+1)D-18 or -34.

    Args:
        info: The data's facts, with its `classes`.
        depth: The number of layers.
        weights: `kinetics400` (from torchvision, for depth 18), a state dict's file, or None.
        optimizer: Its `_target_` and arguments.
        scheduler: Its `_target_` and arguments.
    """

    def __init__(
        self,
        info: stoker.Info,
        depth: Literal[18, 34] = 18,
        weights: str | None = None,
        optimizer: Config = None,
        scheduler: Config = None,
    ) -> None:
        super().__init__(info, optimizer, scheduler)
        self.network = resnet.VideoResNet(
            block=resnet.BasicBlock,
            conv_makers=[resnet.Conv2Plus1D] * 4,
            layers=[2, 2, 2, 2] if depth == 18 else [3, 4, 6, 3],
            stem=resnet.R2Plus1dStem,
            num_classes=len(self.objective.names),
        )
        self.network.register_load_state_dict_pre_hook(_match_widths)
        if weights:
            if weights == "kinetics400" and depth != 18:
                raise stoker.ConfigError("model.weights: kinetics400 exists for depth 18 only. Give a file, or null.")
            state = pretrained.read(weights, {"kinetics400": "r2plus1d_18"} if depth == 18 else {})
            _match_widths(self.network, state, "")
            pretrained.load(self.network, state, head=("fc.",), chosen_by=f"model.depth={depth}")


def _match_widths(network: nn.Module, state: pretrained.State, prefix: str, *_: object) -> None:
    """Weights converted from Caffe2, and checkpoints trained from them, have wider middles in three blocks."""
    for stage in ("layer2", "layer3", "layer4"):
        name = f"{stage}.0.conv2.0"
        own, stored = network.get_parameter(f"{name}.0.weight"), state.get(f"{prefix}{name}.0.weight")
        if stored is not None and stored.shape[1:] == own.shape[1:] and len(stored) != len(own):
            block = resnet.Conv2Plus1D(own.shape[1], own.shape[1], len(stored))
            network.set_submodule(name, block.to(own).train(network.training))
