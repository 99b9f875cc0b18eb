"""Reading lists and folders as people really save them."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from stoker.base.errors import DataError
from stoker.storage.archives.shards import is_visible
from stoker.storage.paths import as_path, scan_folder

MAX_TEXT_BYTES = 1 << 30  # three times VisDial's training JSON, the largest real file


def read_text(path: str | Path) -> str:
    """Read a UTF-8 text file with any line ends, with or without a byte order mark.

    Args:
        path: The file. One that cannot be read raises `DataError`.
    """
    path = as_path(path)
    try:
        if (size := path.stat().st_size) > MAX_TEXT_BYTES:
            raise DataError(path, f"has {size:,} bytes; the limit for a text file is {MAX_TEXT_BYTES:,}")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(path, f"is not UTF-8 text (at byte {error.start}). Save it as UTF-8") from None
    except OSError as error:
        raise DataError(path, f"cannot be read: {error.strerror}") from None


def read_lines(path: str | Path) -> list[tuple[int, str]]:
    """The line number and the stripped text of each line of a file that is not blank.

    Args:
        path: A text file, as for `read_text`.
    """
    rows = (row.strip() for row in read_text(path).split("\n"))
    return [(number, row) for number, row in enumerate(rows, 1) if row]


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in name order, without strays such as `.DS_Store`, `._x.avi` and `__MACOSX`.

    Args:
        folder: The folder. One that cannot be listed raises `DataError`.
    """
    try:
        names = sorted(entry.name for entry in scan_folder(folder))  # strings sort much faster than paths
    except OSError as error:
        raise DataError(folder, f"cannot be listed: {error.strerror}") from None
    return [folder / name for name in names if is_visible(name)]


class FileFinder:
    """Finds listed paths under `root`, whatever their separators, letter case or Unicode form.

    Each folder is listed once, so finding every file of a data set costs no call for each file.

    Args:
        root: The folder that the paths start from.
    """

    def __init__(self, root: str | Path) -> None:
        self.root = as_path(root)
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    @staticmethod
    def fold(name: str) -> str:
        """The form in which names are compared, with no difference of letter case or Unicode form.

        Args:
            name: Any name.
        """
        return unicodedata.normalize("NFC", name).casefold()

    def find(self, relative: str) -> Path | None:
        """The path as it is spelt in the folder, or None if there is no such file or folder.

        Args:
            relative: The path from `root`, as a list spells it.
        """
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
        """Find every path, or raise one `DataError` that counts the missing ones and names the first few.

        Args:
            relatives: The paths from `root`.
            listed_in: The file that lists them, which the error names.
        """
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
