"""A table that gives each file's label, and perhaps its split, its group and a stretch of it."""

import itertools
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

import stoker

from ..readers.files import SPLIT_OF, SPLITS, FileIndex, FileKind, fold, glob_filter, grouped, media_below, stem
from ..readers.tables import Rows, firsts, mapped
from .catalog import Catalog, FileList
from .stretches import Stretches, overlapping, read_seconds
from .targets import Classes, plain

_FEWEST_VIDEOS_TO_HOLD_OUT = 5


class Manifest:
    """The samples that a table lists.

    Args:
        table: Its columns are `path`, and perhaps `split`, `group`, `start` and `end`. `label TITLE` is a label column.
        target: Reads the label columns.
        scene_of: For videos: the group of a file that is given none.
    """

    def __init__(self, table: Rows, target: Classes, scene_of: Callable[[str], str] | None) -> None:
        self._table, self._target, self._scene_of = table, target, scene_of
        table.refuse(~table.columns["path"].astype(bool), lambda _: "has no path")

    def find_files(self, starts: Sequence[Path], kind: FileKind, include: Sequence[str]) -> None:
        """Look in the first of `starts` that has any of the files, and drop the rows that `include` leaves out.

        If none has any, paths that are bare names are looked for in all the folders below the first.
        """
        table, listed = self._table, self._table.columns["path"]
        for self.folder in (*dict.fromkeys(starts), starts[0]):
            found = np.fromiter(map(FileIndex(self.folder, urls=True).find, listed, itertools.repeat(kind)), object)
            if found.any():
                break
        if not found.any() and not {"/", "\\"} & set("".join(listed)):
            files = media_below(self.folder, kind, ["unused"], include)
            names = [fold(name.rpartition("/")[2]) for name in files]
            fitting = grouped([*names, *map(stem, names)], files * 2)
            fits = [fitting.get(fold(name), [""]) for name in listed]
            reason = "names {!r}, which could mean {} or {}. Choose with dataset.root or dataset.include"
            table.refuse(np.array([len(own) > 1 for own in fits]), lambda row: reason.format(listed[row], *fits[row]))
            found, include = np.array([own[0] for own in fits], object), ()
        table.columns |= {"path": np.where(found != "", found, listed), "exists": found != ""}
        table.keep(np.fromiter(map(glob_filter(include), table.columns["path"]), bool))
        if not len(table.rows):
            raise stoker.ConfigError(f"dataset.include matches no path in {table.file}, such as {listed[0][:200]}.")

    def lists_files_in(self, folders: Collection[Path]) -> bool:
        """Whether any of its files lies below one of these folders."""
        found = self._table.columns["path"][self._table.columns["exists"]]
        return self.folder in folders and any(name[0] != "/" and "://" not in name for name in found)

    def catalog(self) -> Catalog:
        table = self._table
        normalise(table, self._target)
        self._drop_repeats()
        columns, seconds, groups = table.columns, table.columns.get("seconds"), self._groups()

        def files_of(own: NDArray[np.bool_]) -> FileList:
            return FileList.of(
                self.folder,
                columns["path"][own],
                columns["label"][own].tolist(),
                fault=self._missing_files(own),
                groups=None if groups is None else groups[own],
                stretches=None if seconds is None else Stretches(seconds[own], table.file, table.rows[own]),
            )

        return catalog_of(table, self._target, files_of)

    def _drop_repeats(self) -> None:
        """Rows that show the same pixels, or share a group, must agree."""
        columns, rows = self._table.columns, np.arange(len(self._table.rows))
        samples = pixels = files = firsts(columns["path"])
        if columns.keys() & {"start", "end"}:
            seconds = read_seconds(self._table)
            samples = pixels = overlapping(files, seconds)
            if (pixels != rows).any():
                samples = firsts(zip(files.tolist(), *seconds.T.tolist(), strict=True))
            is_parted = np.isin(files, files[columns["split"] != columns["split"][files]])
            columns |= {"seconds": seconds, "earliest start": seconds[pixels, 0], "is parted": is_parted}
        self._require_same("split", "path", pixels)
        if "group" in columns:
            self._require_same("split", "group", np.where(columns["group"] == "", rows, firsts(columns["group"])))
        self._require_same("label", "path", samples)
        self._table.keep(samples == rows)

    def _require_same(self, column: str, subject: str, leader: NDArray[np.int64]) -> None:
        """Each row must have the same in `column` as the row that is its `leader`."""
        table, cells = self._table, self._table.columns[column]

        def reason(row: int) -> str:
            other = f"row {table.rows[leader[row]]} gives it {cells[leader[row]]!r}. It can have only one"
            return f"gives the {subject} {table.columns[subject][row]} the {column} {cells[row]!r}, but {other}"

        table.refuse(cells != cells[leader], reason)

    def _missing_files(self, rows: NDArray[np.bool_]) -> stoker.DataError | None:
        paths, is_missing = self._table.columns["path"], ~self._table.columns["exists"]
        remedy = "Restore it, or remove the row"
        if is_missing[rows].all():
            remedy = "Set dataset.root to the folder where the paths start, or dataset.manifest=null for no table"
        cause = f"but there is no file of that name in {self.folder}. {remedy}"
        return self._table.fault(rows & is_missing, lambda row: f"names {paths[row][:200]!r}, {cause}")

    def _groups(self) -> NDArray[np.uint64] | None:
        """Hashes of the groups' names, so that more rows change no other row's side."""
        columns = self._table.columns
        paths, named = columns["path"], columns.get("group")
        if named is not None and named.all():
            return _hashes(named)
        if named is None and self._scene_of is None:
            return None
        groups = _hashes(mapped(paths, self._scene_of) if self._scene_of else paths, seed=1)
        if "seconds" in columns:
            # A video's stretches stay together, unless the table parts them or there are too few videos to spare one.
            are_few = len(np.unique(groups[columns["split"] == "train"])) < _FEWEST_VIDEOS_TO_HOLD_OUT
            apart = groups ^ columns["earliest start"].view(np.uint64)
            groups = np.where(columns["is parted"] | are_few, apart, groups)
        return groups if named is None else np.where(named == "", groups, _hashes(named))


