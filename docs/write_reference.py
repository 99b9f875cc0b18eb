"""Writes the generated pages of `reference/`, from docstrings and the YAML files' comments."""

import ast
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import stoker
from stoker.app.trained import Trained
from stoker.pipeline import registry
from stoker.tasks.listing import Listing
from stoker.testing import check_plugin

_FOLDER = Path(__file__).parent / "reference"
_CONF = Path(__file__).parent.parent / "conf"
_GROUPS = ("loader", "trainer", "dataset", "model", "task", "experiment", "logger", "launcher")
_WRITTEN = "Written by `python docs/write_reference.py`."
_HOOKS = ("__call__", "__getitem__")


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


def _described_values(tree: ast.AST) -> dict[str, str]:
    """The strings that follow assignments, which Python does not keep."""
    found = {}
    for node in ast.walk(tree):
        body = getattr(node, "body", None)
        for first, second in itertools.pairwise(body if isinstance(body, list) else ()):
            match first, second:
                case (
                    ast.Assign(targets=[target]) | ast.AnnAssign(target=target),
                    ast.Expr(value=ast.Constant(value=str(text))),
                ):
                    found[ast.unparse(target).removeprefix("self.")] = text
    return found


def _members(cls: type) -> Iterator[str]:
    """Its own and inherited ones, down to the nearest base that is public too. Those with no docstring are plumbing."""
    found: dict[str, tuple[str, str]] = {}
    for owner in cls.__mro__:
        if owner is not cls and owner.__name__ in stoker.__all__:
            break
        if not owner.__module__.startswith("stoker."):
            continue
        for name, text in _described_values(ast.parse(textwrap.dedent(inspect.getsource(owner)))).items():
            found.setdefault(name, (name, text))
        for name, member in vars(owner).items():
            is_value = isinstance(member, property | cached_property)
            text = member.__doc__
            if (is_value or inspect.isroutine(member)) and text:
                found.setdefault(name, (name if is_value else _call(name, getattr(cls, name)), text))
    for name, (shown, text) in sorted(found.items()):
        if not name.startswith("_") or name in _HOOKS:
            yield f"- `{shown}` {' '.join(text.split())}"


def _constant(name: str) -> str:
    """A number or a type's alias does not know its module, so its description is looked for."""
    texts = (file.read_text(encoding="utf-8") for file in sorted(Path(stoker.__file__).parent.rglob("*.py")))
    return next(_described_values(ast.parse(text))[name] for text in texts if f"\n{name} = " in text)


def _names() -> Iterator[str]:
    public = {f"stoker.{name}": getattr(stoker, name) for name in sorted(stoker.__all__, key=str.lower)}
    for title, value in (public | {"stoker.testing.check_plugin": check_plugin, "Trained": Trained}).items():
        name = title.rpartition(".")[2]
        yield f"## {title}\n"
        if type(value).__name__ in ("int", "GenericAlias"):
            yield f"`{value}`\n\n{_constant(name)}\n"
            continue
        text = value.__doc__
        assert text, f"{title} needs a docstring"
        shown = "What `stoker.load_run` returns." if value is Trained else f"`{_call(name, value)}`"
        yield f"{shown}\n\n{inspect.cleandoc(text)}\n"
        if inspect.isclass(value) and (members := list(_members(value))):
            yield "\n".join(members) + "\n"


def _step_classes() -> str:
    modules: dict[str, list[str]] = {}
    for name, classes in sorted(registry.registered().items()):
        for cls in classes:
            modules.setdefault(cls.__module__, []).append(f"`{cls.__name__}` ({name})")
    own = sorted(module for module in modules if module.startswith("stoker.plugins."))
    rows = "".join(f"| `{module}` | {', '.join(modules[module])} |\n" for module in own)
    return f"## Steps as classes\n\n[Steps](steps.md) has their arguments.\n\n| Module | Classes |\n|---|---|\n{rows}"


def _keys() -> Iterator[str]:
    files = {"Top level": _CONF / "config.yaml"}
    files |= {f"{group}={file.stem}": file for group in _GROUPS for file in sorted((_CONF / group).glob("*.yaml"))}
    for title, file in files.items():
        text = file.read_text(encoding="utf-8").removeprefix("# @package _global_\n")
        yield f"## {title}\n\n```yaml\n{text.strip()}\n```\n"


def pages() -> dict[Path, str]:
    config = (
        f"# Config\n\n{_WRITTEN}\n\nEach section is a file that `GROUP=NAME` chooses. Its keys go under the group's "
        "name, as in `loader.batch_size`,\nexcept that data sets, experiments and launchers give theirs in full. "
        "[Steps](steps.md) explains the keys under\n`transforms`.\n"
    )
    return {
        _FOLDER / "python.md": "\n".join([f"# Python\n\n{_WRITTEN}\n", *_names(), _step_classes()]),
        _FOLDER / "config.md": "\n".join([config, *_keys()]),
        _FOLDER / "steps.md": Listing("transforms", "markdown").report({"plugins": []}, [], None) + "\n",
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
