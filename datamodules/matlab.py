"""MATLAB files, v5 to v7 (through SciPy) and v7.3 (through h5py), as the same plain values.

A matrix is an array of MATLAB's shape, a string a `str`, and a cell a flat list in MATLAB's order, whether it was
a row or a column. A character matrix is a list of its rows. Nothing else is read.
"""

import io
import math
import os
import struct
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
import scipy.io

import stoker

MAX_BYTES = 8 << 30
"""Of one variable, unpacked. EdgeBoxes for all of VOC2012 take under 2 GB."""
MAX_DEPTH = 8
"""Of cells within cells."""

_HEADER_BYTES = 128
_HDF5_VERSION = 0x0200
_BEST_DEFLATE_RATIO = 1032
_MATRIX, _COMPRESSED = 14, 15
_DATA_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _CHAR, _NUMERIC = 1, 4, range(6, 16)
_COMPLEX_FLAG = 0x800


class _Refused(Exception):
    """A variable that is well formed, but is not to be read."""


def read_mat(path: Path, names: Collection[str], max_bytes: int = MAX_BYTES) -> dict[str, Any]:
    """Those of the variables `names` that the file has. One that unpacks to more than `max_bytes` is refused."""
    with _opened(path) as file:
        return {name: file.read(name, max_bytes) for name in names if name in file.names}


def mat_variables(path: Path) -> list[str]:
    """The names of a file's variables, without reading them."""
    with _opened(path) as file:
        return list(file.names)


@contextmanager
def _opened(path: Path) -> Iterator["_Version5 | _Version73"]:
    try:
        stream = path.open("rb")
    except OSError as error:
        raise stoker.DataError(path, f"cannot be read: {error.strerror}") from None
    with stream:
        header = stream.read(_HEADER_BYTES)
        order = {b"IM": "<", b"MI": ">"}.get(header[126:])
        if order is None:
            raise stoker.DataError(path, "is not a MATLAB file of version 5 to 7.3. Save it with -v7 or -v7.3")
        try:
            if struct.unpack_from(order + "H", header, 124)[0] == _HDF5_VERSION:
                with h5py.File(stream, "r") as file:
                    yield _Version73(file)
            else:
                yield _Version5(stream, header, order)
        except _Refused as error:
            raise stoker.DataError(path, str(error)) from None
        except (ValueError, TypeError, LookupError, OSError, RuntimeError, struct.error, zlib.error) as error:
            raise stoker.DataError(path, f"is a damaged MATLAB file: {error}") from None


