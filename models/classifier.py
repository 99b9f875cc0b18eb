"""What the classifiers of images and of videos share."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import nn

import stoker

from .backbone import PUBLISHED
from .checks import require_labels
from .objectives import OBJECTIVES, Scores, Values
from .options import Config, Dropout, Share
from .precision import ChannelsLast, refuse_rounded
from .transfer import Transfer


class Classifier(ChannelsLast, stoker.Model):
    """A model that gives each sample one class, or several tags or values where `dataset.target` says so.

    `forward` gives logits, or values in the labels' own unit: [B, outputs] or [B, views, outputs].

    Args:
        info: The data's facts, such as its `classes`.
        optimizer: Its `_target_` and arguments.
        scheduler: Its `_target_` and arguments.
        label_smoothing: Of the cross-entropy.
    """

    targets = tuple(OBJECTIVES)

    key: ClassVar[str]
    """The batch's entry that is classified."""

    columns: ClassVar[tuple[str, ...]]
    """What the predictions' table calls a sample's name, its label, the predicted class and its probability."""

    accuracy_prefix: ClassVar[str] = ""

    network: nn.Module

    def __init__(self, info: stoker.Info, optimizer: Config, scheduler: Config, label_smoothing: float = 0) -> None:
        super().__init__(info, optimizer, scheduler)
        if (target := info.get("target", "classes")) == "values" and label_smoothing:
            raise stoker.ConfigError("model.label_smoothing needs classes or tags, not dataset.target=values. Set 0.")
        self.objective = OBJECTIVES[target](info, label_smoothing, self.accuracy_prefix)
        self.monitor, self.monitor_mode = self.objective.monitor

    def outputs(self, batch: dict[str, Any]) -> torch.Tensor:
        """float32 [B, views, outputs]."""
        outputs: torch.Tensor = self(batch[self.key]).float()
        return outputs if outputs.ndim == 3 else outputs.unsqueeze(1)

    def _label(self, batch: dict[str, Any]) -> torch.Tensor:
        require_labels("label" in batch)
        label: torch.Tensor = batch["label"]
        if isinstance(self.objective, Values):
            refuse_rounded(label, self, "labels")
        return label

    def loss(self, batch: dict[str, Any]) -> torch.Tensor:
        return self.objective.loss(self.outputs(batch), self._label(batch))

    def evaluate(self, batch: dict[str, Any]) -> stoker.Rows:
        return self.objective.evaluate(self.outputs(batch), self._label(batch))

    def score(self, rows: stoker.Rows) -> Scores:
        return self.objective.score(rows)

    def predict(self, batch: dict[str, Any]) -> stoker.Rows:
        return self.objective.predict(self.outputs(batch)) | ({"label": self._label(batch)} if "label" in batch else {})

    def answer(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        return self.objective.answer(row)

    def review(self, batch: dict[str, Any]) -> stoker.Rows:
        return self.objective.review(self.outputs(batch), self._label(batch))

    def write_predictions(self, rows: stoker.Rows, source: stoker.Source, folder: Path) -> Path:
        indices, objective, path = rows["index"].tolist(), self.objective, folder / "predictions.csv"
        labels = map(objective.text, rows["label"].tolist()) if "label" in rows else [""] * len(indices)
        own = {self.columns[0]: list(map(source.name, indices))}
        own |= {title: column[indices].tolist() for title, column in getattr(source, "extra_columns", {}).items()}
        each = zip(indices, *own.values(), labels, objective.cells(rows), strict=True)
        header = "index", *own, self.columns[1], *objective.header(self.columns[2:])
        stoker.write_csv(path, header, ((*known, *cells) for *known, cells in each))
        return path


class TransferClassifier(Classifier, Transfer):
    """A linear head on a pretrained backbone, or without one on the small network that a subclass defines.

    Args:
        info: The data's facts, with its `classes`.
        width: The channels of the small network's first layer.
        dropout: The probability of dropping a feature before the head.
        label_smoothing: Of the cross-entropy.
        backbone: The name of a timm model or, for videos, of one of torchvision's video models.
        weights: `pretrained` for the backbone's published ones, or their file, or None.
        freeze: Train only the head.
        backbone_lr_factor: The backbone's learning rate, as a multiple of the optimiser's.
        keep_features: Keep a frozen backbone's features in the cache.
        optimizer: Its `_target_` and arguments.
        scheduler: Its `_target_` and arguments.
    """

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
        super().__init__(info, optimizer, scheduler, label_smoothing)
        chosen = self.use_backbone(backbone, weights, freeze, backbone_lr_factor, keep_features)
        layers, channels = ([], chosen.channels) if chosen else (self.small_network(width), 4 * width)
        self.network = nn.Sequential(*layers, nn.Dropout(dropout), nn.Linear(channels, len(self.objective.names)))

    @abstractmethod
    def small_network(self, width: int) -> list[nn.Module]:
        """The layers that stand in for a backbone. They leave `4 * width` features."""
