"""Predictions in the formats that VOC's devkit and COCO's tools read."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import stoker

from .metrics import Detections

log = logging.getLogger(__name__)


def write_voc(
    rows: stoker.Rows, source: stoker.Source, classes: Sequence[str], uses_outside_data: bool, folder: Path
) -> Path:
    """The devkit's two files for each class. Its boxes count whole pixels from 1."""
    results, subset = folder / "results", _file_safe(getattr(source, "subset", "val"))
    results.mkdir(exist_ok=True)
    ids = _without_spaces([source.name(index) for index in rows["index"].tolist()])
    classification, detection = ("comp2", "comp4") if uses_outside_data else ("comp1", "comp3")
    for number, name in enumerate(map(_file_safe, classes)):
        with (results / f"{classification}_cls_{subset}_{name}.txt").open("w", encoding="utf-8") as file:
            for image, score in zip(ids, rows["image_scores"][:, number].tolist(), strict=True):
                file.write(f"{image} {score:.9g}\n")
        with (results / f"{detection}_det_{subset}_{name}.txt").open("w", encoding="utf-8") as file:
            for image, *found in zip(ids, rows["boxes"], rows["scores"], rows["classes"], strict=True):
                boxes, scores = (part[found[2] == number].tolist() for part in found[:2])
                for (x1, y1, x2, y2), score in zip(boxes, scores, strict=True):
                    file.write(f"{image} {score:.9g} {x1 + 1:g} {y1 + 1:g} {x2:g} {y2:g}\n")
    return results


def write_coco(rows: stoker.Rows, source: stoker.Source, info: stoker.Info, limit: int, folder: Path) -> Path:
    """A list of each image's best `limit` detections, one on each line."""
    path = folder / "predictions.json"
    with stoker.replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.write("[\n" + ",\n".join(map(json.dumps, _coco_results(rows, source, info, limit))) + "\n]\n")
    return path


def coco_box(corners: Sequence[float], digits: int = 2) -> list[float]:
    """x, y, width and height."""
    x1, y1, x2, y2 = corners
    return [round(side, digits) for side in (x1, y1, x2 - x1, y2 - y1)]


def coco_ids(source: stoker.Source) -> Any:
    """The ids of the COCO file that the source, or what it was held out of, comes from."""
    return getattr(getattr(source, "whole", source), "coco_ids", None)


def _coco_results(rows: stoker.Rows, source: stoker.Source, info: stoker.Info, limit: int) -> Iterator[dict[str, Any]]:
    """With the ids of the source's file. New images go by their names, and have the category ids of training."""
    ids, places = coco_ids(source), getattr(source, "indices", range(len(source)))
    categories = info.get("category_ids")
    if ids and ids.categories:
        categories = [ids.categories.get(stoker.FileFinder.fold(name)) for name in info.classes]
    categories = categories or range(1, len(info.classes) + 1)
    indices, each = rows["index"].tolist(), map(Detections, rows["boxes"], rows["scores"], rows["classes"])
    names = [source.name(index) for index in indices]
    images = [json.loads(ids.images[places[index]]) for index in indices] if ids else _as_ids(names)
    for index, name, image, found in zip(indices, names, images, each, strict=True):
        named = {} if ids else {"file_name": "/".join(Path(source.file(index) or name).parts[-1 - name.count("/") :])}
        for box, score, number in zip(*(part.tolist() for part in found.best(limit)), strict=True):
            if categories[number] is not None:
                result = {"image_id": image, "category_id": categories[number], "category": info.classes[number]}
                yield {**result, "bbox": coco_box(box), "score": float(f"{score:.9g}"), **named}


def _as_ids(names: Sequence[str]) -> Sequence[int | str]:
    """A name of digits becomes a number, unless two would then be equal, as 7 and 007."""
    ids = [int(name) if name.isdecimal() else name for name in names]
    return ids if len(set(ids)) == len(set(names)) else names


def _without_spaces(ids: list[str]) -> list[str]:
    """The devkit splits rows at white space, so that is written as in a URL. So then is %, to keep ids distinct."""
    unfit = re.compile(r"[\s\udc80-\udcff]")  # the second are bytes of a name that is not UTF-8
    if not (spaced := next(filter(unfit.search, ids), None)):
        return ids
    escaped = re.compile(f"%|{unfit.pattern}")
    written = [escaped.sub(lambda match: quote(match[0], errors="surrogateescape"), name) for name in ids]
    log.info("A result's id cannot hold white space, so %r is written as %s.", spaced, written[ids.index(spaced)])
    return written


def _file_safe(name: str) -> str:
    return re.sub(r"[/\\%\0]", lambda match: f"%{ord(match[0]):02X}", name)
