"""Walking the dicts, lists and tuples that users' samples and batches are made of."""

import copy
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any, NamedTuple

import numpy as np

from stoker.steps.column import PerRow

ATOMS = frozenset({int, float, bool, str, bytes, type(None), *np.sctypeDict.values()})
LISTS = (list, PerRow)


class Form(NamedTuple):
    """The container that a torch `Dataset`'s sample came in, and leaves in. A `kind` of None is a lone value."""

    kind: Any
    keys: tuple[str, ...] = ()
    """What steps call the entries of a tuple or a list. Any other key is dropped."""
    hidden: tuple[str, ...] = ()
    """Keys that were added to a mapping for the steps alone."""

    def holding(self, values: dict[Any, Any]) -> Any:
        if self.kind is None:
            return values[self.keys[0]]
        if issubclass(self.kind, Mapping):
            for key in self.hidden:
                values.pop(key, None)
            try:
                return self.kind(values)
            except TypeError:  # such as a defaultdict
                return values
        return _sequence(self.kind, [values[key] for key in self.keys if key in values])


def is_flat(values: Iterable[Any]) -> bool:
    """Whether these are only numbers and text."""
    return ATOMS.issuperset(map(type, values))


def is_sequence(value: Any) -> bool:
    return type(value) in (list, tuple, PerRow) or (isinstance(value, tuple) and hasattr(value, "_fields"))


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` in new containers, with `change` applied to all that is not a number or text.

    What has a `to` of its own, as a `PackedSequence` has, is left in one piece.
    """
    if type(value) in ATOMS:
        return value
    if hasattr(value, "to"):
        return change(value)
    if is_sequence(value):
        return _sequence(type(value), value if is_flat(value) else [mapped(part, change) for part in value])
    if isinstance(value, dict):
        other: MutableMapping[Any, Any] = copy.copy(value)
        other.update({key: mapped(part, change) for key, part in value.items()})
        return other
    return change(value)


def _sequence(kind: Any, parts: Iterable[Any]) -> Any:
    return kind(*parts) if hasattr(kind, "_fields") else kind(parts)
