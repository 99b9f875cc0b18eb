"""MATLAB files, v5 to v7 (through SciPy) and v7.3 (through h5py), as the same plain values.

A matrix is an array of MATLAB's shape, a string a `str`, and a cell a flat list in MATLAB's order, whether it was
a row or a column. A character matrix is a list of its rows. Nothing else is read.
"""

import io
import math
import os
import struct
import zlib
from collections.abc import Collection, Iterator, Mapping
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

_HEADER_BYTES, _TEXT_BYTES = 128, 116
_HDF5_VERSION = 0x0200
_BEST_DEFLATE_RATIO = 1032
_MATRIX, _COMPRESSED = 14, 15
_DATA_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _CHAR, _NUMERIC, _OPAQUE = 1, 4, range(6, 16), 17
_COMPLEX_FLAG = 0x800
_UNSUPPORTED = "has a struct, an object or a sparse matrix; expected matrices, strings or cells"


class _Refused(Exception):
    """A variable that is well formed, but is not to be read."""


def read_mat(path: Path, names: Collection[str]) -> dict[str, Any]:
    """All of a file's variables. Only those in `names` are read, and the others are None."""
    try:
        stream = path.open("rb")
    except OSError as error:
        raise stoker.DataError(path, f"cannot be read: {error.strerror}") from None
    with stream:
        header = stream.read(_HEADER_BYTES)
        if (order := {b"IM": "<", b"MI": ">"}.get(header[126:])) is None:
            raise stoker.DataError(path, "is not a MATLAB file of version 5 to 7.3. Save it with -v7 or -v7.3")
        try:
            is_hdf5 = struct.unpack_from(order + "H", header, 124)[0] == _HDF5_VERSION
            return _read_v73(stream, names) if is_hdf5 else dict(_read_v5(stream, names, header, order))
        except _Refused as error:
            raise stoker.DataError(path, str(error)) from None
        except (ValueError, TypeError, LookupError, OSError, RuntimeError, struct.error, zlib.error) as error:
            raise stoker.DataError(path, f"is a damaged MATLAB file: {error}") from None


def write_mat(path: Path, variables: Mapping[str, Any], compress: bool = False) -> None:
    """Write a v5 file that has the same bytes every time. SciPy alone would put the date in it."""
    content: Any = io.BytesIO()
    scipy.io.savemat(content, variables, do_compression=compress)
    path.write_bytes(b"MATLAB 5.0 MAT-file".ljust(_TEXT_BYTES) + content.getvalue()[_TEXT_BYTES:])


def _check_limits(size: int, depth: int) -> None:
    if size > MAX_BYTES:
        raise _Refused(f"declares {size:,} bytes for a variable; the limit is {MAX_BYTES:,}")
    if depth > MAX_DEPTH:
        raise _Refused(f"nests cells more than {MAX_DEPTH} deep")


def _text(rows: list[str]) -> str | list[str]:
    return [row.rstrip() for row in rows] if len(rows) > 1 else "".join(rows)


def _read_v5(stream: IO[bytes], names: Collection[str], header: bytes, order: str) -> Iterator[tuple[str, Any]]:
    """SciPy allocates whatever a file declares, and crashes on unknown types. So it only sees checked variables."""
    tag = struct.Struct(order + "II")

    def unpacked(stored: int, limit: int) -> bytes:
        stream.seek(start + 8 * (kind == _COMPRESSED))
        if kind == _MATRIX:
            return stream.read(min(8 + stored, limit))
        return zlib.decompressobj().decompress(stream.read(stored), limit)

    start, end = _HEADER_BYTES, stream.seek(0, os.SEEK_END)
    while start < end:
        stream.seek(start)
        kind, size = tag.unpack(stream.read(8))
        if kind not in (_MATRIX, _COMPRESSED) or start + 8 + size > end:
            raise ValueError(f"it is cut short or garbled at byte {start}")
        opening = unpacked(min(size, 4096), 1024)
        parts = _parts(memoryview(opening)[8:], tag)
        flags, second, third = (next(parts, (0, memoryview(b"")))[1] for _ in range(3))
        name = bytes(second if tag.unpack(flags)[0] & 0xFF == _OPAQUE else third).decode("latin-1")
        value = None
        if name in names:
            _check_limits(declared := tag.unpack_from(opening)[1], 0)
            # One byte more than there should be, so that zlib goes on to the checksum.
            if len(element := unpacked(size, 8 + declared + 1)) != 8 + declared:
                raise ValueError(f"{name!r} does not have the {declared:,} bytes that it declares")
            _check_v5(memoryview(element)[8:], tag, 0)
            element = header + element
            file: Any = io.BytesIO(element)  # SciPy takes open files, though its annotations name only paths
            value = _plain(scipy.io.loadmat(file)[name])
        yield name, value
        start += 8 + size


