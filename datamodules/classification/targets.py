"""The kinds of label that `dataset.target` chooses among: a class, several tags, or numbers.

A target reads the label columns of any `Rows` into one text for each row, so that rows can be compared and listed
alike for all three. Once the splits are known, it names the model's outputs and turns the texts into an array.
"""

import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker

from ..base import class_numbers
from ..readers.errors import first_few, refuse_unless
from ..readers.files import fold
from ..readers.tables import Rows, firsts, mapped
from .catalog import all_classes

log = logging.getLogger(__name__)

Cells = NDArray[np.object_]

_JOINT = "|"
_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,18})(?:\.0*|,00?)?")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?[eE]\+[01]\d")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,\s]\d{3})+")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NULL!|DIV/0!|VALUE!|REF!|NAME\?|NUM!)")
_NO_NUMBER = {"", "na", "n/a", "<na>", "nan", "null", "inf", "-inf"}
_FLAGS = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1, "": -1}
_NEARLY_ALL = 0.95
_BINS = 10


@dataclass
class Classes:
    """One class for each sample, as int64 [N]. The other targets follow its methods.

    Args:
        known: The `names` of a trained model.
        accept: `dataset.accept`.
        is_told: Whether the user has set `dataset.target`. If not, labels that look like another kind are an error.
    """

    known: Sequence[str] | None
    accept: Collection[str]
    is_told: bool
    _titles: Sequence[str] = ()

    def read(self, rows: Rows, columns: Mapping[str, Cells]) -> Cells:
        """Each row's label in one spelling, or "" for none. `columns` has the cells of each label column by title."""
        if len(columns) > 1:
            raise stoker.ConfigError("dataset.columns.label: several columns need dataset.target=tags or values.")
        (cells,), known = columns.values(), self.known or ()
        as_trained = {plain(name): name for name in known} | {name: name for name in known}
        label_of = {text: as_trained.get(text) or as_trained.get(plain(text), plain(text)) for text in set(cells)}
        if thousands := _with_thousands(label_of):
            reason = f"has the label {thousands!r} among whole numbers. Write it without a thousands separator"
            refuse_unless("spelling", self.accept, rows.file, reason)
        names = {name for name in label_of.values() if name and not _SPREADSHEET_ERROR.fullmatch(name)} | set(known)
        if all(_WHOLE_NUMBER.fullmatch(name) or name.casefold() in _NO_NUMBER for name in names):
            names = set(filter(_WHOLE_NUMBER.fullmatch, names)) | set(known)  # among names, NA may well be one
        labels = mapped(cells, lambda text: label_of[text] if label_of[text] in names else "")
        if self.known is None and not self.is_told and (reason := _other_kind(Counter(filter(None, labels)))):
            raise stoker.DataError(rows.file, f"{reason}. If each label is a class, set dataset.target=classes")
        return labels

    def names(self, labels: Mapping[str, Collection[str]], file: Path) -> list[str]:
        """What the model's outputs stand for, given each split's distinct labels. Numbers are in order of value."""
        if len(classes := all_classes(labels, file, self.accept)) < 2:
            raise stoker.DataError(file, f"needs two or more different labels; it has {classes or 'none'}")
        for name, first in zip(classes, firsts(map(_letters, classes)), strict=True):
            if name != classes[first]:
                reason = f"has the labels {classes[first]!r} and {name!r}. If they are one class, spell them alike"
                refuse_unless("spelling", self.accept, file, reason)
        return sorted(classes, key=int) if all(map(_WHOLE_NUMBER.fullmatch, classes)) else classes

    def encode(self, labels: Sequence[str], names: Sequence[str], file: Path) -> NDArray[Any]:
        """A row of numbers for each of the `labels`."""
        remedy = ". To predict without labels, leave out the label column, or use a folder of their own"
        return np.array(class_numbers(labels, names, file, remedy), np.int64)

    def describe(self, names: list[str], trained: NDArray[Any]) -> dict[str, Any]:
        """The data set's `info`, from the encoded labels that are `trained` on."""
        shares = np.bincount(trained, minlength=len(names)) / max(len(trained), 1)
        if len(trained) and shares.max() >= _NEARLY_ALL:
            advice = "%.1f%% of the training labels are %r, so accuracy says little. loader.order=balanced may help."
            log.warning(advice, 100 * shares.max(), names[shares.argmax()])
        return {"classes": names, "class_frequencies": shares.tolist()}

    def strata(self, encoded: NDArray[Any]) -> NDArray[np.int64]:
        """A number for each sample. A random split takes its share of each number."""
        return encoded

    def _keep_titles(self, titles: list[str]) -> list[str]:
        """For labels that have a column for each of the model's outputs."""
        if self.known and len(titles) * len(self.known) > 1 and list(map(fold, titles)) != list(map(fold, self.known)):
            raise stoker.ConfigError(f"dataset.columns.label: the model was trained on [{','.join(self.known)}].")
        self._titles = titles
        return titles


