"""Torch7's binary files. Tensors are located, not read, and functions are stepped over, not run.

An object is an int32 kind and its content. Tables, functions and torch objects also carry a number, and are
written in full only the first time that it appears.
"""

import math
import struct
from pathlib import Path
from typing import Any, NamedTuple

import stoker

MAX_DEPTH = 64
MAX_ENTRIES = 5_000_000
"""In all of a file's tables together."""
MAX_AXES = 16
MAX_STRING_BYTES = 1 << 24

_NIL, _NUMBER, _STRING, _TABLE, _TORCH, _BOOLEAN, _FUNCTION, _LEGACY_RECURSIVE_FUNCTION, _RECURSIVE_FUNCTION = range(9)
_ELEMENTS = {
    "Byte": ("u", 1),
    "Char": ("i", 1),
    "Short": ("i", 2),
    "Int": ("i", 4),
    "Long": ("i", 8),
    "Half": ("f", 2),
    "Float": ("f", 4),
    "Double": ("f", 8),
    "Cuda": ("f", 4),
}
_CLASSES = {f"torch.{name}{role}": (role, *_ELEMENTS[name]) for name in _ELEMENTS for role in ("Tensor", "Storage")}


class Tensor(NamedTuple):
    """Where a tensor lies in its file. `offset` and `strides` are in bytes."""

    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Storage(NamedTuple):
    dtype: str
    offset: int
    length: int


def read_t7(path: Path) -> Any:
    """The file's object. Tables become dicts, which may refer to one another, and functions become None."""
    return _Parser(path).read(0)


class _Parser:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._content = stoker.map_file(path)
        if not self._content:
            raise stoker.DataError(path, "is empty")
        self._position = 0
        self._entries = 0
        self._seen: dict[int, Any] = {}

    def read(self, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise self._fault(f"is nested deeper than the limit of {MAX_DEPTH}")
        kind = self._unpack("<i")
        if kind == _NIL:
            return None
        if kind == _NUMBER:
            return self._unpack("<d")
        if kind == _STRING:
            return self._string()
        if kind == _BOOLEAN:
            return bool(self._unpack("<i"))
        if kind == _FUNCTION:  # the oldest form has no number
            self._skip_function(depth)
            return None
        if kind not in (_TABLE, _TORCH, _LEGACY_RECURSIVE_FUNCTION, _RECURSIVE_FUNCTION):
            if depth == 0:
                raise stoker.DataError(self._path, "is not a binary Torch7 file. Write it with torch.save's defaults")
            raise self._fault(f"is damaged: {kind} is no kind of Torch7 object")
        number = self._unpack("<i")
        if number not in self._seen:
            # Entered before its content is read, which may refer back to it.
            self._seen[number] = {} if kind == _TABLE else None
            if kind == _TABLE:
                self._fill(self._seen[number], depth)
            elif kind == _TORCH:
                self._seen[number] = self._torch_object(depth)
            else:
                self._skip_function(depth)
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

    def _skip_function(self, depth: int) -> None:
        self._advance(self._unpack("<i"))
        self.read(depth + 1)  # its upvalues

    def _torch_object(self, depth: int) -> Tensor | _Storage:
        name = self._string()
        if name.startswith("V "):  # a version, which the oldest files lack
            name = self._string()
        if name not in _CLASSES:
            raise self._fault(f"holds a {name[:60]!r}; only tables, strings, numbers and tensors can be read")
        role, letter, width = _CLASSES[name]
        dtype = f"<{letter}{width}"
        if role == "Tensor":
            return self._tensor(dtype, width, depth)
        length = self._unpack("<q")
        return _Storage(dtype, self._advance(length * width), length)

    def _tensor(self, dtype: str, width: int, depth: int) -> Tensor:
        axes = self._unpack("<i")
        if not 0 <= axes <= MAX_AXES:
            raise self._fault(f"declares a tensor with {axes} axes; the limit is {MAX_AXES}")
        shape = tuple(self._unpack("<q") for _ in range(axes))
        strides = tuple(self._unpack("<q") for _ in range(axes))
        first = self._unpack("<q") - 1
        storage = self.read(depth + 1)
        if not shape:
            return Tensor(dtype, 0, (0,), (width,))
        if not isinstance(storage, _Storage) or storage.dtype != dtype:
            raise self._fault("is damaged: a tensor has no storage of its type")
        last = first + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
        # With a stride of 0, any size would lie within the storage.
        if min(first, min(shape) - 1, *strides) < 0 or max(last + 1, math.prod(shape)) > storage.length:
            raise self._fault(
                f"declares a {'x'.join(map(str, shape))} tensor that does not fit its storage of {storage.length:,}"
            )
        steps = tuple(stride * width if extent > 1 else 0 for extent, stride in zip(shape, strides, strict=True))
        return Tensor(dtype, storage.offset + first * width, shape, steps)

    def _string(self) -> str:
        size = self._unpack("<i")
        if size > MAX_STRING_BYTES:
            raise self._fault(f"declares a string of {size:,} bytes; the limit is {MAX_STRING_BYTES:,}")
        start = self._advance(size)
        return str(self._content[start : start + size], errors="surrogateescape")

    def _unpack(self, layout: str) -> Any:
        return struct.unpack_from(layout, self._content, self._advance(struct.calcsize(layout)))[0]

    def _advance(self, size: int) -> int:
        start, left = self._position, len(self._content) - self._position
        if not 0 <= size <= left:
            raise self._fault(f"is truncated or damaged: {size:,} more bytes are declared and {left:,} are left")
        self._position += size
        return start

    def _fault(self, reason: str) -> stoker.DataError:
        return stoker.DataError(self._path, f"{reason} (at byte {self._position:,})")
