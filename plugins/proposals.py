"""Choosing among an image's box proposals, and padding them.

`rois` and every key that starts with `roi_` have one row for each proposal, and these steps keep them aligned.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import NonNegativeFloat, PositiveInt

import stoker

from ._steps import BatchStep, require, unstacked


def _row_keys(sample: stoker.Sample) -> list[str]:
    require(sample, "rois")
    return [key for key in sample if key == "rois" or key.startswith("roi_")]


def _array(value: Any) -> NDArray[Any]:
    """The value's numbers, to be read only."""
    return value.corners if isinstance(value, stoker.Boxes) else np.asarray(value)


def _like(old: Any, new: NDArray[Any]) -> Any:
    return stoker.Boxes(new, old.size) if isinstance(old, stoker.Boxes) else new


def _count(values: dict[str, Any]) -> int:
    counts = {key: value.shape[0] for key, value in values.items()}
    if len(set(counts.values())) > 1:
        raise stoker.ConfigError(
            f"The proposals' rows no longer match: {counts}. A step that drops or adds rows of `rois` must do "
            "the same to each `roi_` key."
        )
    return int(counts["rois"])


def _per_proposal(sample: stoker.Sample) -> tuple[dict[str, Any], int]:
    values = {key: sample.raw(key) for key in _row_keys(sample)}
    return values, _count(values)


def _select(sample: stoker.Sample, values: dict[str, Any], rows: NDArray[np.intp]) -> stoker.Sample:
    for key, value in values.items():
        sample[key] = _like(value, _array(value).take(rows, 0))
    return sample


@stoker.register("min_box_size")
@dataclass
class MinBoxSize(stoker.Transform):
    """Drop proposals that are narrower or lower than `size` pixels, at this point of the pipeline.

    Args:
        size: The least width and height of a proposal that stays.
    """

    size: NonNegativeFloat = 21
    draws = False

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        values, _ = _per_proposal(sample)
        x1, y1, x2, y2 = _array(values["rois"]).T
        large = np.minimum(x2 - x1, y2 - y1) >= self.size
        return sample if large.all() else _select(sample, values, np.flatnonzero(large))


@stoker.register("top_proposals")
@dataclass
class TopProposals(stoker.Transform):
    """Keep the `count` proposals with the highest scores, in their order. Proposals without scores all stay.

    Args:
        count: The most proposals to keep.
    """

    count: PositiveInt = 2048
    draws = False

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        values, count = _per_proposal(sample)
        if count <= self.count or not (scores := _array(values.get("roi_scores", 0))).any():
            return sample
        return _select(sample, values, np.sort(np.argsort(-scores, kind="stable")[: self.count]))


@stoker.register("cap_proposals")
@dataclass
class CapProposals(stoker.Transform):
    """Keep the first `count` proposals, after shuffling them if asked.

    Args:
        count: The most proposals to keep.
        shuffle: Put them in a random order first.
    """

    count: PositiveInt = 8192
    shuffle: bool = False
    per_row = True

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        values, count = _per_proposal(sample)
        if self.shuffle:
            return _select(sample, values, rng.permutation(count)[: self.count])
        return sample if count <= self.count else _select(sample, values, np.arange(self.count))


@stoker.register("whole_image_box")
class WholeImageBox(BatchStep):
    """Add the whole image as box 0, with score 0. As a batch step, it follows whatever crops or shuffles."""

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        for key in _row_keys(sample):
            column, rows = unstacked(sample, key), []
            for number, row in enumerate(column.rows):
                longer = np.zeros((row.shape[0] + 1, *row.shape[1:]), (values := _array(row)).dtype)
                longer[1:] = values
                if key in ("rois", "roi_originals"):
                    height, width = row.size if isinstance(row, stoker.Boxes) else sample["size"][number].tolist()
                    longer[0] = 0, 0, width, height
                rows.append(_like(row, longer))
            sample[key] = stoker.Column(key, rows, column.indices)
        return sample


@stoker.register("pad_boxes")
class PadBoxes(BatchStep):
    """Pad proposals and objects to one count in a batch, add `roi_mask`, and give `rois` in the original's pixels."""

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        columns = {key: unstacked(sample, key) for key in _row_keys(sample)}
        by_image = zip(*(column.rows for column in columns.values()), strict=True)
        counts = np.array([_count(dict(zip(columns, rows, strict=True))) for rows in by_image])
        if "roi_originals" in columns:
            # Deleted, so that the originals are plain numbers, which no later geometric step moves.
            del sample["rois"], sample["roi_originals"]
            columns["rois"] = columns.pop("roi_originals")
        columns |= {key: unstacked(sample, key) for key in sample if key.startswith("gt_")}
        for key, column in columns.items():
            sample[key] = column.pad(fill=-1 if key == "gt_labels" else 0)
        sample["roi_mask"] = torch.from_numpy(np.arange(counts.max()) < counts[:, None])
        return sample
