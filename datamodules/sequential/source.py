"""One file's sequences as samples."""

import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

import stoker

from ..readers import hdf5
from ..readers.errors import refuse_unless
from .preview import draw_sequence

log = logging.getLogger(__name__)

FIELD_NAMES = {"data": ("outputs", "data"), "labels": ("labels",), "seq": ("seq_number", "seq", "seq_numbers")}
"""The names tried for each field, in order."""
MAX_SEQUENCE_BYTES = 1 << 32
_CHECKSUM_BYTES = 1 << 16
_FEWEST_TELLING_VALUES = 32  # shorter sequences may be equal by chance
_LARGEST_CLASS = 2**53  # past it, floats are whole numbers by accident


@dataclass(frozen=True)
class Frames(stoker.Lazy):
    """A range of a field's rows, as float32. Slicing it reads nothing."""

    field: hdf5.Field
    rows: range
    allow_nan: bool
    dtype = np.dtype(np.float32)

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


class Labels:
    """A field with one or more labels for each frame.

    Args:
        field: The labels.
        are_classes: Whether they must be whole numbers.
    """

    def __init__(self, field: hdf5.Field, are_classes: bool) -> None:
        self.field, self.size, self._are_classes = field, math.prod(field.shape[1:]), are_classes
        # Types that torch can compute with, and that lose nothing.
        self._type = np.int64 if field.dtype.kind != "f" else np.float32 if field.dtype.itemsize <= 4 else np.float64

    def read(self, start: int, stop: int) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        """The labels [frames, L], and which are bad if any is."""
        labels = np.empty((stop - start, *self.field.shape[1:]), self._type)
        labels = self.field.read(start, stop, labels).reshape(-1, self.size)
        if self._type is np.int64:
            return labels, None
        is_good = np.isfinite(labels)
        if self._are_classes:
            is_good = (np.rint(labels) == labels) & (np.abs(labels) <= _LARGEST_CLASS)
        return labels, None if is_good.all() else ~is_good

    def error(self, start: int, labels: NDArray[Any], is_bad: NDArray[np.bool_]) -> stoker.DataError:
        """For the first bad one of those that were read from row `start`."""
        value, row = labels[is_bad][0], start + is_bad.any(1).argmax()
        remedy = "a class number. For regression, set dataset.target=values" if math.isfinite(value) else "a label"
        return self.field.error(f"has {value} at row {row:,}; expected {remedy}")


class Sequences(stoker.Source):
    """The sequences in one file. `bounds[i]` up to `bounds[i + 1]` are the rows of sequence i.

    Args:
        file: It has a row for each frame in each field.
        names: `dataset.fields`.
        target: `dataset.target`.
        allow_nan: `dataset.allow_nan`.
        first_group: The group of the first sequence.
    """

    draws = False

    def __init__(
        self, file: hdf5.File, names: Mapping[str, str | None], target: str, allow_nan: bool, first_group: int
    ) -> None:
        tried = {role: (name,) if (name := names.get(role)) else usual for role, usual in FIELD_NAMES.items()}
        found = {role: next((name for name in own if name in file), "") for role, own in tried.items()}
        remedy = f" Choose with {' and '.join(f'dataset.fields.{role}=NAME' for role in found if not found[role])}."
        lacking = {role: file.lacks(*tried[role], remedy=remedy) for role in found if not found[role]}
        if fault := lacking.get("data") or lacking.get("seq"):
            raise fault
        log.info("The fields of %s are: %s.", file.path, ", ".join(filter(None, found.values())))
        fields = {role: file.field(name, text=role == "seq") for role, name in found.items() if name}
        self.data, self.missing_labels = fields["data"], lacking.get("labels")
        for field in fields.values():
            if len(field) != len(self.data) or not field.row_bytes:
                reason = f"has shape {field.shape}; expected {len(self.data):,} rows that are not empty"
                raise field.error(f"{reason}, one for each frame in {self.data.name!r}")
        self.labels = Labels(fields["labels"], target == "classes") if "labels" in fields else None
        self.bounds, self._ids = _find_runs(fields["seq"])
        self._first_group, self._allow_nan = first_group, allow_nan
        if np.median(self.lengths()) == 1 and (distinct := len(np.unique(self._ids))) < len(self):
            reason = f"the {distinct} ids of field {found['seq']!r} form {len(self)} sequences, most of one frame"
            refuse_unless("unsorted", file.accept, file.path, f"{reason}. Sort the rows by id")

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: int) -> dict[str, Any]:
        start, stop = int(self.bounds[index]), int(self.bounds[index + 1])
        sample: dict[str, Any] = {"data": Frames(self.data, range(start, stop), self._allow_nan)}
        if self.labels:
            sample["labels"], is_bad = self.labels.read(start, stop)
            if is_bad is not None:
                raise self.labels.error(start, sample["labels"], is_bad)
        return sample | {"length": stop - start, "first_row": start}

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
        frames = self.bounds.tobytes(), self.data.fingerprint()
        return (frames, self.labels.field.digest()) if self.labels else frames

    def checksum(self, index: int) -> object:
        start, stop = self.bounds[index : index + 2].tolist()
        with suppress(stoker.DataError):
            frames = self.data.read(start, min(stop, start + 1 + _CHECKSUM_BYTES // self.data.row_bytes))
            if frames.size >= _FEWEST_TELLING_VALUES:
                return stop - start, xxhash.xxh3_64_intdigest(frames.tobytes())
        return None

    def check_unchanged(self) -> None:
        self.data.check_unchanged()

    preview = staticmethod(draw_sequence)

    def advice(self) -> list[str]:
        rows = len(self.data) / len(self)
        return self.data.advice(rows) + (self.labels.field.advice(rows) if self.labels else [])


def _find_runs(ids: hdf5.Field) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """The N + 1 rows that bound the N runs of equal ids, and the id of each run."""
    if not len(ids) or math.prod(ids.shape[1:]) != 1:
        raise ids.error(f"has shape {ids.shape}; expected one id for each of one or more frames, as N or N x 1")
    starts, names, previous = [], [], None
    for first, stop in ids.spans():
        block = ids.read(first, stop).ravel()
        if block.dtype.kind == "f" and not (finite := np.isfinite(block)).all():
            raise ids.error(f"has {block[finite.argmin()]} at row {first + finite.argmin():,}; expected an id")
        changes = np.flatnonzero(np.append(block[0] != previous, block[1:] != block[:-1]))
        starts.append(first + changes)
        names.append(block[changes].astype(bytes) if block.dtype.hasobject else block[changes])
        previous = block[-1]
    return np.concatenate([*starts, [len(ids)]], dtype=np.int64), np.concatenate(names)
