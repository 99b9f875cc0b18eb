"""What models and steps need to know about the data."""

from typing import Any


class Info(dict[str, Any]):
    """A dict of what models and steps need to know about the data, such as its `classes` or `vocabulary`.

    Read an entry as `info.classes` or `info["classes"]`.
    Entries are saved in checkpoints, so values are plain: numbers, strings, and lists or dicts of them.
    """

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the data's info has no {name!r}; it has {sorted(self)}") from None
