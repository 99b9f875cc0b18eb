"""Walking the dicts, lists, tuples and dataclasses that users' samples and batches are made of."""

import copy
import dataclasses
from collections import UserDict, UserList, deque
from collections.abc import Callable, Iterable, Mapping, MutableMapping, MutableSequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from stoker.base.errors import ConfigError
from stoker.media import Lazy
from stoker.pipeline.column import PerRow

ATOMS = frozenset({int, float, bool, str, bytes, type(None), *np.sctypeDict.values()})
LISTS = (list, PerRow)


class Form(NamedTuple):
    """The container that a torch `Dataset`'s sample came in, and leaves in."""

    blank: Any
    """One like it, without the contents. None for a lone value."""
    keys: tuple[str, ...] = ()
    """What steps call the entries, unless it is a mapping."""
    hidden: tuple[str, ...] = ()
    """Keys that were added to a mapping for the steps alone."""

    @classmethod
    def of(cls, container: Any, keys: Iterable[str] = (), hidden: tuple[str, ...] = ()) -> "Form":
        if type(container) in (dict, list, tuple):
            return cls(type(container)(), tuple(keys), hidden)
        if not isinstance(container, Mapping):
            keys = tuple(keys)
            return cls(refilled(container, dict.fromkeys(keys)), keys)
        if isinstance(container, dict | UserDict):
            with suppress(TypeError):  # it is frozen
                (blank := copy.copy(container)).clear()
                return cls(blank, hidden=hidden)
        return cls({}, hidden=hidden)

    def holding(self, values: dict[Any, Any]) -> Any:
        if isinstance(self.blank, Mapping):
            return refilled(self.blank, {key: value for key, value in values.items() if key not in self.hidden})
        if added := values.keys() - {*self.keys, "index"}:
            raise ConfigError(
                f"A step added the key {min(added)!r}, and the data set's samples have no place for it. "
                "Let the data set return a dict."
            )
        if self.blank is None:
            return values[self.keys[0]]
        return refilled(self.blank, {key: values[key] for key in self.keys if key in values})


def is_flat(values: Iterable[Any]) -> bool:
    """Whether these are only numbers and text."""
    return ATOMS.issuperset(map(type, values))


def is_sequence(value: Any) -> bool:
    return isinstance(value, (list, tuple, range, deque, UserList))


def fields_of(value: Any) -> dict[str, Any] | None:
    """The entries of a named tuple or a dataclass."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if hasattr(type(value), "__dataclass_fields__") and not isinstance(value, Lazy | Mapping):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def can_move(value: Any) -> bool:
    return hasattr(type(value), "to")  # a dict whose keys are attributes would answer for itself


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` in new containers, with `change` applied to all that is not a number or text.

    What has a `to` of its own, as a `PackedSequence` has, is left in one piece.
    """
    if type(value) in ATOMS:
        return value
    if can_move(value):
        return change(value)
    if is_sequence(value):
        if is_flat(value):
            return copy.copy(value)
        return refilled(value, {position: mapped(part, change) for position, part in enumerate(value)})
    if isinstance(value, dict | UserDict):
        return refilled(value, {key: mapped(part, change) for key, part in value.items()})
    return change(value)


def refilled(container: Any, contents: dict[Any, Any]) -> Any:
    """A copy with other contents. Constructors are avoided where they can be, since a subclass has its own."""
    if type(container) is dict:
        return contents
    if type(container) in (list, tuple):
        return type(container)(contents.values())
    if isinstance(container, tuple | range):
        kind: Any = type(container)
        with suppress(TypeError):  # `torch.Size` takes only numbers
            return kind(*contents.values()) if hasattr(kind, "_fields") else kind(contents.values())
        return tuple(contents.values())
    other = copy.copy(container)
    if isinstance(other, MutableSequence):
        other.clear()
        other.extend(contents.values())
        return other
    for key, value in contents.items():
        if isinstance(other, MutableMapping):
            other[key] = value
        else:
            object.__setattr__(other, key, value)  # it may be frozen
    return other
