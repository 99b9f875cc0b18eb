"""A table that gives each file's label, and perhaps its split, its group and a stretch of it."""

import itertools
import logging
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xxhash
from numpy.typing import NDArray

import stoker

from ..listed_files import find_files
from ..lists import first_few
from ..paths import SPLIT_OF
from .entries import Entries, Names, OtherFiles, Stretches, all_classes
from .stretches import overlapping, read_stretches
from .table import Column, Table

log = logging.getLogger(__name__)

_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,18})(?:\.0*|,00?)?")
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?[eE]\+[01]\d")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NULL!|DIV/0!|VALUE!|REF!|NAME\?|NUM!)")
_NO_NUMBER = {"na", "n/a", "<na>", "nan", "null", "inf", "-inf"}
_FEWEST_VIDEOS_TO_HOLD_OUT = 5


class Manifest:
    """Paths start at `base`. `known` are the classes of a trained model, which needs only one split's files.

    `scene_of` is for videos, whose rows may have a `start` and an `end`. It gives the group of a file without one.
    A table that `must_fit` raises `OtherFiles` if none of its files lies in `base`. Paths that do not start there
    may start at an `outer` folder.
    """

    def __init__(
        self,
        file: Path,
        base: Path,
        known: Sequence[str] | None,
        scene_of: Callable[[str], str] | None,
        must_fit: bool = False,
        outer: Sequence[Path] = (),
    ) -> None:
        self._base, self._known, self._scene_of = base, known, scene_of
        self._table = table = Table(file, ["path", "label", "split", "group", *(["start", "end"] if scene_of else [])])
        if "label" not in table.columns and known is None:
            raise stoker.DataError(file, f"has no column 'label'; it has {first_few(table.header, 8)}")
        table.refuse(table.columns["path"].equals(""), lambda _: "has no path")
        self._is_timed = "start" in table.columns or "end" in table.columns
        self._stretches = read_stretches(table)
        self._read_splits()
        self._read_labels()
        self._find_files(must_fit, outer)
        self._check_sides()
        self._drop_repeats()
        self._groups = self._find_groups()
        paths = table.columns["path"]
        self._names = Names(map(paths.texts.__getitem__, paths.codes.tolist()))
        table.columns = {name: table.columns[name] for name in ("label", "split")}  # the others have a text a row
        self._entries: dict[str, Entries] = {}

    @cached_property
    def classes(self) -> list[str]:
        """In name order, or in order of value if all are numbers."""
        labels, is_trained = self._table.columns["label"], self._table.columns["split"].equals("train")
        trained, scored = (set(labels.select(rows).texts) - {""} for rows in (is_trained, ~is_trained))
        classes = sorted(all_classes(trained, scored, self._table.file))
        if len(classes) < 2:
            raise stoker.DataError(self._table.file, f"needs two or more different labels; it has {classes or 'none'}")
        spelt: dict[str, str] = {}
        for name in classes:
            if (other := spelt.setdefault(_letters(name), name)) != name:
                first, second = (self._table.rows[labels.equals(text).argmax()] for text in (other, name))
                log.warning(
                    "%s: %r in row %d and %r in row %d are two classes. If they are one, spell them alike.",
                    *(self._table.file, other, first, name, second),
                )
                break
        return sorted(classes, key=int) if all(map(_WHOLE_NUMBER.fullmatch, classes)) else classes

    def splits(self) -> list[str]:
        return [split for split in ("train", "val", "test") if split in self._table.columns["split"].texts]

    def entries(self, split: str) -> Entries:
        if split not in self._entries:
            table = self._table
            own = table.columns["split"].equals(split)
            self._refuse_missing(own, self._names.__getitem__)
            labels = table.columns["label"].select(own)
            self._entries[split] = Entries(
                self._base,
                self._names.select(own),
                labels.texts,
                labels.codes,
                table.fault(own & table.columns["label"].equals(""), lambda _: "has no label"),
                None if self._groups is None else self._groups[own],
                Stretches(self._stretches[own], table.file, table.rows[own]) if self._is_timed else None,
            )
        return self._entries[split]

    def _filled(self, text: str) -> Column:
        return Column([text], np.zeros(len(self._table.rows), np.int64))

    def _read_splits(self) -> None:
        table = self._table
        given = table.columns.get("split") or self._filled("train")
        if given.texts == [""]:
            given = self._filled("train")
        table.columns["split"] = splits = given.mapped(lambda text: SPLIT_OF.get(text.casefold(), ""))
        table.refuse(splits.equals(""), lambda row: f"has the split {given(row)[:40]!r}; expected train, val or test")

    def _read_labels(self) -> None:
        columns = self._table.columns
        as_trained = {_plain(name): name for name in self._known or ()}
        labels = columns.get("label") or self._filled("")
        known = set(self._known or ())
        columns["label"] = labels.mapped(lambda text: text if text in known else as_trained.get(t := _plain(text), t))
        # Among names, NA may well be one.
        texts = set(columns["label"].texts) - known - {""}
        unknown = {text for text in texts if _SPREADSHEET_ERROR.fullmatch(text)}
        if all(_WHOLE_NUMBER.fullmatch(text) or text.casefold() in _NO_NUMBER for text in (texts | known) - unknown):
            unknown |= {text for text in texts if text.casefold() in _NO_NUMBER}
        columns["label"] = columns["label"].mapped(lambda text: "" if text in unknown else text)
        if "group" in columns:
            columns["group"] = columns["group"].mapped(lambda text: stoker.FileFinder.fold(_plain(text)))

    def _find_files(self, must_fit: bool, outer: Sequence[Path]) -> None:
        """Spell each path as it is on disk. One that is missing stays as it was listed."""
        columns = self._table.columns
        listed = columns["path"]
        found = find_files(self._base, listed.texts, urls=True)
        for folder in outer:
            if not any(found) and any(found := find_files(folder, listed.texts, urls=True)):
                self._base = folder
        if must_fit and not any(name and name[0] != "/" and "://" not in name for name in found):
            raise OtherFiles
        if not (beside := self._table.file.parent).samefile(self._base):
            if any(found):
                self._warn_of_namesake(beside, listed(0), found[0])
            elif any(there := find_files(beside, listed.texts, urls=True)):
                log.info("The paths of %s start at its own folder: %s has none of them.", self._table.file, self._base)
                self._base, found = beside, there
        self._is_missing = (np.array(found, object) == "")[listed.codes]
        if self._is_missing.any():
            found = [name or text for name, text in zip(found, listed.texts, strict=True)]
        columns["path"] = listed.renamed(found)
        if not self._known:
            self._refuse_missing(np.ones(len(listed.codes), bool), listed.__call__)

    def _warn_of_namesake(self, beside: Path, path: str, name: str) -> None:
        read = stoker.as_path(name, self._base)
        if name and (other := stoker.as_path(path, beside)).is_file() and not other.samefile(read):
            message = "The paths of %s start at dataset.root, so %s is read, not %s. If that is wrong, change the root."
            log.warning(message, self._table.file, read, other)

    def _refuse_missing(self, rows: NDArray[np.bool_], paths: Callable[[int], str]) -> None:
        def place(row: int) -> Path:
            return stoker.as_path(paths(row)[:200], self._base)

        remedy = "Restore it, or remove the row"
        if self._is_missing[rows].all():
            remedy = "Set dataset.root to the folder where the paths start, or dataset.manifest=null for no table"
        self._table.refuse(
            rows & self._is_missing,
            lambda row: f"names {paths(row)[:200]!r}, but there is no file {place(row)}. {remedy}",
        )

    @cached_property
    def _pieces(self) -> NDArray[np.int64]:
        """Equal for rows that show the same pixels."""
        files = self._table.columns["path"].codes
        return overlapping(files, self._stretches) if self._is_timed else files

    def _check_sides(self) -> None:
        table = self._table
        paths, splits = table.columns["path"], table.columns["split"]

        def crossing(keys: NDArray[Any], what: Column, remedy: str, counts: Any = True) -> stoker.DataError | None:
            noun = "" if what is paths else "the group "
            first = _firsts(keys)
            return table.fault(
                (splits.codes != splits.codes[first]) & counts,
                lambda row: (
                    f"puts {noun}{what(row)} in {splits(row)}, but row {table.rows[first[row]]} "
                    f"has it in {splits(first[row])}. {remedy}"
                ),
            )

        if len(splits.texts) == 1:
            return
        if fault := crossing(self._pieces, paths, "Keep it on one side"):
            raise fault
        if groups := table.columns.get("group"):
            remedy = "Keep each group on one side"
            if fault := crossing(groups.codes, groups, remedy, ~groups.equals("")):
                raise fault
        remedy = "The stretches do not overlap, but may look alike, which flatters scores."
        if self._is_timed and (fault := crossing(paths.codes, paths, remedy)):
            log.warning("%s", fault)

    def _drop_repeats(self) -> None:
        table = self._table
        paths, labels = table.columns["path"], table.columns["label"]
        if len(paths.texts) == len(paths.codes):
            return
        first = _firsts(paths.codes, *(self._stretches.T if self._is_timed else ()))
        table.refuse(
            labels.codes != labels.codes[first],
            lambda row: (
                f"labels {paths(row)} as {labels(row)!r}, but row {table.rows[first[row]]} as "
                f"{labels(first[row])!r}. A sample has one class"
            ),
        )
        is_new = first == np.arange(len(first))
        if fault := table.fault(~is_new, lambda row: f"repeats row {table.rows[first[row]]}. Each sample counts once."):
            log.warning("%s", fault)
            self._pieces = self._pieces[is_new]
            self._stretches, self._is_missing = self._stretches[is_new], self._is_missing[is_new]
            table.keep(is_new)

    def _find_groups(self) -> NDArray[np.uint64] | None:
        """Hashes of the groups' names, so that more rows change no other row's side."""
        paths, splits, given = (self._table.columns.get(name) for name in ("path", "split", "group"))
        assert paths and splits
        if given is None and self._scene_of is None:
            return None
        if given and "" not in given.texts:
            return _hashes(given.texts, seed=0)[given.codes]
        groups = _hashes(map(self._scene_of or str, paths.texts), seed=1)[paths.codes]
        if self._is_timed:
            # A video's stretches stay together, unless the table parts them or there are too few videos to spare one.
            is_parted = np.isin(paths.codes, paths.codes[splits.codes != splits.codes[_firsts(paths.codes)]])
            are_few = len(pd.unique(groups[splits.equals("train")])) < _FEWEST_VIDEOS_TO_HOLD_OUT
            if are_few or is_parted.any():
                starts = pd.Series(self._stretches[:, 0]).groupby(self._pieces).transform("min").to_numpy()
                groups = np.where(is_parted | are_few, groups ^ starts.view(np.uint64), groups)
        return (
            groups if given is None else np.where(given.equals(""), groups, _hashes(given.texts, seed=0)[given.codes])
        )


def _plain(text: str) -> str:
    """One spelling for what a spreadsheet may save as 7, 07, 7.0 or 7E+00, and for any kind of space."""
    if number := _WHOLE_NUMBER.fullmatch(text):
        return str(int(number[1]))
    if "+" in text and _SCIENTIFIC.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _letters(text: str) -> str:
    """Equal for labels that may be one, typed in two ways."""
    return re.sub(r"[\s_]|(?<=\w)-(?=\w)|\.$", "", unicodedata.normalize("NFKC", text).casefold())


def _hashes(names: Iterable[str], seed: int) -> NDArray[np.uint64]:
    encoded = os.fsencode("\0".join(names)).split(b"\0")
    return np.fromiter(map(xxhash.xxh3_64_intdigest, encoded, itertools.repeat(seed)), np.uint64, len(encoded))


def _firsts(*keys: NDArray[Any]) -> NDArray[np.int64]:
    """For each row, the first row with the same keys."""
    return np.asarray(pd.Series(np.arange(len(keys[0]))).groupby(list(keys), sort=False).transform("first"))
