"""A sequence as a heat map over time, with its padding and its labels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker

_MOST_VALUES, _MOST_FRAMES, _MOST_LABELS = 256, 2048, 8


def draw_sequence(sample: stoker.Sample, info: stoker.Info, panel: Callable[[str, float, float], Any]) -> None:
    """Draw one sample for `task=preview`."""
    if "data" not in sample or not len(data := sample["data"].numpy()):
        return
    frames = len(data)
    real = sample["mask"].numpy().astype(bool) if "mask" in sample else np.ones(frames, bool)
    values = data.reshape(frames, -1)
    every_frame, every_value = math.ceil(frames / _MOST_FRAMES), math.ceil(values.shape[1] / _MOST_VALUES)
    title = f"data {list(data.shape)}" + f", 1 frame in {every_frame}" * (every_frame > 1)
    title += f", 1 feature in {every_value}" * (every_value > 1)
    axes = panel(title + f"; {frames - real.sum()} frames of padding, hatched" * (not real.all()), 4.0, 1.5)
    _heat_map(axes, values[::every_frame, ::every_value].T.astype(np.float64), values.shape)
    for start, stop in np.flatnonzero(np.diff(real, prepend=True, append=True)).reshape(-1, 2):
        axes.axvspan(start - 0.5, stop - 0.5, fill=False, hatch="///", color="#888888", lw=0)
    if "labels" in sample and (labels := sample["labels"].numpy()).shape[:1] == (frames,):
        axes.tick_params(labelbottom=False)
        axes = axes.inset_axes((0, -0.5, 1, 0.45), sharex=axes, ylabel="labels")
        axes.plot(np.where(real[:, None], labels.reshape(frames, -1)[:, :_MOST_LABELS], np.nan), ".-", lw=1, ms=2)
        axes.locator_params("y", integer=info.get("target") == "classes", min_n_ticks=1)
    axes.set(xlabel="frame", xlim=(-0.5, frames - 0.5))
    axes.locator_params("x", integer=True, min_n_ticks=1)


def _heat_map(axes: Any, values: NDArray[np.float64], shape: tuple[int, ...]) -> None:
    """Zero is white, so that padding which is not zero stands out. NaN and infinity are black."""
    limit = float(np.abs(values[np.isfinite(values)]).max(initial=0)) or 1
    axes.set(facecolor="black", ylabel="feature")
    extent = -0.5, shape[0] - 0.5, shape[1] - 0.5, -0.5
    image = axes.imshow(values, "RdBu_r", vmin=-limit, vmax=limit, aspect="auto", extent=extent, interpolation="none")
    axes.figure.colorbar(image, axes.inset_axes((1.015, 0, 0.025, 1)))
