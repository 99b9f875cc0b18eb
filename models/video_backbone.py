"""torchvision's pretrained video networks, which see a whole clip at once."""

import functools
from typing import Any

import numpy as np
import torch
import torchvision
from torch import nn

import stoker

from . import pretrained
from .backbone import PUBLISHED, Backbone

NAMES = torchvision.models.list_models(torchvision.models.video)


class VideoBackbone(Backbone):
    """One of those networks without its classifier."""

    @staticmethod
    def expected_input(name: str) -> dict[str, Any]:
        """What the weights were trained on. It is part of torchvision itself, so it needs no network."""
        steps = _weights(name).transforms()
        mean, std = ([round(255 * value, 6) for value in values] for values in (steps.mean, steps.std))
        resize = steps.resize_size if len(steps.resize_size) > 1 else steps.resize_size[0]
        fixed = {"clip_length": _weights(name).meta["min_temporal_size"]} if name.startswith("mvit") else {}
        checks = {f"checked_{what}": functools.partial(_checked, name, what) for what in ("length", "crop")}
        return {"mean": mean, "std": std, "clip_resize": resize, "clip_crop": steps.crop_size[0], **fixed, **checks}

    def create(self, name: str, weights: str | None) -> Any:
        network = torchvision.models.get_model(name)
        head, layers = list(network.named_children())[-1]
        network.num_features = next(layers.parameters()).shape[1]
        network.set_submodule(head, nn.Identity())
        if weights:
            state = pretrained.read("kinetics400" if weights == PUBLISHED else weights, {"kinetics400": name})
            pretrained.load(network, state, (f"{head}.",), f"model.backbone={name}")
        return network

    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        """[N, channels] for [N,3,T,H,W]."""
        if clips.ndim != 5:
            raise stoker.ConfigError(f"model.backbone: {self.name} takes clips, not single frames. Choose one of timm.")
        _checked(self.name, "length", clips.shape[2])
        _checked(self.name, "crop", list(clips.shape[3:]))
        features: torch.Tensor = self.network(clips)
        return features


def _weights(name: str) -> Any:
    return torchvision.models.get_model_weights(name)["KINETICS400_V1"]


def _checked(name: str, what: str, given: Any) -> Any:
    """A clip's `length` or its `crop`, if the network takes it. MViT takes only its own, and S3D nothing smaller."""
    meta, is_fixed = _weights(name).meta, name.startswith("mvit")
    least = meta.get("min_temporal_size", 1) if what == "length" else meta["min_size"][0]
    if any(side != least if is_fixed else side < least for side in np.ravel(given)):
        key, needed = "clip.length" if what == "length" else "crop's size", f"{least}{'' if is_fixed else ' or more'}"
        raise stoker.ConfigError(f"model.backbone={name} needs a {key} of {needed} in dataset.transforms; got {given}.")
    return given
