"""`Cache`, and its folders, which hold indexes and demo data.

Everything is written beside its place and renamed, so a reader sees a whole folder or none.
"""

import json
import numbers
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import xxhash
from numpy.typing import NDArray

from stoker.base.errors import ConfigError, StokerError
from stoker.storage.output import locked
from stoker.storage.urls import anchored, is_url

Arrays = Mapping[str, NDArray[Any]]

_MANIFEST = ".manifest.json"
_SMALL_ARRAY = 1 << 22


def default_folder() -> Path:
    return Path(os.environ.get("STOKER_CACHE") or platformdirs.user_cache_dir("stoker"))


def digest(key: object) -> str:
    """A file name for a key made of strings, numbers, tuples and lists. Checkpoints hold these, so keep the values."""
    return xxhash.xxh3_128_hexdigest(repr(key).encode())


@dataclass(frozen=True)
class Cache:
    """The cache on disk, for indexes and decoded media. Workers, ranks and runs share it.

    Args:
        root: The folder, as a path or a string. It is made when it is first needed.
        max_gb: The room for decoded media, fetched files and unpacked archives together.
        keeps_media: Whether it keeps decoded images and videos.
        keeps_proxies: Whether it keeps videos as small re-encoded copies, whose pixels are close to the originals'.
        keeps_remote: Whether it keeps what was fetched from an object store.
        zip_encoding: The encoding by which it indexes zip files whose names state none.
    """

    root: Path
    max_gb: float = 50.0
    keeps_media: bool = False
    keeps_proxies: bool = False
    keeps_remote: bool = False
    zip_encoding: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.root, str | os.PathLike) or not self.root or is_url(root := anchored(self.root)):
            raise ConfigError(f"cache.dir: got {self.root!r}; expected the path of a local folder.")
        if not (isinstance(self.max_gb, numbers.Real) and self.max_gb >= 0):
            raise ConfigError(f"cache.max_gb: got {self.max_gb!r}; expected a number, 0 or more.")
        for name in ("keeps_media", "keeps_proxies", "keeps_remote"):
            if getattr(self, name) not in (True, False):
                raise ConfigError(f"Cache's {name}: got {getattr(self, name)!r}; expected True or False.")
        object.__setattr__(self, "root", Path(root))

    def folder(self, kind: str, key: object, fill: Callable[[Path], None]) -> Path:
        """A folder that is filled once for each key. Of processes that ask together, one fills and the rest wait.

        Args:
            kind: A name for folders of this sort, such as "annotations".
            key: Strings, numbers, tuples and lists that decide the content. Include the `file_identity` of each
                input, and a version number for the layout.
            fill: Writes the files into the empty folder that it is given.
        """
        folder = self.root / kind / digest(key)
        if _is_intact(folder):
            return folder
        with self.writing():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with locked(folder.with_suffix(".lock")) as lock:
                for abandoned in folder.parent.glob(f"{folder.name}*.partial") if lock is not None else ():
                    shutil.rmtree(abandoned)
                if not _is_intact(folder):
                    _fill_atomically(folder, fill)
        return folder

    def arrays(self, kind: str, key: object, compute: Callable[[], Arrays]) -> dict[str, NDArray[Any]]:
        """Arrays that are computed once for each key. They are read-only, and large ones are memory-mapped.

        Args:
            kind: As for `folder`.
            key: As for `folder`.
            compute: Returns the arrays by name.
        """
        return load_arrays(self.folder(kind, key, lambda folder: save_arrays(folder, compute())))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A `with` block that turns a full disk or an unwritable folder into an error that names `cache.dir`."""
        try:
            yield
        except OSError as error:
            raise StokerError(
                f"Cannot write to the cache in {self.root}: {error.strerror or error}.\n"
                "Free some space there, or choose another folder with cache.dir=PATH."
            ) from error


def save_arrays(folder: Path, arrays: Arrays) -> None:
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array, allow_pickle=False)


def load_arrays(folder: Path) -> dict[str, NDArray[Any]]:
    """A map keeps its file open, and there may be thousands of shards, so small arrays are read."""
    arrays = {}
    for file in sorted(folder.glob("*.npy")):
        arrays[file.stem] = np.asarray(np.load(file, "r" if file.stat().st_size > _SMALL_ARRAY else None))
        arrays[file.stem].flags.writeable = False
    return arrays


def _fill_atomically(folder: Path, fill: Callable[[Path], None]) -> None:
    (partial := folder.with_suffix(f".{uuid.uuid4().hex[:8]}.partial")).mkdir()
    try:
        fill(partial)
        (partial / _MANIFEST).write_text(json.dumps(_contents(partial)))
        if not _is_intact(folder):  # on a file system without locks, another process may have been quicker
            shutil.rmtree(folder, ignore_errors=True)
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
