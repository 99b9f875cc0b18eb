"""HEVC in MP4 or Matroska, with one layer and one set of parameters."""

from collections.abc import Iterable, Iterator

from stoker.media.video.bitstreams import syntax
from stoker.media.video.bitstreams.syntax import Bits, Picture, UnsureError, require, unit_bits

_TRAILING, _LEADING, _IDR, _CLEAN_START = range(6), range(6, 10), (19, 20), 21
_SEQUENCE, _PICTURE_SET, _SEI = 33, 34, 39
_HARMLESS = (35, 38, 39, 40, 62)  # delimiters, filler, messages and Dolby Vision's metadata
_FILM_GRAIN = 19


def pictures(configuration: bytes, packets: Iterable[tuple[int, bytes]]) -> Iterator[Picture]:
    require(len(configuration) > 23 and configuration[0] == 1, "it has start codes")
    prefix, known, at = (configuration[21] & 3) + 1, set[bytes](), 23
    for _ in range(configuration[22]):
        found, at = syntax.listed_units(configuration, at + 3, int.from_bytes(configuration[at + 1 : at + 3]))
        known.update(found)
    top_layer, order_bits, lists = _read_sequence(_only(known, _SEQUENCE))
    extra_bits = _read_picture_set(_only(known, _PICTURE_SET))
    counter, held = syntax.Counter(order_bits), set[int]()
    for count, (position, content) in enumerate(packets):
        start = _first_slice(content, prefix, known)
        kind, layer = content[start] >> 1, content[start + 1] - 1
        is_start = kind in _IDR or kind == _CLEAN_START
        bits = unit_bits(content[start + 2 : start + 42])
        if bits.take(1 + is_start) & is_start:
            raise UnsureError("a keyframe discards the frames before it")
        bits.golomb()  # the picture's parameter set
        bits.take(extra_bits)
        bits.golomb()  # its type
        if kind in _IDR:
            counter.restart()
        is_referred_to = is_start or kind % 2 == 1  # by pictures of its own layer
        is_anchor = is_referred_to and layer == 0 and kind not in _LEADING
        order = counter.order(0 if kind in _IDR else bits.take(order_bits), is_anchor)
        needed = set() if kind in _IDR else {order + step for step in _references(bits, lists)}
        if not (is_start or needed <= held):
            require(count and kind not in _LEADING, "it was cut at or between keyframes")
            raise syntax.MissingPictureError(f"a picture is missing before packet {count}")
        held = needed & held | {order}
        yield position, content, order, is_referred_to or layer < top_layer, is_start


def _only(known: set[bytes], kind: int) -> Bits:
    found = [unit for unit in known if unit[0] >> 1 == kind]
    require(len(found) == 1, "it has several sets of parameters")
    return unit_bits(found[0][2:])


def _first_slice(content: bytes, prefix: int, known: set[bytes]) -> int:
    firsts = []
    for start, stop in syntax.units(content, prefix):
        kind = content[start] >> 1
        if stop < start + 3 or content[start] & 1 or not 0 < content[start + 1] < 8:
            raise UnsureError("it has several layers, or ends on the way")
        if kind in _TRAILING or kind in _LEADING or kind in _IDR or kind == _CLEAN_START:
            if content[start + 2] > 127:
                firsts.append(start)
        else:
            require(kind in _HARMLESS or content[start:stop] in known, "it has unusual units")
            require((kind, content[start + 2]) != (_SEI, _FILM_GRAIN), "it has film grain")
    if len(firsts) != 1:
        raise UnsureError("a packet is not one picture")
    return firsts[0]


def _read_sequence(bits: Bits) -> tuple[int, int, list[list[int]]]:
    """The highest temporal layer, the width of a picture's order count, and the ready-made lists of references."""
    top_layer = bits.take(8) >> 1 & 7
    bits.take(96)  # profile and level
    has_own = [bits.take(2) for _ in range(8 if top_layer else 0)][:top_layer]
    bits.take(sum(88 * (flags >> 1) + 8 * (flags & 1) for flags in has_own))
    bits.golomb()
    require(bits.golomb() != 3 or not bits.take(1), "its planes are coded apart")
    bits.skip(2)  # width and height
    bits.skip(4 * bits.take(1) + 2)  # margins and bit depths
    order_bits = bits.golomb() + 4
    require(order_bits <= 16, "its parameters are damaged")
    bits.skip(3 * (1 + top_layer * bits.take(1)) + 6)  # buffer and block sizes
    if bits.take(1) and bits.take(1):  # scaling lists, for blocks of four sizes
        for size in (16,) * 6 + (64,) * 6 + (65,) * 8:
            bits.skip(size if bits.take(1) else 1)
    if bits.take(3) & 1:  # the depths and sizes of uncoded blocks
        bits.take(8)
        bits.skip(2)
        bits.take(1)
    lists: list[list[int]] = []
    for _ in range(bits.golomb()):
        lists.append(_read_list(bits, lists, is_in_slice=False))
    return top_layer, order_bits, lists


def _references(bits: Bits, lists: list[list[int]]) -> list[int]:
    """How far from a slice's picture, in order counts, lie those that the decoder must still hold."""
    if not bits.take(1):
        return _read_list(bits, lists, is_in_slice=True)
    chosen = bits.take((len(lists) - 1).bit_length())
    require(chosen < len(lists), "a slice's header is damaged")
    return lists[chosen]


def _read_list(bits: Bits, earlier: list[list[int]], is_in_slice: bool) -> list[int]:
    """It is an earlier list with a shift and some steps left out, or else two runs of steps, backward and forward."""
    if earlier and bits.take(1):
        base = earlier[(-1 - (bits.golomb() if is_in_slice else 0)) % len(earlier)]
        shift = (1 - 2 * bits.take(1)) * (bits.golomb() + 1)
        steps = [step + shift for step in (*base, 0) if (bits.take(1) or bits.take(1)) and step + shift]
        return sorted(steps, key=lambda step: (step > 0, abs(step)))
    steps = []
    for sign, count in (-1, bits.golomb()), (1, bits.golomb()):
        for number in range(count):
            steps.append((steps[-1] if number else 0) + sign * (bits.golomb() + 1))
            bits.take(1)  # whether this picture uses it, or only a later one
    return steps


def _read_picture_set(bits: Bits) -> int:
    """The number of spare bits in a slice's header."""
    bits.skip(2)
    require(not bits.take(2) & 1, "its pictures may be hidden")
    return bits.take(3)
