"""Batches that no model can use."""

from typing import Any

import torch

import stoker


def require_labels(present: bool) -> None:
    if not present:
        raise stoker.ConfigError("This split has no labels, so it cannot be scored. Use task=predict.")


def originals(batch: dict[str, Any]) -> list[tuple[dict[str, Any], torch.Tensor]]:
    """Each row's `original` from the step `keep_original`, and where its upper left and lower right corner now lie."""
    if "frame" not in batch or batch["frame"].isnan().any():
        raise stoker.ConfigError(
            "dataset.transforms.eval must start with keep_original, and then only resize, crop, pad or flip with "
            "Stoker's steps. Otherwise results cannot be put back on the original picture."
        )
    corner, centre = batch["frame"].cpu().split(2, 1)
    return list(zip(batch["original"], torch.cat([corner, 2 * centre - corner], 1), strict=True))
