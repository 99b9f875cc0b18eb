"""The base of the default models, which train a small network of their own or a head on `model.backbone`."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import xxhash

import stoker

from .backbone import PUBLISHED, Backbone, tensor_bytes


class Transfer(stoker.Model):
    """A model that may have a pretrained `backbone`, and may keep its features in the cache."""

    backbone: Backbone | None
    _is_fitting = False
    _kept: tuple[stoker.Cache, object] | None = None
    """While a loop keeps features: their cache, and all that decides them apart from the pixels."""

    @classmethod
    def backbone_input(cls, backbone: str) -> Mapping[str, Any]:
        return cls.backbone_class(backbone).expected_input(backbone)

    @classmethod
    def backbone_class(cls, name: str) -> type[Backbone]:
        return Backbone

    def use_backbone(
        self, name: str | None, weights: str | None, freeze: bool, lr_factor: float, keep_features: bool
    ) -> Backbone | None:
        """Call it from the constructor, with the `model.*` options."""
        if not name and (freeze or weights not in (None, PUBLISHED)):
            option = "freeze" if freeze else "weights"
            raise stoker.ConfigError(f"model.{option} needs a backbone, such as model.backbone=resnet18.a1_in1k.")
        if keep_features and not freeze:
            raise stoker.ConfigError("model.keep_features needs model.freeze=true: training changes the features.")
        self.backbone = self.backbone_class(name)(name, weights, freeze) if name else None
        self.lr_factors = {"backbone.": lr_factor} if name and not freeze else {}
        self._keeps_features = keep_features
        return self.backbone

    def features(
        self, compute: Callable[[torch.Tensor], list[torch.Tensor]], batch: torch.Tensor
    ) -> list[torch.Tensor]:
        """`compute(batch)`, which runs the backbone and gives tensors with a row for each sample.

        Kept features are found by the weights and by the sample's very pixels, so none can be stale. Each sample is
        computed alone, so that its features do not depend on what else the cache lacked.
        """
        batch = batch.to(self.dtype)
        if self._kept is None:
            return compute(batch)
        import safetensors.torch

        cache, identity = self._kept

        def of_sample(pixels: torch.Tensor) -> list[torch.Tensor]:
            def computed() -> bytes:
                parts = enumerate(compute(pixels[None]))
                return safetensors.torch.save({str(number): part.contiguous() for number, part in parts})

            key = identity, tuple(pixels.shape), xxhash.xxh3_128_hexdigest(tensor_bytes(pixels))
            parts = safetensors.torch.load(stoker.remembered(cache, key, computed))
            return [parts[str(number)] for number in range(len(parts))]

        return [torch.cat(rows).to(batch.device) for rows in zip(*map(of_sample, batch), strict=True)]

    def _identify(self) -> None:
        """When a loop starts, the checkpoint has been restored and the model is on its device."""
        data = getattr(self.trainer, "datamodule", None)
        if self._keeps_features and self.backbone and isinstance(data, stoker.DataModule):
            arithmetic = self.device.type, self.trainer.precision, torch.get_float32_matmul_precision()
            identity = type(self).__module__, type(self).__qualname__, self.backbone.identity(), arithmetic
            self._kept = data.cache, identity

    on_train_start = on_validation_start = on_test_start = on_predict_start = _identify

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._is_fitting = stage == "fit"

    def teardown(self, stage: str) -> None:
        self._kept, self._is_fitting = None, False

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["lr_factors"] = dict(self.lr_factors)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self._is_fitting and checkpoint.get("lr_factors", {}) != self.lr_factors:
            raise stoker.ConfigError(
                "Cannot resume with another model.freeze or model.backbone_lr_factor: the optimiser would not fit.\n"
                "Undo the change, or start a new run from these weights with ckpt=PATH and no resume=."
            )
