"""Compares the kernel's JPEG decoder with libjpeg, and feeds it damaged files."""

import io

import cv2
import numpy as np
import PIL.Image

from stoker.media.image import jpeg_layout

SAMPLINGS = [getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{name}") for name in (420, 422, 440, 444)]


def encoded(rng):
    """Waves, noise or its extremes; from almost empty blocks to full ones."""
    height, width = (int(rng.choice([1, 2, 4, 5, 8, 9, 16, 17, 33, *rng.integers(1, 150, 12)])) for _ in range(2))
    coarse = rng.integers(256, size=(height // 9 + 1, width // 9 + 1, 3)).astype(np.float32)
    pixels = cv2.resize(coarse, (width, height)) + rng.normal(0, rng.choice([0, 5, 50, 500]), (height, width, 3))
    options = {
        cv2.IMWRITE_JPEG_QUALITY: rng.choice([5, 50, 90, 100]),
        cv2.IMWRITE_JPEG_OPTIMIZE: rng.integers(2),
        cv2.IMWRITE_JPEG_RST_INTERVAL: rng.choice([0, 0, 1, 3, 20]),
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR: rng.choice(SAMPLINGS),
    }
    pixels = pixels.clip(0, 255).astype(np.uint8)[..., slice(None) if rng.random() < 0.85 else 0]
    return cv2.imencode(".jpg", pixels, [int(value) for option in options.items() for value in option])[1].tobytes()


def by_libjpeg(content, reduction):
    with PIL.Image.open(io.BytesIO(content)) as image:
        image.draft(None, (image.width // reduction, image.height // reduction))
        return np.asarray(image.convert("RGB")).transpose(2, 0, 1)


def decode_a_part(kernel, content, layout, reduction, rng):
    """The rows and columns, and their pixels unless the file is damaged."""
    sides = [-(-side // reduction) for side in layout.header.size]
    ends = [sorted(rng.choice(side + 1, 2, replace=False)) if rng.random() < 0.7 else (0, side) for side in sides]
    (top, bottom), (left, right) = ends
    out = np.empty((3, bottom - top, right - left), np.uint8)
    is_intact = kernel.decode_jpeg(
        content, layout.header.size, *layout.scan, reduction, (top, left), out, rng.random() < 0.5
    )
    return slice(top, bottom), slice(left, right), out if is_intact else None


def compare_decoding(kernel, rng, content=None):
    layout = jpeg_layout.layout(content := content or encoded(rng))
    for reduction in (1, 1, 1, 2, 4, 8):
        if reduction <= min(layout.header.size):
            rows, columns, pixels = decode_a_part(kernel, content, layout, reduction, rng)
            expected = by_libjpeg(content, reduction)[:, rows, columns]
            assert np.array_equal(pixels, expected), (layout.header.size, layout.scan[:3], reduction, rows, columns)


def damage(content, rng):
    content, kind = bytearray(content), rng.integers(3)
    start = jpeg_layout.layout(bytes(content)).scan.start
    at = rng.integers(2, start) if kind == 0 else rng.integers(start, len(content) - 2)
    if kind == 2:
        del content[at : rng.integers(at + 1, len(content) - 1)]
    else:
        content[at] = rng.choice([0, 255, *rng.integers(256, size=3)])
    return bytes(content)


def survive_damage(kernel, rng):
    """For the sanitizers to judge. Returns how many of the damaged files were refused."""
    content, refused = encoded(rng), 0
    for _ in range(20):
        layout = jpeg_layout.layout(damaged := damage(content, rng))
        if layout and layout.scan and max(layout.header.size) < 2000:
            refused += decode_a_part(kernel, damaged, layout, int(rng.choice([1, 2, 4, 8])), rng)[2] is None
    return refused
