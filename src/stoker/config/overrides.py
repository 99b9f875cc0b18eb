"""Quoting paths for Hydra, so that users need no more quoting than the shell's.

Hydra's grammar rejects accents, `~/`, `=` and brackets, and takes a comma for a sweep and `2007` for a number.
"""

import functools
import os
import re
from collections.abc import Iterable, Sequence
from typing import cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf

from stoker.base.errors import ConfigError
from stoker.storage.addresses import refuse_secrets

_PATH_KEYS = ("dataset.root", "cache.dir", "resume", "ckpt", "hydra.run.dir", "hydra.sweep.dir")
_WORD = re.compile(r"""'[^']*'|"[^"]*"|\$\{[^}]*\}|[^\[\]{},:\s][^\[\]{},:]*""")

_parser = functools.cache(OverridesParser.create)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def as_typed(recorded: Sequence[str]) -> list[str]:
    """A list from `hydra.overrides`. Iterating over it would fill in each `${...}`, and too early."""
    return cast(list[str], OmegaConf.to_container(recorded, resolve=False))


def parse(override: str) -> Override:
    try:
        return _parser().parse_override(override)
    except HydraException as error:
        reason = str(error).partition("\nSee https://")[0].strip().splitlines()[-1]
        raise ConfigError(
            f"Cannot read the override {override}: {reason}\n"
            "Write KEY=VALUE, with lists as [1,2] and mappings as {a:1,b:2}, and quote it for the shell."
        ) from error


def last_value(overrides: Iterable[str], key: str) -> object:
    """What quoted overrides set `key` to, or None."""
    chosen = [override for override in overrides if key_of(override) == key]
    return parse(chosen[-1]).value() if chosen else None


def quoted(override: str, sweeping: bool = False) -> str:
    """`override` as typed, in a form that Hydra reads as it was meant. Quoting it again changes nothing."""
    key, equals, value = override.partition("=")
    if key_of(override).startswith("dataset."):
        refuse_secrets(value)
    if not key or (not equals and not key.startswith("~")):
        raise ConfigError(
            f"{override!r} is not an override. Write KEY=VALUE, such as dataset=NAME or task=train, "
            "and quote a value that has spaces."
        )
    if not equals or value == "null":
        return override
    if value.startswith(("'", '"', "${")) and _parsed(override):
        return override
    if key_of(override) == "plugins":
        value = _plugin_lists(value, sweeping)
    elif key_of(override) in _PATH_KEYS:
        value = _paths(value, sweeping and not key.startswith("hydra."))
    else:
        value = _other(value, sweeping)
    parse(f"{key}={value}")
    return f"{key}={value}"


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _paths(value: str, sweeping: bool) -> str:
    if not sweeping or _exists(value):
        return quote(value)
    if value.startswith("choice(") and _parsed(f"key={value}"):
        return value
    return ",".join(part if part == "null" else quote(part) for part in value.split(","))


def _plugin_lists(value: str, sweeping: bool) -> str:
    if value.startswith(("['", '["')) and _parsed(f"key={value}"):
        return value
    lists = []
    for listed in value.split("],[") if sweeping else [value]:
        listed = listed.removeprefix("[").removesuffix("]")
        names = [listed] if _exists(listed) else listed.split(",")
        lists.append(f"[{','.join(quote(name.strip()) for name in names if name.strip())}]")
    return ",".join(lists)


def _other(value: str, sweeping: bool) -> str:
    parsed = _parsed(f"key={value}")
    if value.startswith(("[", "{")):
        return value if parsed else _WORD.sub(lambda word: _element(word[0].rstrip()), value)
    if "," in value and _exists(value):
        return quote(value)
    if parsed:
        # Outside a sweep, `a,b` is a path if it looks like one, and otherwise a forgotten `-m`.
        return quote(value) if parsed.is_sweep_override() and not sweeping and "/" in value else value
    if sweeping and re.match(r"(choice|range|interval|glob|sort|shuffle|tag|int|float)\(", value):
        return value  # a mistyped sweep, which `parse` reports
    return ",".join(map(_element, value.split(","))) if sweeping else quote(value)


def _element(text: str) -> str:
    return text if _parsed(f"key={text}") else quote(text)


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111 (pathlib raises on odd text)


def _parsed(override: str) -> Override | None:
    try:
        return parse(override)
    except ConfigError:
        return None