class Tags(Classes):
    """Any number of classes for each sample, as bool [N, tags]: from one cell, or from a column of 0 and 1 for each."""

    def read(self, rows: Rows, columns: Mapping[str, Cells]) -> Cells:
        (title, cells), *others = columns.items()
        if others or (title in self.known if self.known else set(map(_flag, set(cells))) <= {-1, 0, 1}):
            return self._read_flags(rows, columns)
        separator, known = _separator(set(cells)), set(self.known or ())
        tags = mapped(cells, lambda text: _JOINT.join(["", *([text] if text in known else _tags(text, separator)), ""]))
        rows.refuse(mapped(cells, _SPREADSHEET_ERROR.fullmatch, bool), lambda row: f"has the label {cells[row]}")
        splits = rows.columns["split"]  # an empty cell is a sample without tags, unless its whole split has none
        return np.where(np.isin(splits, list(set(splits[cells != ""]))), tags, "")

    def _read_flags(self, rows: Rows, columns: Mapping[str, Cells]) -> Cells:
        titles = np.array(self._keep_titles([title.replace(_JOINT, "/") for title in columns]), object)
        flags = np.stack([mapped(cells, _flag, int) for cells in columns.values()], 1)
        is_blank, remedy = flags.max(1) < 0, "Tags' columns hold 0 or 1, and dataset.columns.label=[A,B] chooses them"
        for (title, cells), own in zip(columns.items(), flags.T, strict=True):
            wrong = ~np.isin(own, (0, 1)) & ~is_blank
            rows.refuse(wrong, lambda row: f"has {cells[row][:40]!r} under {title}. {remedy}")  # noqa: B023
        return np.where(is_blank, "", np.fromiter((_JOINT.join(["", *titles[own], ""]) for own in flags > 0), object))

    def names(self, labels: Mapping[str, Collection[str]], file: Path) -> list[str]:
        tags = {split: set(_JOINT.join(texts).split(_JOINT)) for split, texts in labels.items()}
        names = list(self._titles) or super().names(tags, file)
        for name in () if self._titles else names:
            if len(words := re.split(r"[\s,;]+", name)) > 1 and all(word in names for word in words):
                reason = f"has the tag {name!r}, made of other tags. Use one separator in all cells"
                refuse_unless("spelling", self.accept, file, reason)
        return names

    def encode(self, labels: Sequence[str], names: Sequence[str], file: Path) -> NDArray[Any]:
        pairs = [(row, tag) for row, text in enumerate(labels) for tag in text.split(_JOINT) if tag]
        flags = np.zeros((len(labels), len(names)), bool)
        flags[[row for row, _ in pairs], super().encode([tag for _, tag in pairs], names, file)] = True
        return flags

    def describe(self, names: list[str], trained: NDArray[Any]) -> dict[str, Any]:
        shares = trained.sum(0) / max(len(trained), 1)
        return {"target": "tags", "classes": names, "class_frequencies": shares.tolist()}

    def strata(self, encoded: NDArray[Any]) -> NDArray[np.int64]:
        """Each sample's rarest tag."""
        by_rarity = encoded.sum(0).argsort(kind="stable")
        return np.where(encoded.any(1), encoded[:, by_rarity].argmax(1), -1)


