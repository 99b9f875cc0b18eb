"""Overrides as users type them. Hydra parses them, once the text that its grammar would misread is quoted.

That grammar rejects accents, `~/`, `=` and brackets, and takes a comma for a sweep and `2007` for a number.
"""

import functools
import os
import re
from collections.abc import Iterable
from typing import cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from stoker.base.errors import ConfigError
from stoker.config.secrets import check_secrets

_PATH_KEYS = ("dataset.root", "cache.dir", "resume", "ckpt", "hydra.run.dir", "hydra.sweep.dir")
_ITEM = re.compile(r"""'[^']*'|"[^"]*"|\$\{[^}]*\}|[^\[\]{},:\s][^\[\]{},:]*""")
_HYDRA_SYNTAX = ("'", '"', "${", "choice(")

_parser = functools.cache(OverridesParser.create)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def overrides_of(composed: DictConfig, kind: str = "task") -> list[str]:
    """The overrides that a config was composed with: those of the `task`, or those for `hydra` itself."""
    return cast(list[str], OmegaConf.to_container(composed.hydra.overrides[kind], resolve=False))


def parse(override: str) -> Override:
    try:
        return _parser().parse_override(override)
    except HydraException as error:
        raise ConfigError(
            f"Cannot read the override {override}. Write KEY=VALUE, such as dataset=NAME, with lists as [1,2] and "
            "mappings as {a:1,b:2}, and quote it for the shell."
        ) from error


def last_value(overrides: Iterable[str], key: str) -> object:
    """What quoted overrides set `key` to, or None."""
    chosen = [override for override in overrides if key_of(override) == key]
    return parse(chosen[-1]).value() if chosen else None


def quoted(override: str, sweeping: bool = False) -> str:
    """`override` in a form that Hydra reads as it was meant. Quoting it again changes nothing."""
    key, equals, value = override.partition("=")
    check_secrets(override, key if equals else "An override")
    if not equals or (value.startswith(_HYDRA_SYNTAX) and _is_readable(value)):
        return override
    if key_of(key) == "plugins" and value != "null":  # its brackets are optional
        names = value.removeprefix("[").removesuffix("]")
        value = f"[{quote(names) if _exists(names) else names}]"
    if value.startswith(("[", "{")) and key_of(key) not in _PATH_KEYS:
        return f"{key}={value if _is_readable(value) else _ITEM.sub(lambda item: _item(item[0].rstrip()), value)}"
    if key_of(key) in _PATH_KEYS:
        paths = value.split(",") if sweeping and not key.startswith("hydra.") and not _exists(value) else [value]
        return f"{key}={','.join(path if path == 'null' else quote(path) for path in paths)}"
    # Outside a sweep, `a,b` is a path if it looks like one, and otherwise a forgotten `-m`.
    if "," in value and (_exists(value) or ("/" in value and not sweeping)):
        return f"{key}={quote(value)}"
    if _is_readable(value) or (sweeping and re.match(r"[a-z]+\(", value)):  # `parse` reports a mistyped sweep
        return override
    return f"{key}={','.join(map(_item, value.split(','))) if sweeping else quote(value)}"


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _item(text: str) -> str:
    return text if _is_readable(text) else quote(text)


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111 (pathlib raises on odd text)


def _is_readable(value: str) -> bool:
    try:
        return bool(parse(f"key={value}"))
    except ConfigError:
        return False
