"""Progressive H.264 in MP4 or Matroska, with one set of parameters. Only an IDR picture is a start."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stoker.media.video.bitstreams import syntax
from stoker.media.video.bitstreams.syntax import Bits, Picture, UnsureError, require, unit_bits

_SLICE, _IDR, _SEI, _SEQUENCE, _PICTURE_SET, _DELIMITER, _FILLER = 1, 5, 6, 7, 8, 9, 12
_FILM_GRAIN = 19
_PLAIN_PROFILES = (66, 77, 88)
_FULL_CHROMA = 3


class _Sequence(NamedTuple):
    chroma: int
    number_bits: int
    order_bits: int
    """0 if frames are shown as they are decoded."""
    allows_gaps: bool


def pictures(configuration: bytes, packets: Iterable[tuple[int, bytes]]) -> Iterator[Picture]:
    require(len(configuration) > 6 and configuration[0] == 1, "it has start codes")
    prefix = (configuration[4] & 3) + 1
    sequences, at = syntax.listed_units(configuration, 6, configuration[5] & 31)
    require(len(sequences) == 1, "it has several sets of parameters")
    known = {*sequences, *syntax.listed_units(configuration, at + 1, int.from_bytes(configuration[at : at + 1]))[0]}
    sequence = _read_sequence(unit_bits(sequences[0][1:]))
    counter, expected = syntax.Counter(sequence.order_bits or 1), 0
    for count, (position, content) in enumerate(packets):
        if count == 0:
            _check_encoder(content, sequence)
        start = _first_slice(content, prefix, known)
        is_idr, is_reference = content[start] & 31 == _IDR, content[start] > 31
        bits = unit_bits(content[start + 1 : start + 17])
        bits.skip(3)  # the first block, the type and the picture's parameter set
        number = bits.take(sequence.number_bits)
        if number != (0 if is_idr else expected):
            require(count and not is_idr and not sequence.allows_gaps, "its pictures are not numbered in a row")
            raise syntax.MissingPictureError(f"a picture is missing before packet {count}")
        expected = (number + is_reference) % (1 << sequence.number_bits)
        if is_idr:
            bits.golomb()
            counter.restart()
        order = counter.order(bits.take(sequence.order_bits), is_reference) if sequence.order_bits else count
        yield position, content, order, is_reference, is_idr


def _first_slice(content: bytes, prefix: int, known: set[bytes]) -> int:
    firsts = []
    for start, stop in syntax.units(content, prefix):
        kind = content[start] & 0x9F
        if kind in (_SLICE, _IDR) and stop > start + 1:
            if content[start + 1] > 127:
                firsts.append(start)
        elif kind == _SEI and stop > start + 1:
            require(content[start + 1] != _FILM_GRAIN, "it has film grain")
        elif kind not in (_DELIMITER, _FILLER):
            require(kind in (_SEQUENCE, _PICTURE_SET) and content[start:stop] in known, "it has unusual units")
    if len(firsts) != 1:
        raise UnsureError("a packet is not one picture")
    return firsts[0]


def _check_encoder(first_packet: bytes, sequence: _Sequence) -> None:
    """FFmpeg imitates the faults of old versions of x264, which name themselves in the first packet alone."""
    if named := re.search(rb"x264 - core (\d{1,9})", first_packet):
        require(int(named[1]) > (150 if sequence.chroma == _FULL_CHROMA else 43), "an old x264 wrote it")


def _read_sequence(bits: Bits) -> _Sequence:
    profile, chroma = bits.take(24) >> 16, 1
    bits.golomb()
    if profile not in _PLAIN_PROFILES:
        chroma = bits.golomb()
        require(chroma != _FULL_CHROMA or not bits.take(1), "its planes are coded apart")
        bits.skip(2)  # bit depths
        if bits.take(2) & 1:
            _skip_scaling_lists(bits, 12 if chroma == _FULL_CHROMA else 8)
    number_bits, order_type = bits.golomb() + 4, bits.golomb()
    require(order_type in (0, 2), "its order is given by a cycle")
    order_bits = 0 if order_type else bits.golomb() + 4
    require(max(number_bits, order_bits) <= 16, "its parameters are damaged")
    bits.golomb()  # the number of references
    allows_gaps = bool(bits.take(1))
    bits.skip(2)  # width and height
    require(bits.take(1), "it is interlaced")
    return _Sequence(chroma, number_bits, order_bits, allows_gaps)


def _skip_scaling_lists(bits: Bits, count: int) -> None:
    for number in range(count):
        scale = 8
        for _ in range((16 if number < 6 else 64) * bits.take(1)):
            code = bits.golomb()
            scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
            if scale == 0:
                break
