"""`dataset.columns`: which column of a table holds what."""

import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import stoker

from ..readers.errors import first_few, refuse_unless
from ..readers.files import SPLIT_OF, fold
from ..readers.tables import Table
from .targets import Classes, Tags

Columns = Mapping[Literal["path", "label", "split", "group", "start", "end"], str | Sequence[str] | None]
"""The title of each column, where it is not the key itself. `label` may have several."""

_SURE_SPLITS = ("train", "test")  # "valid" may be said of anything


def read_table(file: Path, keys: Sequence[str], given: Mapping[str, list[str]], target: Classes) -> Table:
    """A CSV file's columns under these `keys`, with the label columns as `label TITLE`. Some titles are `given`."""
    if wrong := [key for key, titles in given.items() if key not in keys or (len(titles) > 1 and key != "label")]:
        raise stoker.ConfigError(f"dataset.columns.{wrong[0]}: give one column for each of {', '.join(keys)}.")
    wanted = {key: given.get(key, [key]) for key in keys}
    table = Table(file, [title for titles in wanted.values() for title in titles])
    header = {fold(title): title for title in table.header if title}
    found = {key: [header[name] for name in map(fold, titles) if name in header] for key, titles in wanted.items()}
    others = [title for title in header.values() if not any(title in titles for titles in found.values())]
    for key in (key for key in keys if not found[key] and key not in given):
        near = [title for title in others if key in fold(title).replace("_", " ").split()]
        near += difflib.get_close_matches(key, map(fold, others), cutoff=0.8)
        if key == "split":
            near += [title for title in others if SPLIT_OF.get(fold(table.first_row.get(title, ""))) in _SURE_SPLITS]
        if near:
            reason = f"has the column {near[0]!r}, which would be ignored. If it is the {key}, set dataset.columns"
            refuse_unless("spelling", target.accept, file, f"{reason}.{key}={near[0]}")
    if "label" not in given and not found["label"] and isinstance(target, Tags):
        wanted["label"] = list(target.known or others or ["label"])
        found["label"] = [header[name] for name in map(fold, wanted["label"]) if name in header]
    for key, titles in wanted.items():
        # A trained model needs only the paths, but cannot be scored on some of its label columns.
        is_needed = found[key] or (target.known is None and (key in given or key == "label"))
        if is_needed and (missing := [title for title in titles if fold(title) not in header]):
            reason = f"has no column {missing[0]!r}; it has {first_few(list(header.values()), 8)}"
            remedy = ", and dataset.target=tags reads columns of 0 and 1" * (key == "label")
            raise stoker.DataError(file, f"{reason}. dataset.columns.{key} names another{remedy}")
    table.read({f"label {title}" if key == "label" else key: title for key, own in found.items() for title in own})
    return table
