"""Demo data: a noisy point that circles slowly or quickly, one way or the other. No single frame tells which."""

from pathlib import Path

import h5py
import numpy as np

_SEQUENCES = {"train": 1024, "val": 256, "test": 256}
_RADIANS_PER_FRAME = np.array([-0.9, -0.3, 0.3, 0.9])
_FEATURES = 16


def write_demo(folder: Path) -> None:
    """Fill `folder`, with the same bytes every time."""
    rng = np.random.default_rng(0)
    plane = rng.normal(size=(2, _FEATURES))
    for split, count in _SEQUENCES.items():
        sequence = np.repeat(np.arange(count), rng.integers(8, 33, count))
        label = rng.integers(len(_RADIANS_PER_FRAME), size=count)[sequence]
        angle = rng.uniform(0, 2 * np.pi, count)[sequence] + _RADIANS_PER_FRAME[label] * np.arange(len(sequence))
        frames = np.stack([np.cos(angle), np.sin(angle)], 1) @ plane + rng.normal(0, 0.5, (len(angle), _FEATURES))
        with h5py.File(folder / f"{split}.h5", "w", locking=False) as file:
            file["outputs"] = frames.astype(np.float32).reshape(-1, 1, 1, _FEATURES)
            file["labels"] = label[:, None] + 1.0
            file["seq_number"] = sequence.astype(np.int32) + 1
