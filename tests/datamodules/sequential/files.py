"""Small sequence files, and datamodules on them."""

import h5py
import numpy as np

from stoker.datamodules.sequential import Sequential

LENGTHS = (3, 1, 6, 2, 5)


def fields(lengths=LENGTHS, frame=(2,)):
    """Every value of row r is r + 1, and sequence i has the label 1 + i % 3."""
    ids = np.repeat(np.arange(len(lengths)), lengths)
    frames = np.multiply.outer(np.arange(1, len(ids) + 1), np.ones(frame)).astype(np.float32)
    return {"outputs": frames, "labels": 1.0 + ids[:, None] % 3, "seq_number": ids}


def write(path, storage=None, **changes):
    """The default `fields` with `changes`, where None leaves a field out. Returns the file's folder."""
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in {**fields(), **changes}.items():
            if values is not None:
                file.create_dataset(name, data=values, **storage or {})
    return path.parent


def module(root, steps=None, **options):
    transforms = steps and {"train": steps, "eval": steps}
    return Sequential(root, transforms=transforms, **{"num_workers": 0, "batch_size": 4, "cache": False, **options})


def whole(data, split="train", epoch=0):
    return data.batch(split, range(len(data.source(split))), epoch)
