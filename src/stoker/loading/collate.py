"""From samples to a batch, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from stoker.base.errors import ConfigError
from stoker.media.lazy import Lazy
from stoker.steps.sample import Column, Sample


def collate(samples: Sequence[Sample], indices: Sequence[int]) -> Sample:
    """Numbers become tensors, arrays and media become columns, and anything else a list."""
    keys = samples[0].keys()
    for index, sample in zip(indices, samples, strict=True):
        if sample.keys() != keys:
            raise ConfigError(
                f"Sample {indices[0]} has {sorted(keys)} and sample {index} has {sorted(sample)}. "
                "A source or a step must give every sample the same keys."
            )
    return Sample({key: _joined(key, [sample.raw(key) for sample in samples], indices) for key in keys})


def _joined(key: str, rows: list[Any], indices: Sequence[int]) -> Any:
    rows = [row.numpy() if isinstance(row, torch.Tensor) else row for row in rows]
    first = rows[0]
    if isinstance(first, Lazy) or (isinstance(first, np.ndarray) and first.ndim):
        return Column(key, rows, indices)
    if isinstance(first, int | float | np.number | np.bool_ | np.ndarray):
        single = any(type(row) is float for row in rows)
        return torch.from_numpy(np.array(rows, np.float32 if single else None))
    if isinstance(first, list) and first and isinstance(first[0], Mapping):
        return [collate([Sample(part) for part in parts], indices) for parts in zip(*rows, strict=True)]
    return rows


def split_rows(columns: Mapping[str, Any], count: int) -> list[Sample]:
    """The samples of a batch that was gathered by column."""
    return [Sample({key: column[row] for key, column in columns.items()}) for row in range(count)]
