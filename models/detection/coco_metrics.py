"""COCO's scores, from pycocotools."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import stoker

from .metrics import NO_OBJECTS, Detections, Objects
from .results import coco_box


def coco_scores(found: Sequence[Detections], truths: Sequence[Objects], class_count: int) -> dict[str, float]:
    """`map` over the overlaps 0.5 to 0.95, and `map50`. A difficult object is neither a miss nor a false detection."""
    from pycocotools.cocoeval import COCOeval

    # pycocotools passes over objects whose area is out of range.
    objects = [
        {"image_id": image, "category_id": number, "bbox": coco_box(box, 6), "iscrowd": crowd, "area": -hard}
        for image, truth in enumerate(truths)
        for box, number, hard, crowd in zip(*(part.tolist() for part in truth if part is not None), strict=True)
    ]
    detections = [
        {"image_id": image, "category_id": number, "bbox": coco_box(box), "score": score, "area": 0}
        for image, own in enumerate(found)
        for box, score, number in zip(*(part.tolist() for part in own), strict=True)
    ]
    with redirect_stdout(io.StringIO()):
        scoring = COCOeval(*(_indexed(own, len(truths), class_count) for own in (objects, detections)), "bbox")
        scoring.params.areaRng, scoring.params.maxDets = [[0, 1]], [100]
        scoring.evaluate()
        scoring.accumulate()
    precision = scoring.eval["precision"][..., 0, 0]  # [overlaps, recalls, classes], and -1 for a class with no object
    if not (precision := precision[..., precision[0, 0] >= 0]).size:
        raise stoker.ConfigError(NO_OBJECTS)
    return {"map": float(precision.mean()), "map50": float(precision[0].mean())}


def _indexed(annotations: list[dict[str, Any]], image_count: int, class_count: int) -> Any:
    from pycocotools.coco import COCO

    index: Any = COCO()
    index.dataset = {
        "images": [{"id": number} for number in range(image_count)],
        "categories": [{"id": number} for number in range(class_count)],
        "annotations": [{"id": number, **own} for number, own in enumerate(annotations, 1)],  # 0 means unmatched
    }
    index.createIndex()
    return index
