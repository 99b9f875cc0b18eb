"""torch's ways to collate: its own, and a user's `collate_fn` in the middle of a pipeline."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from stoker.base import buffers
from stoker.base.errors import ConfigError
from stoker.base.tensors import TensorView, fits_numpy
from stoker.media import Lazy, Picture, Spatial
from stoker.pipeline import convert
from stoker.pipeline.nesting import mapped
from stoker.pipeline.pipeline import Step
from stoker.pipeline.sample import Sample
from stoker.pipeline.transform import Geometric


def stack(rows: Sequence[torch.Tensor]) -> torch.Tensor:
    """Like `torch.stack`, but into the memory that a worker shares with its parent."""
    first = rows[0]
    if len({row.dtype for row in rows}) > 1 or not fits_numpy(first) or first.requires_grad:
        return torch.stack(tuple(rows))
    out = torch.from_numpy(buffers.empty((len(rows), *first.shape), first.numpy(force=True).dtype))
    torch.stack(tuple(rows), out=out)
    return out


def as_tensor(value: Any) -> Any:
    """Stoker's media as the model would get them, and anything else as it is."""
    if isinstance(value, Spatial):
        return value.holding(value.read()).plain()
    return value.read() if isinstance(value, Lazy) else value


def collate_with(collate_fn: Callable[[list[Any]], Any], samples: list[Sample], later: list[Step]) -> Any:
    """For later steps, the pictures are found again: each as it went in, or in the first tensor that stacks them."""
    movers = [name for name, step in later if isinstance(step, Geometric) or getattr(step, "is_v2", False)]
    if movers and len(samples[0].find(Spatial)) > len(samples[0].find(Picture)):  # type: ignore[type-abstract]
        raise ConfigError(
            f"{movers[0]} runs after collate_fn, where masks and boxes are plain tensors and cannot follow it. "
            "Write it before the batch and device steps, or leave out collate_fn."
        )
    pictures: dict[int, tuple[torch.Tensor, Picture]] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, Sample):
            values = {key: mapped(part, plain) for key, part in value.raw_items()}
            return value.form.holding(values) if value.form else values
        if isinstance(value, np.ndarray):
            return torch.from_numpy(np.array(value)) if isinstance(value, TensorView) else value.copy()
        tensor = as_tensor(value)
        if isinstance(value, Picture):
            pictures[id(tensor)] = tensor, value
        return tensor

    batch = collate_fn(list(map(plain, samples)))
    if not later:
        return batch
    unstacked = list(pictures.values())[: len(pictures) // len(samples)]

    def retyped(value: Any) -> Any:
        if id(value) in pictures:
            unstacked.clear()
            return pictures[id(value)][1].like(value)
        if unstacked and type(value) is torch.Tensor:
            row = unstacked[0][0]
            if value.dtype == row.dtype and value.shape[:-2] == (len(samples), *row.shape[:-2]):
                return unstacked.pop(0)[1].like(value)
        return value

    return convert.from_dataset(mapped(batch, retyped), borrows=False)
