"""Training, scoring and predicting for any backbone and head."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import stoker

from ..checks import require_labels
from ..options import Config
from ..precision import ChannelsLast, refuse_rounded
from .heads import Head
from .metrics import NO_OBJECTS, Detections, Objects, average_precision, detect, judge, localized
from .results import coco_ids, write_coco, write_voc


class Detector(ChannelsLast, stoker.Model):
    """A detector that learns from image labels alone. It averages box scores over the views, then applies NMS."""

    targets = ("proposals",)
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
        padded = [batch[key].cpu() for key in ("gt_boxes", "gt_labels", "gt_difficult", "gt_crowd") if key in batch]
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
        """Means over the classes that have an object which is not difficult."""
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
        if not table:
            raise stoker.ConfigError(NO_OBJECTS)
        names = ("corloc", "map", "map_area", "classification_map", "classification_map_area")
        means = dict(zip(names, np.mean(table, 0).tolist(), strict=True))
        return {"loss": float(rows["loss"].double().mean()), **means}

    @torch.no_grad()
    def predict(self, batch: dict[str, Any]) -> stoker.Rows:
        scores = self(batch)
        found = self._detections(batch, scores)
        if "category_ids" in self.info:  # at once, or 80 classes of a large split would fill the memory
            found = [own.best(self.max_detections) for own in found]
        boxes, box_scores, classes = zip(*found, strict=True)
        return {"image_scores": scores.sum(1), "boxes": boxes, "scores": box_scores, "classes": classes}

    def review(self, batch: dict[str, Any]) -> stoker.Rows:
        """The best box of each class that is present, as CorLoc counts it."""
        scores, found = self(batch), []
        each = zip(self._detections(batch, scores), batch["labels"].cpu(), batch["size"].tolist(), strict=True)
        for own, labels, size in each:
            best = own.take(labels[own.classes] > 0).best_of_each_class()
            names = [f"{self.info.classes[number]} {score:.2f}" for _, score, number in zip(*best, strict=True)]
            found.append({"boxes": stoker.Boxes(best.boxes.float(), tuple(size)), "boxes_names": names})
        losses = self._losses(scores, batch["labels"])
        return {"badness": losses, "caption": [f"loss {loss:.3g}" for loss in losses.tolist()], "found": found}

    def write_predictions(self, rows: stoker.Rows, source: stoker.Source, folder: Path) -> Path:
        if "category_ids" in self.info or coco_ids(source):
            return write_coco(rows, source, self.info, self.max_detections, folder)
        return write_voc(rows, source, self.info.classes, bool(self.uses_outside_data), folder)
