"""Image features: the original's `images_SPLIT`, by position, or the starter's `features`, by image id."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

import stoker

from ..readers import hdf5
from .fields import Integers, SplitFields, read_integers, shaped

_ID_FIELDS = ("image_id", "image_ids")
_LARGEST_ID = 2**63 - 1


class Features:
    """Each dialog's image features, as float32: [D], [R,D], or [H,W,C] from maps that are stored channels first.

    Args:
        field: The features of all images.
        rows: Each dialog's row in it.
    """

    def __init__(self, field: hdf5.Field, rows: Integers) -> None:
        self.field, self.rows, self.shape = field, rows, row_shape(field)

    def read(self, dialogs: Integers) -> NDArray[np.float32]:
        rows = self.rows[dialogs]
        values = self.field.gather(rows, stoker.empty((len(rows), *self.field.shape[1:]), np.float32))
        if not np.isfinite(values).all():
            first = tuple(np.argwhere(~np.isfinite(values))[0])
            raise self.field.error(f"has {values[first]} in row {rows[first[0]]}; expected finite numbers")
        if values.ndim < 4:
            return values
        maps = stoker.empty((len(rows), *self.shape), np.float32)
        for source, target in zip(values, maps, strict=True):  # several times as fast as NumPy's transposing copy
            cv2.transpose(source.reshape(len(source), -1), target.reshape(-1, len(source)))
        return maps


def row_shape(field: hdf5.Field) -> list[int]:
    """The shape of one image's features in a batch."""
    if not 2 <= len(field.shape) <= 4 or 0 in field.shape[1:]:
        raise field.error(f"has shape {field.shape}; expected (images, D), (images, R, D) or (images, C, H, W)")
    return [*field.shape[2:], field.shape[1]] if len(field.shape) == 4 else list(field.shape[1:])


def candidates(files: Sequence[hdf5.File], split: str) -> list[tuple[hdf5.File, hdf5.Field]]:
    """The fields that may hold the features of `split`."""
    names = f"images_{split}", "features"
    if not (found := [(file, file.field(name)) for file in files for name in names if name in file]):
        raise files[0].lacks(*names)
    return found


def find_features(files: Sequence[hdf5.File], split: str, image_ids: Integers, dialogs: SplitFields) -> Features:
    """From the first file that covers the dialogs."""
    shortfalls = []
    for file, field in candidates(files, split):
        if field.name != "features":
            return Features(field, _by_position(field, len(image_ids), dialogs.positions))
        ids = shaped(file, next((name for name in _ID_FIELDS if name in file), _ID_FIELDS[0]), like=field)
        stored, rows = np.unique(read_integers(ids, np.arange(len(ids)), 0, _LARGEST_ID), return_index=True)
        missing = image_ids[~np.isin(image_ids, stored)]
        if not len(missing):
            return Features(field, rows[stored.searchsorted(image_ids)])
        shortfalls.append((missing, ids))
    missing, ids = min(shortfalls, key=lambda shortfall: len(shortfall[0]))
    raise ids.error(
        f"lacks {len(missing):,} of the {len(image_ids):,} images of the {split} dialogs, such as {missing[0]}. "
        "Where each split has its own file, name them all: 'dataset.features=[train.h5,val.h5]'"
    )


def _by_position(field: hdf5.Field, dialogs: int, positions: hdf5.Field | None) -> Integers:
    if positions is None:
        if len(field) != dialogs:
            raise field.error(f"has {len(field):,} rows for {dialogs:,} dialogs; without img_pos they match by order")
        return np.arange(dialogs)
    rows = read_integers(positions, np.arange(dialogs), 0, _LARGEST_ID)
    if dialogs and rows.max() >= len(field):
        cause = f"{positions.name!r} of {positions.path.name} points at row {rows.max():,}"
        raise field.error(f"has {len(field):,} rows, but {cause}: the features do not cover the dialogs")
    return rows
