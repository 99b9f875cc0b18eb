"""`stoker.fuse`."""

import functools
import importlib
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import PIL.Image
import torch

from stoker.base.errors import ConfigError
from stoker.media import Image, Lazy
from stoker.pipeline.fuse import torchvision_rules
from stoker.pipeline.fuse.pending import CHOICES, RULES, Pending, Rule, UnreadPillow
from stoker.pipeline.nesting import mapped


class Fused:
    """What `fuse` returns. It reads `transform` anew for each picture, so later changes to that take effect."""

    def __init__(self, transform: Callable[..., Any]) -> None:
        self.transform = transform

    def __call__(self, picture: Any, *others: Any) -> Any:
        if others or not isinstance(picture, Image | PIL.Image.Image | torch.Tensor):
            return self.transform(*mapped([picture, *others], _plain))  # v2 moves the others along with the picture
        return finished(run(self.transform, picture if Pending.of(picture) else _plain(picture)))

    def __repr__(self) -> str:
        state = Pending(Image(np.zeros((3, 1, 1), np.uint8)), "pillow")
        return "\n".join(["stoker.fuse(", *_described(self.transform, state, "  "), ")"])


CHOICES[Fused] = lambda own: [own.transform]


def run(transform: Any, value: Any, call: Callable[[Any, Any], Any] = operator.call) -> Any:
    """The result of `transform`, which is still `Pending` if its last part was translated. `call` runs others."""
    if choose := _choice_of(transform):
        return functools.reduce(lambda result, part: run(part, result, call), choose(transform), value)
    if (pending := Pending.of(value)) and (rule := rule_for(transform, pending)):
        rule.translate(transform, pending)
        return pending
    if isinstance(value, Pending) and value.is_whole_file and not value.is_tensor:
        value.media.file.expect_view()  # the transform may be a user's own, which takes several views with fused ones
        return call(transform, UnreadPillow(value))
    return call(transform, finished(value))


def finished(value: Any) -> Any:
    pending = Pending.of(value) if isinstance(value, Pending | Image) else None
    return pending.finished() if pending else value


def _plain(value: Any) -> Any:
    if isinstance(value, Lazy) and type(value) is not Image:
        raise ConfigError(f"A fused transform cannot take a stoker.{type(value).__name__}. Use it as a Loader's step.")
    return value.read() if isinstance(value := finished(value), Image) else value


def rule_for(transform: Any, pending: Pending) -> Rule | None:
    rule = RULES.get(type(transform))
    is_v1_on_v2 = pending.form == "tv_tensor" and not torchvision_rules.is_v2(transform)  # its type would be unsure
    return rule if rule and not is_v1_on_v2 and rule.fits(transform, pending) else None


def parts_of(transform: Any) -> list[Any] | None:
    """All that it may choose from, or None if it is no known holder of others."""
    if not _choice_of(transform):
        return None
    if hasattr(transform, "policy"):
        return [operation for operations in transform.policy for operation in operations]
    held = getattr(transform, "transforms", None) or getattr(transform, "ops", None)
    return list(CHOICES[type(transform)](transform) if held is None else held)


def _choice_of(transform: Any) -> Callable[[Any], Any] | None:
    if type(transform).__module__.startswith("timm.") and f"{__package__}.timm_rules" not in sys.modules:
        importlib.import_module(f"{__package__}.timm_rules")
    return CHOICES.get(type(transform))


def _described(transform: Any, state: Pending, indent: str) -> Iterator[str]:
    """Follows the picture's type through the known parts. The others are taken to keep it."""
    name = getattr(transform, "name", None) or getattr(transform, "__name__", type(transform).__name__)
    if (parts := parts_of(transform)) is not None:
        yield f"{indent}{name}"
        lines = [line for part in parts for line in _described(part, state, f"{indent}  ")]
        yield from dict.fromkeys(lines) if hasattr(transform, "policy") else lines
    elif rule := rule_for(transform, state):
        if rule.changes_type:
            rule.translate(transform, state)
        elif rule.takes == "floats":
            state.erased = 0, 0, state.stand_in()
        yield f"{indent}{name}: fused"
    else:
        if state.terms is not None or getattr(transform, "num_output_channels", 3) == 1:  # never fused again
            state.terms, state.erased = np.ones((2, 3)), (0, 0, state.stand_in())
        yield f"{indent}{name}: runs as it is"
