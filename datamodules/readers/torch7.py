"""Torch7's binary files. Tensors are mapped, not read, and functions are stepped over, not run.

An object is an int32 kind and its content. Tables, functions and torch objects also carry a number, and are
written in full only the first time that it appears.
"""

import math
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker

MAX_DEPTH = 64
MAX_ENTRIES = 5_000_000
"""In all of a file's tables together."""
MAX_AXES = 16
MAX_STRING_BYTES = 1 << 24

_NIL, _NUMBER, _STRING, _TABLE, _TORCH, _BOOLEAN, _FUNCTION, _LEGACY_RECURSIVE_FUNCTION, _RECURSIVE_FUNCTION = range(9)
_INTEGERS = {"Byte": "u1", "Char": "i1", "Short": "<i2", "Int": "<i4", "Long": "<i8"}
_TYPES = _INTEGERS | {"Half": "<f2", "Float": "<f4", "Double": "<f8", "Cuda": "<f4"}
_CLASS = re.compile(rf"torch\.({'|'.join(_TYPES)})(Tensor|Storage)")


def read_t7(path: Path) -> Any:
    """The file's object. Tables become dicts, tensors arrays that view the file, and functions None."""
    return _Parser(path).read(0)


class _Parser:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._content = stoker.map_file(path)
        self._position = 0
        self._entries = 0
        self._seen: dict[int, Any] = {}

    def read(self, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise self._fault(f"is nested deeper than the limit of {MAX_DEPTH}")
        kind = self._unpack("<i")
        if kind in (_NUMBER, _BOOLEAN):
            return self._unpack("<d") if kind == _NUMBER else bool(self._unpack("<i"))
        if kind in (_STRING, _NIL):
            return self._string() if kind == _STRING else None
        if not _NIL <= kind <= _RECURSIVE_FUNCTION:
            raise self._fault(f"is damaged, or is not a binary Torch7 file: {kind} is no kind of Torch7 object")
        number = -1 if kind == _FUNCTION else self._unpack("<i")  # the oldest form of function has none
        if kind == _FUNCTION or number not in self._seen:
            self._seen[number] = {} if kind == _TABLE else None  # first, since its content may refer back to it
            if kind == _TABLE:
                self._fill(self._seen[number], depth)
            elif kind == _TORCH:
                self._seen[number] = self._torch_object(depth)
            else:
                self._advance(self._unpack("<i"))
                self.read(depth + 1)  # the function's upvalues
        return self._seen[number]

    def _fill(self, table: dict[Any, Any], depth: int) -> None:
        count = self._unpack("<i")
        self._entries += count
        if count < 0 or self._entries > MAX_ENTRIES:
            raise self._fault(f"declares a table of {count:,} entries; the limit for a file is {MAX_ENTRIES:,}")
        for _ in range(count):
            key, value = self.read(depth + 1), self.read(depth + 1)
            if isinstance(key, str | float):
                table[key] = value

    def _torch_object(self, depth: int) -> NDArray[Any]:
        if (name := self._string()).startswith("V "):  # a version, which the oldest files lack
            name = self._string()
        if not (match := _CLASS.fullmatch(name)):
            raise self._fault(f"holds a {name[:60]!r}; only tables, strings, numbers and tensors can be read")
        dtype = np.dtype(_TYPES[match[1]])
        if match[2] == "Storage":
            return np.frombuffer(self._advance(self._unpack("<q") * dtype.itemsize), dtype)
        if not 0 <= (axes := self._unpack("<i")) <= MAX_AXES:
            raise self._fault(f"declares a tensor with {axes} axes; the limit is {MAX_AXES}")
        shape, strides = ([self._unpack("<q") for _ in range(axes)] for _ in range(2))
        first, storage = self._unpack("<q") - 1, self.read(depth + 1)
        if not shape:
            return np.zeros(0, dtype)
        if not isinstance(storage, np.ndarray) or storage.dtype != dtype or storage.strides != (dtype.itemsize,):
            raise self._fault("is damaged: a tensor has no storage of its type")
        steps = [stride if extent > 1 else 0 for extent, stride in zip(shape, strides, strict=True)]
        last = first + sum((extent - 1) * step for extent, step in zip(shape, steps, strict=True))
        # With a stride of 0, any size would lie within the storage.
        if min(first, min(shape) - 1, *strides) < 0 or max(last + 1, math.prod(shape)) > len(storage):
            raise self._fault(f"declares a tensor of shape {shape} that does not fit its storage of {len(storage):,}")
        return np.ndarray(shape, dtype, storage[first:], strides=[step * dtype.itemsize for step in steps])

    def _string(self) -> str:
        if (size := self._unpack("<i")) > MAX_STRING_BYTES:
            raise self._fault(f"declares a string of {size:,} bytes; the limit is {MAX_STRING_BYTES:,}")
        return str(self._advance(size), errors="surrogateescape")

    def _unpack(self, layout: str) -> Any:
        return struct.unpack(layout, self._advance(struct.calcsize(layout)))[0]

    def _advance(self, size: int) -> memoryview:
        left = len(self._content) - self._position
        if not 0 <= size <= left:
            raise self._fault(f"is truncated or damaged: {size:,} more bytes are declared and {left:,} are left")
        self._position += size
        return self._content[self._position - size : self._position]

    def _fault(self, reason: str) -> stoker.DataError:
        return stoker.DataError(self._path, f"{reason} (at byte {self._position:,})")
