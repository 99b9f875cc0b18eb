"""Text files that list samples or classes, one on each row."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import stoker

from .files import ImageIds, fold

_NUMBERED_ROW = re.compile(r'(-?\d{1,9}(?:\.\d*)?(?:[eE][+-]?\d\d?)?)"?[\s,;:]+"?(.+)')
_COMMENT = re.compile(r"^(#.|//|%\s).*|^[-=_*]{3,}$|(?<=[^\d\s,;:])([\s,;]+(#|//)\s|\s+#[^\W\d]).*")
_HEADER_WORD = (
    r"(class(es)?|labels?|categor(y|ies)|names?|ids?|idx|index|values?|numbers?|list|of|pixel|mask|object|display"
    r"|colou?r|description|r|g|b)"
)
# It names the classes, and is no class such as "mask" or "number". labelme's __ignore__ has the value -1.
_HEADER = re.compile(rf"(?i)(?=.*(class|label|categor|name))[\W_]*({_HEADER_WORD}[\W_]*){{1,10}}|.+:|__ignore__")
_HEADERS_OR_CLASSES = ("name", "label", "class", "category")
_JSON = re.compile(r'\{|\[(\s*["{]|$)')


def list_rows(file: Path) -> list[tuple[int, str]]:
    """Each row with its line number, without the quotes and empty cells that a spreadsheet leaves around it."""
    rows = ((line, row.strip('",; \t')) for line, row in stoker.read_lines(file))
    return [(line, row) for line, row in rows if row]


def listed_images(file: Path, images: ImageIds) -> list[tuple[int, str, str]]:
    """Each row of a list of images: its line number, its text and its file, which is "" if it is missing."""
    rows = []
    for line, row in list_rows(file):
        if len(files := images.match(row)) > 1:
            reason = f"line {line}: {row[:120]!r} could mean {files[0]} or {files[1]}. List the one that you mean"
            raise stoker.DataError(file, reason)
        rows.append((line, row, files[0] if files else ""))
    return rows


class ClassRow(NamedTuple):
    """One class of a class list. Its `value` is the number that the row starts with, or else its position from 0."""

    line: int
    value: int
    name: str
    numbered: bool


def read_classes(file: Path, may_repeat: Collection[str] = ()) -> list[ClassRow]:
    """A name on each row, or a number and a name on each row; in order of value. `may_repeat` is in lower case."""
    if not (rows := _class_rows(file)):
        raise stoker.DataError(file, "names no class")
    matches = [_NUMBERED_ROW.fullmatch(row) for _, row in rows]
    if _JSON.match(rows[0][1]) or (len(rows) == 1 and not matches[0] and re.search(r"[,;\t]", rows[0][1])):
        raise stoker.DataError(file, f"line {rows[0][0]} is {rows[0][1][:80]!r}; expected one class on each row")
    classes: dict[int, ClassRow] = {}
    taken: set[str] = set()
    for position, ((line, row), match) in enumerate(zip(rows, matches, strict=True)):
        if bool(match) != bool(matches[0]):
            reason = f"of lines {rows[0][0]} and {line}, only one starts with a value. Give all rows one, or none"
            raise stoker.DataError(file, reason)
        if match and not float(match[1]).is_integer():
            raise stoker.DataError(file, f"line {line}: the value {match[1]} is not a whole number")
        value, name = (int(float(match[1])), match[2]) if match else (position, row)
        if value in classes or (fold(name) in taken and fold(name) not in may_repeat):
            raise stoker.DataError(file, f"line {line}: {row[:80]!r} repeats an earlier value or name")
        classes[value] = ClassRow(line, value, name, bool(match))
        taken.add(fold(name))
    return [classes[value] for value in sorted(classes)]


def _class_rows(file: Path) -> list[tuple[int, str]]:
    """Without comments and the header."""
    rows = [(line, _COMMENT.sub("", row)) for line, row in list_rows(file)]
    comments = ("",) if all(row for _, row in rows) else ("", "#")  # a lone # may be a class of characters
    if len(rows := [(line, row) for line, row in rows if row not in comments]) < 2:
        return rows
    line, first = rows[0]
    if first.casefold() in _HEADERS_OR_CLASSES and not _NUMBERED_ROW.fullmatch(rows[1][1]):
        reason = f"line {line}, {first!r}, may be a header or a class. Remove it, or start each row with its number"
        raise stoker.DataError(file, reason)
    return [(line, row.removeprefix("- ")) for line, row in (rows[1:] if _HEADER.fullmatch(first) else rows)]