def _parts(body: memoryview, tag: struct.Struct) -> Iterator[tuple[int, memoryview]]:
    position = 0
    while position < len(body):
        kind, size = tag.unpack_from(body, position)
        if small := kind >> 16:  # up to four bytes share their tag
            yield kind & 0xFFFF, body[position + 4 : position + 4 + small]
            position += 8
        elif (kind not in _DATA_TYPES and kind != _MATRIX) or position + 8 + size > len(body):
            raise ValueError(f"a part of type {kind} and {size:,} bytes does not fit its variable")
        else:
            yield kind, body[position + 8 : position + 8 + size]
            position += 8 + size + -size % 8


def _check_v5(body: memoryview, tag: struct.Struct, depth: int) -> None:
    if not body:
        return
    _check_limits(0, depth)
    (_, flags), (_, dimensions), _, *contents = _parts(body, tag)
    bits, _ = tag.unpack(flags)
    if (kind := bits & 0xFF) not in (_CELL, _CHAR, *_NUMERIC):
        raise _Refused(_UNSUPPORTED)
    count = math.prod(shape := np.frombuffer(dimensions, tag.format[0] + "u4").tolist())
    arrays = 2 if bits & _COMPLEX_FLAG and kind != _CHAR else 1
    expected, types = (count, {_MATRIX}) if kind == _CELL else (arrays, _DATA_TYPES)
    if not shape or count > len(body) or len(contents) != expected or any(own not in types for own, _ in contents):
        raise ValueError(f"a variable does not hold the {'x'.join(map(str, shape))} values that it declares")
    for _, cell in contents if kind == _CELL else ():
        _check_v5(cell, tag, depth + 1)


def _plain(value: Any) -> Any:
    if value.dtype == object:
        return [_plain(cell) for cell in value.ravel("F")]
    if value.dtype.kind == "U":
        return _text(value.ravel().tolist())
    return value.astype(value.dtype.newbyteorder("="), copy=False)


def _read_v73(stream: IO[bytes], names: Collection[str]) -> dict[str, Any]:
    """HDF5, with the axes reversed. Cells are references, strings UTF-16, and an empty value stores its shape."""
    total, cells = 0, set()

    def value(node: Any, depth: int) -> Any:
        nonlocal total
        if not isinstance(node, h5py.Dataset) or not (node.dtype.kind in "biuf" or h5py.check_ref_dtype(node.dtype)):
            raise _Refused(_UNSUPPORTED)
        _check_limits(total := node.nbytes + (total if depth else 0), depth)
        # Chunks that were never written take no space, so a tiny file can declare any size.
        if node.external or node.nbytes > _BEST_DEFLATE_RATIO * (node.id.get_storage_size() + 1024):
            raise ValueError(f"a variable does not hold the {node.nbytes:,} bytes that it declares")
        kind, array = node.attrs.get("MATLAB_class", b""), np.atleast_2d(node[()]).T
        kind = kind.decode() if isinstance(kind, bytes) else kind
        if node.attrs.get("MATLAB_empty"):
            shape = array.ravel().tolist()
            return {"char": "", "cell": []}.get(kind, np.zeros(shape if 0 in shape else (0, 0)))
        if h5py.check_ref_dtype(node.dtype):
            if node.id in cells:
                raise ValueError("a cell is in two places, or within itself")
            cells.add(node.id)
            return [value(file[reference], depth + 1) for reference in array.ravel("F")]
        if kind == "char":
            return _text([row.astype("<u2").tobytes().decode("utf-16-le") for row in array])
        return _plain(array)

    with h5py.File(stream, "r") as file:
        own = [name for name in file if name[0] != "#" and isinstance(file.get(name, getlink=True), h5py.HardLink)]
        return {name: value(file[name], 0) if name in names else None for name in own}
