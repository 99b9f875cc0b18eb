"""Lists of samples and of classes, as people save them."""

import logging
import re
from collections.abc import Callable, Collection, Hashable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import stoker

log = logging.getLogger(__name__)

Row = TypeVar("Row")

_NUMBERED_ROW = re.compile(r'(-?\d{1,9}(?:\.\d*)?(?:[eE][+-]?\d\d?)?)"?[\s,;:]+"?(.+)')


def first_few(names: Sequence[str], count: int = 3) -> str:
    """For a message."""
    return ", ".join(names[:count]) + ", ..." * (len(names) > count)


def list_rows(file: Path) -> list[tuple[int, str]]:
    """Each row with its line number, without the quotes and empty cells that a spreadsheet leaves around it."""
    rows = ((line, row.strip('",; \t')) for line, row in stoker.read_lines(file))
    return [(line, row) for line, row in rows if row]


def without_repeats(rows: Sequence[Row], file: Path, key: Callable[[Row], Hashable] = lambda row: row) -> list[Row]:
    """The first row for each `key`, in order. One warning names `file` if there were others."""
    firsts: dict[Hashable, Row] = {}
    for row in rows:
        firsts.setdefault(key(row), row)
    if repeats := len(rows) - len(firsts):
        log.warning("%s repeats %d of its %d rows. Each sample counts once.", file, repeats, len(rows))
    return list(firsts.values())


def warn_of_overlap(trained: Collection[str], scored: Sequence[str], file: Path) -> None:
    """Warn if `file`, whose samples are `scored`, lists any that are trained on."""
    if shared := sorted(set(trained).intersection(scored)):
        log.warning(
            "%s lists %d of the training samples, such as %s, which flatters its scores.", file, len(shared), shared[0]
        )


class ClassRow(NamedTuple):
    line: int
    value: int
    """The number that the row starts with, or else its position from 0."""
    name: str
    numbered: bool


def read_classes(file: Path, may_repeat: Collection[str] = ()) -> list[ClassRow]:
    """A name on each row, or a number and a name on each row; in order of value. `may_repeat` is in lower case."""
    rows = list_rows(file)
    if not rows:
        raise stoker.DataError(file, "names no class")
    matches = [_NUMBERED_ROW.fullmatch(row) for _, row in rows]
    if len(rows) == 1 and not matches[0] and re.search(r"[,;\t]", rows[0][1]):
        raise stoker.DataError(file, f"line {rows[0][0]} is {rows[0][1][:80]!r}; expected one class on each row")
    classes: dict[int, ClassRow] = {}
    taken: set[str] = set()
    for position, ((line, row), match) in enumerate(zip(rows, matches, strict=True)):
        if bool(match) != bool(matches[0]):
            raise stoker.DataError(
                file, f"of lines {rows[0][0]} and {line}, only one starts with a value. Give all rows one, or none"
            )
        if match and not float(match[1]).is_integer():
            raise stoker.DataError(file, f"line {line}: the value {match[1]} is not a whole number")
        value, name = (int(float(match[1])), match[2]) if match else (position, row)
        folded = stoker.FileFinder.fold(name)
        if value in classes or (folded in taken and folded not in may_repeat):
            raise stoker.DataError(file, f"line {line}: {row[:80]!r} repeats an earlier value or name")
        classes[value] = ClassRow(line, value, name, bool(match))
        taken.add(folded)
    return [classes[value] for value in sorted(classes)]
