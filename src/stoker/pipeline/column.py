"""The rows of one key of a batch, and how they are stacked."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.base import activity, buffers
from stoker.base.errors import ConfigError
from stoker.media import Lazy, Raster, Spatial

NUMERIC = "biufc"
"""The kinds of NumPy type that a tensor can hold."""


class PerRow(list[Any]):
    """One value for each row of a batch, where they cannot be stacked."""


class Column:
    """One key's values in all samples of a batch, before they are stacked into a tensor.

    A batch step gets one from `batch.raw(key)`, and can `pad` it where the samples differ in shape.

    Args:
        key: The key, for messages.
        rows: Each sample's array, or its value that is not yet read, such as an `Image`.
        indices: Each sample's position in its split, for messages.
    """

    may_vary = False
    """Whether rows of different lengths, as boxes and their labels have, become a list."""

    cast: torch.dtype | None = None
    """The type to give the tensor, where NumPy lacks it, such as bfloat16."""

    def __init__(self, key: str, rows: Sequence[Lazy | NDArray[Any]], indices: Sequence[int]) -> None:
        self.key = key
        self.rows = rows
        self.indices = indices

    def stack(self) -> Any:
        """Stack rows of one shape into a tensor. Images, videos, masks and boxes keep their type around it."""
        if len(shapes := {row.shape for row in self.rows}) > 1:
            if self.may_vary:
                return PerRow(map(self._alone, self.rows))
            first, second = sorted(shapes)[:2]
            raise ConfigError(
                f"Cannot stack {self.key!r}: one sample has shape {first} and another {second}. "
                "Add a step that resizes, crops or pads them, or use loader.batch_size=1."
            )
        return self.pad()

    def _alone(self, row: Lazy | NDArray[Any]) -> torch.Tensor | Spatial:
        if isinstance(row, Spatial):
            return row.holding(row.read())
        return self._typed(row.read().numpy() if isinstance(row, Lazy) else row.astype(row.dtype.newbyteorder("=")))

    def _typed(self, values: NDArray[Any]) -> torch.Tensor:
        return torch.from_numpy(values).to(self.cast) if self.cast else torch.from_numpy(values)

    def pad(self, length: int | None = None, fill: float = 0, left: bool = False) -> torch.Tensor | Spatial:
        """Stack the rows, padded at the end of each axis to the largest. Each is read straight into place.

        Args:
            length: What to pad the first axis to, in place of the longest.
            fill: The value of the padding.
            left: Pad the first axis at its start.
        """
        first, shapes = self.rows[0], [row.shape for row in self.rows]
        if len(shapes) == 1 and length is None and isinstance(first, np.ndarray):
            return self._typed(np.array(self.rows, first.dtype.newbyteorder("=")))
        shape = [max(extents) for extents in zip(*shapes, strict=True)]
        if length is not None:
            shape[0] = length
        dtypes = {row.dtype for row in self.rows}
        out = buffers.empty((len(shapes), *shape), np.result_type(*dtypes))
        now = activity.current()
        outer = now.step, now.index
        for slot, row, extents, index in zip(out, self.rows, shapes, self.indices, strict=True):
            place = slot if extents == slot.shape else _pad_around(slot, extents, fill, left)
            if isinstance(row, Lazy):
                now.begin(
                    "render" if isinstance(row, Raster) else "collate" if isinstance(row, Spatial) else "read", index
                )
                row.write(place)
            else:
                place[...] = row
        now.begin(*outer)
        stacked = self._typed(out)
        return first.holding(stacked) if isinstance(first, Spatial) else stacked


def _pad_around(slot: NDArray[Any], extents: tuple[int, ...], fill: float, left: bool) -> NDArray[Any]:
    """Fill the part of `slot` that a row of `extents` leaves over, and return the rest."""
    for axis, extent in enumerate(extents):
        if spare := slot.shape[axis] - extent:
            before = (slice(None),) * axis
            padding, kept = slice(extent, None), slice(extent)
            if left and axis == 0:
                padding, kept = slice(spare), slice(spare, None)
            if fill == 0 and axis == 0:
                slot[padding].view(np.uint8).fill(0)  # bytes go through memset, at twice the speed
            else:
                slot[(*before, padding)] = fill
            slot = slot[(*before, kept)]
    return slot
