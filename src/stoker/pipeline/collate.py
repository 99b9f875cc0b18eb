"""From samples to a batch, and back.

Arrays and media become columns, and numbers tensors. For the rest, a torch `Dataset`'s samples follow
`default_collate`. A `Source`'s floats become float32, and its lists, tuples and plain dicts stay one for each row.
"""

from collections.abc import Mapping, Sequence, Sized
from typing import Any, NoReturn

import numpy as np
import torch
from torch.utils.data import default_collate

from stoker.base import tensors
from stoker.base.errors import ConfigError
from stoker.media import Boxes, Lazy, Picture, Spatial
from stoker.pipeline.column import NUMERIC, Column, PerRow
from stoker.pipeline.nesting import Form, fields_of, is_flat, is_sequence
from stoker.pipeline.sample import Sample

_NUMBERS = (int, float, complex, np.number, np.bool_)
_ARRAYS = (np.ndarray, torch.Tensor)


def collate(samples: Sequence[Sample], indices: Sequence[int]) -> Sample:
    collator = _Collator(indices, samples[0].form is not None)
    batch = collator.samples(samples)
    collator.let_boxes_vary()
    return batch


def split_rows(batch: Sample, count: int) -> list[Sample]:
    """The samples of a batch. What is unread stays so, and tensors are views."""

    def at(value: Any, row: int) -> Any:
        if isinstance(value, Sample):
            return value.with_values({key: at(part, row) for key, part in value.raw_items()})
        if isinstance(value, Column):
            own = value.rows[row]
            return torch.from_numpy(own).to(value.cast) if value.cast and isinstance(own, np.ndarray) else own
        if isinstance(value, Spatial):
            return value.holding((value.read() if value.tensor is None else value.tensor)[row])
        if type(value) is list and not is_flat(value) and (batch.form or isinstance(value[0], Sample | Column)):
            return [at(part, row) for part in value]
        if isinstance(value, str | bytes | Mapping) or not hasattr(value, "__getitem__"):
            return value
        return value[row] if _length(value) == count else value

    return [at(batch, row) for row in range(count)]


def _length(column: Any) -> int | None:
    if hasattr(column, "shape"):
        return next(iter(column.shape), None)
    return len(column) if isinstance(column, Sized) else None


