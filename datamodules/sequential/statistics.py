"""Facts about the training sequences, gathered a block of rows at a time.

`chosen` marks those sequences among a file's. Bad values are left out here, and are reported with their sample.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .source import Labels, Sequences

MAX_CLASSES = 100_000


class Moments:
    """The running mean and standard deviation of each column's finite values.

    Args:
        columns: How many there are.
    """

    def __init__(self, columns: int) -> None:
        self.mean = np.zeros(columns)
        self._count = np.zeros(columns)
        self._squares = np.zeros(columns)

    def add(self, rows: NDArray[Any]) -> None:
        # Merged about each block's own mean: plain sums of squares cancel when the mean dwarfs the spread.
        values = rows.astype(np.float64)
        missing = ~np.isfinite(values)
        values[missing] = 0
        count = len(values) - missing.sum(0)
        mean = values.sum(0) / np.maximum(count, 1)
        values -= mean
        values[missing] = 0
        share, gap = count / np.maximum(self._count + count, 1), mean - self.mean
        self._squares += np.einsum("ij,ij->j", values, values) + gap**2 * self._count * share
        self.mean += gap * share
        self._count += count

    @property
    def std(self) -> NDArray[np.float64]:
        return np.sqrt(self._squares / np.maximum(self._count, 1))


def frame_moments(sequences: Sequences, chosen: NDArray[np.bool_]) -> dict[str, NDArray[np.float64]]:
    """The `mean` and `std` of each value of a frame, flattened. This reads every frame."""
    moments = Moments(int(np.prod(sequences.data.shape[1:])))
    for start, stop in sequences.data.spans():
        kept, _ = _marks(sequences.bounds, chosen, start, stop)
        if kept.any():
            moments.add(sequences.data.read(start, stop).reshape(stop - start, -1)[kept])
    return {"mean": moments.mean, "std": moments.std}


def describe_values(reader: Labels, bounds: NDArray[np.int64], chosen: NDArray[np.bool_]) -> dict[str, Any]:
    """The labels' smallest value, and each column's mean and standard deviation, for `info`."""
    moments, smallest = Moments(reader.size), np.inf
    for labels, _ in _usable_labels(reader, bounds, chosen):
        moments.add(labels)
        smallest = min(smallest, float(labels.min()))
    return {"label_min": smallest, "label_mean": moments.mean.tolist(), "label_std": moments.std.tolist()}


def describe_classes(reader: Labels, bounds: NDArray[np.int64], chosen: NDArray[np.bool_]) -> dict[str, Any]:
    """The classes, and their frequencies among last frames and among all frames, for `info`."""
    of_frames: Counter[int] = Counter()
    of_last_frames: Counter[int] = Counter()
    for labels, is_last in _usable_labels(reader, bounds, chosen):
        for counter, counted in ((of_frames, labels), (of_last_frames, labels[is_last])):
            values, counts = np.unique(counted.astype(np.int64), return_counts=True)
            counter.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        if len(of_frames) > MAX_CLASSES:
            raise reader.field.error(f"has over {MAX_CLASSES:,} classes. For regression, set dataset.target=values")
    classes = sorted(of_frames)
    facts: dict[str, Any] = {"classes": classes, "label_min": classes[0]}
    for prefix, counter in (("class", of_last_frames), ("frame_class", of_frames)):
        frequencies = np.array([counter[label] for label in classes]) / max(counter.total(), 1)
        facts |= {f"{prefix}_frequencies": frequencies.tolist(), f"{prefix}_weights": (1 - frequencies).tolist()}
    return facts


def _usable_labels(
    reader: Labels, bounds: NDArray[np.int64], chosen: NDArray[np.bool_]
) -> Iterator[tuple[NDArray[Any], NDArray[np.bool_]]]:
    """Blocks of labels [frames, L], each with the marks of the frames that end a sequence."""
    balance, fault = 0, None
    for start, stop in reader.field.spans():
        (labels, is_bad), (kept, is_last) = reader.read(start, stop), _marks(bounds, chosen, start, stop)
        if is_bad is not None and (faulty := kept & is_bad.any(1)).any():
            fault = fault or reader.error(start, labels, is_bad & faulty[:, None])
            kept, balance = kept & ~faulty, balance - faulty.sum()
        balance += kept.sum()
        if kept.any():
            yield labels[kept], is_last[kept]
    if fault and balance < 0:  # most are bad: the wrong field or target, rather than a few bad samples
        raise fault


def _marks(
    bounds: NDArray[np.int64], chosen: NDArray[np.bool_], start: int, stop: int
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """For rows `start` up to `stop`: whether each is in a chosen sequence, and whether it ends one."""
    first, last = np.searchsorted(bounds, [start, stop - 1], "right") - 1
    edges = bounds[first : last + 2]
    is_last = np.zeros(stop - start, bool)
    is_last[edges[1:][edges[1:] <= stop] - 1 - start] = True
    return np.repeat(chosen[first : last + 1], np.diff(edges.clip(start, stop))), is_last
