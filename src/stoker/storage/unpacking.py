"""The limits on what is unpacked or copied into the cache, and its progress bar."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, BinaryIO, cast

from stoker.base.errors import DataError, StokerError
from stoker.storage.budget import DISK_RESERVE, unpacked_bytes
from stoker.storage.cache import Cache

MAX_EXPANSION = 200
ALWAYS_ALLOWED_BYTES = 100_000_000
_WORTH_A_BAR = 20_000_000


def check_expansion(file: str, packed: int, unpacked: int) -> None:
    if unpacked > max(MAX_EXPANSION * packed, ALWAYS_ALLOWED_BYTES):
        raise DataError(
            file,
            f"has {packed:,} bytes and would unpack to {unpacked:,} or more; the limit is {MAX_EXPANSION} times "
            "its size. If you trust it, unpack it yourself",
        )


class Room:
    """For one file that is unpacked or copied into the cache."""

    def __init__(self, file: str, cache: Cache) -> None:
        self._file, self._cache, self._others = file, cache, unpacked_bytes(cache)

    def check(self, total: int, still_to_write: int) -> None:
        cache = self._cache
        if self._others + total > cache.max_gb * 1e9:
            others = f" Earlier ones take {self._others:,} bytes, which `task=cache task.clear=all` frees."
            raise StokerError(
                f"{self._file} must be unpacked or copied into the cache, where it would take {total:,} bytes or more; "
                f"the limit is cache.max_gb={cache.max_gb:g}. Raise that, or give a folder with the files."
                + others
                * bool(self._others)
            )
        if shutil.disk_usage(cache.root).free - still_to_write < DISK_RESERVE:
            raise StokerError(
                f"{self._file} must be unpacked or copied into {cache.root}, which would leave less than "
                f"{DISK_RESERVE / 1e9:g} GB of that disk free. Choose another folder with cache.dir=PATH."
            )


@contextmanager
def with_progress(file: IO[bytes], size: int, title: str) -> Iterator[IO[bytes]]:
    if size < _WORTH_A_BAR:
        yield file
        return
    from rich import console, markup, progress

    terminal = console.Console(stderr=True)
    with progress.Progress(console=terminal, transient=True, disable=not terminal.is_terminal) as bar:
        yield bar.wrap_file(cast(BinaryIO, file), size, description=markup.escape(title))
