"""PASCAL VOC's scores. Boxes lie on pixel edges, so plain areas equal the devkit's inclusive ones."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torchvision.ops import box_iou, nms

MIN_OVERLAP = 0.5
NO_OBJECTS = (
    "No image that was evaluated has an object that is not difficult, so there is no score. Check the "
    "boxes with task=preview. To train without validation, set trainer.limit_val_batches=0."
)


class Detections(NamedTuple):
    """One image's, on the CPU. Within a class they come best first."""

    boxes: torch.Tensor
    scores: torch.Tensor
    classes: torch.Tensor

    def take(self, rows: torch.Tensor) -> "Detections":
        return Detections(self.boxes[rows], self.scores[rows], self.classes[rows])

    def best(self, limit: int) -> "Detections":
        """Over all classes, best first."""
        return self.take(self.scores.argsort(descending=True, stable=True)[:limit])

    def best_of_each_class(self) -> "Detections":
        """They must be sorted by class, as from `detect`."""
        return self.take(self.classes.diff(prepend=torch.tensor([-1])) != 0)


class Objects(NamedTuple):
    boxes: torch.Tensor
    classes: torch.Tensor
    difficult: torch.Tensor
    crowd: torch.Tensor | None = None
    """Which of the difficult ones are COCO's boxes around many objects."""


def detect(boxes: torch.Tensor, scores: torch.Tensor, nms_iou: float, limit: int) -> Detections:
    """Up to `limit` of `boxes` [R,4] for each class of `scores` [R,classes], after non-maximum suppression."""
    kept = [nms(boxes, column, nms_iou)[:limit] for column in scores.T.contiguous()]
    rows = torch.cat(kept)
    classes = torch.cat([torch.full_like(own, number) for number, own in enumerate(kept)])
    return Detections(boxes[rows].cpu(), scores[rows, classes].cpu(), classes.cpu())


def _overlaps(found: Detections, truth: Objects) -> torch.Tensor:
    """[detections, objects], and -1 across classes and for crowds."""
    overlaps: torch.Tensor = box_iou(found.boxes.double(), truth.boxes.double()).nan_to_num()
    overlaps = overlaps.masked_fill(found.classes[:, None] != truth.classes, -1)
    return overlaps if truth.crowd is None else overlaps.masked_fill(truth.crowd, -1)


def _in_crowd(found: Detections, truth: Objects) -> torch.Tensor:
    """For each detection, whether half of it or more lies in a crowd of its class."""
    if truth.crowd is None:
        return torch.zeros(len(found.boxes), dtype=torch.bool)
    boxes, crowds = found.boxes.double()[:, None], truth.boxes[truth.crowd].double()
    sides = torch.minimum(boxes[..., 2:], crowds[:, 2:]) - torch.maximum(boxes[..., :2], crowds[:, :2])
    shares = sides.clamp(min=0).prod(2) / (boxes[..., 2:] - boxes[..., :2]).prod(2)
    return ((shares >= MIN_OVERLAP) & (found.classes[:, None] == truth.classes[truth.crowd])).any(1)


def judge(found: Detections, truth: Objects) -> torch.Tensor:
    """For each detection 1 (true), -1 (false) or 0 (ignored).

    As in the devkit, it is judged by the object that it overlaps most: ignored if that one is difficult, and false
    if a better detection has claimed it. As in COCO, one that would be false is ignored if it lies in a crowd.
    """
    outcomes = torch.full((len(found.boxes),), -1, dtype=torch.int8)
    if len(truth.boxes):
        overlap, nearest = _overlaps(found, truth).max(1)
        for number, difficult in enumerate(truth.difficult.tolist()):
            claims = ((nearest == number) & (overlap >= MIN_OVERLAP)).nonzero()[:, 0]
            outcomes[claims if difficult else claims[:1]] = 0 if difficult else 1
    return outcomes.masked_fill((outcomes < 0) & _in_crowd(found, truth), 0)


def missed(found: Detections, truth: Objects) -> torch.Tensor:
    """For each object, whether it is not difficult and `judge` counts no detection for it."""
    lost = ~truth.difficult
    if len(truth.boxes):
        overlap, nearest = _overlaps(found, truth).max(1)
        lost[nearest[overlap >= MIN_OVERLAP]] = False
    return lost


def localized(found: Detections, truth: Objects, class_count: int) -> torch.Tensor:
    """For each class, whether its best detection overlaps one of its objects by more than half, or lies in a crowd."""
    best, hits = found.best_of_each_class(), torch.zeros(class_count, dtype=torch.bool)
    hits[best.classes] = (_overlaps(best, truth) > MIN_OVERLAP).any(1) | _in_crowd(best, truth)
    return hits


def average_precision(scores: NDArray[np.float32], outcomes: NDArray[np.int8], positives: int) -> tuple[float, float]:
    """VOC2007's 11-point average, and the area under the precision envelope that later years use.

    `outcomes` are 1, -1 or 0 as from `judge`. Equal scores keep their order, as in the devkit.
    """
    ranked = outcomes[np.argsort(-scores, kind="stable")]
    ranks = np.flatnonzero(ranked[ranked != 0] > 0) + 1
    precision = np.arange(1, len(ranks) + 1) / ranks
    # envelope[n] is the best precision with n + 1 or more found, and 0 past the last.
    envelope = np.zeros(positives)
    envelope[: len(ranks)] = np.maximum.accumulate(precision[::-1])[::-1]
    needed = -(-np.arange(11) * positives // 10)  # in integers: 0.1 * 3 is more than a recall of 3 in 10
    return float(envelope[np.maximum(needed - 1, 0)].mean()), float(envelope.mean())
