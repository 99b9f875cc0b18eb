"""Writes the generated pages of `reference/`, from docstrings and the YAML files' comments."""

import ast
import inspect
import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import stoker
from stoker.app.trained import Trained
from stoker.config import composition
from stoker.pipeline import registry
from stoker.tasks import listing
from stoker.testing import check_plugin

_FOLDER = Path(__file__).parent / "reference"
_CONF = Path(__file__).parent.parent / "conf"
_WRITTEN = "Written by `python docs/write_reference.py`."
_HOOKS = ("__call__", "__getitem__")
_EVERYDAY = ("Loader", "fuse", "load", "load_run", "Trained")
_FOR_PLUGINS = (
    *("Image", "Video", "Picture", "Mask", "Boxes"),
    *("Transform", "Geometric", "Window", "Edit", "Composite", "Sample"),
    *("Source", "DataModule", "DataError", "Cache", "Model", "Run", "testing.check_plugin"),
)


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


def _description(text: str) -> str:
    """A docstring on one line, without its `Args:`."""
    return " ".join(text.partition("Args:")[0].split())


def _summary(text: str) -> str:
    return _description(inspect.cleandoc(text).partition("\n\n")[0])


def _members(cls: type) -> dict[str, tuple[str, str]]:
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
    return {name: found[name] for name in sorted(found) if not name.startswith("_") or name in _HOOKS}


def _constant(name: str) -> str:
    """A number or a type's alias does not know its module, so its description is looked for."""
    texts = (file.read_text(encoding="utf-8") for file in sorted(Path(stoker.__file__).parent.rglob("*.py")))
    return next(_described_values(ast.parse(text))[name] for text in texts if f"\n{name} = " in text)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _section(name: str, value: Any, said: dict[str, str]) -> Iterator[str]:
    """`said` has the class under which each member's line stands, so that an inherited one is described once."""
    text = inspect.cleandoc(value.__doc__)
    yield f"## {name}\n" if value is Trained else f"## stoker.{name}\n\n`{_call(name, value)}`\n"
    about, _, arguments = text.partition("Args:\n")
    yield about.strip() + "\n"
    if arguments and name in _EVERYDAY:
        yield re.sub(r"(?m)^    ([\w*]+):", r"- `\1`:", arguments).replace(" " * 8, "  ") + "\n"
    lines, shared = [], {}
    for member, (shown, text) in (_members(value) if inspect.isclass(value) else {}).items():
        line = f"- `{shown}` {_description(text)}\n"
        if said.setdefault(line, name) == name:
            lines.append(line)
        else:
            shared.setdefault(said[line], []).append(member)
    lines += [f"- As in `{owner}`: {_listed(members)}.\n" for owner, members in shared.items()]
    if lines:
        yield ("Members:\n\n" if arguments and name in _EVERYDAY else "") + "".join(lines)


def _short_entry(name: str, value: Any) -> str:
    if type(value).__name__ in ("int", "GenericAlias"):
        return f"- `{name}` {_summary(_constant(name))}"
    assert value.__doc__, f"{name} needs a docstring"
    members = _members(value) if inspect.isclass(value) else {}
    shown = name if inspect.isclass(value) else _call(name, value)
    return f"- `{shown}` {_summary(value.__doc__)}" + (f" It has {_listed(members)}." if members else "")


def _python() -> Iterator[str]:
    yield f"# Python\n\n{_WRITTEN} `help(stoker.NAME)` and your editor describe every argument.\n"
    public = {name: getattr(stoker, name) for name in sorted(stoker.__all__, key=str.lower)}
    public |= {"Trained": Trained, "testing.check_plugin": check_plugin}
    said: dict[str, str] = {}
    for name in (*_EVERYDAY, *_FOR_PLUGINS):
        yield from _section(name, public.pop(name), said)
    yield "## Other names in stoker\n"
    yield "\n".join(itertools.starmap(_short_entry, public.items())) + "\n"


