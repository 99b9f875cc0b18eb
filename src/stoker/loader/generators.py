"""The random generators that a data set keeps, which every new worker would otherwise start from the same state."""

import random
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

_DEPTH = 6
_MOST_ENTRIES = 100  # a longer list holds samples


def seeders_in(value: Any, seen: set[int], depth: int = _DEPTH) -> Iterator[Callable[[int], object]]:
    """A function that seeds it in place, for each generator among the attributes of `value`, and of theirs."""
    if id(value) in seen or isinstance(value, type | types.ModuleType):
        return
    seen.add(id(value))
    if isinstance(value, torch.Generator):
        yield value.manual_seed
    elif isinstance(value, random.Random | np.random.RandomState):
        yield lambda seed: value.seed(seed % 2**32)
    elif isinstance(value, np.random.Generator):
        bits = value.bit_generator
        yield lambda seed: setattr(bits, "state", type(bits)(seed).state)
    elif depth:
        parts = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", ())
        if len(parts) <= _MOST_ENTRIES:
            for part in parts.values() if isinstance(parts, dict) else parts:
                yield from seeders_in(part, seen, depth - 1)
