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
from stoker.pipeline.nesting import is_flat, mapped
from stoker.pipeline.pipeline import Step
from stoker.pipeline.sample import Sample
from stoker.pipeline.transform import Geometric


def _is_plain(tensor: torch.Tensor) -> bool:
    return fits_numpy(tensor) and not tensor.requires_grad


def _stack_of(count: int, row: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(buffers.empty((count, *row.shape), row.numpy(force=True).dtype))


class Stacks:
    """Stacks the large tensors of a batch item by item: while each is in the CPU's cache, and with no second copy."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._by_place: dict[tuple[Any, ...], list[torch.Tensor]] = {}
        self._by_rows: dict[tuple[int, ...], torch.Tensor] = {}

    def add(self, row: int, value: Any, *path: Any) -> Any:
        """`value`, with its large tensors moved into their stacks. The first row shows which there are."""
        if row and not self._by_place:
            return value
        if type(value) is dict:
            return {key: self.add(row, part, *path, key) for key, part in value.items()}
        if type(value) in (list, tuple) and not is_flat(value):
            return type(value)(self.add(row, part, *path, key) for key, part in enumerate(value))
        if type(value) is not torch.Tensor or not _is_plain(value) or value.nbytes < buffers.SMALLEST:
            return value
        place = path, value.shape, value.dtype
        if not row:
            self._by_place[place] = list(whole := _stack_of(self._count, value))
            self._by_rows[tuple(map(id, self._by_place[place]))] = whole
        return rows[row].copy_(value) if (rows := self._by_place.get(place)) else value

    def stack(self, rows: Sequence[torch.Tensor]) -> torch.Tensor:
        """Like `torch.stack`, but into the memory that a worker shares with its parent."""
        if (whole := self._by_rows.get(tuple(map(id, rows)))) is not None:
            return whole
        is_plain = len({(row.dtype, row.requires_grad) for row in rows}) == 1 and _is_plain(rows[0])
        return torch.stack(tuple(rows), out=_stack_of(len(rows), rows[0]) if is_plain else None)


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
