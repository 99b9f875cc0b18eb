"""The original's learning rate schedule."""

from pydantic import PositiveFloat
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR


def decay_to_floor(optimizer: Optimizer, factor: PositiveFloat, floor: PositiveFloat) -> LambdaLR:
    """Multiply the rate by `factor` at each step, until it is `floor`."""
    least = min(floor / optimizer.defaults["lr"], 1.0)
    return LambdaLR(optimizer, lambda step: max(factor**step, least))
