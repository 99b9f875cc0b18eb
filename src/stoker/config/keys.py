"""Walking a config's keys, to check each value or to offer the key that was meant."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any


def leaves(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of plain settings with its dotted key. An empty mapping is a value, and so is a list of scalars."""
    if isinstance(node, list | tuple) and any(isinstance(item, Mapping | list | tuple) for item in node):
        node = dict(enumerate(node))
    if isinstance(node, Mapping) and node:
        for name, value in node.items():
            yield from leaves(value, f"{prefix}{name}.")
    elif prefix:
        yield prefix[:-1], node


def suggest_key(key: str, settings: Mapping[str, Any]) -> str:
    """Offer the keys that end as `key` does, such as `trainer.max_epochs` for `epochs`, or else the closest."""
    paths = (path.split(".") for path, _ in leaves(settings))
    known = sorted({".".join(path[: end + 1]) for path in paths for end in range(len(path))} - {key}, key=len)
    name = key.rpartition(".")[2]
    same_name = [path for path in known if f".{path}".endswith((f".{name}", f"_{name}")) and key.count(".") < 2]
    meant = same_name[:3] or difflib.get_close_matches(key, known, n=1)
    return f" Did you mean {' or '.join(meant)}?" if meant else ""
