"""From a root to its indexed shards, if that is what it holds."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import stoker

from ..readers.files import SPLIT_OF, FileKind
from . import layout, tars
from .shard import Shard, Wanted
from .table import ShardTable

_USUAL_LABEL = {"label label": ("cls", "label", "labels")}
_SHARDS_AT_ONCE = 16  # of a store


def open_shards(
    root: Path, kind: FileKind, include: Sequence[str], given: Wanted, accept: Collection[str], cache: stoker.Cache
) -> ShardTable | None:
    """None if the root has other data, such as tars of class folders. `given` is `dataset.columns`."""
    folder, names = layout.shard_names(root, kind, include)
    if not (files := [stoker.RangeFile.at(f"{folder}/{name}", cache) for name in names]):
        return None
    if wrong := given.keys() - {"path", "label", "split", "group"}:
        raise stoker.ConfigError(f"dataset.columns.{min(wrong)}: shards have a path, a label, a split and a group.")
    shard_type: type[Shard] = tars.TarShard
    if are_tars := names[0].lower().endswith(layout.TARS):
        first = min(files, key=lambda file: layout.split_named_in(file.path[len(str(folder)) :]) != "train")
        if not (given or tars.has_labels(first, kind, cache)):
            return None
        fits = sum(file.size for file in files) <= cache.max_gb * 1e9
        files = [file.plain_tar(copies=fits) for file in files]  # the quickest way to index one is to fetch it all
    else:
        from . import parquet  # it needs an extra

        shard_type = parquet.ParquetShard
    labels = {f"label {title}": [title] for title in given.get("label", ())} or _USUAL_LABEL
    wanted = {**labels, "path": given.get("path", ()), **{key: given.get(key, [key]) for key in ("split", "group")}}
    with ThreadPoolExecutor(_SHARDS_AT_ONCE if files[-1].is_remote else 1) as pool:
        shards = list(pool.map(lambda file, name: shard_type(file, name, kind, wanted, cache), files, names))
    if not (shards := [shard for shard in shards if len(shard)]):
        raise stoker.ConfigError(f"dataset.root: the shards in {folder} have no {kind.plural}.")
    if are_tars and not given and _hold_class_folders(shards):
        return None
    if not include and folder / names[0] != root:
        layout.check_series(folder, names, accept)
    for key in given.keys() & {"split", "group"}:
        if not any(shard.has(key) for shard in shards):
            raise stoker.DataError(shards[0].file.path, shards[0].lacking(key))
    return ShardTable(folder, shards)


def _hold_class_folders(shards: Sequence[Shard]) -> bool:
    """Whether each folder has one label, or none. The folders then name the classes, as in any other tar."""
    pairs = set()
    for shard in shards:
        for name, label in zip(shard.names().split("\0"), shard.column("label label"), strict=True):
            if not (home := name.rpartition("/")[0]) or home.rpartition("/")[2].lower() in SPLIT_OF:
                return False
            pairs.add((home, label))
    return len(pairs) == len(dict(pairs)) and (len(pairs) > 1 or not min(pairs)[1])
