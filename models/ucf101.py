"""Video classifiers built from (2+1)D convolutions: a spatial one, then a temporal one."""

from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import PositiveInt
from torch import nn
from torchvision.models.video import resnet

import stoker

from . import pretrained
from .checks import require_labels
from .options import Config, Dropout


class VideoClassifier(stoker.Model):
    """Scores `clip_top1` and `clip_top5`, and with several clips `video_top1` from their mean probabilities."""

    monitor = "val/clip_top1"
    monitor_mode = "max"
    network: nn.Module

    def forward(self, video: torch.Tensor) -> torch.Tensor:
        """Logits [B, clips, classes] for [B,3,T,H,W] or [B,clips,3,T,H,W]."""
        clips = video if video.ndim == 6 else video.unsqueeze(1)
        # One clip at a time, so that memory does not grow with their number.
        return torch.stack([self.network(clip.to(self.dtype)) for clip in clips.unbind(1)], 1)

    def loss(self, batch: dict[str, Any]) -> torch.Tensor:
        logits, label = self(batch["video"]), batch["label"]  # MixUp makes `label` a distribution
        return nn.functional.cross_entropy(logits.flatten(0, 1), label.repeat_interleave(logits.shape[1], 0))

    def evaluate(self, batch: dict[str, Any]) -> stoker.Rows:
        require_labels("label" in batch)
        logits, label = self(batch["video"]).float(), batch["label"]
        hits = logits.topk(min(5, logits.shape[-1])).indices == label[:, None, None]
        losses = nn.functional.cross_entropy(logits.mT, label[:, None].expand(logits.shape[:2]), reduction="none")
        rows = {
            "loss": losses.mean(1),
            "clip_top1": hits[..., 0].float().mean(1),
            "clip_top5": hits.any(-1).float().mean(1),
        }
        if logits.shape[1] > 1:
            rows["video_top1"] = logits.softmax(-1).mean(1).argmax(-1) == label
        return rows

    def predict(self, batch: dict[str, Any]) -> stoker.Rows:
        probability, prediction = self(batch["video"]).float().softmax(-1).mean(1).max(-1)
        label = batch["label"] if "label" in batch else torch.full_like(prediction, -1)
        return {"label": label, "prediction": prediction, "probability": probability}

    def write_predictions(self, rows: stoker.Rows, source: stoker.Source, folder: Path) -> Path:
        classes, path = self.info.classes, folder / "predictions.csv"
        columns = (rows[name].tolist() for name in ("index", "label", "prediction", "probability"))
        table = (
            (
                index,
                source.name(index),
                classes[label] if label >= 0 else "",
                classes[prediction],
                round(probability, 6),
            )
            for index, label, prediction, probability in zip(*columns, strict=True)
        )
        stoker.write_csv(path, ("index", "video", "label", "prediction", "probability"), table)
        return path


class Small(VideoClassifier):
    """Three (2+1)D blocks on a quarter of the resolution: enough for the demo data, on a CPU."""

    def __init__(
        self,
        info: stoker.Info,
        width: PositiveInt = 16,
        dropout: Dropout = 0.1,
        optimizer: Config = None,
        scheduler: Config = None,
    ) -> None:
        super().__init__(info, optimizer, scheduler)
        self.network = nn.Sequential(
            _Shrink(),
            _WithChanges(),
            *_block(6, width),
            *_block(width, 2 * width),
            *_block(2 * width, 4 * width),
            nn.AdaptiveAvgPool3d(1),
            nn.Flatten(),
            nn.Dropout(dropout),
            nn.Linear(4 * width, len(info.classes)),
        )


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
    """R(2+1)D-18 or -34. `weights` is `kinetics400` (from torchvision; depth 18), a state dict's file, or null."""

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
            num_classes=len(info.classes),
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
