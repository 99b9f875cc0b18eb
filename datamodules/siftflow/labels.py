"""Classes, and the way from the values in a mask to their numbers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

import stoker

from ..base import class_numbers
from ..readers.errors import first_few
from ..readers.lists import list_rows, read_classes

VOID = 255

SEMANTIC = (
    *("awning", "balcony", "bird", "boat", "bridge", "building", "bus", "car", "cow", "crosswalk", "desert"),
    *("door", "fence", "field", "grass", "moon", "mountain", "person", "plant", "pole", "river", "road"),
    *("rock", "sand", "sea", "sidewalk", "sign", "sky", "staircase", "streetlight", "sun", "tree", "window"),
)
GEOMETRIC = ("sky", "horizontal", "vertical")

_LAST_NUMBER = re.compile(r'(?:^|[\s,;:="])(\d{1,9})$')
_UNKNOWN = 254
_RGB, _NAME, _GAP = r"(\d{1,3}(?:[\s,;]+\d{1,3}){2})", r"([^,;:\t]+?)", r"[\s,;:'()\[\]]"
_COLOR_ROW = re.compile(rf"{_NAME}{_GAP}+{_RGB}(?:{_GAP}*|:.*)|{_RGB}{_GAP}+{_NAME}")
_COLOR_HEADER = re.compile(r"(?i)\D*(\br(ed)?\W+g(reen)?\W+b(lue)?\b|rgb)\D*")

Colors = Mapping[str, Sequence[int]]
"""Each class's red, green and blue."""


class Legend(NamedTuple):
    """What the values in a data set's masks stand for."""

    names: Mapping[int, str]
    void: tuple[int, ...] | None
    """The values of unlabelled pixels. None: every value without a name."""
    silent_on_255: Path | None = None
    """The class list, if it has no row for 255, which is then taken for void."""
    colors: tuple[tuple[int, ...], ...] = ()
    """Each value's red, green and blue, if the masks are read by their colours."""

    @staticmethod
    def of_colors(given: Colors | Path) -> "Legend":
        """From `dataset.colors`, or from a file with a name and a colour on each row."""
        rows = list(_color_rows(given) if isinstance(given, Path) else given.items())
        names = {value: name for value, (name, _) in enumerate(rows) if name.casefold() != "void"}
        colors = tuple(tuple(rgb) for _, rgb in rows if len(rgb) == 3 and 0 <= min(rgb) <= max(rgb) <= 255)
        if not (0 < len(names) == len(set(names.values())) and len(set(colors)) == len(rows) <= _UNKNOWN):
            expected = f"1 to {_UNKNOWN} names, each with a red, green and blue of its own, from 0 to 255"
            raise stoker.ConfigError(f"dataset.colors: got {given}; expected {expected}.")
        return Legend(names, tuple(value for value in range(len(rows)) if value not in names), colors=colors)

    @staticmethod
    def read(file: Path) -> "Legend":
        """A class list: a name on each row, for the values from 0 on, or a value and a name on each row."""
        rows = read_classes(file, may_repeat=["void"])
        ends = [int(match[1]) for row in rows if not row.numbered and (match := _LAST_NUMBER.search(row.name))]
        if len(ends) == len(rows) and ends != list(range(len(rows))):
            raise stoker.DataError(file, "has a number at the end of each row. Put the mask value first: '7 road'")
        names = {row.value: row.name for row in rows if row.name.casefold() != "void"}
        if not (0 < len(names) <= _UNKNOWN and 0 <= rows[0].value <= rows[-1].value <= VOID):
            found = f"{len(names)} classes, with values from {rows[0].value} to {rows[-1].value}"
            raise stoker.DataError(file, f"names {found}; expected 1 to {_UNKNOWN}, with values from 0 to 255")
        void = tuple(row.value for row in rows if row.value not in names)
        return Legend(names, void) if rows[-1].value == VOID else Legend(names, (VOID, *void), file)


def _color_rows(file: Path) -> Iterator[tuple[str, Sequence[int]]]:
    for position, (line, row) in enumerate(list_rows(file)):
        if match := _COLOR_ROW.fullmatch(row := row[:300].replace('"', "")):
            yield match[1] or match[4], list(map(int, re.findall(r"\d+", match[2] or match[3])))
        elif position or not _COLOR_HEADER.fullmatch(row):
            raise stoker.DataError(file, f"line {line} is {row[:80]!r}; expected a name, and red, green and blue")


class Numbering:
    """Turns a mask's stored values into class numbers, and void into 255.

    Args:
        legend: The class of each value, by name.
        classes: The names, in the order of their numbers.
        root: For errors.
    """

    def __init__(self, legend: Legend, classes: Sequence[str], root: Path) -> None:
        self._legend, self.by_color = legend, bool(legend.colors)
        self._other = VOID if legend.void is None else _UNKNOWN
        self._table = np.full(256, self._other, np.uint8)
        self._table[[value for value in legend.void or () if value >= 0]] = VOID
        self._table[list(legend.names)] = class_numbers(list(legend.names.values()), classes, root)
        self.key = f"{self._table.tobytes().hex()} {legend.void}{legend.colors or ''}"
        """Changes whenever the same values would give other numbers."""
        self.white = 1 if max(legend.names) == 1 else VOID
        """The value of white in a 1-bit file, into which an optimiser also packs a mask of 0 and 255."""

    def __call__(self, values: NDArray[Any], file: str | Path) -> NDArray[np.uint8]:
        """uint8 [H,W], from numbers [H,W] of any type, or if it goes `by_color` from RGB [3,H,W]."""
        if self.by_color:
            values = self._values_of(values, file)
        if values.dtype.kind == "f" and (fractional := values != np.floor(values)).any():
            raise stoker.DataError(file, f"has the value {values[fractional][0]:g}; labels are whole numbers")
        void = self._legend.void or ()
        if values.dtype == np.uint8:
            labels = np.asarray(cv2.LUT(values, self._table), np.uint8)
        else:
            outside = (values < 0) | (values > 255)
            labels = np.asarray(cv2.LUT(np.where(outside, 0, values).astype(np.uint8), self._table), np.uint8)
            labels[outside] = np.where(np.isin(values[outside], void), VOID, self._other)
        if self._other == _UNKNOWN and (unknown := labels == _UNKNOWN).any():
            known = f"Classes are {first_few(list(map(str, self._legend.names)), 40)}, and void is {list(void)}"
            raise stoker.DataError(file, f"has the value {values[unknown][0]:g}, which is an unknown class. {known}")
        return labels

    def _values_of(self, pixels: NDArray[np.uint8], file: str | Path) -> NDArray[np.intp]:
        known, found = (np.tensordot([65536, 256, 1], own, 1) for own in (np.transpose(self._legend.colors), pixels))
        values = known.argsort().take(np.sort(known).searchsorted(found), mode="clip")
        if (unknown := known[values] != found).any():
            reason = f"has the colour {pixels[:, unknown][:, 0].tolist()}, which no class has. Add it to dataset.colors"
            raise stoker.DataError(file, f"{reason}. A mask that was smoothed or saved as JPEG must be exported again")
        return values
