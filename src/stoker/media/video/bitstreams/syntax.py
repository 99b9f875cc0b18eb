"""What the readers of all codecs share."""

from collections.abc import Iterator


class UnsureError(Exception):
    """Only a decode can tell this stream's frames."""


class MissingPictureError(UnsureError):
    """The stream lacks a picture that others refer to. Decoders make one up, or drop the others, and tell nobody."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise UnsureError(otherwise)


NO_FRAME = -(1 << 63)

Picture = tuple[int, bytes, int, bool, bool]
"""What the decoder works on when it is handed one packet. It has:

- its position in the file;
- its content;
- its order: frames come out in ascending order, and `NO_FRAME` gives none;
- whether it is a reference, on which later pictures depend;
- whether it is a start, where a new decoder can begin for every frame from this one on.
"""


class Bits:
    def __init__(self, content: bytes) -> None:
        self._value, self._left = int.from_bytes(content), 8 * len(content)

    def take(self, count: int) -> int:
        self._left = left = self._left - count
        if left < 0:
            raise UnsureError("a header is cut short")
        return self._value >> left & (1 << count) - 1

    def rest(self) -> str:
        return bin(1 << self._left | self.take(self._left))[3:]

    def golomb(self) -> int:
        zeros = self._left - (self._value & (1 << self._left) - 1).bit_length()
        return self.take(2 * zeros + 1) - 1

    def skip(self, golombs: int) -> None:
        for _ in range(golombs):
            self.golomb()


def unit_bits(payload: bytes) -> Bits:
    """Of an H.264 or HEVC unit, without the bytes that keep it from looking like a start code."""
    return Bits(payload.replace(b"\0\0\3", b"\0\0"))


def units(content: bytes, prefix: int) -> Iterator[tuple[int, int]]:
    """Where each unit of an H.264 or HEVC packet starts and stops. Before each is its size, in `prefix` bytes."""
    stop, size = 0, len(content)
    while stop < size:
        start = stop + prefix
        stop = start + int.from_bytes(content[stop:start])
        if not start < stop <= size:
            raise UnsureError("a packet's units do not add up")
        yield start, stop


def listed_units(configuration: bytes, at: int, count: int) -> tuple[list[bytes], int]:
    """The `count` units that follow `at` in a container's record of parameter sets, and where they end."""
    found = []
    for _ in range(count):
        size = int.from_bytes(configuration[at : at + 2])
        at += 2 + size
        require(size and at <= len(configuration), "the parameter sets are cut short")
        found.append(configuration[at - size : at])
    return found, at


class Counter:
    """Turns picture order counts, which wrap around and start again at each IDR picture, into one ascending order."""

    def __init__(self, bits: int) -> None:
        self._half = 1 << bits - 1
        self._anchor = 0

    def restart(self) -> None:
        self._anchor = (self._anchor >> 32) + 2 << 32

    def order(self, count: int, is_anchor: bool) -> int:
        order = self._anchor + self._half - (self._anchor + self._half - count) % (2 * self._half)
        if is_anchor:
            self._anchor = order
        return order
