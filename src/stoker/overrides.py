"""Quoting paths for Hydra, so that users need no more quoting than the shell's.

Hydra's grammar rejects accents, `~/`, `=` and brackets, and takes a comma for a sweep and `2007` for a number.
"""

from collections.abc import Iterable
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from stoker.errors import ConfigError

_PATH_KEYS = ("dataset.root", "cache.dir", "resume", "ckpt", "hydra.run.dir", "hydra.sweep.dir")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def last_value(overrides: Iterable[str], key: str) -> object:
    """What quoted overrides set `key` to, or None."""
    chosen = [override for override in overrides if key_of(override) == key]
    return OverridesParser.create().parse_override(chosen[-1]).value() if chosen else None


def quoted(override: str, sweeping: bool = False) -> str:
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise ConfigError(f"{override!r} is not an override. Write KEY=VALUE, such as dataset=ucf101.")
    if not equals or value == "null" or value.startswith(("'", '"', "{", "${")):
        return override
    is_path = key_of(override) in _PATH_KEYS
    if key_of(override) == "plugins" and "'" not in value and '"' not in value:
        names = value.removeprefix("[").removesuffix("]").split(",")
        return f"{key}=[{','.join(quote(name.strip()) for name in names if name)}]"
    if not is_path and (value.startswith("[") or _is_understood(override, sweeping)):
        return override
    is_sweep = sweeping and not key.startswith("hydra.") and not Path(value).expanduser().exists()
    return f"{key}={','.join(map(quote, value.split(',') if is_sweep else [value]))}"


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _is_understood(override: str, sweeping: bool) -> bool:
    try:
        parsed = OverridesParser.create().parse_override(override)
    except HydraException:
        return False
    # Outside a sweep, `a,b` is a path if it looks like one, and otherwise a forgotten `-m`.
    return sweeping or not parsed.is_sweep_override() or "/" not in override.partition("=")[2]
