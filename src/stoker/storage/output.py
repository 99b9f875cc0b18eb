"""Writing files that are whole or absent, and locking."""

import csv
import fcntl
import math
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from stoker.base.errors import StokerError


@contextmanager
def locked(path: Path, wait_s: float = math.inf) -> Iterator[int | None]:
    """Hold the system's exclusive lock on a file, which is made if it is missing and is otherwise left as it is.

    It yields the file's descriptor, or None on a file system without locks. After `wait_s` seconds it raises
    `BlockingIOError`. The lock of a killed process ends once every process that shares the descriptor has closed it.
    """
    deadline = time.monotonic() + wait_s
    with path.open("ab", buffering=0) as file:
        descriptor: int | None = file.fileno()
        while descriptor is not None:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait_s == math.inf else fcntl.LOCK_NB))
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.1)
            except OSError:
                descriptor = None
        try:
            yield descriptor
        finally:
            if descriptor is not None:  # closing is not enough, if a process was forked meanwhile
                fcntl.flock(file, fcntl.LOCK_UN)


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Write a file so that it is whole or absent: this yields a temporary path, which becomes `path` on success.

    Args:
        path: The file to write. Its folder is made if it is missing.
        scratch: The folder for the temporary file, on the same file system. By default that of `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = (scratch or path.parent) / f".{path.name}.{uuid.uuid4().hex[:8]}.partial"
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explain a failure to write `path` in a run's folder."""
    try:
        yield
    except OSError as error:
        raise StokerError(
            f"Cannot write {path}: {error.strerror or error}. What was there before is intact.\n"
            "Free some space there, or choose another folder with hydra.run.dir=PATH."
        ) from error


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file in which no text can become a spreadsheet formula.

    Args:
        path: The file to write.
        header: The names of the columns.
        rows: The cells of each row.
    """
    with (
        replacing(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file).writerows([_inert(cell) for cell in row] for row in [header, *rows])


def _inert(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")):
        return f"'{cell}"
    return cell
