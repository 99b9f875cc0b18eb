"""The orientation in a picture's metadata. Pillow takes as long to find it as a small crop takes to decode."""

import re
import struct
from contextlib import suppress

_EXIF = b"Exif\0\0"
_ORIENTATION = 0x0112
_FORMATS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}
_IN_XMP = re.compile(rb"tiff:Orientation(?:=[\"']|>)([1-8])")


def orientation(*blocks: bytes) -> int:
    """1 to 8, from blocks of EXIF or else of XMP. Viewers too show a picture with damaged EXIF as it is stored."""
    for block in blocks:
        with suppress(struct.error, KeyError):
            if (found := _tagged(block.removeprefix(_EXIF).removeprefix(_EXIF))) is not None:
                return found if 1 <= found <= 8 else 1
    for block in blocks:
        if not block.startswith(_EXIF) and (match := _IN_XMP.search(block)):
            return int(match[1])
    return 1


def _tagged(tiff: bytes) -> int | None:
    order = {b"II": "<", b"MM": ">"}[tiff[:2]]
    (start,) = struct.unpack_from(order + "I", tiff, 4)
    (count,) = struct.unpack_from(order + "H", tiff, start)
    for at in range(start + 2, start + 2 + 12 * count, 12):
        tag, kind = struct.unpack_from(order + "2H", tiff, at)
        if tag == _ORIENTATION:
            return int(struct.unpack_from(order + _FORMATS[kind], tiff, at + 8)[0])
    return None
