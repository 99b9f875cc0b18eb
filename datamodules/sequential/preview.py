"""A sequence as a heat map over time, with its padding and its labels."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import stoker

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Panel = Callable[[str, float, float], "Axes"]

_MOST_VALUES, _MOST_FRAMES, _MOST_LABELS, _MOST_BANDS = 256, 2048, 8, 20


def draw_sequence(sample: stoker.Sample, info: stoker.Info, panel: Panel) -> None:
    if "data" not in sample or not len(data := sample["data"].numpy()):
        return
    frames = len(data)
    real = sample["mask"].numpy().astype(bool) if "mask" in sample else np.ones(frames, bool)
    values = data.reshape(frames, -1)
    every_frame, every_value = math.ceil(frames / _MOST_FRAMES), math.ceil(values.shape[1] / _MOST_VALUES)
    title = f"data {list(data.shape)}" + f", 1 frame in {every_frame}" * (every_frame > 1)
    title += f", 1 feature in {every_value}" * (every_value > 1)
    if padding := frames - int(real.sum()):
        title += f"; {padding} frames of padding, hatched"
    heat = panel(title, 4.0, 1.5)
    _heat_map(heat, values[::every_frame, ::every_value].T.astype(np.float64), values.shape)
    timed = [heat]
    if "labels" in sample and (labels := sample["labels"].numpy()).shape[:1] == (frames,):
        heat.tick_params(labelbottom=False)
        labels = labels.reshape(frames, -1)[:, :_MOST_LABELS]
        # Bands only where each has room for its number.
        as_bands = info.get("target") == "classes" and labels.shape[1] <= 4
        as_bands &= all(len(_runs(column)) <= _MOST_BANDS for column in labels[real].T)
        height = 0.15 * labels.shape[1] if as_bands else 0.45
        timed.append(heat.inset_axes((0, -0.06 - height, 1, height), sharex=heat))
        (_class_bands if as_bands else _curves)(timed[1], labels, real)
        timed[1].set_ylabel("labels", rotation=0, ha="right", va="center", size=8)
    for axes in timed:
        for start, stop in _runs(real):
            if not real[start]:
                axes.axvspan(start - 0.5, stop - 0.5, fill=False, hatch="///", color="#888888", lw=0)
    timed[-1].set_xlabel("frame", size=8, labelpad=1)
    heat.set_xlim(-0.5, frames - 0.5)
    heat.locator_params(integer=True, min_n_ticks=1)


def _heat_map(axes: "Axes", values: NDArray[np.float64], shape: tuple[int, ...]) -> None:
    """Zero is white, so that padding which is not zero stands out. NaN and infinity are black."""
    limit = float(np.abs(values[np.isfinite(values)]).max(initial=0)) or 1
    axes.set_facecolor("black")
    extent = -0.5, shape[0] - 0.5, shape[1] - 0.5, -0.5
    colors, lowest = ("RdBu_r", -limit) if (values < 0).any() else ("Reds", 0.0)
    image = axes.imshow(values, colors, vmin=lowest, vmax=limit, aspect="auto", extent=extent, interpolation="none")
    axes.figure.colorbar(image, axes.inset_axes((1.015, 0, 0.025, 1)))
    axes.set_ylabel("feature", size=8, labelpad=1)


def _class_bands(axes: "Axes", labels: NDArray[Any], real: NDArray[np.bool_]) -> None:
    colors = np.ma.array(np.nan_to_num(labels.T) % 12, mask=np.broadcast_to(~real, labels.T.shape))
    axes.imshow(colors, "Set3", vmin=-0.5, vmax=11.5, aspect="auto", interpolation="none")
    axes.set_yticks([])
    kept = np.flatnonzero(real)
    for row, column in enumerate(labels[kept].T):
        for start, stop in _runs(column):
            text = str(column[start].item()).removesuffix(".0")
            if (stop - start) / len(labels) >= 0.016 * len(text):  # only where it fits
                axes.text((kept[start] + kept[stop - 1]) / 2, row, text, ha="center", va="center", size=7)


def _curves(axes: "Axes", labels: NDArray[Any], real: NDArray[np.bool_]) -> None:
    axes.plot(np.where(real[:, None], labels, np.nan), ".-", lw=1, ms=2)


def _runs(values: NDArray[Any]) -> list[tuple[int, int]]:
    """(start, stop) of each stretch of equal values."""
    starts = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist()]
    return list(zip(starts, [*starts[1:], len(values)], strict=True)) if len(values) else []
