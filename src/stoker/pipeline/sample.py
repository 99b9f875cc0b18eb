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
from stoker.media import Edit, Lazy, Picture, Projection, Size, Spatial, Window
from stoker.pipeline.column import NUMERIC, Column, PerRow
from stoker.pipeline.nesting import ATOMS, LISTS, Form, can_move, fields_of, is_flat, mapped, refilled

Kind = TypeVar("Kind")

_WRAP_IT = "A plain tensor or array is never taken for a picture: wrap it in stoker.Image or tv_tensors.Image."


class Sample(MutableMapping[str, Any]):
    """What a step gets: a dict of one sample's values, or in the batch and device stages of one batch's.

    `sample[key]` reads or decodes the value, and gives a tensor that the step may change in place. A NumPy array that
    is put here is never changed, since it is copied first. Assigning a tensor to an image, a video, a mask or boxes
    keeps that type.

    Args:
        values: The keys and their values.
    """

    form: Form | None = None
    """The tuple, dict or other container that a torch `Dataset` gave it in, to be given back so. Otherwise None."""

    _LOADED: tuple[type, ...] = (torch.Tensor,)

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
        """A value as it stands, without decoding it: an `Image` or the like, an array, or in a batch a `Column`.

        Args:
            key: Its key.
        """
        try:
            return self._values[key]
        except KeyError as error:
            error.add_note(f"The sample has {', '.join(map(str, self))}.")
            raise

    @property
    def takes_new_keys(self) -> bool:
        """Whether a step may add a key. A torch `Dataset`'s tuple has no place for one."""
        return self.form is None or isinstance(self.form.blank, Mapping)

    def raw_items(self) -> Iterable[tuple[Any, Any]]:
        return self._values.items()

    @staticmethod
    def formed(values: dict[Any, Any], form: Form | None) -> "Sample":
        """Make a sample without copying its dict.

        Args:
            values: The dict, which now belongs to the sample.
            form: Its `form`.
        """
        sample = Sample()
        sample._values, sample.form = values, form
        return sample

    def with_values(self, values: dict[Any, Any]) -> "Sample":
        return Sample.formed(values, self.form)

    def find(self, kind: type[Kind]) -> list[tuple["Sample", str, Kind]]:
        """Each value of a type, however deeply it is nested, as (holder, key, value). `holder[key]` reads or sets it.

        Args:
            kind: Such as `Picture`, `Mask` or `Boxes`.
        """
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
        """Each image and video, as `find(Picture)` gives them. A torch `Dataset`'s sample must have one."""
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

    def warp(self, window: Window | Projection) -> "Sample":
        """A new sample in which each image, video, mask and set of boxes is cropped, resized, flipped or rotated.

        Nothing is decoded yet. A `flipped` entry, where a `Source` gave one, follows the mirroring.

        Args:
            window: What to do to them.
        """
        warped = self.with_values({key: _warped(value, window) for key, value in self._values.items()})
        if "flipped" in warped._values and isinstance(window, Window) and window.mirrors and not self.form:
            warped["flipped"] = not warped["flipped"]
        return warped

    def edit(self, edit: Edit) -> "Sample":
        """Change the colours of each image and video once it is decoded, and return this sample.

        Args:
            edit: Such as `Edit.brightness(1.2)`.
        """
        for holder, key, picture in self.pictures():
            holder[key] = picture.edit(edit)
        return self

    def apply(self, change: Edit | Window | Projection | None) -> "Sample":
        """The sample after a change of colour (`edit`) or of geometry (`warp`).

        Args:
            change: Either kind. None leaves the sample as it is.
        """
        return self if change is None else self.edit(change) if isinstance(change, Edit) else self.warp(change)

    def load(self) -> "Sample":
        """Read every value that is still unread."""
        for key, value in self.raw_items():
            if not isinstance(value, self._LOADED):
                value = self._values[key] = _loaded(value)
                if type(value) is Sample:
                    value.load()
                elif _is_nested(value):
                    _Items(value).load()
        return self

    def map_tensors(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Sample":
        """Read every value, and return a new sample with a function applied to each tensor. Types are kept.

        Args:
            change: Takes a tensor and returns one.
        """
        return cast(Sample, map_tensors(self.load(), change))

    def to_dict(self, plain: Callable[[Spatial], Any] = operator.attrgetter("tensor")) -> dict[str, Any]:
        """Read every value, and return the sample as plain dicts, lists and tensors.

        Args:
            plain: Gives the tensor of an image, a video, a mask or boxes.
        """
        return {key: _plain(value, plain) for key, value in Sample(self).load().raw_items()}

    def unpacked(self) -> Any:
        """The sample as the model gets it: tensors in a plain dict, or in the container that its `Dataset` gave."""
        return _plain(self, operator.methodcaller("plain"))


class _Items(Sample):
    """A list, seen as a sample whose keys are its positions."""

    _LOADED = (torch.Tensor, np.ndarray)  # arrays in a list stay arrays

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


def map_tensors(batch: Any, change: Callable[[torch.Tensor], torch.Tensor], to: torch.device | None = None) -> Any:
    """Any nesting of values in new containers, with `change` applied to each tensor. What is unread stays so.

    An object with a `to` method of its own, such as a `PackedSequence`, is moved `to` that device if one is given.
    """

    def changed(value: Any) -> Any:
        if isinstance(value, Sample):
            return value.with_values({key: mapped(part, changed) for key, part in value.raw_items()})
        if isinstance(value, Spatial) and value.tensor is not None:
            return value.holding(change(value.tensor))
        if isinstance(value, torch.Tensor):
            return change(value)
        if can_move(value):
            return value.to(to) if to else value
        return refilled(value, mapped(fields, changed)) if (fields := fields_of(value)) else value

    return mapped(batch, changed)


def _is_nested(value: Any) -> bool:
    return type(value) in LISTS and not is_flat(value)


def _warped(value: Any, window: Window | Projection) -> Any:
    if isinstance(value, Spatial) or type(value) is Sample:
        return value.warp(window)
    return type(value)(_warped(part, window) for part in value) if _is_nested(value) else value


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
