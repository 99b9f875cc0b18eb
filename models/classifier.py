"""What the classifiers of images and of videos share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import nn

import stoker

from .channels_last import ChannelsLast
from .checks import require_labels


class Classifier(ChannelsLast, stoker.Model):
    """`forward` gives logits [B, classes], or [B, views, classes] for several views of each sample."""

    monitor = "val/top1"
    monitor_mode = "max"
    label_smoothing = 0.0

    key: ClassVar[str]
    """The batch's entry that is classified."""

    columns: ClassVar[tuple[str, ...]]
    """What the predictions' table calls a sample's name, its label, the predicted class and its probability."""

    def classifying(self, layers: list[nn.Module], channels: int, dropout: float) -> nn.Module:
        """`layers`, and then a linear head on the `channels` features that they leave."""
        return nn.Sequential(*layers, nn.Dropout(dropout), nn.Linear(channels, len(self.info.classes)))

    def logits(self, batch: dict[str, Any]) -> torch.Tensor:
        """float32 [B, views, classes]."""
        logits: torch.Tensor = self(batch[self.key]).float()
        return logits if logits.ndim == 3 else logits.unsqueeze(1)

    def loss(self, batch: dict[str, Any]) -> torch.Tensor:
        logits = self.logits(batch)
        label = batch["label"].repeat_interleave(logits.shape[1], 0)  # MixUp makes it a distribution
        return nn.functional.cross_entropy(logits.flatten(0, 1), label, label_smoothing=self.label_smoothing)

    def evaluate(self, batch: dict[str, Any]) -> stoker.Rows:
        require_labels("label" in batch)
        return self.judge(self.logits(batch), batch["label"])

    def judge(self, logits: torch.Tensor, label: torch.Tensor) -> stoker.Rows:
        """Each sample's `loss`, `top1` and `top5`, as means over its views."""
        hits = logits.topk(min(5, logits.shape[-1])).indices == label[:, None, None]
        losses = nn.functional.cross_entropy(logits.mT, label[:, None].expand(logits.shape[:2]), reduction="none")
        return {"loss": losses.mean(1), "top1": hits[..., 0].float().mean(1), "top5": hits.any(-1).float().mean(1)}

    def predict(self, batch: dict[str, Any]) -> stoker.Rows:
        probability, prediction = self.logits(batch).softmax(-1).mean(1).max(-1)
        label = batch["label"] if "label" in batch else torch.full_like(prediction, -1)
        return {"label": label, "prediction": prediction, "probability": probability}

    def answer(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        number = int(row["prediction"])
        return {"class": self.info.classes[number], "number": number, "confidence": float(row["probability"])}

    def review(self, batch: dict[str, Any]) -> stoker.Rows:
        rows, classes = self.predict(batch), self.info.classes
        truth, prediction, probability = rows["label"], rows["prediction"], rows["probability"]
        told = zip(truth.tolist(), prediction.tolist(), probability.tolist(), strict=True)
        return {
            "truth": truth,
            "prediction": prediction,
            "badness": probability * (truth != prediction),
            "caption": [f"{classes[true]}, taken for {classes[said]} ({share:.0%})" for true, said, share in told],
        }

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
        stoker.write_csv(path, ("index", *self.columns), table)
        return path
