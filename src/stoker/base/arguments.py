"""Checking arguments against their annotations, alike for YAML and for Python."""

import functools
import inspect
import re
import typing
from collections.abc import Callable, Mapping
from typing import Any

import pydantic

from stoker.base.errors import ConfigError

_CHECKS = pydantic.ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)


def check_arguments(cls: type[Any]) -> None:
    """Make the constructor of `cls` check what it is given."""
    if (construct := vars(cls).get("__init__")) is None:
        return
    signature = inspect.signature(construct)
    named = [
        name for name, own in signature.parameters.items() if own.kind not in (own.VAR_KEYWORD, own.VAR_POSITIONAL)
    ]

    @functools.wraps(construct)
    def checked(*positional: Any, **keywords: Any) -> None:
        call = signature.bind(*positional, **keywords)
        given = {name: call.arguments[name] for name in named[1:] if name in call.arguments}
        call.arguments.update(check(construct, given, cls.__name__))
        construct(*call.args, **call.kwargs)

    cls.__init__ = checked


def check(target: Callable[..., Any], arguments: Mapping[str, Any], where: str) -> dict[str, Any]:
    """`arguments` as the types that `target` declares. Errors call each one `where.NAME`."""
    try:
        hints = typing.get_type_hints(
            inspect.getattr_static(target, "__init__") if isinstance(target, type) else target, include_extras=True
        )
    except NameError:  # annotated with names that exist only for type checkers
        hints = {}
    return {name: check_value(value, hints.get(name, Any), f"{where}.{name}") for name, value in arguments.items()}


def check_value(value: Any, annotation: Any, where: str) -> Any:
    if annotation is Any:
        return value
    try:
        return _adapter(annotation, repr(annotation)).validate_python((value,))[0]
    except pydantic.ValidationError as error:
        reasons = dict.fromkeys(re.sub("^(Input should be|Value error,) ", "", own["msg"]) for own in error.errors())
        raise ConfigError(f"{where}: got {value!r}; expected {', or '.join(reasons)}.") from None


@functools.cache  # also by spelling: `int | float` equals `float | int`, but may convert otherwise
def _adapter(annotation: Any, spelling: str) -> pydantic.TypeAdapter[Any]:
    # Inside a tuple, because pydantic takes no config for a bare dataclass or TypedDict.
    return pydantic.TypeAdapter(tuple[annotation], config=_CHECKS)