class _Collator:
    def __init__(self, indices: Sequence[int], like_torch: bool) -> None:
        self._indices = indices
        self._like_torch = like_torch
        self._columns: list[Column] = []

    def samples(self, samples: Sequence[Sample]) -> Sample:
        first = samples[0]
        for index, sample in zip(self._indices, samples, strict=True):
            if sample.keys() != first.keys():
                raise ConfigError(
                    f"Sample {self._indices[0]} has {sorted(first, key=str)} and sample {index} has "
                    f"{sorted(sample, key=str)}. A source or a step must give every sample the same keys."
                )
        # `default_collate` gives a list for a tuple, and within either a tuple of strings.
        in_sequence = bool(first.form and is_sequence(first.form.blank))
        rows = tuple if in_sequence else list
        batch = first.with_values({key: self._collated(key, rows([one.raw(key) for one in samples])) for key in first})
        if first.form and isinstance(first.form.blank, tuple) and not fields_of(first.form.blank):
            batch.form = first.form._replace(blank=[])
        return batch

    def let_boxes_vary(self) -> None:
        """Boxes of varying number stay one for each row, and so does whatever varies in step with them."""

        def lengths(column: Column) -> tuple[int, ...]:
            return tuple(row.shape[0] for row in column.rows)

        def has_boxes(column: Column) -> bool:
            row = column.rows[0]
            return isinstance(row, Boxes) or ("box" in str(column.key).lower() and row.shape[-1:] == (4,))

        if counts := {own for own in map(lengths, filter(has_boxes, self._columns)) if len(set(own)) > 1}:
            for column in self._columns:
                column.may_vary = not isinstance(column.rows[0], Picture) and lengths(column) in counts

    def _collated(self, key: str, rows: Sequence[Any]) -> Any:
        first, kinds = rows[0], set(map(type, rows))
        if len(kinds) > 1:
            self._check_alike(key, rows)
        if isinstance(first, _NUMBERS) or (isinstance(first, _ARRAYS) and not first.ndim):
            return self._numbers(rows, kinds)
        if isinstance(first, (Lazy, *_ARRAYS)):
            return self._arrays(key, rows)
        if isinstance(first, Sample):
            return self.samples(rows)
        if isinstance(first, Mapping) and self._like_torch:
            return self.samples([Sample.formed(dict(row), Form.of(first)) for row in rows])
        if is_sequence(first) and (self._like_torch or _holds_parts(first)):
            return self._sequences(key, rows)
        return rows if is_flat(rows) else PerRow(rows)

    def _check_alike(self, key: str, rows: Sequence[Any]) -> None:
        is_numeric = [isinstance(row, (Lazy, Sample, *_NUMBERS, *_ARRAYS)) for row in rows]
        if any(is_numeric) and not all(is_numeric):
            odd, usual = is_numeric.index(False), is_numeric.index(True)
            self._refuse(
                key,
                f"sample {self._indices[odd]} has {rows[odd]!r:.40} where sample {self._indices[usual]} has numbers",
                "Give every sample a value, such as -1 or NaN for none",
            )

    def _numbers(self, rows: Sequence[Any], kinds: set[type]) -> Any:
        first = rows[0]
        if isinstance(first, torch.Tensor) and not tensors.fits_numpy(first):
            return torch.stack(list(map(torch.as_tensor, rows)))
        if self._like_torch and kinds <= {int, float, bool}:
            return default_collate(list(rows))
        values = np.array(self._as_arrays(rows), np.float32 if float in kinds and not self._like_torch else None)
        return torch.from_numpy(values) if values.dtype.kind in NUMERIC else values

    def _arrays(self, key: str, rows: Sequence[Any]) -> Any:
        first, cast = rows[0], None
        if isinstance(first, np.ndarray) and first.dtype.kind not in NUMERIC:
            return np.stack(rows) if len({row.shape for row in rows}) == 1 else PerRow(map(np.copy, rows))
        held = first.tensor if isinstance(first, Spatial) else first
        if isinstance(held, torch.Tensor) and not tensors.fits_numpy(held):
            if not held.is_cpu or held.layout != torch.strided:
                stacked = torch.stack([getattr(row, "tensor", row) for row in rows])
                return first.holding(stacked) if isinstance(first, Spatial) else stacked
            if all(getattr(getattr(row, "tensor", row), "dtype", None) is held.dtype for row in rows):
                cast = held.dtype
        self._columns.append(column := Column(key, self._as_arrays(rows), self._indices))
        column.cast = cast
        return column

    def _as_arrays(self, rows: Sequence[Any]) -> Sequence[Any]:
        arrays = [tensors.as_array(row) if isinstance(row, torch.Tensor) else row for row in rows]
        return _promoted(arrays) if self._like_torch and isinstance(arrays[0], np.ndarray) else arrays

    def _sequences(self, key: str, rows: Sequence[Any]) -> Any:
        first = rows[0]
        for index, row in zip(self._indices, rows, strict=True):
            if not is_sequence(row) or len(row) != len(first):
                self._refuse(
                    key,
                    f"sample {self._indices[0]} has a list of {len(first)}, and sample {index} has {row!r:.40}",
                    "Give tensors and a step that pads them, or a collate_fn",
                )
        if names := fields_of(first):
            form = Form.of(first, names)
            return self.samples([Sample.formed(dict(zip(names, row, strict=True)), form) for row in rows])
        if not self._like_torch:
            rows = [[Sample(part) if isinstance(part, Mapping) else part for part in row] for row in rows]
        return [self._collated(key, parts if self._like_torch else list(parts)) for parts in zip(*rows, strict=True)]

    def _refuse(self, key: str, reason: str, remedy: str) -> NoReturn:
        raise ConfigError(f"Cannot collate {key!r}: {reason}. {remedy}.")


def _promoted(rows: Sequence[Any]) -> Sequence[Any]:
    """Whole numbers among floats take their type, as in torch. NumPy would make them all float64."""
    dtypes = {getattr(row, "dtype", rows[0].dtype) for row in rows}
    if len(dtypes) > 1 and (floats := [dtype for dtype in dtypes if getattr(dtype, "kind", "") in ("f", "c")]):
        return [row.astype(np.result_type(*floats)) if isinstance(row, np.ndarray) else row for row in rows]
    return rows


def _holds_parts(values: Sequence[Any]) -> bool:
    """A list of dicts or of media, such as the views of a picture, is collated part by part."""
    if not isinstance(values, list) or is_flat(values):
        return False
    return isinstance(values[0], Mapping) or bool(Sample({"": values}).find(Lazy))  # type: ignore[type-abstract]
