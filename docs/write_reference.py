"""Prints `reference.md`, from the public names' docstrings and the YAML files' comments."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import stoker

_CONF = Path(__file__).parent.parent / "conf"
_GROUPS = ("loader", "trainer", "dataset", "model", "task", "experiment", "logger", "launcher")
_OPENING = """\
# Reference

Every public name and config key. Other pages cover [the steps](transforms.md),
[what is made of a file's contents](reference/file-contents.md),
[resizing and decoding](reference/pixels.md), and the details of [ucf101](reference/ucf101.md),
[sequential](reference/sequential.md),
[visdial](reference/visdial.md), [siftflow](reference/siftflow.md)
and [detection](reference/detection.md).

Written by `python docs/write_reference.py > docs/reference.md`.
"""


def _call(name: str, function: Any) -> str:
    """The parameters with their defaults. Annotations would triple the length."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # an exception's constructor is built in
        return name
    kept = [
        own.replace(annotation=own.empty) for own in signature.parameters.values() if own.name not in ("self", "cls")
    ]
    text = str(signature.replace(parameters=kept, return_annotation=signature.empty))
    return name + re.sub(r"<(?:function|class) '?([\w.]+)[^>]*>", r"\1", text)


def _members(cls: type) -> Iterator[str]:
    """Its own and inherited ones, down to the nearest base that is public too."""
    found: dict[str, Any] = {}
    for owner in cls.__mro__:
        if owner is not cls and owner.__name__ in stoker.__all__:
            break
        if owner.__module__.startswith("stoker."):
            found = {**vars(owner), **found}
    for name, member in sorted(found.items()):
        is_value = isinstance(member, property | cached_property)
        if not name.startswith("_") and (is_value or inspect.isroutine(member)):
            shown = name if is_value else _call(name, getattr(cls, name))
            yield f"- `{shown}` {' '.join((member.__doc__ or '').split())}".rstrip()


def _names() -> Iterator[str]:
    for name in sorted(stoker.__all__, key=str.lower):
        value = getattr(stoker, name)
        yield f"### stoker.{name}\n"
        if not inspect.isfunction(value) and type(value).__name__ in ("int", "GenericAlias"):
            yield f"`{value}`\n"
            continue
        yield f"`{_call(name, value)}`\n\n{inspect.cleandoc(value.__doc__ or '')}\n"
        if inspect.isclass(value) and (members := list(_members(value))):
            yield "\n".join(members) + "\n"


def _keys() -> Iterator[str]:
    files = {"Top level": _CONF / "config.yaml"}
    files |= {f"{group}={file.stem}": file for group in _GROUPS for file in sorted((_CONF / group).glob("*.yaml"))}
    for title, file in files.items():
        text = file.read_text(encoding="utf-8").removeprefix("# @package _global_\n")
        yield f"### {title}\n\n```yaml\n{text.strip()}\n```\n"


def reference() -> str:
    return "\n".join([_OPENING, "## Python\n", *_names(), "## Config\n", *_keys()])


if __name__ == "__main__":
    print(reference(), end="")
