"""The one cache: indexes, demo data and decoded media, shared by workers, ranks and runs.

Everything is written beside its place and renamed, so a reader sees a whole entry or none.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import xxhash
from filelock import FileLock
from numpy.typing import NDArray

from stoker.base.errors import StokerError

_MANIFEST = ".manifest.json"


def default_folder() -> Path:
    return Path(os.environ.get("STOKER_CACHE") or platformdirs.user_cache_dir("stoker"))


def digest(key: object) -> str:
    """A file name for a key made of strings, numbers, tuples and lists."""
    return xxhash.xxh3_128_hexdigest(repr(key).encode())


@dataclass(frozen=True)
class Cache:
    """A cache folder. With `keeps_media`, it also holds up to `max_gb` of decoded images and videos."""

    root: Path
    max_gb: float = 50.0
    keeps_media: bool = False
    keeps_proxies: bool = False
    """Whether it keeps videos as small re-encoded copies, whose pixels are close to the originals' but not the same."""
    keeps_remote: bool = False
    """Whether it keeps what was fetched from an object store, which counts towards `max_gb` too."""

    def folder(self, kind: str, key: object, fill: Callable[[Path], None]) -> Path:
        """The folder that `fill` wrote for `key`. Of processes that ask together, one fills and the rest wait.

        Put the `file_identity` of each input into `key`, and a version number for the layout.
        """
        folder = self.root / kind / digest(key)
        if _is_intact(folder):
            return folder
        with self.writing():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                if not _is_intact(folder):
                    _fill_atomically(folder, fill)
        return folder

    def arrays(
        self, kind: str, key: object, compute: Callable[[], Mapping[str, NDArray[Any]]]
    ) -> dict[str, NDArray[Any]]:
        """The arrays that `compute` returned for `key`, memory-mapped and read-only."""

        def save(folder: Path) -> None:
            for name, array in compute().items():
                np.save(folder / f"{name}.npy", array, allow_pickle=False)

        files = sorted(self.folder(kind, key, save).glob("*.npy"))
        return {file.stem: np.asarray(np.load(file, mmap_mode="r")) for file in files}

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Explain a full disk or an unwritable folder."""
        try:
            yield
        except OSError as error:
            raise StokerError(
                f"Cannot write to the cache in {self.root}: {error.strerror or error}.\n"
                "Free some space there, or choose another folder with cache.dir=PATH."
            ) from error


def _fill_atomically(folder: Path, fill: Callable[[Path], None]) -> None:
    partial = folder.with_suffix(".partial")
    for leftover in (partial, folder):
        shutil.rmtree(leftover, ignore_errors=True)
    partial.mkdir()
    try:
        fill(partial)
        (partial / _MANIFEST).write_text(json.dumps(_contents(partial)))
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _contents(folder: Path) -> dict[str, list[int]]:
    statuses = {path: path.stat() for path in folder.rglob("[!.]*") if path.is_file()}
    return {str(path.relative_to(folder)): [s.st_size, s.st_mtime_ns] for path, s in statuses.items()}


def _is_intact(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / _MANIFEST).read_text()) == _contents(folder))
    except (OSError, ValueError):
        return False
