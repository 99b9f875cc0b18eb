"""HDF5 fields as arrays of rows that are never loaded whole.

A `File` and its `Field`s are descriptions: they can be pickled, forked and shared by threads. A field opens its
file on the first read and lets go of it when it is dropped. Contiguous fields share one memory map of the file;
all others go through h5py, which runs one read at a time in each process. Nothing takes a file lock.
"""

import importlib
import math
import os
import shlex
import sys
import time
import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

import stoker

from .errors import first_few, refuse_unless
from .hdf5_storage import NEEDS_FOLDER, StorageError, open_file, storage_of

MAX_ROWS = 1 << 32
MAX_ROW_BYTES = 1 << 30
MAX_EXPANSION = 4096  # declared bytes for each byte on disk; gzip reaches 1,032
_ALWAYS_PLAUSIBLE_BYTES = 1 << 26
_BLOCK_BYTES = 1 << 23
_READING_PER_CHECKING = 2000
_WASTEFUL_CHUNK_SAMPLES, _NEGLIGIBLE_CHUNK_BYTES = 4, 1 << 14


class File:
    """An HDF5 file. `names` lists its fields and links, with those inside groups as `group/name`.

    Args:
        path: It may be in an archive or a bucket.
        accept: `dataset.accept`. Without `unwritten`, a field that was not written in full is an error.
    """

    def __init__(self, path: Path, accept: Collection[str] = ()) -> None:
        self.path, self.accept = path, accept
        links: dict[str, Any] = {}
        with _explained(path, "cannot be read as HDF5"), open_file(path) as file:
            file.visititems_links(links.__setitem__)
            outward = [link.filename for link in links.values() if isinstance(link, h5py.ExternalLink)]
            self._unreachable = outward if file.driver == "fileobj" else []  # HDF5 would look for them in this file
        self._own = {name for name, link in links.items() if isinstance(link, h5py.HardLink)}
        self.names = sorted(links.keys() - {name.rpartition("/")[0] for name in links})

    def __contains__(self, name: str) -> bool:
        return f"{name.lstrip('/')}/".startswith(tuple(f"{own}/" for own in self.names))  # a link may lead to a group

    def field(self, name: str, text: bool = False) -> "Field":
        """A field of numbers with at least one axis. With `text`, it may hold strings instead."""
        if name not in self:
            raise self.lacks(name)
        if self._unreachable and name.lstrip("/") not in self._own:
            raise stoker.DataError(self.path, f"field {name!r} {NEEDS_FOLDER.format(self._unreachable[0])}")
        with _explained(self.path, f"field {name!r} cannot be read", name), open_file(self.path) as file:
            return Field(self, name, file[name], text)

    def lacks(self, *names: str, remedy: str = "") -> stoker.DataError:
        """The error for a field that has none of these `names`. It says which there are."""
        wanted, fields = " or ".join(map(repr, names)), first_few(self.names, 60) or "none"
        return stoker.DataError(self.path, f"has no field {wanted}. Its fields are: {fields}.{remedy}")


