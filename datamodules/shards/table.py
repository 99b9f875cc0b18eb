"""A set of shards as one table of samples, which is labelled and split like a manifest."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

import stoker

from ..classification.catalog import Catalog, FileList
from ..classification.manifest import catalog_of, normalise
from ..classification.targets import Classes, Tags, Values
from ..readers.tables import Rows, firsts, mapped
from . import layout
from .files import ShardFiles, ShardSet
from .shard import Shard

_FLAGS = {"", "0", "1", "0.0", "1.0", "False", "True"}
_NO_CLASS = "\0"


class ShardTable(Rows):
    """Its errors name the shard and the sample.

    Args:
        folder: Where the shards' names start.
        shards: In order.
    """

    def __init__(self, folder: Path, shards: Sequence[Shard]) -> None:
        self._shards, self._set = shards, ShardSet(shards)
        self._labels = [key for key in shards[0].wanted if key.startswith("label ")]
        super().__init__(folder, {}, np.empty(0, np.int64))

    def catalog(self, target: Classes) -> Catalog:
        """The samples of all splits, with their labels."""
        self.rows, self.columns = np.arange(len(self._set.block_of)), {"split": self._column("split", _split)}
        if any(shard.has("group") for shard in self._shards):
            self.columns["group"] = self._column("group", lambda _, text: text)
        if classes := self._read_labels(target):
            target = replace(target, known=target.known or classes)
        normalise(self, target)
        if (groups := self.columns.get("group")) is not None:
            is_parted = (groups != "") & (self.columns["split"] != self.columns["split"][firsts(groups)])
            self.refuse(is_parted, lambda row: f"has the group {groups[row]}, which is in another split too")
        catalog = catalog_of(self, target, self._files)
        self.keep(np.zeros(len(self.rows), bool))  # a string for each sample is no longer needed
        return catalog

    def fault(self, wrong: NDArray[np.bool_], reason: Callable[[int], str]) -> stoker.DataError | None:
        if not wrong.any():
            return None
        shard, position = self._set.find(row := int(wrong.argmax()))
        rest = f". {count - 1:,} more sample(s) are like it" if (count := wrong.sum()) > 1 else ""
        rest += "".join([f"\nThe shard {shard.lacking(key)}" for key in self._labels if not shard.has(key)][:1])
        return stoker.DataError(shard.file.path, f"sample {shard.names().split(chr(0))[position]} {reason(row)}{rest}")

    def _files(self, own: NDArray[np.bool_]) -> FileList:
        groups = self.columns["group"][own] if "group" in self.columns else None
        if groups is not None:
            groups = groups if groups.all() else np.where(groups == "", "\0".join(self._names(own)).split("\0"), groups)
            groups = mapped(groups, lambda group: xxhash.xxh3_64_intdigest(os.fsencode(group)), np.uint64)
        place = {"shards": self._set, "rows": np.flatnonzero(own), "blocks": self._set.blocks(own)}
        return ShardFiles.of(self.file, self._names(own), self.columns["label"][own].tolist(), groups=groups, **place)

    def _names(self, own: NDArray[np.bool_]) -> Iterator[str]:
        """From the folder. Those of a shard stay joined by zero characters, to spare a string for each sample."""
        for shard, part in zip(self._shards, np.split(own, np.cumsum([*map(len, self._shards)])), strict=False):
            if part.any():
                names = shard.names() if part.all() else "\0".join(itertools.compress(shard.names().split("\0"), part))
                yield f"{shard.name}/" + names.replace("\0", f"\0{shard.name}/")

    def _column(self, key: str, convert: Callable[[Shard, str], str]) -> NDArray[Any]:
        return np.concatenate([shard.column(key, convert) for shard in self._shards])

    def _read_labels(self, target: Classes) -> list[str]:
        """Fill the label columns. Numbers that have names get those, and all the names are returned."""
        is_named = len(self._labels) == 1 and not isinstance(target, Values)
        listed = layout.listed_classes(self.file, self._shards[0].wanted[self._labels[0]]) if is_named else {}
        names = {shard: _distinct(listed or dict(enumerate(shard.classes * is_named))) for shard in self._shards}

        def label(shard: Shard, text: str) -> str:
            parts, own = text.split("|"), names[shard]
            if text[:1] == "|" and (not isinstance(target, Tags) or (len(parts) > 4 and _FLAGS.issuperset(parts))):
                remedy = "Give the numbers of its tags" if isinstance(target, Tags) else "Set dataset.target=tags"
                raise stoker.DataError(shard.file.path, f"has the list {text[:60]} for a label. {remedy}")
            parts = [own.get(int(part), _NO_CLASS) if own and part.isdecimal() else part for part in parts]
            return _NO_CLASS if _NO_CLASS in parts else "" if own and text == "-1" else "|".join(parts)

        for key in self._labels:
            cells = self.columns[key] = self._column(key, label)
            self.refuse(cells == np.array(_NO_CLASS, object), lambda _: "has a label that numbers none of the classes")
            if (cells[is_test := self.columns["split"] == "test"] == "-1").all():
                cells[is_test] = ""
        return list(dict.fromkeys(name for own in names.values() for name in own.values()))


def _split(shard: Shard, text: str) -> str:
    """A column can take samples out of train, where many a data set has put them all."""
    named = layout.split_named_in(shard.name)
    return (text or "train") if named in ("", "train") else named


def _distinct(names: dict[int, str]) -> dict[int, str]:
    """Classes that share a name, as ImageNet's two cranes do, stay apart."""
    counts = Counter(names.values())
    return {number: f"{name} ({number})" if counts[name] > 1 else name for number, name in names.items()}