def _steps() -> Iterator[str]:
    yield (
        f"# Steps\n\n{_WRITTEN} Each step has its name in configs, its class in Python, and its arguments. One without "
        "a value\nmust be given. A step works on single samples unless it is marked *batch* or *device*. Masks and "
        "boxes follow\n*geometric* steps.\n"
    )
    classes, modules = registry.registered(), {}
    for step in sorted(listing._transforms()):
        cls = classes[step.name][0]
        stage = "" if step.stage == "sample" else f", *{step.stage}*"
        arguments = ", ".join(re.sub(r"^\S+", r"`\g<0>`", argument) for argument in step.arguments)
        line = f"- **{step.name}** (`{cls.__name__}`{stage}): {step.summary} {arguments}"
        modules.setdefault(cls.__module__, []).append(line.strip())
    for module, lines in sorted(modules.items()):
        yield f"## {module}\n\n" + "\n".join(lines) + "\n"


def _entries(file: Path) -> list[str]:
    """The text of each key that a user may set, with its comment and whatever is nested in it."""
    text = file.read_text(encoding="utf-8").removeprefix("# @package _global_\n")
    if file.parent.name == "dataset":
        text = textwrap.dedent(re.search(r"(?m)^dataset:\n((?:  .*\n)+)", text)[1])
    plumbing = ("transforms:", "_target_: stoker.", f"name: {file.stem}\n")
    return [entry for entry in re.findall(r"(?m)^\S.*\n(?: .*\n)*", text) if not entry.startswith(plumbing)]


def _yaml(entries: list[str]) -> str:
    return f"```yaml\n{''.join(entries)}```\n"


def _defaults_of(dataset: str) -> str:
    """Its steps with their values filled in, which the file takes from the backbone and from training's steps."""
    config = composition.plain(composition.compose([f"dataset={dataset}"]))
    lines = [f"Batches of {config['loader']['batch_size']}, for {config['trainer']['max_epochs']} epochs.\n"]
    for split, steps in config["dataset"]["transforms"].items():
        lines.append(f"- {split}: {_listed(f'{name}={listing._as_override(own)}' for name, own in steps.items())}")
    return "\n".join(lines) + "\n"


def _group(group: str) -> Iterator[str]:
    """Keys that several choices have alike are described once, in front of them."""
    choices = {file.stem: _entries(file) for file in sorted((_CONF / group).glob("*.yaml"))}
    counts = Counter(entry for entries in choices.values() for entry in entries if " # " in entry)
    summaries = {task.name: task.summary for task in listing._choices(group, [], None)} if group == "task" else {}
    shared: dict[str, str] = {}
    for entry, count in counts.most_common():
        if count > 1 and group in ("dataset", "model") and not entry.startswith("root:"):
            shared.setdefault(entry.partition(":")[0], entry)
    if shared:
        yield f"## Shared {group} keys\n\n{_yaml(list(shared.values()))}"
    for name, entries in choices.items():
        yield f"## {group}={name}\n"
        if name in summaries:
            yield summaries[name] + "\n"
        if own := [entry for entry in entries if entry not in shared.values()]:
            yield _yaml(own)
        if keys := [key for key, entry in shared.items() if entry in entries]:
            yield f"Shared: {_listed(keys)}.\n"
        if group == "dataset":
            yield _defaults_of(name)


def _experiments() -> str:
    """They set keys that are described elsewhere, so each gets only its file's opening comment."""
    lines = []
    for file in sorted((_CONF / "experiment").glob("*.yaml")):
        about = _entries(file)[0].removeprefix("# ")
        lines.append(f"- [`experiment={file.stem}`](../../conf/experiment/{file.name}): {about}")
    return f"## Experiments\n\n{''.join(lines)}"


def _config() -> Iterator[str]:
    yield (
        f"# Config\n\n{_WRITTEN}\n\n`GROUP=NAME` chooses a section. Its keys go under the group's name, as in "
        "`loader.batch_size`, but a launcher's are given in full. A data set's\n[steps](steps.md) are under "
        "`dataset.transforms`. Evaluation's follow training's, and both follow `model.backbone`.\n"
    )
    yield f"## Top level\n\n{_yaml(_entries(_CONF / 'config.yaml'))}"
    for group in ("loader", "trainer", "dataset", "model", "task", "logger", "launcher"):
        yield from _group(group)
    yield _experiments()


def pages() -> dict[Path, str]:
    parts = {"python.md": _python(), "config.md": _config(), "steps.md": _steps()}
    return {_FOLDER / name: "\n".join(texts) for name, texts in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
