"""Learning-rate schedules that take more than one of torch's."""

from pydantic import NonNegativeFloat, PositiveInt
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, LRScheduler, SequentialLR


def warmup_cosine(
    optimizer: Optimizer, epochs: PositiveInt, steps_per_epoch: PositiveInt = 1, warmup: NonNegativeFloat = 0.1
) -> LRScheduler:
    """A learning rate that rises linearly, then falls to 0 along half a cosine.

    Args:
        optimizer: The optimiser, which Stoker passes.
        epochs: The run's length.
        steps_per_epoch: How often the scheduler steps in an epoch. In a config, `auto` counts the optimiser's steps.
        warmup: The share of the run in which the rate rises.
    """
    if warmup >= 1:
        raise ValueError(f"warmup is a share of the run, below 1; got {warmup}")
    steps = epochs * steps_per_epoch
    rising = int(warmup * steps)
    if not rising:
        return CosineAnnealingLR(optimizer, steps)
    phases = [LinearLR(optimizer, 1 / (rising + 1), total_iters=rising), CosineAnnealingLR(optimizer, steps - rising)]
    return SequentialLR(optimizer, phases, [rising])