class Field:
    """One array of an HDF5 file, from `File.field`: rows of `shape[1:]`, read as `dtype` in native byte order.

    `chunks` is the chunk shape or None, `compression` the filter's name or None, and `mapped` says whether reads
    come from a memory map. `identity` is a cache key. An `out` may have any numeric type and any strides.

    Args:
        file: The file that has it.
        name: Its name there.
        dataset: The open field, which is not kept.
        text: Whether it may hold strings.
    """

    def __init__(self, file: File, name: str, dataset: h5py.Dataset, text: bool) -> None:
        self.path, self.name = file.path, name
        self.shape: tuple[int, ...] = dataset.shape or ()
        self.chunks: tuple[int, ...] | None = dataset.chunks
        self.compression: str | None = dataset.compression
        self._stored: np.dtype[Any] = dataset.dtype
        self.dtype = self._stored.newbyteorder("=")
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        is_text = h5py.check_string_dtype(self._stored) is not None
        if self.dtype.kind not in "biuf" and not (text and is_text):
            raise self.error(f"holds {'text' if is_text else self.dtype}; expected real numbers")
        if not self.shape:
            raise self.error("is a single value; expected an array of rows")
        declared = f"declares shape {self.shape} of {self.dtype}"
        if len(self) > MAX_ROWS or self.row_bytes > MAX_ROW_BYTES:
            raise self.error(f"{declared}; the limits are {MAX_ROWS:,} rows and {MAX_ROW_BYTES:,} bytes in a row")
        storage = list(storage_of(dataset, self.path, set()))
        self._files = {path: stoker.file_identity(path) for path in sorted({self.path, *(own.file for own in storage)})}
        self.identity = name, *self._files.values()
        on_disk = sum(identity[1] for identity in self._files.values())
        if len(self) * self.row_bytes > max(on_disk * MAX_EXPANSION, _ALWAYS_PLAUSIBLE_BYTES):
            raise self.error(f"{declared}, which cannot fit in {on_disk:,} bytes. Was it ever written?")
        for holder, share in filter(lambda own: own.unwritten, storage):
            reason = f"field {name!r} is incomplete: {share:.0%} of it was never written, and would read as filler"
            refuse_unless("unwritten", file.accept, holder, f"{reason}. Run whatever wrote it to its end")
        self._next_check, self._had_plugins = 0.0, bool(sys.modules.get("hdf5plugin"))
        self._offset = None if is_text or storage[0].file != self.path else self._contiguous_offset(dataset)
        self.mapped = self._offset is not None

    def __len__(self) -> int:
        return self.shape[0]

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in self.__dict__.items() if key not in ("_array", "_bytes", "_dataset")}

    def error(self, reason: str) -> stoker.DataError:
        """An error that names the file and the field; `reason` goes on from "field 'name' "."""
        return stoker.DataError(self.path, f"field {self.name!r} {reason}")

    def read(self, start: int = 0, stop: int | None = None, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Rows `start` up to `stop`, in `out` or in a new array."""
        stop = len(self) if stop is None else stop
        if not 0 <= start <= stop <= self.shape[0]:
            raise self.error(f"has {len(self):,} rows, so it has no rows {start:,} up to {stop:,}")
        if time.perf_counter() > self._next_check:
            self.check_unchanged()
        if out is None:
            out = self._empty((stop - start,))
        if self.mapped:
            out[...] = self._array[start:stop]
        elif out.size:
            with _explained(self.path, f"field {self.name!r} cannot be read at rows {start:,} up to {stop:,}"):
                if out.dtype == self._stored and out.dtype.kind in "iuf" and out.flags.c_contiguous:
                    self._dataset.read_direct(out, np.s_[start:stop])
                else:
                    out[...] = self._dataset[start:stop]
        return out

    def gather(self, rows: ArrayLike, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """`field[rows]`, for row numbers of any shape and order, in `out` or in a new array."""
        rows = np.asarray(rows, np.int64)
        flat = rows.reshape(-1)
        if len(flat) and flat.view(np.uint64).max() >= self.shape[0]:  # unsigned, a negative row is too large
            raise self.error(f"has {len(self):,} rows, so it has no row {rows[(rows < 0) | (rows >= len(self))][0]}")
        if time.perf_counter() > self._next_check:
            self.check_unchanged()
        if out is None:
            out = self._empty(rows.shape)
        if not out.size:
            return out
        if not self.mapped:
            self._gather_by_chunk(rows, out)
        elif out.dtype == self._stored and out.flags.c_contiguous:
            self._bytes.take(flat, 0, np.ndarray((len(flat), self.row_bytes), np.uint8, out), "clip")
        else:
            out[...] = self._array[rows]
        return out

    def spans(self) -> Iterator[tuple[int, int]]:
        """(start, stop) for reading the whole field a few megabytes at a time, in whole chunks."""
        band, row_bytes = self.chunks[0] if self.chunks else 1, max(self.row_bytes, 8)
        step = min(max(_BLOCK_BYTES // (row_bytes * band), 1) * band, MAX_ROW_BYTES // row_bytes)
        return ((start, min(start + step, len(self))) for start in range(0, len(self), step))

    def digest(self) -> str:
        """A hash of every value, for small fields."""
        digest = xxhash.xxh3_128()
        for span in self.spans():
            digest.update(self.read(*span).tobytes())
        return digest.hexdigest()

    def fingerprint(self, rows: int = 16) -> tuple[tuple[int, ...], str]:
        """The shape and a hash of `rows` evenly spaced rows: the same for a copy in any storage layout."""
        digest = xxhash.xxh3_128()
        for row in np.unique(np.linspace(0, len(self) - 1, min(rows, len(self))).astype(np.int64)).tolist():
            try:
                digest.update(self.read(row, row + 1).tobytes())
            except stoker.DataError:  # reported, or skipped, with the sample that needs the row
                digest.update(b"unreadable")
        return self.shape, digest.hexdigest()

    def advice(self, sample_rows: float) -> list[str]:
        """For `task=bench`: what makes it slow to read `sample_rows` consecutive rows at a time."""
        rows = min(self.chunks[0], len(self)) if self.chunks else 0
        if rows >= _WASTEFUL_CHUNK_SAMPLES * sample_rows and rows * self.row_bytes >= _NEGLIGIBLE_CHUNK_BYTES:
            cause = (
                f"has HDF5 chunks of {rows:,} rows, and a sample has about {sample_rows:,.0f}, so each read wastes time"
            )
        elif self.compression:
            cause = f"is compressed with {self.compression}, so more worker processes help and threads do not"
        else:
            return []
        rewrite = f"h5repack -f NONE -l CONTI {shlex.quote(str(self.path))} NEW.h5"
        return [f"Field {self.name!r} of {self.path} {cause}. A plain copy can be memory-mapped instead: {rewrite}"]

    def _empty(self, leading: tuple[int, ...]) -> NDArray[Any]:
        allocate = np.empty if self.dtype.hasobject else stoker.empty
        return allocate((*leading, *self.shape[1:]), self.dtype)

    def _gather_by_chunk(self, rows: NDArray[np.int64], out: NDArray[Any]) -> None:
        """One read for each band of chunks, since h5py pays for every row of a scattered selection."""
        flat = rows.ravel()
        order = flat.argsort(kind="stable")
        band = min(self.chunks[0] if self.chunks else 1024, max(_BLOCK_BYTES // self.row_bytes, 1))
        for places in np.split(order, np.flatnonzero(np.diff(flat[order] // band)) + 1):
            wanted = flat[places]
            block = self.read(int(wanted[0]), int(wanted[-1]) + 1)
            np.expand_dims(out, 0)[np.unravel_index(places, (1, *rows.shape))] = block[wanted - wanted[0]]

    def _contiguous_offset(self, dataset: h5py.Dataset) -> int | None:
        """Where the values lie in the file, if they lie there just as NumPy would hold them."""
        size = len(self) * self.row_bytes
        if self.chunks or dataset.external or not size or dataset.id.get_storage_size() != size:
            return None
        if dataset.id.get_type() != h5py.h5t.py_create(self._stored, logical=True):
            return None
        offset: int | None = dataset.id.get_offset()
        if offset is not None and offset + size > self._files[self.path][1]:
            raise self.error("ends after the end of the file, which is truncated. Copy or download it again")
        return offset

    def check_unchanged(self) -> None:
        """Reads call it too, as often as they can without slowing down."""
        began = time.perf_counter()
        for path, identity in self._files.items():
            if stoker.file_identity(path)[1:3] != identity[1:3]:
                raise stoker.DataError(path, "changed while it was in use. Start again once it is complete")
        self._next_check = began + min((time.perf_counter() - began) * _READING_PER_CHECKING, 10)

    @cached_property
    def _array(self) -> NDArray[Any]:
        self.check_unchanged()
        memory = stoker.map_file(self.path)
        return np.frombuffer(memory, self._stored, math.prod(self.shape), self._offset or 0).reshape(self.shape)

    @cached_property
    def _bytes(self) -> NDArray[np.uint8]:
        """For `take`, which would first copy the whole of a field that HDF5 left unaligned."""
        return self._array.reshape(len(self), -1).view(np.uint8)

    @cached_property
    def _dataset(self) -> h5py.Dataset:
        # HDF5 keeps one descriptor for each file and reads it by position, so forked workers can share it.
        self.check_unchanged()
        if self._had_plugins:  # a spawned worker starts without them
            importlib.import_module("hdf5plugin")
        file = open_file(self.path)
        if file.driver == "fileobj":  # HDF5 would otherwise close it through Python after Python has ended
            weakref.finalize(self, file.close)
        return file[self.name]


@contextmanager
def _explained(path: Path, what: str, field: str = "") -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        raise stoker.DataError(path, f"field {field!r} {error}") from None
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        detail = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
        if "truncated file" in detail:
            detail = "it is truncated. Copy or download it again"
        elif "file signature not found" in detail:
            detail = "it is empty or in another format"
        raise stoker.DataError(path, f"{what}: {detail}") from None
