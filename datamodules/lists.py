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
_COMMENT = re.compile(r"#.|//|%\s")
_REMARK = re.compile(r"(?<=[^\d\s,;:])[\s,;]+(#|//)\s.*|(?<=[^\d\s,;:])\s+#[^\W\d].*")
_RULE = re.compile(r"[-=_*]{3,}")
_HEADER_WORD = (
    r"(class(es)?|labels?|categor(y|ies)|names?|ids?|idx|index|values?|numbers?|list|of|pixel|mask|object|display"
    r"|colou?r|description|r|g|b)"
)
# It names the classes, and is no class such as "mask" or "number".
_HEADER = re.compile(rf"(?=.*(class|label|categor|name))[\W_]*({_HEADER_WORD}[\W_]*){{1,10}}", re.IGNORECASE)
_HEADERS_OR_CLASSES = ("name", "label", "class", "category")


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


def class_rows(file: Path) -> list[tuple[int, str]]:
    """The rows of a class list, without its comments, its header and what else is no class."""
    rows = [(line, _REMARK.sub("", row)) for line, row in list_rows(file)]
    has_comments = any(_COMMENT.match(row) for _, row in rows)  # a lone # may be a class of characters
    rows = [(line, row) for line, row in rows if not (_COMMENT.match(row) or (has_comments and row == "#"))]
    rows = [(line, row) for line, row in rows if not _RULE.fullmatch(row)]
    if len(rows) < 2:
        return rows
    line, first = rows[0]
    if first[0] == "{" or (first[0] == "[" and rows[-1][1][-1] == "]" != first[-1]):
        raise stoker.DataError(file, "looks like JSON. Write one class on each row, without brackets")
    if first.casefold() in _HEADERS_OR_CLASSES and not _NUMBERED_ROW.fullmatch(rows[1][1]):
        reason = f"line {line}, {first!r}, is taken for a header. Remove it, or if it is a class, number all the rows"
        stoker.doubt(file, reason, f"header of {file}")
    # labelme's lists start with __ignore__, which has the value -1.
    is_header = _HEADER.fullmatch(first) or (first.endswith(":") and len(first) > 1) or first == "__ignore__"
    rows = rows[1:] if is_header else rows
    return [(line, row[2:].strip()) for line, row in rows] if all(row[:2] == "- " for _, row in rows) else rows


def read_classes(file: Path, may_repeat: Collection[str] = ()) -> list[ClassRow]:
    """A name on each row, or a number and a name on each row; in order of value. `may_repeat` is in lower case."""
    rows = class_rows(file)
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
