"""Batches that no model can use."""

import torch

import stoker


def require_labels(present: bool) -> None:
    if not present:
        raise stoker.ConfigError("This split has no labels, so it cannot be scored. Use task=predict.")


def refuse_rounded(values: torch.Tensor, model: stoker.Model, name: str) -> None:
    """Lightning's `bf16-true` and `16-true` round every float in the batch, which positions and labels cannot bear."""
    if values.dtype == model.dtype and model.dtype in (torch.bfloat16, torch.float16):
        raise stoker.ConfigError(f"trainer.precision would round the {name} to 16 bits. Use bf16-mixed or 16-mixed.")
