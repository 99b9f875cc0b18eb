"""From `dataset.root` to the folder in which a data set's files lie."""

import os
from collections.abc import Callable
from pathlib import Path

from stoker.base.errors import ConfigError
from stoker.storage import mounts
from stoker.storage.archives import shards
from stoker.storage.cache.folders import Cache
from stoker.storage.paths import as_path, scan_folder
from stoker.storage.urls import anchored, is_url


def open_root(name: str | os.PathLike[str], cache: Cache, enters_archives: bool | Callable[[Path], bool]) -> Path:
    """`dataset.root`, as a folder or a file that exists. `FOLDER/*` is that folder, whatever archives it holds.

    A function for `enters_archives` is asked before any is indexed. If it says no, it has found its files.
    """
    text = (given := anchored(name)).removesuffix("/*")
    root = as_path(text) if enters_archives or is_url(text) else Path(text)
    mounts.begin(str(root), cache)
    if callable(enters_archives) and text == given and not enters_archives(root):
        return root if is_url(text) or mounts.ARCHIVE.search(str(root.parent)) else Path(text)
    if not root.exists():
        raise ConfigError(f"dataset.root: {root} does not exist. Mend it, or leave it out for demo data.")
    return _entered(root) if enters_archives and text == given else root


def _entered(root: Path) -> Path:
    found = mounts.find(str(root), as_folder=True) if mounts.ARCHIVE.search(str(root)) else None
    if not (found and found[0].blobs):  # no archive, and not in one
        if not _holds_only_shards(root):
            return root
        found = mounts.find(str(root := as_path(shards.NAME, root)), as_folder=True)
        if found and len(mixed := found[0].arrays["mixed"]):
            raise ConfigError(
                f"dataset.root: {root.parent} has {mixed[0]} and {mixed[1]}, which fill the same folders, so their "
                "splits would be mixed. Move the shards into folders named train, val and test. "
                f"To join them anyway, give '{root}'."
            )
    if found and not found[1]:
        root /= shards.wrapping(found[0])
    if _holds_only_shards(root) if root.is_dir() else mounts.ARCHIVE.search(root.name):
        raise ConfigError(f"dataset.root: {root} has its data in an archive within an archive. Unpack the outer one.")
    return root


def _holds_only_shards(root: Path) -> bool:
    """In it, or one folder down. Anything that could be data makes it a plain folder, in which a download was left."""
    count, others, folders = 0, [], [root]
    try:
        for folder in folders:
            for entry in (entry for entry in scan_folder(folder) if shards.is_visible(entry.name)):
                is_file = not entry.is_dir()
                if is_file and shards.SHARD.fullmatch(entry.name):
                    count += 1
                elif not (is_file and shards.NOTE.fullmatch(entry.name)):
                    if folder != root:
                        return False
                    others += [entry.name] if is_file else []
                    folders += [] if is_file else [folder / entry.name]
    except OSError:
        return False
    if count > len(others) > 0:
        raise ConfigError(
            f"dataset.root: {root} has {min(others)} beside its {count} archives, so the data could be either. "
            f"Give '{root / shards.NAME}' to read the archives, or '{root}/*' to read the other files."
        )
    return count > 0 and not others
