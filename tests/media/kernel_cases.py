"""Compares a build of the kernel with the plain path: `python -m tests.media.kernel_cases LIBRARY`."""

import importlib.util
import sys

import numpy as np

from stoker.media import numpy_kernel
from stoker.media.geometry.grid import PIXEL, Grid
from tests.media.image import jpeg_cases


def load(library):
    spec = importlib.util.spec_from_file_location("_kernel", library)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def side(rng):
    """Often at the edge of a vector's length."""
    return int(rng.choice([1, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, *rng.integers(1, 200, 11)]))


def grid(rng, available):
    length, (start, stop) = side(rng), rng.uniform(0, available, 2) if rng.random() < 0.6 else (0, available)
    step = (stop - start) / length
    return Grid(round((start + step / 2) * PIXEL), round(step * PIXEL), length, rng.random() < 0.4)


def pixels_of(rng, *shape):
    """Noise or its extremes, alone in its memory or as a view with rows in either order."""
    spare = int(rng.integers(2)) * 3
    pixels = rng.integers(256, size=(*shape[:-1], shape[-1] + spare), dtype=np.uint8)
    if rng.random() < 0.3:
        pixels[...] = (pixels > 127) * 255
    return pixels[..., :: rng.choice([1, -1]), spare:]


def compare_resampling(kernel, rng):
    leading, size = [(), (3,), (2, 2)][rng.integers(3)], (side(rng), side(rng))
    y, x, nearest = grid(rng, size[0]), grid(rng, size[1]), rng.random() < 0.25
    pixels, out = pixels_of(rng, *leading, *size), pixels_of(rng, *leading, y.length, x.length)
    expected = np.empty_like(out)
    numpy_kernel.resample(numpy_kernel.plan(size, y, x, nearest), pixels, expected)
    kernel.resample(kernel.plan(size, y, x, nearest), pixels, out)
    assert np.array_equal(out, expected), (size, y, x, nearest)


def compare_copying(kernel, rng):
    shape, mirrored = (2, side(rng), side(rng)), rng.random() < 0.5
    pixels, out, expected = (pixels_of(rng, *shape) for _ in range(3))
    numpy_kernel.copy(pixels, expected, mirrored)
    kernel.copy(pixels, out, mirrored)
    assert np.array_equal(out, expected), shape


def compare_mixing(kernel, rng):
    pixels = pixels_of(rng, 3, 2, side(rng), side(rng))
    mixing = tuple((*rng.integers(-20_000, 20_000, 3).tolist(), int(rng.integers(-(10**6), 10**6))) for _ in range(3))
    expected = pixels.copy()
    numpy_kernel.mix(expected, mixing)
    kernel.mix(pixels, mixing)
    assert np.array_equal(pixels, expected), mixing


def compare_looking_up(kernel, rng):
    pixels, table = pixels_of(rng, 2, side(rng), side(rng)), rng.permutation(256).astype(np.uint8)
    plain, expected = pixels.copy(), table[pixels]
    numpy_kernel.look_up(plain, table)
    kernel.look_up(pixels, table)
    assert np.array_equal(pixels, expected) and np.array_equal(plain, expected)


def compare_taking(kernel, rng):
    table = rng.integers(2**16, size=(side(rng), side(rng)), dtype=np.uint16)
    rows = rng.integers(len(table), size=(2, side(rng)))
    out, expected = np.empty((2, *rows.shape, table.shape[1]), np.int64)
    numpy_kernel.take(table, rows, expected)
    kernel.take(table, table.shape[1], rows, out)
    assert np.array_equal(out, expected) and np.array_equal(out, table[rows])


def compare_turning_the_hue(kernel, rng):
    pixels, in_steps = pixels_of(rng, 3, side(rng), side(rng)), rng.random() < 0.5
    shift, expected = int(rng.integers(256)) if in_steps else rng.uniform(0, 6), pixels.copy()
    numpy_kernel.turn_hue(expected, shift, in_steps)
    kernel.turn_hue(pixels, shift, in_steps)
    assert np.array_equal(pixels, expected), (shift, in_steps)


def compare_projecting(kernel, rng):
    pixels, out = pixels_of(rng, 2, side(rng) + 4, side(rng) + 4), pixels_of(rng, 2, side(rng), side(rng))
    spread = np.array([[0.5, 0.5, 20], [0.5, 0.5, 20], [0.01, 0.01, 0]]) * rng.choice([0, 1, 1, 1, 1e20])
    matrix = (np.eye(3) + rng.normal(size=(3, 3)) * spread).ravel().tolist()
    taps, reach, expected = int(rng.choice([1, 2, 4])), float(rng.choice([0, 0.5])), np.empty_like(out)
    numpy_kernel.project(pixels, expected, matrix, taps, reach, [7, 200])
    kernel.project(pixels, out, matrix, taps, reach, bytes([7, 200]))
    assert np.array_equal(out, expected), (matrix, taps, reach)


COMPARISONS = [
    compare_resampling,
    compare_turning_the_hue,
    compare_projecting,
    compare_copying,
    compare_mixing,
    compare_looking_up,
    compare_taking,
]

if __name__ == "__main__":
    built = load(sys.argv[1])
    for compare in COMPARISONS:
        for seed in range(150):
            compare(built, np.random.default_rng(seed))
    if built.instructions() == "AVX2":
        for seed in range(100):
            jpeg_cases.compare_decoding(built, np.random.default_rng(seed))
        assert sum(jpeg_cases.survive_damage(built, np.random.default_rng(seed)) for seed in range(200)) > 500
    print(built.instructions())