def _check_size(name: str, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise _Refused(f"declares {size:,} bytes for {name!r}; the limit is {max_bytes:,}")


def _check_depth(name: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise _Refused(f"nests cells more than {MAX_DEPTH} deep in {name!r}")


def _unsupported(name: str) -> _Refused:
    return _Refused(f"has a struct, an object or a sparse matrix in {name!r}; expected matrices, strings or cells")


def _text(rows: list[str]) -> str | list[str]:
    return [row.rstrip() for row in rows] if len(rows) > 1 else "".join(rows)


class _Version5:
    """SciPy allocates whatever a file declares, and crashes on unknown types. So it only sees checked variables."""

    def __init__(self, stream: IO[bytes], header: bytes, order: str) -> None:
        self._stream, self._header, self._order = stream, header, order
        self._tag = struct.Struct(order + "II")
        self.names: dict[str, tuple[int, int, int]] = {}
        start, end = _HEADER_BYTES, stream.seek(0, os.SEEK_END)
        while start < end:
            stream.seek(start)
            kind, size = self._tag.unpack(stream.read(8))
            if kind not in (_MATRIX, _COMPRESSED) or start + 8 + size > end:
                raise ValueError(f"it is cut short or garbled at byte {start}")
            parts = self._parts(memoryview(self._unpacked(kind, start, min(size, 4096), 1024))[8:])
            flags, second, third = (next(parts, (0, memoryview(b"")))[1] for _ in range(3))
            is_opaque = struct.unpack_from(order + "I", flags)[0] & 0xFF == 17  # these have no dimensions
            self.names[bytes(second if is_opaque else third).decode("latin-1")] = kind, start, size
            start += 8 + size

    def read(self, name: str, max_bytes: int) -> Any:
        kind, start, size = self.names[name]
        _, declared = self._tag.unpack(self._unpacked(kind, start, min(size, 4096), 8))
        _check_size(name, declared, max_bytes)
        # One byte more than there should be, so that zlib goes on to the checksum.
        element = self._unpacked(kind, start, size, 8 + declared + 1)
        if len(element) != 8 + declared:
            raise ValueError(f"{name!r} does not have the {declared:,} bytes that it declares")
        self._check(name, memoryview(element)[8:], 0)
        element = self._header + element
        file: Any = io.BytesIO(element)  # SciPy takes open files, though its annotations name only paths
        return self._plain(scipy.io.loadmat(file)[name])

    def _unpacked(self, kind: int, start: int, size: int, limit: int) -> bytes:
        if kind == _MATRIX:
            self._stream.seek(start)
            return self._stream.read(min(8 + size, limit))
        self._stream.seek(start + 8)
        return zlib.decompressobj().decompress(self._stream.read(size), limit)

    def _parts(self, body: memoryview) -> Iterator[tuple[int, memoryview]]:
        position = 0
        while position < len(body):
            kind, size = self._tag.unpack_from(body, position)
            if small := kind >> 16:  # up to four bytes share their tag
                yield kind & 0xFFFF, body[position + 4 : position + 4 + small]
                position += 8
            else:
                if kind not in _DATA_TYPES and kind != _MATRIX:
                    raise ValueError(f"it has data of unknown type {kind}")
                if position + 8 + size > len(body):
                    raise ValueError("a part is longer than the variable that holds it")
                yield kind, body[position + 8 : position + 8 + size]
                position += 8 + size + -size % 8

    def _check(self, name: str, body: memoryview, depth: int) -> None:
        if not body:
            return
        _check_depth(name, depth)
        (_, flags), (_, dimensions), _, *contents = self._parts(body)
        bits, _ = self._tag.unpack(flags)
        kind = bits & 0xFF
        if kind not in (_CELL, _CHAR) and kind not in _NUMERIC:
            raise _unsupported(name)
        shape = np.frombuffer(dimensions, self._order + "u4").tolist()
        count = math.prod(shape)
        if kind == _CELL:
            expected, types = count, {_MATRIX}
        else:
            expected, types = (2 if bits & _COMPLEX_FLAG and kind != _CHAR else 1), _DATA_TYPES
        if not shape or count > len(body) or len(contents) != expected or any(t not in types for t, _ in contents):
            raise ValueError(f"{name!r} does not hold the {'x'.join(map(str, shape))} values that it declares")
        if kind == _CELL:
            for _, cell in contents:
                self._check(name, cell, depth + 1)

    def _plain(self, value: Any) -> Any:
        if value.dtype == object:
            return [self._plain(cell) for cell in value.ravel("F")]
        if value.dtype.kind == "U":
            return _text(value.ravel().tolist())
        return value.astype(value.dtype.newbyteorder("="), copy=False)


class _Version73:
    """HDF5, with the axes reversed. Cells are references, strings UTF-16, and an empty value stores its shape."""

    def __init__(self, file: h5py.File) -> None:
        self._file = file
        links = {name: file.get(name, getlink=True) for name in file if not name.startswith("#")}
        self.names = [name for name, link in links.items() if isinstance(link, h5py.HardLink)]

    def read(self, name: str, max_bytes: int) -> Any:
        total = 0
        cells = set()

        def value(node: Any, depth: int) -> Any:
            nonlocal total
            _check_depth(name, depth)
            if not isinstance(node, h5py.Dataset):
                raise _unsupported(name)
            total += node.nbytes
            _check_size(name, total, max_bytes)
            # Chunks that were never written take no space, so a tiny file can declare any size.
            if node.external or node.nbytes > _BEST_DEFLATE_RATIO * (node.id.get_storage_size() + 1024):
                raise ValueError(f"{name!r} does not hold the {node.nbytes:,} bytes that it declares")
            kind, array = node.attrs.get("MATLAB_class", b""), np.atleast_2d(node[()]).T
            kind = kind.decode() if isinstance(kind, bytes) else kind
            if node.attrs.get("MATLAB_empty"):
                shape = array.ravel().tolist()
                return {"char": "", "cell": []}.get(kind, np.zeros(shape if 0 in shape else (0, 0)))
            if h5py.check_ref_dtype(node.dtype):
                if node.id in cells:
                    raise ValueError(f"a cell of {name!r} is in two places, or within itself")
                cells.add(node.id)
                return [value(self._file[reference], depth + 1) for reference in array.ravel("F")]
            if array.dtype.kind not in "biuf":
                raise _unsupported(name)
            if kind == "char":
                return _text([row.astype("<u2").tobytes().decode("utf-16-le") for row in array])
            return array.astype(array.dtype.newbyteorder("="), copy=False)

        return value(self._file[name], 0)
