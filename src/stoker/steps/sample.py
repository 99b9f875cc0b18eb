"""Samples and batches: mappings whose values are read when a step first asks for them.

`sample[key]` is a tensor that the step may change. `sample.raw(key)` is the value as it stands, perhaps
undecoded, for steps that can do their work without reading it. Media may be nested in lists and in other samples.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping, MutableMapping
from typing import Any, TypeVar, cast

import numpy as np
import torch

from stoker.base import activity, buffers
from stoker.base.errors import ConfigError
from stoker.media.lazy import Lazy, Spatial
from stoker.media.raster import Picture
from stoker.media.window import Size, Window
from stoker.steps.column import NUMERIC, Column, PerRow
from stoker.steps.nesting import ATOMS, LISTS, Form, can_move, fields_of, is_flat, mapped, refilled

Kind = TypeVar("Kind")

_WRAP_IT = "A plain tensor or array is never taken for a picture: wrap it in stoker.Image or tv_tensors.Image."


class Sample(MutableMapping[str, Any]):
    """One sample, or in the batch and device stages one batch.

    A NumPy array put here is borrowed and is copied before anything can change it. A tensor is owned.
    Assigning a tensor to an image, video, mask or boxes keeps that type.
    """

    form: Form | None = None
    """Set where a torch `Dataset` gave the sample."""

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self._values: dict[Any, Any] = dict(values._values if isinstance(values, Sample) else values or {})
        if isinstance(values, Sample):
            self.form = values.form

    def __getitem__(self, key: str) -> Any:
        value = self._values[key] = _loaded(self.raw(key))
        if type(value) is PerRow:
            return PerRow(row.tensor if isinstance(row, Spatial) else row for row in value)
        return value.tensor if isinstance(value, Spatial) else value

    def __setitem__(self, key: str, value: Any) -> None:
        old = self._values[key] if key in self else None
        if type(old) is PerRow and isinstance(value, list) and len(value) == len(old):
            rows = _Items(PerRow(old))
            rows.update(enumerate(value))  # type: ignore[arg-type]
            value = rows._values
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
            error.add_note(f"The sample has {', '.join(map(str, self))}.")
            raise

    def raw_items(self) -> Iterable[tuple[Any, Any]]:
        return self._values.items()

    @staticmethod
    def formed(values: dict[Any, Any], form: Form | None) -> "Sample":
        """A sample that takes `values` over."""
        sample = Sample()
        sample._values, sample.form = values, form
        return sample

    def with_values(self, values: dict[Any, Any]) -> "Sample":
        return Sample.formed(values, self.form)

    def find(self, kind: type[Kind]) -> list[tuple["Sample", str, Kind]]:
        """(holder, key, value) for each value of a type such as `Picture`, however deeply it is nested."""
        found: list[tuple[Sample, str, Kind]] = []
        for key, value in self.raw_items():
            if type(value) in ATOMS:
                continue
            if isinstance(value, Column) and isinstance(value.rows[0], kind):
                value = self._values[key] = value.stack()
            if isinstance(value, kind):
                found.append((self, key, value))
            elif type(value) is Sample:
                found += value.find(kind)
            elif _is_nested(value):
                found += _Items(value).find(kind)
        return found

    def pictures(self) -> list[tuple["Sample", str, Picture]]:
        """`find(Picture)`, for a step that would be pointless without one. A torch `Dataset` must give one."""
        if not (found := self.find(Picture)) and self.form:
            raise ConfigError(f"This step needs an image or a video, and the sample has none. {_WRAP_IT}")
        return found

    @property
    def size(self) -> Size:
        """The height and width of the picture, which its masks and boxes share."""
        found = self.find(Spatial)  # type: ignore[type-abstract]
        sizes = {value.size for _, _, value in found}
        if len(sizes) != 1 or (not isinstance(found[0][2], Picture) and self._has_only_a_plain_picture(*sizes)):
            has = {key: value.size for _, key, value in found} or ", ".join(map(str, self))
            raise ConfigError(
                f"A geometric step needs an image or a video, with masks and boxes of its size. The sample has {has}. "
                + _WRAP_IT
            )
        return sizes.pop()

    def _has_only_a_plain_picture(self, size: Size) -> bool:
        """Its masks and boxes would move without it."""
        shapes = (value.shape for _, value in self.raw_items() if isinstance(value, np.ndarray | torch.Tensor))
        has_plain = any(len(shape) > 2 and size in (shape[-2:], shape[-3:-1]) for shape in shapes)
        return bool(has_plain or self.form) and not self.find(Picture)

    def warp(self, window: Window) -> "Sample":
        """A new sample with each image, video, mask and set of boxes seen through `window`.

        No pixel is touched. A `flipped` entry, where a `Source` gave one, follows the mirroring.
        """
        warped = self.with_values({key: _warped(value, window) for key, value in self._values.items()})
        if "flipped" in warped._values and window.mirrors and not self.form:
            warped["flipped"] = not warped["flipped"]
        return warped

    def load(self) -> "Sample":
        """Read every value that is still unread."""
        for key, value in self.raw_items():
            if type(value) is not torch.Tensor:
                value = self._values[key] = _loaded(value)
                if type(value) is Sample:
                    value.load()
                elif _is_nested(value):
                    _load_items(value)
        return self

    def map_tensors(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Sample":
        """Read every value, and return a new sample with `change` applied to each tensor. Types are kept."""
        return self.with_values({key: map_tensors(value, change) for key, value in self.load().raw_items()})

    def to_dict(self, plain: Callable[[Spatial], Any] = operator.attrgetter("tensor")) -> dict[str, Any]:
        """Plain dicts, lists and tensors. `plain` gives the tensor of an image, a video, a mask or boxes."""
        return {key: _plain(value, plain) for key, value in Sample(self).load().raw_items()}

    def unpacked(self) -> Any:
        """As the model gets it: read, in plain containers, and in the form that it came in."""
        return _plain(self, operator.methodcaller("plain"))


class _Items(Sample):
    """A list as the holder of what `find` found in it."""

    def __init__(self, items: list[Any]) -> None:
        self._values = cast(dict[Any, Any], items)

    def keys(self) -> KeysView[str]:
        return cast(KeysView[str], range(len(self)))

    def __contains__(self, key: object) -> bool:
        return key in self.keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def raw_items(self) -> Iterable[tuple[Any, Any]]:
        return enumerate(self._values)


def map_tensors(batch: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Any nesting of values that have been read, with `change` applied to each tensor."""

    def changed(value: Any) -> Any:
        if isinstance(value, Sample):
            return value.map_tensors(change)
        if isinstance(value, Spatial) and value.tensor is not None:
            return value.holding(change(value.tensor))
        if isinstance(value, torch.Tensor):
            return change(value)
        fields = None if can_move(value) else fields_of(value)
        return refilled(value, mapped(fields, changed)) if fields else value

    return mapped(batch, changed)


def _is_nested(value: Any) -> bool:
    return type(value) in LISTS and not is_flat(value)


def _warped(value: Any, window: Window) -> Any:
    if isinstance(value, Spatial) or type(value) is Sample:
        return value.warp(window)
    return type(value)(_warped(part, window) for part in value) if _is_nested(value) else value


def _load_items(items: list[Any]) -> None:
    """Arrays in a list stay arrays."""
    for position, value in enumerate(items):
        if isinstance(value, Lazy | Column):
            value = items[position] = _loaded(value)
        if type(value) is Sample:
            value.load()
        elif _is_nested(value):
            _load_items(value)


def _plain(value: Any, plain: Callable[[Spatial], Any]) -> Any:
    if type(value) is torch.Tensor:
        return value
    if isinstance(value, Spatial):
        return plain(value)
    if isinstance(value, Sample):
        values = value.to_dict(plain)
        return value.form.holding(values) if value.form else values
    return [_plain(part, plain) for part in value] if type(value) is PerRow or _is_nested(value) else value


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
        if value.dtype.kind not in NUMERIC:
            return value.copy()
        copy = buffers.empty(value.shape, value.dtype.newbyteorder("="))
        copy[...] = value
        return torch.from_numpy(copy)
    return value
