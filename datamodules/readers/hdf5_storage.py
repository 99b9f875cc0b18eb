"""Where an HDF5 field's values lie. HDF5 gives a fill value, and no error, for whatever it does not find there."""

import importlib
import io
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import h5py
from h5py import h5s

import stoker

NEEDS_FOLDER = "keeps its values in {}, which HDF5 cannot reach from an archive or a bucket. Put the files in a folder"

_MOST_LEVELS = 16
_SMALLEST_TELLING_HOLE = 1 << 16
_CHUNK_CACHE = {"rdcc_nbytes": 1 << 24, "rdcc_nslots": 10007}


class StorageError(Exception):
    """Its text goes on from "field 'name' "."""


class Storage(NamedTuple):
    """A file that holds some of a field's values, and the share of those that was never written."""

    file: Path
    unwritten: float = 0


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
    """For reading, without a lock."""
    if not os.path.exists(path):  # noqa: PTH110 (a path into an archive exists for `Path`)
        return h5py.File(_Stream(stoker.map_file(path)), "r", **_CHUNK_CACHE)
    try:
        return h5py.File(path, "r", locking=False, **_CHUNK_CACHE)
    except OSError:  # if this process has the file open already, HDF5 wants the same locking from everyone
        return h5py.File(path, "r", **_CHUNK_CACHE)


def storage_of(dataset: h5py.Dataset, opened: Path, seen: set[Any], level: int = 0) -> Iterator[Storage]:
    """Follow a field of the file `opened` through links and virtual fields. The first file is its own.

    This also loads the compression filters that they need.
    """
    holder = opened if dataset.file.driver == "fileobj" else Path(dataset.file.filename)
    if level > _MOST_LEVELS:
        raise StorageError(f"is virtual, and its sources lead round in a circle through {holder}")
    if (holder, dataset.name) in seen:
        return
    _load_filters(dataset)
    shapes, below = [], list[Storage]()
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        path = holder if source.file_name == "." else _find(source.file_name, holder, "HDF5_VDS_PREFIX")
        with open_file(path) as file:
            inner = file.get(source.dset_name)
            if not isinstance(inner, h5py.Dataset) or not _fits(source, dataset.size, inner.shape):
                raise StorageError(f"keeps its values in {source.dset_name!r} of {path}, which is missing or too short")
            shapes.append(inner.shape)
            below += storage_of(inner, path, seen, level + 1)
    yield Storage(holder, _unwritten_share(dataset, holder, shapes))
    yield from below
    left = dataset.nbytes
    for name, offset, size in dataset.external or ():
        yield Storage(path := _find(name, holder, "HDF5_EXTFILE_PREFIX"))
        if left and path.stat().st_size < offset + min(size, left):
            raise StorageError(f"keeps its values in {path}, which is truncated. Copy or download it again")
        left -= min(size, left)
    seen.add((holder, dataset.name))


