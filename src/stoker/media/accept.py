"""Files that can be decoded, but whose result is probably wrong. They are refused unless the user accepts the cause."""

import os
from collections.abc import Iterable

from stoker.base.errors import ConfigError, DataError, suggest

Accepted = tuple[str, ...]

_WHEN_ACCEPTED = {
    "alpha": "read only the greys",
    "bands": "read the first three as RGB",
    "damage": "take what the decoder makes of it",
    "hdr": "read it with pale colours",
    "lossy": "take those labels",
    "pages": "read only the first",
    "palettes": "read the numbers whatever their colours",
    "short": "read what is there",
    "stretch": "stretch all frames to the first one's shape",
}


def accepted(causes: str | Iterable[str]) -> Accepted:
    """A user's `accept`, checked and in a fixed order, so that it can be part of a cache key."""
    names = sorted({causes} if isinstance(causes, str) else set(causes or ()))
    for name in names:
        if name not in _WHEN_ACCEPTED:
            raise ConfigError(f"accept: got {name!r}. {suggest(str(name), _WHEN_ACCEPTED)}")
    return tuple(names)


def refuse(path: str | os.PathLike[str], cause: str, reason: str, accept: Accepted = ()) -> None:
    """Raise `DataError` with `reason` and the key that overrides it, unless `cause` is in `accept`."""
    if cause not in accept:
        key = f"dataset.accept=[{cause}] (in Python, accept=[{cause!r}])"
        raise DataError(path, f"{reason}. To {_WHEN_ACCEPTED[cause]}, set {key}")
