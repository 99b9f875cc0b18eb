"""Where an HDF5 field's values lie. HDF5 gives a fill value, and no error, for whatever it does not find there."""

import functools
import importlib
import io
import logging
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

import stoker

log = logging.getLogger(__name__)

_MOST_LEVELS = 16
_MOST_LINKS = 100
_ELSEWHERE = "keeps its values in {}, which HDF5 cannot reach from an archive or a bucket. Put the files in a folder"
_SMALLEST_TELLING_HOLE = 1 << 16
_CHUNK_CACHE = {"rdcc_nbytes": 1 << 24, "rdcc_nslots": 10007}
_FILTERS = {
    307: "bzip2",
    32001: "Blosc",
    32004: "LZ4",
    32008: "Bitshuffle",
    32013: "ZFP",
    32015: "Zstd",
    32026: "Blosc2",
}


class StorageError(Exception):
    """Its text goes on from "field 'name' "."""


class _Stream(io.RawIOBase):
    """A file in an archive or a bucket, for h5py."""

    def __init__(self, content: memoryview) -> None:
        self._content, self._position = content, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, len(self._content))[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        part = self._content[self._position : self._position + len(buffer)]
        memoryview(buffer).cast("B")[: len(part)] = part
        self._position += len(part)
        return len(part)


def open_file(path: Path) -> h5py.File:
    if not os.path.exists(path):  # noqa: PTH110 (a path into an archive exists for `Path`)
        return h5py.File(_Stream(stoker.map_file(path)), "r", **_CHUNK_CACHE)
    try:
        return h5py.File(path, "r", locking=False, **_CHUNK_CACHE)
    except OSError as error:
        if "locking" not in str(error):
            raise
        # This process has the file open already, and HDF5 wants the same setting from everyone.
        return h5py.File(path, "r", **_CHUNK_CACHE)


def holder_of(dataset: h5py.Dataset, opened: Path) -> Path:
    """The file that has the field. A link may lead out of the one that was `opened`."""
    return opened if dataset.file.driver == "fileobj" else Path(dataset.file.filename)


def links_out(group: h5py.Group, name: str) -> str | None:
    """Why a field of a file in an archive cannot be read. HDF5 would look for the other file in this one."""
    if group.file.driver != "fileobj":
        return None
    parts = name.split("/")
    for _ in range(_MOST_LINKS):
        if not (parts := [part for part in parts if part not in ("", ".")]):
            return None
        link = group.get(parts[0], getlink=True)
        if isinstance(link, h5py.ExternalLink):
            return _ELSEWHERE.format(link.filename)
        if isinstance(link, h5py.SoftLink):
            group, parts = group.file if link.path[0] == "/" else group, [*link.path.split("/"), *parts[1:]]
        elif not isinstance(group := group.get(parts.pop(0)), h5py.Group):
            return None
    return None


class Storage:
    """Follows a field through any virtual fields to the files that hold it."""

    def __init__(self, dataset: h5py.Dataset, opened: Path) -> None:
        self.files: set[Path] = set()
        self._opened = opened
        self.needs_plugins = False
        self._seen: set[tuple[Path, str]] = set()
        self._visit(dataset, 0)

    def _visit(self, dataset: h5py.Dataset, level: int) -> None:
        holder = holder_of(dataset, self._opened)
        if level > _MOST_LEVELS:
            raise StorageError(f"is virtual, and its sources lead round in a circle through {holder}")
        if (holder, dataset.name) in self._seen:
            return
        self.files.add(holder)
        self._check_filters(dataset)
        if dataset.is_virtual:
            self._visit_sources(dataset, holder, level)
        elif dataset.external:
            self._visit_raw_files(dataset, holder)
        elif share := _unwritten_share(dataset, holder):
            _warn_of_filler(holder, dataset.name, f"{share:.0%} of it was never written", str(dataset.fillvalue))
        self._seen.add((holder, dataset.name))

    def _visit_sources(self, dataset: h5py.Dataset, holder: Path, level: int) -> None:
        mapped, boxes = 0, []
        for source in dataset.virtual_sources():
            path = holder if source.file_name == "." else _find(source.file_name, holder, "HDF5_VDS_PREFIX")
            with open_file(path) as file:
                if not isinstance(inner := file.get(source.dset_name), h5py.Dataset):
                    raise StorageError(f"keeps its values in field {source.dset_name!r} of {path}, which is missing")
                wanted = _count(source.vspace, dataset.size)
                if wanted is not None and not _lies_within(source.src_space, wanted, inner.shape):
                    raise StorageError(f"takes more of {source.dset_name!r} in {path} than its shape {inner.shape} has")
                mapped += dataset.size if wanted is None else wanted
                if wanted != 0:
                    is_whole = wanted in (None, dataset.size)
                    boxes.append(([0] * dataset.ndim, dataset.shape) if is_whole else source.vspace.get_select_bounds())
                self._visit(inner, level + 1)
        # HDF5 only adds up the sources' sizes, and then leaves the gap as its memory happened to be.
        if boxes and _reached(np.array(boxes), dataset.shape) < min(mapped, dataset.size):
            raise StorageError("is virtual, and its sources overlap while a part of it has none. Mend their offsets")
        if mapped < dataset.size:
            cause = f"it is virtual, and {1 - mapped / dataset.size:.0%} of it has no source"
            _warn_of_filler(holder, dataset.name, cause, str(dataset.fillvalue))

    def _visit_raw_files(self, dataset: h5py.Dataset, holder: Path) -> None:
        left = dataset.nbytes
        for name, offset, size in dataset.external:
            self.files.add(path := _find(name, holder, "HDF5_EXTFILE_PREFIX"))
            if left and path.stat().st_size < offset + min(size, left):
                raise StorageError(f"keeps its values in {path}, which is truncated. Copy or download it again")
            left -= min(size, left)

    def _check_filters(self, dataset: h5py.Dataset) -> None:
        plan = dataset.id.get_create_plist()
        for code, _, _, own_name in map(plan.get_filter, range(plan.get_nfilters())):
            if code >= h5py.h5z.FILTER_RESERVED and code != h5py.h5z.FILTER_LZF:
                self.needs_plugins = True
                load_plugins()
            if not h5py.h5z.filter_avail(code):
                name = _FILTERS.get(code) or own_name.decode(errors="replace") or f"number {code}"
                raise StorageError(
                    f"is compressed with the filter {name}, which is not installed. "
                    "Run `pip install hdf5plugin`, or set HDF5_PLUGIN_PATH to the filter's folder"
                )


def load_plugins() -> None:
    with suppress(ImportError):
        importlib.import_module("hdf5plugin")


def _find(name: str, holder: Path, variable: str) -> Path:
    """In the order in which HDF5 looks."""
    if not os.path.exists(holder):  # noqa: PTH110
        raise StorageError(_ELSEWHERE.format(name))
    prefixes = filter(None, os.environ.get(variable, "").replace("${ORIGIN}", str(holder.parent)).split(":"))
    own = Path(name)
    rest = own.name if own.is_absolute() else name
    places = [own] * own.is_absolute() + [Path(folder, rest) for folder in (*prefixes, str(holder.parent), ".")]
    if (found := next((place for place in places if place.is_file()), None)) is None:
        raise StorageError(f"keeps its values in {name}, which is missing")
    return found


def _count(space: h5py.h5s.SpaceID, whole: int) -> int | None:
    """How many values a selection has. None if it grows with its source."""
    if space.get_select_type() == h5py.h5s.SEL_ALL:
        return whole
    if space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab():
        _, _, counts, blocks = space.get_regular_hyperslab()
        if h5py.h5s.UNLIMITED in (*counts, *blocks):
            return None
    return int(space.get_select_npoints())


def _reached(boxes: NDArray[np.int64], shape: tuple[int, ...]) -> int:
    """At most how many values lie in the `boxes` [N,2,axes], which give their first and last positions."""
    extents = []
    for axis, side in enumerate(shape):
        starts, stops = np.sort(boxes[:, 0, axis]), np.sort(boxes[:, 1, axis] + 1).clip(max=side)
        extents.append(int((stops - np.maximum(starts, [0, *stops[:-1]])).sum()))
    return math.prod(extents)


def _lies_within(space: h5py.h5s.SpaceID, count: int, shape: tuple[int, ...]) -> bool:
    if space.get_select_type() == h5py.h5s.SEL_ALL or not count:
        return not count or math.prod(shape) == count
    last = space.get_select_bounds()[1]
    return len(last) == len(shape) and all(np.less(last, shape))


def _unwritten_share(dataset: h5py.Dataset, holder: Path) -> float:
    if not dataset.size:
        return 0
    if dataset.chunks:
        chunks = math.prod(-(-extent // side) for extent, side in zip(dataset.shape, dataset.chunks, strict=True))
        return float(max(1 - dataset.id.get_num_chunks() / chunks, 0))
    if not (size := dataset.id.get_storage_size()):
        return 1
    if (offset := dataset.id.get_offset()) is None or dataset.dtype.kind != "f" or dataset.file.driver == "fileobj":
        return 0
    # A contiguous field gets all its room at once. What was not written stays a hole in the file.
    with suppress(OSError), holder.open("rb", buffering=0) as file:
        hole = file.seek(offset, os.SEEK_HOLE)
        try:
            end = min(file.seek(hole, os.SEEK_DATA), offset + size)
        except OSError:  # no data follows
            end = offset + size
        if end - hole >= max(_SMALLEST_TELLING_HOLE, size // len(dataset)):
            return float((end - hole) / size)
    return 0


@functools.cache
def _warn_of_filler(path: Path, name: str, cause: str, fill: str) -> None:
    log.warning(
        "%s: field %r is incomplete: %s, and reads as %s. Run whatever wrote it to its end, or write those values.",
        *(path, name.lstrip("/"), cause, fill),
    )
