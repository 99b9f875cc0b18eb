"""Pictures with the smooth parts, edges, grain and strong colours of photographs, and ways to compare results."""

import random

import cv2
import numpy as np
import PIL.Image
import torch

from stoker.base.randomness import seed_globals_with


def picture(seed, height=90, width=120):
    rng = np.random.default_rng(seed)
    pixels = cv2.resize(rng.uniform(30, 230, (5, 6, 3)), (width, height), interpolation=cv2.INTER_CUBIC)
    for _ in range(6):
        cv2.circle(
            pixels, rng.integers(width, size=2).tolist(), int(rng.integers(20)), rng.uniform(0, 255, 3).tolist(), -1
        )
    return PIL.Image.fromarray((pixels + rng.normal(0, 6, pixels.shape)).clip(0, 255).astype(np.uint8))


def seeded(seed, transform, value):
    """The result, and the next draw of each global generator."""
    seed_globals_with(seed)
    return transform(value), (torch.rand(()).item(), random.random(), np.random.random())


def values(result):
    return np.asarray(result, float) if isinstance(result, PIL.Image.Image) else result.double().numpy()
