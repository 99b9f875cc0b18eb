"""Classes, and the way from the values in a mask to their numbers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

import stoker

from ..labelled import class_numbers
from ..lists import ClassRow, read_classes

VOID = 255

SEMANTIC = (
    *("awning", "balcony", "bird", "boat", "bridge", "building", "bus", "car", "cow", "crosswalk", "desert"),
    *("door", "fence", "field", "grass", "moon", "mountain", "person", "plant", "pole", "river", "road"),
    *("rock", "sand", "sea", "sidewalk", "sign", "sky", "staircase", "streetlight", "sun", "tree", "window"),
)
GEOMETRIC = ("sky", "horizontal", "vertical")

_LAST_NUMBER = re.compile(r'(?:^|[\s,;:="])(\d{1,9})$')
_UNKNOWN = 254


@dataclass(frozen=True)
class Legend:
    """What the values in a data set's masks stand for."""

    names: Mapping[int, str]
    void: tuple[int, ...] | None
    """The values of unlabelled pixels. None: every value without a name."""
    assumed_in: Path | None = None
    """The class list that is silent on 255, which is then taken for void."""

    @classmethod
    def from_one(cls, names: Sequence[str], void: tuple[int, ...] | None) -> Self:
        return cls(dict(enumerate(names, 1)), void)

    @classmethod
    def read(cls, file: Path) -> Self:
        """A class list: a name on each row, for the values from 0 on, or a value and a name on each row."""
        rows = read_classes(file, may_repeat=["void"])
        _check_unnumbered(rows, file)
        for row in rows:
            if not 0 <= row.value <= VOID:
                raise stoker.DataError(
                    file, f"line {row.line}: {row.name[:80]!r} has the value {row.value}. Values go from 0 to 255"
                )
        names = {row.value: row.name for row in rows if row.name.casefold() != "void"}
        if not 0 < len(names) <= _UNKNOWN:
            raise stoker.DataError(file, f"names {len(names)} classes; expected 1 to {_UNKNOWN}")
        void = tuple(row.value for row in rows if row.value not in names)
        return cls(names, void) if rows[-1].value == VOID else cls(names, (VOID, *void), file)

    @property
    def classes(self) -> list[str]:
        return list(self.names.values())


def _check_unnumbered(rows: list[ClassRow], file: Path) -> None:
    """Refuse rows that would pass for names, but were surely meant otherwise."""
    ends = [int(match[1]) for row in rows if not row.numbered and (match := _LAST_NUMBER.search(row.name))]
    if len(ends) == len(rows) and ends != list(range(len(rows))):
        raise stoker.DataError(
            file, "has a number at the end of each row. Put each class's mask value first, as in '7 road'"
        )


class Numbering:
    """Turns stored values into positions in `classes`, by name, and void into 255."""

    def __init__(self, legend: Legend, classes: Sequence[str], root: Path) -> None:
        self._legend = legend
        self._other = VOID if legend.void is None else _UNKNOWN
        self._table = np.full(256, self._other, np.uint8)
        self._table[[value for value in legend.void or () if value >= 0]] = VOID
        self._table[list(legend.names)] = class_numbers(legend.classes, classes, root)
        self.key = f"{self._table.tobytes().hex()} {legend.void}"
        """Changes whenever the same values would give other numbers."""

    def __call__(self, values: NDArray[Any], file: str | Path) -> NDArray[np.uint8]:
        """uint8 [H,W], from numbers [H,W] of any type."""
        if values.dtype == np.uint8:
            labels = np.asarray(cv2.LUT(values, self._table), np.uint8)
        else:
            labels = self._from_wide(values, file)
        if self._other == _UNKNOWN and (unknown := labels == _UNKNOWN).any():
            names, void = self._legend.names, " or ".join(map(str, self._legend.void or ()))
            known = ", ".join(map(str, names)) if len(names) <= 5 else f"from {min(names)} to {max(names)}"
            raise stoker.DataError(
                file,
                f"has the value {values[unknown][0]:g}, which is an unknown class. "
                f"The {len(names)} classes have the values {known}" + (f", and void is {void}" if void else ""),
            )
        return labels

    def _from_wide(self, values: NDArray[Any], file: str | Path) -> NDArray[np.uint8]:
        if values.dtype.kind == "f" and (fractional := values != np.floor(values)).any():
            raise stoker.DataError(file, f"has the value {values[fractional][0]:g}; labels are whole numbers")
        outside = (values < 0) | (values > 255)
        labels = np.asarray(cv2.LUT(np.where(outside, 0, values).astype(np.uint8), self._table), np.uint8)
        labels[outside] = np.where(np.isin(values[outside], self._legend.void or ()), VOID, self._other)
        return labels
