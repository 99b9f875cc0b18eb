"""Noticing that a loss or a weight is no longer finite, before any checkpoint has it."""

import itertools
from typing import Any

import pytorch_lightning as pl
import torch
from torch.nn.parameter import is_lazy

from stoker.base import ranks
from stoker.base.errors import StokerError

_MOST_SKIPPED_IN_A_ROW = 100  # by then the loss scale has been halved to nothing
_NEVER = torch.iinfo(torch.int32).max
_FLOATS = torch.float32, torch.float16, torch.bfloat16, torch.float64


class NanGuard:
    """Notes the first step with a NaN or an infinity. Only `check` makes the host wait for the device."""

    def __init__(self) -> None:
        self._exempt: set[str] = set()
        self._first_bad = torch.full((2,), _NEVER)
        self._bad_losses = torch.zeros((), dtype=torch.int64)

    def begin(self, model: pl.LightningModule) -> None:
        # Masks and placeholders start out so. Any other such weight shows in the loss.
        self._exempt = {name for name, tensor in _weights(model).items() if not tensor.norm().isfinite()}
        self._first_bad, self._bad_losses = self._first_bad.to(model.device), self._bad_losses.to(model.device)

    def note(self, trainer: pl.Trainer, outputs: Any, step: int) -> None:
        """`outputs` are the training step's, if one was just taken."""
        model = trainer.lightning_module
        if isinstance(outputs, dict) and "loss" in outputs:
            self._bad_losses = (self._bad_losses + 1) * ~outputs["loss"].isfinite().all()
        # A gradient scaler skips a step that overflowed.
        tolerated = _MOST_SKIPPED_IN_A_ROW if getattr(trainer.precision_plugin, "scaler", None) else 0
        weights = [tensor for name, tensor in _weights(model).items() if name not in self._exempt]
        has_bad_weights = ~torch.nn.utils.get_total_norm(weights).isfinite().to(model.device)
        is_bad = torch.stack([self._bad_losses > tolerated, has_bad_weights])
        self._first_bad = torch.where(is_bad, self._first_bad.clamp(max=step), self._first_bad)

    def check(self) -> None:
        """All ranks must call it."""
        own = self._first_bad.tolist()
        if ranks.any_of(min(own) < _NEVER)[0]:
            loss, weights = map(min, zip(*ranks.gather(own), strict=True))
            raise StokerError(
                f"The {'loss' if loss <= weights else 'weights'} became NaN or infinite at step {min(loss, weights)}. "
                "No checkpoint has that step or a later one.\n"
                "Look for such values in the data with task=check, lower model.optimizer.lr, "
                "or set trainer.gradient_clip_val."
            )


def _weights(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Those that training can change, in a form of which torch can take the norm."""
    trained = ((name, parameter) for name, parameter in model.named_parameters() if parameter.requires_grad)
    return {
        name: tensor.detach().float() if tensor.dtype == torch.float16 else tensor.detach()
        for name, tensor in itertools.chain(trained, model.named_buffers())
        if tensor.dtype in _FLOATS and tensor.layout == torch.strided and not is_lazy(tensor)
    }
