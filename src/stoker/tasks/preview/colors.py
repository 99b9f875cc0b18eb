"""From a picture's floats back to its colours.

No step has to declare how it normalises. A step whose output is exactly a gain and an offset of its input's
channels, in any order, is recognised and undone. What any other step does, such as MixUp, stays in view.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.media import Picture, Spatial

_FITTED_PIXELS = 20_000
_TOLERANCE = 0.01  # of a channel's range, which allows for bfloat16
_MOST_JITTER = 8


class Colors(NamedTuple):
    """Red, green and blue of 0 to 255 are `values[channels] * gain + offset`."""

    channels: tuple[int, ...] = (0, 1, 2)
    gain: NDArray[Any] = np.ones(3)
    offset: NDArray[Any] = np.zeros(3)

    def restore(self, values: NDArray[Any]) -> NDArray[Any]:
        """For values [...,3]."""
        restored: NDArray[Any] = values[..., list(self.channels)] * self.gain + self.offset
        return restored


def follow(before: Picture | None, known: Colors | None, after: Picture) -> Colors | None:
    """How to read `after`, which one step made of `before`. None if there is no telling."""
    if after.dtype == np.uint8:
        return Colors()
    if before is None or known is None:
        return None
    if before.shape == after.shape and after.shape[after.channel_axis] == 3:
        true, values = known.restore(_some_pixels(before)), _some_pixels(after)
        fitted = _fit(values, true)
        if fitted and (before.dtype == np.uint8 or not _is_jitter(known, fitted, values)):
            return fitted
    return None if before.dtype == np.uint8 else known


def as_array(value: Spatial) -> NDArray[Any]:
    return (value.read() if value.tensor is None else value.tensor).numpy()


def as_bytes(values: NDArray[Any], colors: Colors | None) -> NDArray[np.uint8]:
    """RGB [...,3] of values [...,C]. Unknown colours are stretched to the full range; NaN and infinity are magenta."""
    finite = np.isfinite(values)
    broken = ~finite.all(-1)
    values = np.where(finite, values, 0).astype(np.float32)
    if values.shape[-1] != 3:
        values = values[..., :3] if values.shape[-1] > 3 else values[..., [0, 0, 0]]
    shown = colors.restore(values) if colors else (values - values.min()) * (255 / (np.ptp(values) or 1))
    shown[broken] = 255, 0, 255
    return np.asarray(shown.round().clip(0, 255), np.uint8)


def _some_pixels(picture: Picture) -> NDArray[np.float64]:
    """[N,3], from the same places for any picture of this shape."""
    planes = np.moveaxis(as_array(picture), picture.channel_axis, -1)
    places = np.random.default_rng(0).integers(planes[..., 0].size, size=_FITTED_PIXELS)
    return np.asarray(planes[np.unravel_index(places, planes.shape[:-1])], np.float64)


def _fit(values: NDArray[np.float64], true: NDArray[np.float64]) -> Colors | None:
    usable = np.isfinite(values).all(1) & np.isfinite(true).all(1)
    if not usable.any():
        return None
    values, true = values[usable], true[usable]
    fits = []
    for channels in itertools.permutations(range(3)):
        ordered = values[:, channels]
        gain = np.divide(true.std(0), ordered.std(0), out=np.ones(3), where=np.ptp(ordered, axis=0) > 0)
        colors = Colors(channels, gain, true.mean(0) - gain * ordered.mean(0))
        error = np.abs(colors.restore(values) - true).max(0) / np.maximum(np.ptp(true, axis=0), 1)
        fits.append((round(float(error.max()), 4), colors))  # rounded, so that grey pictures keep their order
    least, best = min(fits, key=lambda fit: fit[0])
    return best if least <= _TOLERANCE else None


def _is_jitter(known: Colors, fitted: Colors, values: NDArray[np.float64]) -> bool:
    """A change of brightness or contrast is also a gain and an offset, but leaves a picture that can be seen."""
    shown, change = known.restore(values), fitted.gain / known.gain.clip(1e-12)
    in_range = -1 <= shown.min() <= shown.max() <= 256
    return bool(in_range and fitted.channels == known.channels and change.max() < _MOST_JITTER)
