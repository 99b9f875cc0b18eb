"""Settings that mean the same in every model."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat

Config = Mapping[str, Any] | None
"""An optimiser or a scheduler: its `_target_` and arguments."""

Share = Annotated[float, Field(ge=0, le=1)]

Dropout = Annotated[float, Field(ge=0, lt=1)]

ClassBalance = NonNegativeFloat | Literal["complement"]
"""A number P weighs each class by its frequency to the power -P, and `complement` by 1 minus its frequency."""


def class_weights(frequencies: Sequence[float], balance: ClassBalance) -> torch.Tensor:
    shares = torch.tensor(frequencies)
    return 1 - shares if balance == "complement" else shares.where(shares > 0, 1) ** -balance