class Values(Classes):
    """Numbers to regress, as float32 [N] from one column or [N, columns] from several."""

    def read(self, rows: Rows, columns: Mapping[str, Cells]) -> Cells:
        self._keep_titles(list(columns))
        numbers = np.stack([_numbers(rows, cells) for cells in columns.values()], 1)
        texts = np.fromiter((_JOINT.join(map(repr, row)) for row in numbers.tolist()), object)
        return np.where(np.isnan(numbers).any(1), "", texts)

    def names(self, labels: Mapping[str, Collection[str]], file: Path) -> list[str]:
        return list(self._titles)

    def encode(self, labels: Sequence[str], names: Sequence[str], file: Path) -> NDArray[Any]:
        values = np.array([text.split(_JOINT) for text in labels], np.float32).reshape(len(labels), len(names))
        return values if len(names) > 1 else values[:, 0]

    def describe(self, names: list[str], trained: NDArray[Any]) -> dict[str, Any]:
        values = trained.reshape(-1, len(names)).astype(np.float64) if len(trained) else np.zeros((1, len(names)))
        mean, std = values.mean(0).tolist(), values.std(0).tolist()
        return {"target": "values", "label_names": names, "label_mean": mean, "label_std": std}

    def strata(self, encoded: NDArray[Any]) -> NDArray[np.int64]:
        """Ranges of the first value that hold equally many samples."""
        values, count = encoded.reshape(len(encoded), -1)[:, 0], min(_BINS, len(encoded) // _BINS)
        return np.searchsorted(np.quantile(values, np.arange(1, count) / max(count, 1)), values)


TARGETS = {"classes": Classes, "tags": Tags, "values": Values}


def plain(text: str) -> str:
    """One spelling for what a spreadsheet may save as 7, 07, 7.0 or 7E+00, and for any kind of space."""
    if number := _WHOLE_NUMBER.fullmatch(text):
        return str(int(number[1]))
    if "+" in text and _SCIENTIFIC.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _letters(text: str) -> str:
    """Equal for labels that may be one, typed in two ways."""
    return re.sub(r"[\s_]|(?<=\w)-(?=\w)|\.$", "", unicodedata.normalize("NFKC", text).casefold())


def _with_thousands(texts: Collection[str]) -> str:
    """A text such as 1.250, if all are like that or whole numbers, and some are whole."""
    others = sorted(text for text in texts if text and not text.lstrip("-").isdecimal())
    return others[0] if others and all(map(_THOUSANDS.fullmatch, others)) and any(map(str.isdecimal, texts)) else ""


def _other_kind(counts: Counter[str]) -> str:
    """Why labels with these counts seem to be no classes, with a remedy; or ""."""
    numbers, total = Counter({label: n for label, n in counts.items() if _NUMBER.fullmatch(label)}), counts.total()
    if 2 * numbers.total() > total and (odd := [label for label in numbers if not _WHOLE_NUMBER.fullmatch(label)]):
        return f"has labels such as {odd[0]}. To learn numbers, set dataset.target=values"
    separator = _separator(counts)
    tags = {label: _tags(label, separator) for label in counts}
    uses, single = Counter(tag for own in tags.values() for tag in own), {o[0] for o in tags.values() if len(o) == 1}
    # Unlike "no mask" beside "mask", or "red apple" beside "green apple": its words recur, and one stands alone.
    mixes = [label for label, own in tags.items() if len(own) > 1 and min(map(uses.__getitem__, own)) > 1]
    mixes = [label for label in mixes if single.intersection(tags[label])] if len(uses) <= len(counts) else []
    if mixes := mixes or [label for label in counts if re.search(r"[|;]|^\[.*,.*\]$", label)]:
        return f"has labels such as {mixes[0]!r}. To learn several tags for a sample, set dataset.target=tags"
    if len(counts) > max(total / 2, _BINS):
        return (
            f"has {len(counts):,} labels in {total:,} rows. Check dataset.columns.label, or set dataset.target=values"
        )
    if _NEARLY_ALL * total <= numbers.total() < total:
        return f"has numbers for labels, but also {first_few(list(map(repr, counts - numbers)))}. Mend those"
    return ""


def _separator(cells: Collection[str]) -> str | None:
    """The first of these that any cell has. None stands for spaces, unless the cells are lists with quotes."""
    text = "\n".join(cells)
    return next((mark for mark in "|;," if mark in text), "," if re.search(r"(?m)^\[['\"]", text) else None)


def _tags(cell: str, separator: str | None) -> list[str]:
    """In name order. A cell may be a list as Python or JSON writes it."""
    is_list = cell[:1] + cell[-1:] in ("[]", "{}")
    parts = [part.strip(" '\"") for part in cell[1:-1].split(separator)] if is_list else cell.split(separator)
    return sorted({plain(part.strip()) for part in parts} - {""})


def _flag(cell: str) -> int:
    """0 or 1; -1 for an empty cell, and 2 for anything else."""
    return _FLAGS.get(plain(cell).casefold(), 2)


def _numbers(rows: Rows, cells: Cells) -> NDArray[np.float64]:
    """NaN for an empty cell. A comma is the decimal mark, if no cell has a point and it cannot mark thousands."""
    texts = set(cells)
    is_decimal = "." not in "".join(texts) and any("," in text and not _THOUSANDS.fullmatch(text) for text in texts)
    ambiguous = _with_thousands(texts) if rows.separator == ";" else ""

    def number(text: str) -> float:
        if text.casefold() in _NO_NUMBER or _SPREADSHEET_ERROR.fullmatch(text):
            return math.nan
        if text == ambiguous or ("," in text and not is_decimal) or not _NUMBER.fullmatch(text):
            return math.inf
        return float(text.replace(",", "."))

    numbers = mapped(cells, number, float)
    expected = "dataset.target=values needs a number such as 1250.5, with no unit and no thousands separator"
    rows.refuse(abs(numbers) > np.finfo(np.float32).max, lambda row: f"has the label {cells[row][:40]!r}; {expected}")
    return numbers
