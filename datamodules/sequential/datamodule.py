"""The sequential datamodule."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import NDArray

import stoker

from ..base import LabelledData
from ..readers import hdf5
from ..readers.files import SPLITS, FileIndex
from . import statistics
from .demo import write_demo
from .source import FIELD_NAMES, Sequences


class Sequential(LabelledData[Sequences]):
    """Sequences of any length, from HDF5 files that have a row for each frame.

    A sample has `data` [T,...], `labels` [T,L], `length` and `first_row`. The `pad` step adds `mask`.

    Args:
        root: A folder with `train.h5`, `val.h5` and `test.h5`, or one file. Without it, demo data is used.
        fields: The names of the fields `data`, `labels` and `seq`, where they are not the usual ones.
        target: Whether the labels are classes, or values to regress.
        allow_nan: Lets NaN and infinite frames through, for a step of yours to fill.
        accept: The names of probable mistakes to read on past. Each error gives its own.
    """

    name = "sequential"
    write_demo = staticmethod(write_demo)

    def __init__(
        self,
        root: str | Path | None = None,
        fields: Mapping[str, str | None] | None = None,
        target: Literal["classes", "values"] = "classes",
        allow_nan: bool = False,
        accept: Sequence[str] = (),
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        super().__init__(root, accept, **options)
        self.fields, self.target, self.allow_nan = dict(fields or {}), target, allow_nan
        if unknown := self.fields.keys() - FIELD_NAMES.keys():
            raise stoker.ConfigError(f"dataset.fields has {', '.join(FIELD_NAMES)}; got {', '.join(sorted(unknown))}.")

    @cached_property
    def _files(self) -> dict[str, Path]:
        """A root that is a file is the train split."""
        if not self.root.is_dir():
            return {"train": self.root}
        index = FileIndex(self.root)
        if both := [split for split in SPLITS if index.find(f"{split}.h5") and index.find(f"{split}.hdf5")]:
            raise stoker.DataError(self.root, f"has both {both[0]}.h5 and {both[0]}.hdf5. Remove or rename one")
        if not (files := {split: file for split in SPLITS if (file := index.first(f"{split}.h5", f"{split}.hdf5"))}):
            reason = f"{self.root} has no train.h5, val.h5 or test.h5. {index.contents()}"
            raise stoker.ConfigError(f"dataset.root: {reason} Give a folder with those, or one HDF5 file.")
        return files

    def splits(self) -> Sequence[str]:
        is_new_file = self.has_trained_info and self.root in self._files.values() and not self.has_labels("train")
        return ("test",) if is_new_file else tuple(self._files)

    def default_val_fraction(self) -> float:
        return 0.2 if self.root in self._files.values() else 0.0

    def read_index(self, split: str) -> Sequences:
        file = self._files.get(split, self.root)
        first_group = list(self._files.values()).index(file) * hdf5.MAX_ROWS  # no two files share a group
        return Sequences(hdf5.File(file, self.accept), self.fields, self.target, self.allow_nan, first_group)

    def open(self, split: str) -> stoker.Source:
        sequences = self.index(split)
        if not self.has_trained_info and split == self.splits()[0]:  # `info` comes from it
            return sequences
        if (target := self.info.get("target", "other data")) != self.target:
            raise stoker.ConfigError(f"dataset.target is {self.target}, but the model was trained for {target}.")
        if (shape := sequences.data.shape[1:]) != (trained := tuple(self.info.frame_shape)):
            raise sequences.data.error(f"has frames of shape {shape}; in training they had {trained}")
        if (labels := sequences.labels) and labels.size != self.info.label_size:
            raise labels.field.error(f"has {labels.size} labels for each frame; training had {self.info.label_size}")
        return sequences

    def describe(self) -> dict[str, Any]:
        sequences, longest = self.index(first := self.splits()[0]), 0
        if (labels := sequences.labels) is None:
            raise stoker.ConfigError(f"{self.root} has no labels to learn from. It needs task=predict resume=RUN.")
        for split in self._files:
            with suppress(stoker.DataError):  # a faulty file is reported if its split is asked for
                longest = max(longest, int(self.index(split).lengths().max()))
        of_labels = statistics.describe_classes if self.target == "classes" else statistics.describe_values
        facts = {"target": self.target, "frame_shape": list(sequences.data.shape[1:]), "label_size": labels.size}
        return facts | {"longest": longest} | of_labels(labels, sequences.bounds, self._kept(first))

    def measure(self, name: str) -> Mapping[str, Any]:
        if name not in ("frame_mean", "frame_std"):
            return super().measure(name)
        if self.has_trained_info or not self.has_split("train"):
            remedy = "give a root with train.h5, or a checkpoint that was trained with the standardize step"
            raise stoker.ConfigError(f"Standardising needs the statistics of the training frames: {remedy}.")
        sequences, kept = self.index("train"), self._kept("train")
        key = 1, sequences.data.identity, sequences.bounds.tobytes(), np.packbits(kept).tobytes()
        moments = self.cache.arrays("frame-moments", key, lambda: statistics.frame_moments(sequences, kept))
        return {f"frame_{moment}": values.tolist() for moment, values in moments.items()}

    def sample_of(self, value: Any) -> dict[str, Any]:
        shape = tuple(self.info.frame_shape)
        if not hasattr(value, "shape") or value.shape[1:] != shape or not len(value):
            got = list(value.shape) if hasattr(value, "shape") else type(value).__name__
            raise stoker.ConfigError(f"Expected an array of frames, of shape {['T', *shape]}; got {got}.")
        frames = np.asarray(value, np.float32)
        if not self.allow_nan and not np.isfinite(frames).all():
            raise stoker.ConfigError("The frames have NaN or infinite values.")
        return {"data": frames, "length": len(frames), "first_row": 0}

    def _kept(self, split: str) -> NDArray[np.bool_]:
        """Which of the sequences in the split's file are not held out."""
        return np.isin(self.index(split).groups(), np.asarray(self.source(split).groups()))