def _load_filters(dataset: h5py.Dataset) -> None:
    plan = dataset.id.get_create_plist()
    for code, _, _, name in map(plan.get_filter, range(plan.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            with suppress(ImportError):
                importlib.import_module("hdf5plugin")
        if not h5py.h5z.filter_avail(code):
            raise StorageError(
                f"is compressed with filter {code} ({name.decode('latin-1').split(';')[0]}), which is not installed. "
                "Run `pip install hdf5plugin`, or set HDF5_PLUGIN_PATH to the filter's folder"
            )


def _find(name: str, holder: Path, variable: str) -> Path:
    """In the order in which HDF5 looks."""
    if not os.path.exists(holder):  # noqa: PTH110
        raise StorageError(NEEDS_FOLDER.format(name))
    prefixes = filter(None, os.environ.get(variable, "").replace("${ORIGIN}", str(holder.parent)).split(":"))
    own = Path(name)
    rest = own.name if own.is_absolute() else name
    places = [own] * own.is_absolute() + [Path(folder, rest) for folder in (*prefixes, str(holder.parent), ".")]
    if (found := next((place for place in places if place.is_file()), None)) is None:
        raise StorageError(f"keeps its values in {name}, which is missing")
    return found


def _grows(space: h5s.SpaceID) -> bool:
    """Whether a selection grows with its source."""
    is_regular = space.get_select_type() == h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
    return is_regular and any(h5s.UNLIMITED in part for part in space.get_regular_hyperslab())


def _fits(source: Any, whole: int, shape: tuple[int, ...]) -> bool:
    """Whether a field of `shape` has all that a virtual field of `whole` values takes from it."""
    if _grows(source.vspace):
        return True
    count = whole if source.vspace.get_select_type() == h5s.SEL_ALL else source.vspace.get_select_npoints()
    if source.src_space.get_select_type() == h5s.SEL_ALL or not count:
        return count in (0, math.prod(shape))
    last = source.src_space.get_select_bounds()[1]
    return len(last) == len(shape) and all(map(int.__lt__, last, shape))


def _cut(space: h5s.SpaceID, shape: tuple[int, ...]) -> h5s.SpaceID:
    """A selection that grows, as far as it reaches in a field of `shape`."""
    cut = space.copy()
    cut.select_hyperslab((0,) * len(shape), shape, op=h5s.SELECT_AND)
    return cut


def _unmapped_share(dataset: h5py.Dataset, shapes: list[tuple[int, ...]]) -> float:
    """How much of a virtual field has no source, given the shapes of its sources."""
    covered, added_up = h5s.create_simple(dataset.shape), 0
    covered.select_none()
    for source, shape in zip(dataset.virtual_sources(), shapes, strict=True):
        if (space := source.vspace).get_select_type() == h5s.SEL_ALL:
            return 0
        # The field grows with its longest source, so a shorter one fills only a part of its place.
        space, taken = (_cut(space, dataset.shape), _cut(source.src_space, shape)) if _grows(space) else (space, space)
        if count := taken.get_select_npoints():
            first, last = space.get_select_bounds()
            around = first, None, tuple(end + 1 - start for start, end in zip(first, last, strict=True)), None
            start, stride, counts, block = space.get_regular_hyperslab() if space.is_regular_hyperslab() else around
            covered.select_hyperslab(start, counts, stride, block, h5s.SELECT_OR)
            added_up += count
    # HDF5 only adds up the sources' sizes, and then leaves the gap as its memory happened to be.
    if covered.get_select_npoints() < min(added_up, dataset.size):
        raise StorageError("is virtual, and its sources overlap while a part of it has none. Mend their offsets")
    return float(1 - min(covered.get_select_npoints(), added_up) / dataset.size)


def _unwritten_share(dataset: h5py.Dataset, holder: Path, source_shapes: list[tuple[int, ...]]) -> float:
    if not dataset.size or dataset.external:
        return 0
    if dataset.is_virtual:
        return _unmapped_share(dataset, source_shapes)
    if dataset.chunks:
        chunks = math.prod(-(-extent // side) for extent, side in zip(dataset.shape, dataset.chunks, strict=True))
        return float(max(1 - dataset.id.get_num_chunks() / chunks, 0))
    if not (size := dataset.id.get_storage_size()):
        return 1
    if (offset := dataset.id.get_offset()) is None or dataset.dtype.kind != "f" or dataset.file.driver == "fileobj":
        return 0
    # A contiguous field gets all its room at once. What was not written stays a hole in the file.
    hole = end = offset + size
    with suppress(OSError), holder.open("rb", buffering=0) as file:  # the second seek fails if no data follows
        hole = file.seek(offset, os.SEEK_HOLE)
        end = min(file.seek(hole, os.SEEK_DATA), end)
    return float((end - hole) / size if end - hole >= max(_SMALLEST_TELLING_HOLE, size // len(dataset)) else 0)
