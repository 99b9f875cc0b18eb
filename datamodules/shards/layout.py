"""Which files of a root are shards, which split each belongs to, and what the files beside them say."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

import stoker

from ..readers.errors import first_few, refuse_unless
from ..readers.files import SPLIT_OF, FileKind, fold, glob_filter
from ..readers.lists import read_classes

TARS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
PARQUET = ".parquet"

_SPLIT_OF = {**SPLIT_OF, "dev": "val", "eval": "test", "evaluation": "test"}  # the Hub's words
_SERIES = re.compile(r"(.*?)\d+-of-(\d+)")
_MOST_FOLDERS_DOWN, _MOST_LOOSE_FILES = 3, 100


def shard_names(root: Path, kind: FileKind, include: Sequence[str]) -> tuple[Path, list[str]]:
    """A folder, and its tars or else its parquet files. There are none where the data is rather loose files."""
    if root.name == "*.tar":
        root, include = root.parent, include or [f"*{suffix}" for suffix in TARS]
    elif root.name.lower().endswith((*TARS, PARQUET)) and not Path(root).is_dir():
        return root.parent, [root.name] if stoker.is_url(root) or Path(root).exists() else []
    names, loose, folders, is_included = [], 0, [""], glob_filter(include)
    for folder in folders:
        with suppress(OSError):
            for entry in stoker.scan_folder(root / folder):
                if not stoker.is_visible(entry.name):
                    continue
                if entry.is_dir():
                    folders += [f"{folder}{entry.name}/"] if folder.count("/") < _MOST_FOLDERS_DOWN else []
                elif is_included(name := folder + entry.name):
                    names += [name] if name.lower().endswith((*TARS, PARQUET)) else []
                    loose += kind.fits(name)
        if loose > len(names) + _MOST_LOOSE_FILES:
            break
    names = [name for name in names if name.lower().endswith(TARS)] or names  # img2dataset writes both
    return root, sorted(names) if loose <= len(names) else []


def split_named_in(name: str) -> str:
    """The last word in a path that names a split, or ""."""
    return next((_SPLIT_OF[word] for word in re.findall("[a-z]+", name.lower())[::-1] if word in _SPLIT_OF), "")


def check_series(folder: Path, names: Sequence[str], accept: Collection[str]) -> None:
    """Stop if the shards of a split seem to be of several data sets, or if some are missing."""
    series: dict[str, dict[tuple[str, int], list[str]]] = {}
    for name in names:
        home = name.rpartition("/")[0] if name.lower().endswith(PARQUET) else ""
        key = (match[1], int(match[2])) if (match := _SERIES.match(name)) else (home, 0)
        series.setdefault(split_named_in(name), {}).setdefault(key, []).append(name)
    remedy = "Choose the shards with a glob, as in 'dataset.include=data/*'"
    if "" in series and len(series) > 1:
        unnamed = min(series[""].values())[0]
        raise stoker.ConfigError(f"dataset.root: {folder / unnamed} is named for no split, unlike others. {remedy}.")
    for own in series.values():
        ((_, total), first), *others = own.items()
        if others:
            raise stoker.ConfigError(f"dataset.root: {folder} has both {first[0]} and {others[0][1][0]}. {remedy}.")
        if len(first) < total:
            reason = f"has {len(first)} of the {total} shards like {first[0]}. Download the rest"
            refuse_unless("unused", accept, folder, reason)
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # timm's list is optional
        listed = [own["filenames"] for own in json.loads((folder / "_info.json").read_bytes())["splits"].values()]
        for own in listed:
            if isinstance(own, list) and 0 < len(missing := sorted(set(own).difference(names))) < len(own):
                refuse_unless("unused", accept, folder, f"lacks {first_few(missing)} of _info.json. Download the rest")


def listed_classes(folder: Path, titles: Sequence[str]) -> dict[int, str]:
    """The names of a label column's numbers: from a list of classes, or else from the Hub's data set card."""
    for name in ("classes.txt", "classnames.txt"):
        if (file := folder / name).is_file():
            rows = [fold(row) for _, row in stoker.read_lines(file)]
            return {row.value: row.name for row in read_classes(file, may_repeat=rows)}
    with suppress(stoker.DataError, yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError):
        # Every value stays text, or a class called "no" would be False.
        card = yaml.load(re.split(r"(?m)^---\s*$", stoker.read_text(folder / "README.md"))[1], yaml.BaseLoader)
        (about,) = card["dataset_info"] if isinstance(card["dataset_info"], list) else [card["dataset_info"]]
        features: dict[str, Any] = {fold(feature["name"]): feature for feature in about["features"]}
        feature = [features[title] for title in map(fold, titles) if title in features][0]  # noqa: RUF015
        names = (feature.get("dtype") or feature.get("sequence") or feature["list"])["class_label"]["names"]
        return dict(enumerate(names)) if isinstance(names, list) else {int(n): name for n, name in names.items()}
    return {}
