"""Steps for sequences: `data` [T,...] with `labels` [T,L], which a file to predict for may lack."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, FiniteFloat, PositiveInt

import stoker

from ._arguments import Probability
from ._steps import BatchStep, EncodingStep, require, unstacked

Keys = Annotated[tuple[str, ...], Field(min_length=1)]

_PER_FRAME = ("data", "labels")


@stoker.register("window")
@dataclass
class Window(stoker.Transform):
    """Keep `length` consecutive frames, at random or the last. Only those are read; shorter sequences stay whole.

    Args:
        length: The most frames to keep.
        position: Where in the sequence they lie.
        keys: The values that have a row for each frame.
    """

    length: PositiveInt
    position: Literal["random", "last"] = "random"
    keys: Keys = _PER_FRAME
    per_row = True

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        keys = _present(sample, self.keys)
        # A lazy value that can be sliced stays unread.
        values = {key: raw if hasattr(raw := sample.raw(key), "__getitem__") else sample[key] for key in keys}
        # By len, because a sequence that is too large to read whole refuses to give its shape.
        (available,) = _lengths({key: [value] for key, value in values.items()}, len)
        spare = max(available - self.length, 0)
        start = spare if self.position == "last" else int(rng.integers(spare + 1))
        for key, value in values.items():
            sample[key] = value[start : start + self.length]
        sample["length"] = available - spare
        if "first_row" in sample:
            sample["first_row"] += start
        return sample


@stoker.register("shift_labels")
@dataclass
class ShiftLabels(stoker.Transform):
    """Add `by` to the labels; `auto` makes the smallest training label `first`. `label_shift` records the total.

    Args:
        by: A number, or `auto`.
        first: What `auto` makes of the smallest label.
    """

    by: int | FiniteFloat | Literal["auto"] = "auto"
    first: int = 0
    draws = False

    @property
    def needs(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("label_min",) if self.by == "auto" else ()

    def setup(self, info: stoker.Info) -> None:
        self._smallest = info.get("label_min", 0)

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        if "labels" not in sample:
            require(sample, "data")
            return sample
        so_far = sample["label_shift"].item() if "label_shift" in sample else 0
        shift = self.first - self._smallest - so_far if self.by == "auto" else self.by
        sample["labels"] = sample["labels"].numpy() + shift
        sample["label_shift"] = np.array(so_far + shift)
        return sample


@stoker.register("pad")
@dataclass
class Pad(BatchStep):
    """Pad sequences with zeros to the longest of the `batch` or the `dataset`, or to a number, and add `mask`.

    Args:
        side: Where the zeros go.
        length: `batch`, `dataset` or a number of frames. A sequence longer than that number is an error.
        keys: The values that have a row for each frame.
    """

    side: Literal["left", "right"] = "left"
    length: PositiveInt | Literal["batch", "dataset"] = "batch"
    keys: Keys = _PER_FRAME

    @property
    def needs(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("longest",) if self.length == "dataset" else ()

    def setup(self, info: stoker.Info) -> None:
        self._longest = info.get("longest", 0)

    def __call__(self, batch: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        columns = {key: unstacked(batch, key) for key in _present(batch, self.keys)}
        lengths = _lengths({key: column.rows for key, column in columns.items()}, lambda row: row.shape[0])
        width, left = self._width(max(lengths)), self.side == "left"
        for key, column in columns.items():
            batch[key] = column.pad(width, left=left)
        length, steps = np.array(lengths, np.int64), np.arange(width)
        batch["length"] = torch.from_numpy(length)
        batch["mask"] = torch.from_numpy((steps[::-1] if left else steps) < length[:, None])
        return batch

    def _width(self, longest: int) -> int:
        if self.length == "batch":
            return longest
        if self.length == "dataset":  # new data may be longer than any that a checkpoint knows
            return max(int(self._longest), longest)
        if longest > self.length:
            raise stoker.ConfigError(
                f"pad: a sequence has {longest} frames, more than length={self.length}. "
                f"Raise it, or cut the sequences with the step window: {{length: {self.length}, position: last}}."
            )
        return self.length


@stoker.register("standardize")
@dataclass
class Standardize(EncodingStep):
    """Subtract the mean of the training split's frames, and divide by their standard deviation.

    Args:
        per: One mean and std for each `value` of a frame, for each `channel` (its first axis), or for `all`.
    """

    per: Literal["value", "channel", "all"] = "value"
    needs = ("frame_mean", "frame_std")

    def setup(self, info: stoker.Info) -> None:
        mean, std = (np.reshape(info[name], info.frame_shape) for name in self.needs)
        pooled = tuple(range({"value": mean.ndim, "channel": 1, "all": 0}[self.per], mean.ndim))
        center = mean.mean(pooled, keepdims=True)
        spread = np.sqrt((std**2 + (mean - center) ** 2).mean(pooled, keepdims=True))
        # What never varied in training, rounding aside, is only centred.
        spread = np.where(spread > 1e-10 * np.abs(center), spread, 1)
        self._center, self._spread = (torch.tensor(values, dtype=torch.float32) for values in (center, spread))

    def __call__(self, batch: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        require(batch, "data", "mask")
        data = batch["data"]
        data.sub_(self._center.to(data.device, non_blocking=True)).div_(self._spread.to(data.device, non_blocking=True))
        _blank(data, ~batch["mask"])
        return batch


@stoker.register("time_mask")
@dataclass
class TimeMask(stoker.Transform):
    """Zero `count` random spans of up to `length` frames in a share `p` of the sequences. They stay in `mask`.

    Args:
        length: The most frames in a span.
        count: How many spans a sequence gets.
        p: The probability of changing a sample.
    """

    length: PositiveInt = 4
    count: PositiveInt = 1
    p: Probability = 1.0
    stage = "device"

    def __call__(self, batch: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        require(batch, "data", "mask")
        mask = batch["mask"]
        # Drawn without the lengths, which the host would have to wait for. Draws of 0 give an empty span.
        rows = stoker.row_generators(rng)
        draws = np.array([row.integers(2**62, size=(2, self.count, 1)) * (row.random() < self.p) for row in rows])
        for_width, for_start = torch.from_numpy(draws).to(mask.device, non_blocking=True).unbind(1)
        frames = mask.sum(1)[:, None, None]
        width = for_width % frames.clamp(1, self.length + 1)  # never a whole sequence
        into_span = mask.cumsum(1)[:, None] - 1 - for_start % (frames - width + 1)
        _blank(batch["data"], ((into_span >= 0) & (into_span < width)).any(1) & mask)
        return batch


def _present(sample: stoker.Sample, keys: Sequence[str]) -> Sequence[str]:
    """`keys`, of which only `labels` may be absent."""
    if "labels" not in sample:
        keys = [key for key in keys if key != "labels"]
    require(sample, *keys)
    return keys


def _lengths(sequences: Mapping[str, Sequence[Any]], count: Callable[[Any], int]) -> list[int]:
    """The number of frames in each sequence, on which all keys must agree."""
    try:
        lengths, *others = (list(map(count, rows)) for rows in sequences.values())
    except (AttributeError, IndexError, TypeError, ValueError):
        raise stoker.ConfigError(
            f"keys is {list(sequences)}; expected one or more keys that have a row for each frame."
        ) from None
    if any(other != lengths for other in others):
        raise stoker.ConfigError(f"{' and '.join(sequences)} differ in length. A step must cut them alike.")
    return lengths


def _blank(data: torch.Tensor, frames: torch.Tensor) -> None:
    """Zero the frames of `data` [B,T,...] that `frames` [B,T] marks."""
    if data.device.type == "cpu":
        data.numpy()[frames.numpy()] = 0  # touches only those frames
    else:
        data.masked_fill_(frames.reshape(*frames.shape, *[1] * (data.ndim - 2)), 0)
