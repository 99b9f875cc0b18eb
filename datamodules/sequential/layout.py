"""Finding the files, their fields and the sequences in them."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker

from .. import hdf5
from ..paths import contents

log = logging.getLogger(__name__)

SPELLINGS = {"data": ("outputs", "data"), "labels": ("labels",), "seq": ("seq_number", "seq", "seq_numbers")}
"""The names tried for each field, in order."""

FieldNames = Mapping[str, str | None]


def find_files(root: Path) -> dict[str, Path]:
    """The file of each split, in the order train, val, test. A root that is a file is the train split."""
    if not root.is_dir():
        return {"train": root}
    finder, files = stoker.FileFinder(root), {}
    for split in ("train", "val", "test"):
        found = [path for suffix in ("h5", "hdf5") if (path := finder.find(f"{split}.{suffix}"))]
        if len(found) > 1:
            raise stoker.DataError(root, f"has both {found[0].name} and {found[1].name}. Remove or rename one")
        if found:
            files[split] = found[0]
    if not files:
        raise stoker.ConfigError(
            f"dataset.root: {root} has no train.h5, val.h5 or test.h5. {contents(root)} "
            "Give a folder with those, or one HDF5 file."
        )
    return files


def _choices(role: str, names: FieldNames) -> tuple[str, ...]:
    return (given,) if (given := names.get(role)) else SPELLINGS[role]


def missing_field(file: hdf5.File, role: str, names: FieldNames) -> stoker.DataError | None:
    """The fault, if the file has no field for `role`."""
    if any(name in file for name in _choices(role, names)):
        return None
    others = [other for other in SPELLINGS if other != role and not set(_choices(other, names)) & set(file.names)]
    return stoker.DataError(
        file.path,
        f"has no field {' or '.join(map(repr, _choices(role, names)))}. {file.listing()} "
        f"Choose with {' and '.join(f'dataset.fields.{each}=NAME' for each in (role, *others))}.",
    )


def find_field(file: hdf5.File, role: str, names: FieldNames) -> hdf5.Field:
    """The field that `names` gives for `role`, or else the first known spelling."""
    if missing := missing_field(file, role, names):
        raise missing
    found = [name for name in _choices(role, names) if name in file]
    if len(found) > 1:
        log.warning("%s has %s. Reading %s; dataset.fields.%s chooses.", file.path, " and ".join(found), found[0], role)
    return file.field(found[0], text=role == "seq")


def find_runs(ids: hdf5.Field) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """The N + 1 rows that bound the N runs of equal ids, and the id of each run."""
    if any(extent != 1 for extent in ids.shape[1:]):
        raise ids.error(f"has shape {ids.shape}; expected one id for each frame, as N or N x 1")
    if not len(ids):
        raise ids.error("has no rows, so there are no sequences")
    starts: list[NDArray[np.intp]] = []
    names: list[NDArray[Any]] = []
    previous = None
    for first, block in ids.blocks():
        block = block.ravel()
        if block.dtype.kind == "f" and not (finite := np.isfinite(block)).all():
            raise ids.error(f"has {block[finite.argmin()]} at row {first + finite.argmin():,}; expected an id")
        changes = np.flatnonzero(np.append(block[0] != previous, block[1:] != block[:-1]))
        starts.append(first + changes)
        names.append(block[changes].astype(bytes) if block.dtype.hasobject else block[changes])
        previous = block[-1]
    return np.concatenate([*starts, [len(ids)]], dtype=np.int64), np.concatenate(names)
