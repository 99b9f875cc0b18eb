"""TrivialAugment and colour jitter in OpenCV, on bytes [H,W,3], with one call or one table for each operation."""

import math
import random
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[Any]

_LEVELS = np.arange(256)
_LUMA = np.array([0.299, 0.587, 0.114])
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13
_SAME = np.diag([0, 1, 0])


def _table(pixels: Pixels, values: Pixels) -> Pixels:
    return cv2.LUT(pixels, values.clip(0, 255).astype(np.uint8), pixels)


def _brightness(pixels: Pixels, factor: float) -> Pixels:
    return cv2.convertScaleAbs(pixels, pixels, factor)


def _contrast(pixels: Pixels, factor: float) -> Pixels:
    return cv2.addWeighted(pixels, factor, pixels, 0, (1 - factor) * float(_LUMA @ cv2.mean(pixels)[:3]), pixels)


def _saturation(pixels: Pixels, factor: float) -> Pixels:
    return cv2.transform(pixels, factor * np.eye(3) + (1 - factor) * _LUMA)


def _hue(pixels: Pixels, turns: float) -> Pixels:
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV_FULL)
    hsv[..., 0] += np.uint8(int(turns * 256) % 256)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL, pixels)


def _solarize(pixels: Pixels, threshold: float) -> Pixels:
    return _table(pixels, np.where(threshold > _LEVELS, _LEVELS, 255 - _LEVELS))


def _warp(pixels: Pixels, matrix: Any) -> Pixels:
    return cv2.warpAffine(pixels, np.array(matrix, float), pixels.shape[1::-1])


def _each_channel(pixels: Pixels, change: Callable[[Any], Any]) -> Pixels:
    return cv2.merge([change(plane) for plane in cv2.split(pixels)], pixels)


_OPERATIONS: list[Callable[[Pixels, float], Pixels]] = [
    lambda pixels, _: pixels,
    lambda pixels, amount: _warp(pixels, [[1, amount, 0], [0, 1, 0]]),
    lambda pixels, amount: _warp(pixels, [[1, 0, 0], [amount, 1, 0]]),
    lambda pixels, amount: _warp(pixels, [[1, 0, int(32 * amount)], [0, 1, 0]]),
    lambda pixels, amount: _warp(pixels, [[1, 0, 0], [0, 1, int(32 * amount)]]),
    lambda pixels, amount: _warp(pixels, cv2.getRotationMatrix2D((len(pixels) / 2,) * 2, 135 * amount, 1)),
    lambda pixels, amount: _brightness(pixels, 1 + amount),
    lambda pixels, amount: _saturation(pixels, 1 + amount),
    lambda pixels, amount: _contrast(pixels, 1 + amount),
    lambda pixels, amount: cv2.filter2D(pixels, -1, (1 + amount) * _SAME - amount * _SMOOTH),
    lambda pixels, amount: np.bitwise_and(pixels, 255 << round(6 * abs(amount)) & 255, pixels),
    lambda pixels, amount: _solarize(pixels, 255 * (1 - abs(amount))),
    lambda pixels, _: _each_channel(pixels, lambda plane: cv2.normalize(plane, plane, 0, 255, cv2.NORM_MINMAX)),
    lambda pixels, _: _each_channel(pixels, cv2.equalizeHist),
]


def trivial_augment(pixels: Pixels) -> Pixels:
    return random.choice(_OPERATIONS)(pixels, random.uniform(-0.99, 0.99))


def jitter(pixels: Pixels) -> Pixels:
    changes = [(_brightness, 0.6, 1.4), (_contrast, 0.6, 1.4), (_saturation, 0.8, 1.2), (_hue, -0.1, 0.1)]
    for change, low, high in random.sample(changes, 4) if random.random() < 0.8 else ():
        pixels = change(pixels, random.uniform(low, high))
    if random.random() < 0.2:
        pixels = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB, pixels)
    if random.random() < 0.5:
        sigma = random.uniform(0.1, 2)
        pixels = cv2.GaussianBlur(pixels, (min(2 * math.ceil(3.5 * sigma) + 1, 9),) * 2, sigma)
    return _solarize(pixels, 128) if random.random() < 0.2 else pixels


RECIPES = {"trivial_augment": (176, cv2.INTER_LINEAR, trivial_augment), "jitter": (224, cv2.INTER_CUBIC, jitter)}
"""The side of the crop, its filter, and what follows it."""
