"""The HDF5 files that `dataset=sequential` and `dataset=visdial` read."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path, PurePath

import h5py
import numpy as np

import stoker

from .parts import Parts, flush

log = logging.getLogger(__name__)

_DIGEST_ATTRIBUTE = "stoker_extract"
_SEQUENTIAL = {"features": "outputs", "index": "seq_number", "label": "labels", "frames": "frames"}
_LAST_NUMBER = re.compile(r"(?<![0-9])0*([0-9]{1,18})[^0-9]*$")


def is_finished(path: Path, key: str) -> bool:
    """Whether `path` has the features that `key` stands for. Any other file there is refused, never overwritten."""
    if not path.exists():
        return False
    if h5py.is_hdf5(path):
        with h5py.File(path, locking=False) as file:
            if file.attrs.get(_DIGEST_ATTRIBUTE) == key:
                return True
    raise stoker.ConfigError(
        f"task.out: {path} exists, and was not made from these files, options, weights and steps. "
        "Remove it, or choose another task.out."
    )


def write(path: Path, key: str, splits: Sequence[Parts], of_videos: bool, info: stoker.Info, samples: int) -> None:
    """Join the parts, which must hold `samples` samples. The fields are contiguous, so readers can map them."""
    indices = [np.concatenate([np.zeros(0, np.int64), *(part["index"] for part in parts)]) for parts in splits]
    if not samples or sum(len(np.unique(own)) for own in indices) != samples:
        raise stoker.StokerError(
            f"{splits[0].folder} lacks some of the features. Every rank must see that folder, and at least one "
            "sample must be readable. Run the same command again."
        )
    fields = _SEQUENTIAL if of_videos else {"features": "features"}
    total, start = sum(map(len, indices)), 0
    # Through a Python file, a full disk is a plain OSError.
    with path.open("w+b") as stream, h5py.File(stream, "w") as file:
        for part in (part for parts in splits for part in parts):
            for column in fields.keys() & part.keys():
                rows = part[column].numpy()
                if not start:
                    file.create_dataset(fields[column], (total, *rows.shape[1:]), rows.dtype)
                if rows.shape[1:] != (shape := file[fields[column]].shape[1:]):
                    raise stoker.ConfigError(
                        f"The features have the shapes {shape} and {rows.shape[1:]}. For task.maps, "
                        "dataset.transforms.eval must give every picture one size."
                    )
                file[fields[column]][start : start + len(rows)] = rows
            start += len(part["index"])
        if of_videos:
            source = splits[0].source
            file["names"] = _text([source.name(index) for index in range(len(source))])
            file["classes"] = _text(info.get("classes") or ())
        else:
            names = [parts.source.name(i) for parts, own in zip(splits, indices, strict=True) for i in own.tolist()]
            file["names"] = _text(names)
            if ids := image_ids(names):
                file["image_id"] = np.array(ids, np.int64)
        file.attrs[_DIGEST_ATTRIBUTE] = key
    flush(path)


def image_ids(names: Sequence[str]) -> list[int] | None:
    """The last number in each file's name, as in COCO_val2014_000000000042.jpg, if that tells the files apart."""
    name_of: dict[int, str] = {}
    for name in names:
        match = _LAST_NUMBER.search(PurePath(name).stem)
        if not match or int(match[1]) in name_of:
            reason = f"has the same number as {name_of[int(match[1])]}" if match else "has no number in its name"
            log.info("The file has names but no image_id, which dataset=visdial needs: %s %s.", name, reason)
            return None
        name_of[int(match[1])] = name
    return list(name_of)


def _text(values: Sequence[str]) -> np.ndarray:
    return np.array([value.encode(errors="backslashreplace") for value in values], h5py.string_dtype())