def normalise(table: Rows, target: Classes) -> None:
    """Give each `split` and `group` one spelling, and put one `label` in the place of the label columns."""
    columns, empty = table.columns, np.full(len(table.rows), "", object)
    splits = columns["split"] if columns.get("split", empty).any() else empty + "train"
    columns["split"] = mapped(splits, lambda text: SPLIT_OF.get(text.casefold(), ""))
    table.refuse(columns["split"] == "", lambda row: f"has the split {splits[row][:40]!r}; expected train, val or test")
    if "group" in columns:
        columns["group"] = mapped(columns["group"], lambda text: fold(plain(text)))
    labels = {key.removeprefix("label "): columns.pop(key) for key in list(columns) if key.startswith("label ")}
    columns["label"] = target.read(table, labels) if labels else empty


def catalog_of(table: Rows, target: Classes, files_of: Callable[[NDArray[np.bool_]], FileList]) -> Catalog:
    """From normalised rows. `files_of` lists some of them. A trained model needs no labels, and one sound split."""
    splits = {}
    for split in SPLITS:
        if (own := table.columns["split"] == split).any():
            missing = table.fault(own & (table.columns["label"] == ""), lambda _: "has no label")
            splits[split] = replace(files_of(own), missing_labels=missing)
            if target.known is None and (fault := splits[split].fault or (missing if split != "test" else None)):
                raise fault
    labels = {split: files.classes for split, files in splits.items()}
    return Catalog(target.names(labels, table.file) if target.known is None else list(target.known), splits)


def _hashes(names: Iterable[str], seed: int = 0) -> NDArray[np.uint64]:
    encoded = os.fsencode("\0".join(names)).split(b"\0")
    return np.fromiter(map(xxhash.xxh3_64_intdigest, encoded, itertools.repeat(seed)), np.uint64, len(encoded))
