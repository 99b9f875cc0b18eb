"""The header of a JPEG file, and where its coded data and tables lie. Pillow is slower, and tells only the first."""

import struct
from typing import NamedTuple

from stoker.media.geometry.window import Size
from stoker.media.image import exif
from stoker.media.image.header import Header

START = b"\xff\xd8\xff"
END = b"\xff\xd9"

_BASELINE, _EXTENDED, _PROGRESSIVE, _HUFFMAN = 0xC0, 0xC1, 0xC2, 0xC4
_SCAN, _QUANTISATION, _RESTARTS, _METADATA, _ADOBE, _COMMENT = 0xDA, 0xDB, 0xDD, 0xE1, 0xEE, 0xFE
_MOST_DC_BITS, _CMYK, _JFIF = 11, 4, 0xE0
_NOT_IN_TABLE_NUMBER = 0b11101100  # there are two sets of four
_DENSITY = struct.Struct(">8x2H")
_MARKER = struct.Struct(">BBH")
_FRAME = struct.Struct(">BHHB")
_USUAL_SAMPLING = (0x11, 0x21, 0x12, 0x22)


class Scan(NamedTuple):
    """The one pass of coded data that holds a whole baseline picture."""

    start: int
    sampling: Size
    """How many luma samples share a chroma sample, down and across."""
    restart_interval: int
    tables: tuple[tuple[bytes, bytes, bytes], ...]
    """For grey or for each of Y, Cb and Cr: the quantisation table, and the Huffman tables for DC and AC."""


class Layout(NamedTuple):
    header: Header
    scan: Scan | None
    """None where the picture is progressive, CMYK, truncated or otherwise unusual."""


def layout(content: bytes) -> Layout | None:
    """None unless this is an 8-bit JPEG with a well-formed header. Pillow judges all others."""
    try:
        return _layout(content) if content.startswith(START) else None
    except (struct.error, LookupError):
        return None


def _layout(content: bytes) -> Layout | None:
    at, kind = 2, 0
    segments: dict[int, bytes] = {}
    tables: dict[tuple[int, int], bytes] = {}
    metadata: list[bytes] = []
    while kind != _SCAN:
        lead, kind, length = _MARKER.unpack_from(content, at)
        if lead != 0xFF or length < 2:
            return None
        body, at = content[at + 4 : at + 2 + length], at + 2 + length
        if kind in (_HUFFMAN, _QUANTISATION):
            while body:
                end = 17 + sum(body[1:17]) if kind == _HUFFMAN else 129 if body[0] >> 4 else 65
                if len(body) < end or body[0] & _NOT_IN_TABLE_NUMBER:
                    return None
                tables[kind, body[0] & 15 if kind == _QUANTISATION else body[0]], body = body[1:end], body[end:]
        elif kind in (_BASELINE, _EXTENDED, _PROGRESSIVE):
            if _BASELINE in segments:
                return None
            segments[_BASELINE] = segments[kind] = body
        elif kind == _METADATA:
            metadata.append(body)
        elif kind in (_SCAN, _RESTARTS, _COMMENT) or kind >> 4 == 0xE:
            segments[kind] = body
        else:
            return None
    depth, height, width, channels = _FRAME.unpack_from(segments[_BASELINE])
    if depth != 8 or channels not in (1, 3, 4) or not height or not width:
        return None
    is_whole = content.rfind(END, at) >= 0  # coded data cannot hold this marker
    jfif = segments.get(_JFIF, b"")
    density = _DENSITY.unpack_from(jfif) if jfif[8:10] != jfif[10:12] and jfif.startswith(b"JFIF") else (1, 1)
    orientation = exif.orientation(*metadata) if metadata else 1
    header = Header((height, width), orientation, density, is_reducible=channels != _CMYK)
    return Layout(header, _scan(segments, tables, at) if is_whole and channels != _CMYK else None)


def _scan(segments: dict[int, bytes], tables: dict[tuple[int, int], bytes], start: int) -> Scan | None:
    frame, scan = segments[_BASELINE], segments[_SCAN]
    names, samplings, quantisations = frame[6::3], frame[7::3], frame[8::3]
    if _PROGRESSIVE in segments or not frame[5] == scan[0] == len(quantisations) == len(set(names)):
        return None
    if scan[1:-3:2] != names or scan[-3:] != b"\0\x3f\0":
        return None
    is_rgb = names == b"RGB" or segments.get(_ADOBE, b"")[11:12] not in (b"", b"\1")
    if samplings[0] not in _USUAL_SAMPLING or (len(names) == 3 and (is_rgb or samplings[1:] != b"\x11\x11")):
        return None
    chosen = tuple(
        (
            tables.get((_QUANTISATION, quantisation), b""),
            tables.get((_HUFFMAN, codes >> 4), b""),
            tables.get((_HUFFMAN, 16 + (codes & 15)), b""),
        )
        for quantisation, codes in zip(quantisations, scan[2:-3:2], strict=False)
    )
    if len(chosen) != len(names) or not all(
        len(steps) == 64 and 0 not in steps and dc and ac for steps, dc, ac in chosen
    ):
        return None
    if max(b"".join([dc[16:] for _, dc, _ in chosen]), default=0) > _MOST_DC_BITS:
        return None
    sampling = (samplings[0] & 15, samplings[0] >> 4) if len(names) == 3 else (1, 1)
    return Scan(start, sampling, int.from_bytes(segments.get(_RESTARTS, b"")[:2]), chosen)
