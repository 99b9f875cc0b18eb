"""The limits on what is unpacked or copied into the cache, and its progress bar."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, BinaryIO, cast

from stoker.base.errors import DataError, StokerError
from stoker.storage.budget import DISK_RESERVE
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


def check_room(file: str, total: int, still_to_write: int, cache: Cache) -> None:
    if total > cache.max_gb * 1e9:
        raise StokerError(
            f"{file} must be unpacked or copied into the cache, where it would take {total:,} bytes or more; the "
            f"limit is cache.max_gb={cache.max_gb:g}. Raise that, or give a folder with the files."
        )
    if shutil.disk_usage(cache.root).free - still_to_write < DISK_RESERVE:
        raise StokerError(
            f"{file} must be unpacked or copied into {cache.root}, which would leave less than "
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
