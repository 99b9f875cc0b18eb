"""Samples and batches: mappings whose values are read when a step first asks for them.

`sample[key]` is a tensor that the step may change. `sample.raw(key)` is the value as it stands, perhaps
undecoded, for steps that can do their work without reading it.
"""

import operator
from collections.abc import Callable, Iterator, KeysView, Mapping, MutableMapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.base import activity, buffers
from stoker.base.errors import ConfigError
from stoker.media.lazy import Lazy, Spatial
from stoker.media.window import Size, Window

Kind = TypeVar("Kind")


class Sample(MutableMapping[str, Any]):
    """One sample, or in the batch and device stages one batch.

    A NumPy array put here is borrowed and is copied before anything can change it. A tensor is owned.
    Assigning a tensor to an image, video, mask or boxes keeps that type.
    """

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self._values: dict[str, Any] = dict(values._values if isinstance(values, Sample) else values or {})

    def __getitem__(self, key: str) -> Any:
        value = self._values[key] = _loaded(self.raw(key))
        return value.tensor if isinstance(value, Spatial) else value

    def __setitem__(self, key: str, value: Any) -> None:
        old = self._values.get(key)
        if isinstance(old, Column):
            old = old.rows[0]
        if isinstance(old, Spatial) and isinstance(value, (np.ndarray, torch.Tensor)):
            value = old.holding(_loaded(value))
        self._values[key] = value

    def __delitem__(self, key: str) -> None:
        del self._values[key]

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def keys(self) -> KeysView[str]:
        return self._values.keys()

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Sample({self._values!r})"

    def raw(self, key: str) -> Any:
        """The value without reading it: `Lazy`, an array, or in a batch a `Column` that is not yet stacked."""
        try:
            return self._values[key]
        except KeyError as error:
            error.add_note(f"The sample has {', '.join(self._values)}.")
            raise

    def find(self, kind: type[Kind]) -> list[tuple["Sample", str, Kind]]:
        """(holder, key, value) for each value of a type such as `Picture`, in nested lists of samples too."""
        found: list[tuple[Sample, str, Kind]] = []
        for key, value in self._values.items():
            if isinstance(value, Column) and isinstance(value.rows[0], kind):
                value = self._values[key] = value.stack()
            if isinstance(value, kind):
                found.append((self, key, value))
            elif _is_nested(value):
                found += [match for part in value for match in part.find(kind)]
        return found

    @property
    def size(self) -> Size:
        """The height and width of the picture, which its masks and boxes share."""
        sizes = {key: value.size for key, value in self._values.items() if isinstance(value, Spatial)}
        if len(set(sizes.values())) != 1:
            raise ConfigError(
                f"A geometric step needs an image or a video, with masks and boxes of its size. "
                f"The sample has {sizes or ', '.join(self._values)}."
            )
        return next(iter(sizes.values()))

    def warp(self, window: Window) -> "Sample":
        """A new sample with each image, video, mask and set of boxes seen through `window`.

        No pixel is touched. A `flipped` entry, where there is one, follows the mirroring.
        """
        warped = Sample()
        warped._values = {k: v.warp(window) if isinstance(v, Spatial) else v for k, v in self._values.items()}
        if "flipped" in warped._values and window.mirrors:
            warped["flipped"] = not warped["flipped"]
        return warped

    def load(self) -> "Sample":
        """Read every value that is still unread."""
        for key, value in self._values.items():
            if type(value) is not torch.Tensor:
                self._values[key] = [part.load() for part in value] if _is_nested(value) else _loaded(value)
        return self

    def map_tensors(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Sample":
        """Read every value, and return a new sample with `change` applied to each tensor. Types are kept."""

        def changed(value: Any) -> Any:
            if _is_nested(value):
                return [part.map_tensors(change) for part in value]
            if isinstance(value, Spatial) and value.tensor is not None:
                return value.holding(change(value.tensor))
            return change(value) if isinstance(value, torch.Tensor) else value

        return Sample({key: changed(_loaded(value)) for key, value in self._values.items()})

    def to_dict(self, plain: Callable[[Spatial], Any] = operator.attrgetter("tensor")) -> dict[str, Any]:
        """Plain dicts, lists and tensors. `plain` gives the tensor of an image, a video, a mask or boxes."""
        values = dict(self._values)
        for key, value in values.items():
            if type(value) is not torch.Tensor:
                value = _loaded(value)
                if isinstance(value, Spatial):
                    value = plain(value)
                values[key] = [part.to_dict(plain) for part in value] if _is_nested(value) else value
        return values


class Column:
    """One key of a batch, as its rows. They are stacked on first use, unless a step pads them first."""

    def __init__(self, key: str, rows: Sequence[Lazy | NDArray[Any]], indices: Sequence[int]) -> None:
        self.key = key
        self.rows = rows
        self.indices = indices

    def stack(self) -> torch.Tensor | Spatial:
        if len(shapes := {row.shape for row in self.rows}) > 1:
            first, second = sorted(shapes)[:2]
            raise ConfigError(
                f"Cannot stack {self.key!r}: one sample has shape {first} and another {second}. "
                "Add a step that resizes, crops or pads them, or use loader.batch_size=1."
            )
        return self.pad()

    def pad(self, length: int | None = None, fill: float = 0, left: bool = False) -> torch.Tensor | Spatial:
        """Stack the rows, padded at the end of each axis to the largest. Each is read straight into place.

        The first axis can be given a `length`, and can be padded on the `left`.
        """
        first, shapes = self.rows[0], [row.shape for row in self.rows]
        if len(shapes) == 1 and length is None and isinstance(first, np.ndarray):
            return torch.from_numpy(np.array(self.rows, first.dtype.newbyteorder("=")))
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
                now.begin("collate" if isinstance(row, Spatial) else "read", index)
                row.write(place)
            else:
                place[...] = row
        now.begin(*outer)
        stacked = torch.from_numpy(out)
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


def _is_nested(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], Sample)


def _loaded(value: Any) -> Any:
    if type(value) is torch.Tensor:
        return value
    if isinstance(value, Column):
        return value.stack()
    if isinstance(value, Spatial):
        return value if value.tensor is not None else value.holding(value.read())
    if isinstance(value, Lazy):
        with activity.within("read"):
            return value.read()
    if isinstance(value, np.ndarray):
        copy = buffers.empty(value.shape, value.dtype.newbyteorder("="))
        copy[...] = value
        return torch.from_numpy(copy)
    return value
