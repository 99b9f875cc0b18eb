"""Small pictures and masks, and ways to write files that Pillow does not offer."""

import struct
import zlib

import numpy as np
import PIL.Image
import torch

import stoker

_y, _x = np.mgrid[:48, :64]
PIXELS = np.stack([4 * _x, 5 * _y, 240 - 2 * _x - 2 * _y], -1).astype(np.uint8)
LABELS = (_x // 8 + 8 * (_y // 16)).astype(np.uint8)
GREY = np.repeat(PIXELS[..., :1], 3, -1)

picture = PIL.Image.fromarray


def loaded(path, **options):
    """[H,W,3]"""
    image = stoker.Image.open(path, **options)
    pixels = image.read()
    assert pixels.dtype == torch.uint8 and pixels.shape == image.shape
    return pixels.permute(1, 2, 0).numpy().astype(int)


def exif(orientation):
    tags = PIL.Image.Exif()
    tags[0x0112] = orientation
    return tags


def png(width, height, depth=8, colour=0, rows=b""):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">2I5B", width, height, depth, colour, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
