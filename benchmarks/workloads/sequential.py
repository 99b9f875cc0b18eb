"""Sequences of CNN features, against an h5py slice for each item and `pad_sequence`."""

from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from benchmarks.workload import Peer, Workload

SEQUENCES = 384
FEATURES = 4096
BATCH_SIZE = 32

Item = tuple[torch.Tensor, torch.Tensor]


def prepare(scratch: Path, data: Path | None) -> Workload:
    root = data or _generated(scratch / "sequential")
    path = root / "train.h5" if root.is_dir() else root
    return Workload(
        dataset="sequential",
        # Any labels are valid as values, and the batches are the same.
        overrides=[f"dataset.root={root}", "dataset.val_fraction=0", *["dataset.target=values"] * bool(data)],
        batch_size=BATCH_SIZE,
        peers={"h5py": Peer(partial(Slices, path), collate)},
        files=path.name if data else f"{SEQUENCES} generated sequences of 10 to 60 frames of {FEATURES:,} floats",
    )


def _generated(folder: Path) -> Path:
    path = folder / "train.h5"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(0)
        ids = np.repeat(np.arange(SEQUENCES, dtype=np.int32), rng.integers(10, 61, SEQUENCES))
        with h5py.File(unfinished := path.with_suffix(".partial"), "w") as file:
            file["outputs"] = rng.random((len(ids), 1, 1, FEATURES), np.float32)
            file["labels"] = rng.integers(1, 11, (SEQUENCES, 1)).astype(np.float64)[ids]
            file["seq_number"] = ids
        unfinished.replace(path)
    return folder


class Slices(Dataset[Item]):
    """The labels in memory, and the frames from a file that each worker opens once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.frames: h5py.Dataset | None = None
        with h5py.File(path) as file:
            self.name = "outputs" if "outputs" in file else "data"
            ids = next(file[name] for name in ("seq_number", "seq", "seq_numbers") if name in file)[()].ravel()
            self.labels = torch.from_numpy(file["labels"][()].reshape(len(ids), -1))
        self.bounds = [0, *(np.flatnonzero(ids[1:] != ids[:-1]) + 1).tolist(), len(ids)]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "frames": None}

    def __getitem__(self, index: int) -> Item:
        if self.frames is None:
            self.frames = h5py.File(self.path)[self.name]
        rows = slice(self.bounds[index], self.bounds[index + 1])
        return torch.from_numpy(self.frames[rows]).float(), self.labels[rows]


def collate(items: list[Item]) -> dict[str, torch.Tensor]:
    data, labels = (
        pad_sequence(list(rows), batch_first=True, padding_side="left") for rows in zip(*items, strict=True)
    )
    length = torch.tensor([len(frames) for frames, _ in items])
    return {
        "data": data,
        "labels": labels,
        "length": length,
        "mask": torch.arange(data.shape[1], 0, -1) <= length[:, None],
    }
