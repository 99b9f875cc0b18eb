"""From `dataset.root` to the folder in which a data set's files lie."""

import logging
import os
from pathlib import Path

from stoker.base.errors import ConfigError
from stoker.storage import mounts, shards
from stoker.storage.addresses import anchored, is_url
from stoker.storage.cache import Cache
from stoker.storage.paths import StoredPath, as_path, scan_folder

log = logging.getLogger(__name__)


def open_root(name: str | os.PathLike[str], cache: Cache, enters_archives: bool) -> Path:
    """`dataset.root`, as a folder or a file that exists."""
    text = anchored(name)
    root = as_path(text) if enters_archives or is_url(text) else Path(text)
    mounts.begin(str(root), cache)
    _require(root)
    return _entered(root) if enters_archives else root


def refuse_missing(name: str) -> None:
    """As far as can be told without opening an archive or a store."""
    if not is_url(text := anchored(name)):
        archive = mounts.ARCHIVE.search(text)
        on_disk = Path(text[: archive.end()] if archive else text)
        _require(on_disk.parent if on_disk.name == shards.NAME else on_disk)


def _require(root: Path) -> None:
    if not root.exists():
        raise ConfigError(f"dataset.root: {root} does not exist. Mend it, or leave it out for demo data.")


def _entered(root: Path) -> Path:
    if not _is_in_archive(root):
        if not (isinstance(root, StoredPath) and mounts.ARCHIVE.search(root.name)):
            if not _holds_only_shards(root):
                return root
            root = _joined(root)
        top = root
        root /= shards.wrapping(lambda name: [(entry.name, entry.is_dir()) for entry in scan_folder(top / name)])
    if _holds_only_shards(root) if root.is_dir() else mounts.ARCHIVE.search(root.name):
        raise ConfigError(f"dataset.root: {root} has its data in an archive within an archive. Unpack the outer one.")
    return root


def _is_in_archive(path: Path) -> bool:
    found = mounts.find(str(path)) if mounts.ARCHIVE.search(str(path.parent)) else None
    return bool(found and found[0].origin.files)


def _joined(folder: Path) -> Path:
    joined = as_path(shards.NAME, folder)
    if (found := mounts.find(str(joined), as_folder=True)) and (mixed := found[0].mixed):
        raise ConfigError(
            f"dataset.root: {folder} has {mixed[0]} and {mixed[1]}, which fill the same folders, so their splits would "
            f"be mixed. Move the shards into folders named train, val and test. To join them anyway, give '{joined}'."
        )
    return joined


def _holds_only_shards(root: Path) -> bool:
    """In it, or one folder down. Anything that could be data makes it a plain folder, in which a download was left."""
    found, others, folders = 0, [], [root]
    try:
        for folder in folders:
            for entry in (entry for entry in scan_folder(folder) if shards.is_visible(entry.name)):
                if entry.is_dir():
                    if folder != root:
                        return False
                    folders.append(folder / entry.name)
                elif shards.SHARD.fullmatch(entry.name):
                    found += 1
                elif not shards.NOTE.fullmatch(entry.name):
                    if folder != root:
                        return False
                    others.append(entry.name)
    except OSError:
        return False
    if others and found > len(others):
        advice = f"To read the archives, give '{root / shards.NAME}'."
        log.warning("%s is read as a plain folder, since it has %s beside its archives. %s", root, min(others), advice)
    return bool(found and not others)
