"""Decoding JPEG files: any rectangle with the kernel, or the whole picture with libjpeg. Both give the same bytes.

JPEG has no checksum, and most damage shows only at the end of the coded data. So a file is read to its end the first
time, whatever the window. The kernel passes only flawless files, and leaves all others to the libraries that judge
where there is no kernel. Whether a file is refused thus depends on neither the window, the cache nor the kernel.
"""

import mmap
import re
from contextlib import suppress
from typing import Any

import av
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from stoker.base import buffers
from stoker.media import kernel
from stoker.media.accept import Accepted, refuse
from stoker.media.geometry.window import Size
from stoker.media.image.jpeg_layout import END, Layout

# The hashes of files that have proved sound, in memory that forked workers share. A new one may replace an old one.
_SLOTS = 1 << 21
_sound = memoryview(mmap.mmap(-1, 8 * _SLOTS)).cast("q")
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes")
_MOST_PADDING = 16  # bytes. Damage leaves whole blocks over


def decode_part(
    key: int, content: bytes, layout: Layout, reduction: int, rows: slice, columns: slice
) -> NDArray[np.uint8] | None:
    """RGB planes [3,h,w] of `rows` and `columns`, in a picture that is `reduction` times smaller.

    None if the kernel cannot decode this file. `key` is a hash that changes when the file does.
    """
    if not (layout.scan and kernel.decodes_jpeg()):
        return None
    pixels = buffers.empty((3, rows.stop - rows.start, columns.stop - columns.start), np.uint8)
    corner, is_new = (rows.start, columns.start), _sound[key % _SLOTS] != key
    if not kernel.compiled.decode_jpeg(content, layout.header.size, *layout.scan, reduction, corner, pixels, is_new):
        return None
    _sound[key % _SLOTS] = key
    return pixels


def decode_whole(
    path: str, key: int, content: bytes, layout: Layout, size: Size, accept: Accepted
) -> NDArray[np.uint8] | None:
    """RGB [H,W,3] at `size`, which is a reduced or the full one. None leaves the file to Pillow, which hides damage."""
    pixels, complaint = None, ""
    with suppress(ValueError, KeyError):  # an oddity in the header, which Pillow may get past
        simplejpeg.decode_jpeg_header(content)
        try:
            pixels = simplejpeg.decode_jpeg(content, min_height=size[0], min_width=size[1])
        except ValueError as error:
            complaint = "" if _is_harmless(str(error), content) else str(error)
    if layout.scan and not complaint and _sound[key % _SLOTS] != key and _has_overlong_block(content):
        complaint = "a block is too long"
    if complaint:
        refuse(path, "damage", f"is truncated or damaged ({complaint}). Download or copy it again", accept)
        return None
    _sound[key % _SLOTS] = key
    return pixels if layout.header.is_reducible else None  # CMYK gets Pillow's colours


def _is_harmless(complaint: str, content: bytes) -> bool:
    """Webcams pad the coded data, with a few bytes or with zeros, and some phones misstate what it covers."""
    if not (left_over := _LEFT_OVER.search(complaint)):
        return "Invalid SOS parameters" in complaint
    coded = content[: content.rfind(END)]
    return abs(int(left_over[1]) - (len(coded) - len(coded.rstrip(b"\0")))) <= _MOST_PADDING


def _has_overlong_block(content: bytes) -> bool:
    """The one sign of damage that the kernel sees and libjpeg passes over. FFmpeg sees it too."""
    decoder: Any = av.CodecContext.create("mjpeg", "r")
    decoder.thread_count, decoder.options = 1, {"err_detect": "explode", "lowres": "3"}
    packet: Any = av.Packet(len(content))
    packet.update(content)
    try:
        decoder.decode(packet)
    except av.FFmpegError as error:  # or else it is of a kind that FFmpeg does not know
        return isinstance(error, av.InvalidDataError)
    return False
