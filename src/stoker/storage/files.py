"""Reading lists and folders as people really save them, and writing files that are whole or absent."""

import csv
import os
import unicodedata
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PosixPath

from stoker.base.errors import DataError, StokerError

MAX_TEXT_BYTES = 1 << 30  # three times VisDial's training JSON, the largest real file


def read_text(path: Path) -> str:
    """UTF-8 text with any line ends, with or without a byte order mark."""
    try:
        if (size := path.stat().st_size) > MAX_TEXT_BYTES:
            raise DataError(path, f"has {size:,} bytes; the limit for a text file is {MAX_TEXT_BYTES:,}")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(path, f"is not UTF-8 text (at byte {error.start}). Save it as UTF-8") from None
    except OSError as error:
        raise DataError(path, f"cannot be read: {error.strerror}") from None


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Each row that is not blank, stripped, with its line number."""
    rows = (row.strip() for row in read_text(path).split("\n"))
    return [(number, row) for number, row in enumerate(rows, 1) if row]


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in name order, without strays such as `.DS_Store`, `._x.avi` and `__MACOSX`."""
    try:
        # Strings sort much faster than paths.
        names = sorted(os.listdir(folder) if type(folder) is PosixPath else (path.name for path in folder.iterdir()))  # noqa: PTH208
    except OSError as error:
        raise DataError(folder, f"cannot be listed: {error.strerror}") from None
    return [folder / name for name in names if not name.startswith(".") and name != "__MACOSX"]


class FileFinder:
    """Finds listed paths under `root`, whatever their separators, letter case or Unicode form.

    Each folder is listed once, so finding every file of a data set costs no call for each file.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    @staticmethod
    def fold(name: str) -> str:
        """The form in which names are compared."""
        return unicodedata.normalize("NFC", name).casefold()

    def find(self, relative: str) -> Path | None:
        """The path as it is spelt in the folder, or None."""
        path = self.root
        for part in relative.replace("\\", "/").split("/"):
            if part in ("", "."):
                continue
            matches = self._listing(path).get(self.fold(part), [])
            if len(matches) > 1:
                names = " and ".join(match.name for match in matches)
                matches = [match for match in matches if match.name == part]
                if not matches:
                    raise DataError(path, f"{part!r} could mean {names}. Spell it as the one you mean")
            if not matches:
                return None
            path = matches[0]
        return path

    def find_all(self, relatives: Sequence[str], listed_in: Path) -> list[Path]:
        """Every path, or one error that counts the missing ones and names the first few."""
        found = [self.find(relative) for relative in relatives]
        if missing := [name for name, path in zip(relatives, found, strict=True) if path is None]:
            first = ", ".join(missing[:3]) + (", ..." if len(missing) > 3 else "")
            raise DataError(
                listed_in,
                f"{len(missing)} of {len(relatives)} listed files are missing from {self.root}: {first}\n"
                "Restore them, or remove them from the list.",
            )
        return [path for path in found if path is not None]

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for entry in visible_entries(folder) if folder.is_dir() else []:
                listing.setdefault(self.fold(entry.name), []).append(entry)
        return self._listings[folder]


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` on success. `scratch` must be on the same file system."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = (scratch or path.parent) / f".{path.name}.{uuid.uuid4().hex[:8]}.partial"
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StokerError(
            f"Cannot write {path}: {error.strerror or error}. What was there before is intact.\n"
            "Free some space there, or choose another folder with hydra.run.dir=PATH."
        ) from error


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table in which no text can become a spreadsheet formula."""
    with (
        replacing(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file).writerows([_inert(cell) for cell in row] for row in [header, *rows])


def _inert(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")):
        return f"'{cell}"
    return cell
