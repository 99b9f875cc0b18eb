"""Training, scoring and predicting for any backbone and head."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import stoker

from ..checks import refuse_rounded, require_labels
from ..options import Config
from .heads import Head
from .metrics import Detections, Objects, average_precision, detect, judge, localized


class Detector(stoker.Model):
    """Learns from `labels` alone. Box scores are averaged over the views, and then suppressed for each class."""

    monitor = "val/corloc"
    monitor_mode = "max"
    backbone: nn.Module
    head: Head

    def __init__(
        self, info: stoker.Info, nms_iou: float, max_detections: int, optimizer: Config, scheduler: Config
    ) -> None:
        super().__init__(info, optimizer, scheduler)
        self.nms_iou = nms_iou
        self.max_detections = max_detections
        self.uses_outside_data = nn.Buffer(torch.tensor(False))
        """Chooses the competition in the result files' names. It is a buffer so that checkpoints remember it."""

    def forward(self, batch: dict[str, Any]) -> torch.Tensor:
        """Scores [B,R,classes] for the batch's `rois`, zero for padding."""
        views = batch["views"]
        refuse_rounded(views[0]["rois"], self, "boxes")
        scores = [
            self.head(self.backbone(view["image"].to(self.dtype)), view["rois"], batch["roi_mask"]) for view in views
        ]
        return torch.stack(scores).mean(0)

    def _losses(self, scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """For each image, the mean over its classes. One that is present only as difficult objects does not count."""
        known = labels != 0
        return (self.head.losses(scores.sum(1), labels) * known).sum(1) / known.sum(1).clamp(min=1)

    def loss(self, batch: dict[str, Any]) -> torch.Tensor:
        return self._losses(self(batch), batch["labels"]).mean()

    def _detections(self, batch: dict[str, Any], scores: torch.Tensor) -> list[Detections]:
        images = zip(batch["rois"], scores, batch["roi_mask"], strict=True)
        return [detect(boxes[real], own[real], self.nms_iou, self.max_detections) for boxes, own, real in images]

    @torch.no_grad()
    def evaluate(self, batch: dict[str, Any]) -> stoker.Rows:
        scores, labels = self(batch), batch["labels"]
        padded = [batch[key].cpu() for key in ("gt_boxes", "gt_labels", "gt_difficult")]
        truths = [Objects(*(part[own[1] >= 0] for part in own)) for own in zip(*padded, strict=True)]
        require_labels(all(len(truth.boxes) or own.any() for truth, own in zip(truths, labels.cpu(), strict=True)))
        pairs, class_count = list(zip(self._detections(batch, scores), truths, strict=True)), labels.shape[1]
        return {
            "loss": self._losses(scores, labels),
            "labels": labels.to(torch.int8),
            "image_scores": scores.sum(1),
            "localized": torch.stack([localized(found, truth, class_count) for found, truth in pairs]),
            "positives": torch.stack([t.classes[~t.difficult].bincount(minlength=class_count) for t in truths]),
            "classes": [found.classes.int() for found, _ in pairs],
            "scores": [found.scores for found, _ in pairs],
            "outcomes": [judge(found, truth) for found, truth in pairs],
        }

    def score(self, rows: stoker.Rows) -> dict[str, float]:
        """Means over the classes that have an object which is not difficult; 0 if there is none."""
        classes, scores, outcomes = (torch.cat(rows[key]).numpy() for key in ("classes", "scores", "outcomes"))
        labels, image_scores, hits = (rows[key].numpy().T for key in ("labels", "image_scores", "localized"))
        table = [
            (
                hits[number][labels[number] > 0].mean(),
                *average_precision(scores[classes == number], outcomes[classes == number], positives),
                *average_precision(image_scores[number], labels[number], int((labels[number] > 0).sum())),
            )
            for number, positives in enumerate(rows["positives"].sum(0).tolist())
            if positives
        ]
        names = ("corloc", "map", "map_area", "classification_map", "classification_map_area")
        means = np.mean(table, 0) if table else np.zeros(len(names))
        return {"loss": float(rows["loss"].double().mean()), **dict(zip(names, means.tolist(), strict=True))}

    @torch.no_grad()
    def predict(self, batch: dict[str, Any]) -> stoker.Rows:
        scores = self(batch)
        boxes, box_scores, classes = zip(*self._detections(batch, scores), strict=True)
        return {"image_scores": scores.sum(1), "boxes": boxes, "scores": box_scores, "classes": classes}

    def write_predictions(self, rows: stoker.Rows, source: stoker.Source, folder: Path) -> Path:
        """The devkit's two files for each class. Its boxes count whole pixels from 1."""
        results, subset = folder / "results", _file_safe(getattr(source, "subset", "val"))
        results.mkdir(exist_ok=True)
        ids = [source.name(index) for index in rows["index"].tolist()]
        classification, detection = ("comp2", "comp4") if self.uses_outside_data else ("comp1", "comp3")
        for number, name in enumerate(map(_file_safe, self.info.classes)):
            with (results / f"{classification}_cls_{subset}_{name}.txt").open("w", encoding="utf-8") as file:
                for image, score in zip(ids, rows["image_scores"][:, number].tolist(), strict=True):
                    file.write(f"{image} {score:.9g}\n")
            with (results / f"{detection}_det_{subset}_{name}.txt").open("w", encoding="utf-8") as file:
                for image, *found in zip(ids, rows["boxes"], rows["scores"], rows["classes"], strict=True):
                    boxes, scores = (part[found[2] == number].tolist() for part in found[:2])
                    for (x1, y1, x2, y2), score in zip(boxes, scores, strict=True):
                        file.write(f"{image} {score:.9g} {x1 + 1:g} {y1 + 1:g} {x2:g} {y2:g}\n")
        return results


def _file_safe(name: str) -> str:
    return re.sub(r"[/\\%\0]", lambda match: f"%{ord(match[0]):02X}", name)
