"""Demo images in class folders. Classes differ in their pattern, which any crop or mirror image still shows."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import PIL.Image
from numpy.typing import NDArray

Wave = NDArray[np.float64]

# From a wave that runs down the image, and one that runs across it.
_PATTERNS: dict[str, Callable[[Wave, Wave], NDArray[np.bool_]]] = {
    "bars": lambda down, across: across > 0,
    "checks": lambda down, across: down * across > 0,
    "dots": lambda down, across: down + across > 1.1,
    "grid": lambda down, across: np.maximum(down, across) > 0.85,
    "plain": lambda down, across: down > 1,
    "stripes": lambda down, across: down > 0,
}
_IMAGES_IN_CLASS = {"train": 40, "test": 8}


def write_demo(folder: Path) -> None:
    """Fill `folder`, with the same bytes every time."""
    rng = np.random.default_rng(0)
    for split, count in _IMAGES_IN_CLASS.items():
        for name, pattern in _PATTERNS.items():
            (folder / split / name).mkdir(parents=True)
            for number in range(count):
                places = np.indices(rng.integers(120, 200, size=2).tolist())
                down, across = np.sin(places / rng.uniform(2.5, 4) + rng.uniform(0, 2 * np.pi, (2, 1, 1)))
                ink, paper = rng.uniform(10, 110, 3), rng.uniform(145, 245, 3)
                pixels = np.where(pattern(down, across)[..., None], ink, paper) + rng.uniform(-10, 10, (*down.shape, 3))
                image = PIL.Image.fromarray(pixels.astype(np.uint8))
                image.save(folder / f"{split}/{name}/{number:03d}.jpg", quality=90)
