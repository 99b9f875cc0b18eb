"""JPEGs of VOC's size, and of a camera's."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import PIL.Image

import stoker
from benchmarks.data import files

_GENERATED = 24
_GENERATED_SIZES = ((375, 500), (333, 500), (375, 500), (500, 375))
_CAMERA_PIXELS = 12_000_000
_SENSOR_NOISE = 5  # grey levels, which give a camera's 2 to 4 MB


def found(scratch: Path, data: Path | None, most: int) -> list[Path]:
    """JPEGs from anywhere under `data`, or generated ones."""
    if data is None:
        return files.kept(scratch, [], _write_all_generated)
    paths = sorted(path for path in data.rglob("[!.]*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not paths:
        raise stoker.ConfigError(f"{data} has no JPEG files.")
    return files.spread(paths, most)


def _write_all_generated(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for number in range(_GENERATED):
        write_generated(folder / f"{number}.jpg", number, rng)


def write_generated(path: Path, number: int, rng: np.random.Generator) -> None:
    """Noise at several scales, which makes a JPEG about as large as VOC's."""
    size = _GENERATED_SIZES[number % len(_GENERATED_SIZES)]
    pixels = np.full((*size, 3), 128.0)
    for step, spread in ((64, 40), (8, 20), (2, 12)):
        coarse = rng.normal(0, spread, (size[0] // step, size[1] // step, 3))
        pixels += cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC)
    PIL.Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)


def at_camera_size(scratch: Path, originals: Sequence[Path]) -> list[Path]:
    """Those that are smaller are enlarged to 12 megapixels and given a sensor's noise."""

    def enlarge(folder: Path) -> None:
        rng = np.random.default_rng(0)
        for number, original in enumerate(originals):
            with PIL.Image.open(original) as image:
                pixels = np.asarray(image.convert("RGB"))
            if (factor := math.sqrt(3 * _CAMERA_PIXELS / pixels.size)) <= 1:
                shutil.copyfile(original, folder / f"{number}.jpg")
                continue
            large = cv2.resize(pixels, None, None, factor, factor, cv2.INTER_CUBIC)
            noisy = large + _SENSOR_NOISE * rng.standard_normal((*large.shape[:2], 1), np.float32)
            PIL.Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.jpg", quality=90)

    return files.kept(scratch, originals, enlarge)


def decode_only(paths: Sequence[str]) -> int:
    for path in paths:
        cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    return len(paths)
