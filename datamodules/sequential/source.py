"""One file's sequences as samples."""

import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker

from .. import hdf5
from ..hdf5_advice import advise
from .layout import FieldNames, find_field, find_runs
from .preview import Panel, draw_sequence

log = logging.getLogger(__name__)

MAX_SEQUENCE_BYTES = 1 << 32
_FLOAT32 = np.dtype(np.float32)
_LARGEST_CLASS = 2**53  # past it, floats are whole numbers by accident


@dataclass(frozen=True)
class Frames(stoker.Lazy):
    """A range of rows, as float32. Slicing it reads nothing."""

    field: hdf5.Field
    rows: range
    allow_nan: bool

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, frames: slice) -> "Frames":
        if frames.step not in (None, 1):
            raise ValueError("unread frames can only be cut to consecutive ones; index sample['data'] instead")
        return Frames(self.field, self.rows[frames], self.allow_nan)

    @property
    def shape(self) -> tuple[int, ...]:
        # Checked here, since the shape is what a batch is allocated by, and a window may have cut it down.
        if len(self.rows) * self.field.row_bytes > MAX_SEQUENCE_BYTES:
            raise self.field.error(
                f"has a sequence of {len(self.rows):,} frames at row {self.rows.start:,}, over the limit of "
                f"{MAX_SEQUENCE_BYTES:,} bytes. Check dataset.fields.seq, or add a window step"
            )
        return (len(self.rows), *self.field.shape[1:])

    @property
    def dtype(self) -> np.dtype[Any]:
        return _FLOAT32

    def write(self, out: NDArray[Any]) -> None:
        self.field.read(self.rows.start, self.rows.start + len(self.rows), out)
        # The sum of squares is finite only if every value is, and costs far less than testing each.
        if self.allow_nan or self.field.dtype.kind != "f" or math.isfinite(np.vdot(out, out)):
            return
        if len(bad := np.argwhere(~np.isfinite(out))):
            raise self.field.error(
                f"has {out[tuple(bad[0])]} at row {self.rows[bad[0, 0]]:,}; expected finite float32 values. "
                "If a step of yours fills such gaps, set dataset.allow_nan=true"
            )


class Sequences(stoker.Source):
    """`bounds[i]` up to `bounds[i + 1]` are the rows of sequence i in `data`."""

    draws = False

    def __init__(self, file: hdf5.File, names: FieldNames, allow_nan: bool, first_group: int) -> None:
        self.data, ids = (find_field(file, role, names) for role in ("data", "seq"))
        self._check_rows(ids)
        self._check_rows(self.data)
        self.bounds, self._ids = find_runs(ids)
        if np.median(self.lengths()) == 1 and (distinct := len(np.unique(self._ids))) < len(self):
            log.warning(
                "%s: the %d ids of field %r form %d sequences, most of one frame. A sequence ends where the id "
                "changes, so sort the rows by id.",
                ids.path,
                distinct,
                ids.name,
                len(self),
            )
        self._first_group = first_group
        self._allow_nan = allow_nan

    def _check_rows(self, field: hdf5.Field) -> None:
        if len(field) != len(self.data):
            raise field.error(
                f"has {len(field):,} rows and field {self.data.name!r} has {len(self.data):,}; "
                "expected one row for each frame in both"
            )
        if not field.row_bytes:
            raise field.error(f"has shape {field.shape}, so its rows are empty")

    def __len__(self) -> int:
        return len(self._ids)

    def check_unchanged(self) -> None:
        self.data.check_unchanged()

    def __getitem__(self, index: int) -> dict[str, Any]:
        start, stop = int(self.bounds[index]), int(self.bounds[index + 1])
        frames = Frames(self.data, range(start, stop), self._allow_nan)
        return {"data": frames, "length": stop - start, "first_row": start}

    def name(self, index: int) -> str:
        """The sequence's id, which a later sequence may have too."""
        name = self._ids[index].item()
        return name.decode(errors="replace") if isinstance(name, bytes) else str(name).removesuffix(".0")

    def file(self, index: int) -> str:
        return str(self.data.path)

    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.bounds)

    def groups(self) -> NDArray[np.int64]:
        """Each sequence is a group of its own, numbered from `first_group`. Ids would not do: they may repeat."""
        return self._first_group + np.arange(len(self))

    def fingerprint(self) -> object:
        return self.bounds.tobytes(), self.data.fingerprint()

    def preview(self, sample: stoker.Sample, info: stoker.Info, panel: Panel) -> None:
        draw_sequence(sample, info, panel)

    def advice(self) -> list[str]:
        return advise(self.data, len(self.data) / len(self))


class LabelledSequences(Sequences):
    """`labels` has the same rows as `data`. They are class numbers if `classes`, and otherwise any values."""

    def __init__(self, file: hdf5.File, names: FieldNames, allow_nan: bool, first_group: int, classes: bool) -> None:
        super().__init__(file, names, allow_nan, first_group)
        self.labels = find_field(file, "labels", names)
        self._check_rows(self.labels)
        self.label_size = math.prod(self.labels.shape[1:])
        self._classes = classes
        # Types that torch can compute with, and that lose nothing.
        stored = self.labels.dtype
        self._label_type = np.int64 if stored.kind != "f" else np.float32 if stored.itemsize <= 4 else np.float64

    def __getitem__(self, index: int) -> dict[str, Any]:
        start, stop = int(self.bounds[index]), int(self.bounds[index + 1])
        labels = self.read_labels(start, stop)
        if labels.dtype.kind == "f" and not (usable := self.usable(labels)).all():
            row, column = np.argwhere(~usable)[0]
            raise self.label_error(labels[row, column], start + row)
        frames = Frames(self.data, range(start, stop), self._allow_nan)
        return {"data": frames, "labels": labels, "length": stop - start, "first_row": start}

    def read_labels(self, start: int, stop: int) -> NDArray[Any]:
        """[frames, L], unchecked."""
        out = np.empty((stop - start, *self.labels.shape[1:]), self._label_type)
        self.labels.read(start, stop, out)
        return out.reshape(-1, self.label_size)

    def usable(self, labels: NDArray[Any]) -> NDArray[np.bool_]:
        """Which labels are finite and, for classes, whole."""
        if self._classes and labels.dtype.kind == "f":
            return np.asarray((np.rint(labels) == labels) & (np.abs(labels) <= _LARGEST_CLASS))
        return np.asarray(np.isfinite(labels))

    def label_error(self, value: float, row: int) -> stoker.DataError:
        if math.isfinite(value):
            return self.labels.error(
                f"has {value} at row {row:,}, which is not a class number. For regression, set dataset.target=values"
            )
        return self.labels.error(f"has {'NaN' if math.isnan(value) else value} at row {row:,}; expected a label")

    def fingerprint(self) -> object:
        return super().fingerprint(), self.labels.digest()

    def advice(self) -> list[str]:
        return super().advice() + advise(self.labels, len(self.data) / len(self))
