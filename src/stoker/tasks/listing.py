"""`task=list`. The command line calls it without a `Run`: it needs no data set and leaves no folder."""

import inspect
import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args, get_origin

from stoker.base import plugins
from stoker.base.errors import ConfigError
from stoker.config import composition, discovery
from stoker.config.instantiate import locate, named_parameters
from stoker.config.overrides import key_of, quoted
from stoker.pipeline import registry
from stoker.pipeline.transform import Geometric

Section = Literal["datasets", "models", "transforms", "tasks"]

_TITLES = {"datasets": "Data sets", "models": "Models", "transforms": "Transforms", "tasks": "Tasks"}
_NOT_ARGUMENTS = ("name", "_target_", "transforms", "info")
_WIDTH = 110
_TRANSFORMS_NOTE = """\
Steps run by stage (sample, batch, device), then in the order they are written. Geometric steps are sample steps
that fuse with their neighbours, and masks and boxes follow them. An argument shown with no value must be given."""


class ListedItem(NamedTuple):
    name: str
    origin: str
    summary: str
    arguments: Sequence[str] = ()
    stage: str = ""


@dataclass
class Listing:
    """Show the data sets, models, transforms and tasks, with their arguments and origins.

    Args:
        only: Show just this section.
        format: Plain `text`, or `markdown` tables.
    """

    only: Section | None = None
    format: Literal["text", "markdown"] = "text"

    def report(self, settings: Mapping[str, Any], overrides: Sequence[str], config_dir: str | None) -> str:
        named, faults = settings["plugins"], []
        for plugin in named:
            try:
                plugins.import_plugins([plugin])
            except ConfigError as error:
                faults.append(str(error))
        faults += plugins.import_installed().values()
        searched = [override for override in overrides if key_of(override) == "hydra.searchpath"]
        context = [f"plugins={json.dumps(list(named), ensure_ascii=False)}", *searched]
        parts = []
        for section in [self.only] if self.only else get_args(Section):
            entries = _transforms() if section == "transforms" else _choices(section[:-1], context, config_dir)
            parts.append((_as_text if self.format == "text" else _as_markdown)(section, list(entries)))
        return "\n\n".join([*parts, *faults])


def _transforms() -> Iterator[ListedItem]:
    for name, classes in registry.registered().items():
        for cls in classes:
            clash = " Another plugin has this name too: choose with _target_." if len(classes) > 1 else ""
            stage = "geometric" if issubclass(cls, Geometric) else cls.stage
            yield ListedItem(name, plugins.origin(cls.__module__), _summary(cls) + clash, _arguments(cls, {}), stage)


def _choices(group: str, context: Sequence[str], config_dir: str | None) -> Iterator[ListedItem]:
    for name, claims in discovery.config_choices(group, composition.locate_configs(context, config_dir)[0]).items():
        origin = " and ".join(claims.values())
        try:
            composed = composition.compose([*context, quoted(f"{group}={name}")], config_dir)
            settings = composition.plain(composed, resolve=False).get(group) or {}
            if "_target_" not in settings:
                raise ConfigError(f"{next(iter(claims))} sets no {group}._target_.")
            target = locate(settings["_target_"], f"{group}._target_")
        except ConfigError as error:
            yield ListedItem(name, origin, f"Unusable: {error}")
        else:
            yield ListedItem(name, origin, _summary(target), _arguments(target, settings))


def _summary(target: Any) -> str:
    first = (target.__doc__ or "").strip().partition("\n")[0]
    return "" if first.startswith(f"{target.__name__}(") else first  # a dataclass's stand-in for a docstring


def _arguments(target: Any, settings: Mapping[str, Any]) -> list[str]:
    """As they would be typed, with the YAML's value or else the default."""
    parameters = named_parameters(target)
    shown = []
    for name, value in ({name: parameter.default for name, parameter in parameters.items()} | dict(settings)).items():
        if name in _NOT_ARGUMENTS:
            continue
        text = name if value is inspect.Parameter.empty else f"{name}={_as_override(value)}"
        annotation = parameters[name].annotation if name in parameters else None
        others = [choice for choice in get_args(annotation) if choice != value and get_origin(annotation) is Literal]
        shown.append(f"{text} (or {', '.join(map(_as_override, others))})" if others else text)
    return shown


def _as_override(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_as_override(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_as_override, value))}]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _as_text(section: str, entries: Sequence[ListedItem]) -> str:
    lines = [_TITLES[section]]
    for entry in entries:
        lines.append(f"  {entry.name}  ({entry.stage and f'{entry.stage} step, '}from {entry.origin})")
        for paragraph in (entry.summary, "  ".join(entry.arguments)):
            wrapped = textwrap.wrap(paragraph, _WIDTH, break_long_words=False, break_on_hyphens=False)
            lines += [f"      {line}" for line in wrapped]
    return "\n".join(lines)


def _as_markdown(section: str, entries: Sequence[ListedItem]) -> str:
    has_stages = section == "transforms"
    rows = [["Name", *["Stage"] * has_stages, "Arguments", "Summary", "From"]]
    rows.append(["---"] * len(rows[0]))
    for entry in entries:
        split = (argument.partition(" (or ") for argument in entry.arguments)
        arguments = ", ".join(f"`{typed}`{joint}{others}" for typed, joint, others in split)
        rows.append([f"`{entry.name}`", *[entry.stage] * has_stages, arguments, entry.summary, entry.origin])
    cells = ([" ".join(cell.replace("|", "\\|").split()) for cell in row] for row in rows)
    table = "\n".join(f"| {' | '.join(row)} |" for row in cells)
    command = f"Written by `stoker task=list task.only={section} task.format=markdown`."
    return "\n\n".join([f"# {_TITLES[section]}", command, *[_TRANSFORMS_NOTE] * has_stages, table])
