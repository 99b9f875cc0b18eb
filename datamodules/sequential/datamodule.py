"""The sequential datamodule."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import NDArray

import stoker

from .. import hdf5
from ..labelled import LabelledData
from . import statistics
from .demo import write_demo
from .layout import SPELLINGS, find_field, find_files, find_runs, missing_field
from .source import LabelledSequences, Sequences

log = logging.getLogger(__name__)


class Sequential(LabelledData):
    """Sequences of frames. A sample has `data` [T,...], `labels` [T,L], `length` and `first_row`; `pad` adds `mask`."""

    name = "sequential"

    def __init__(
        self,
        root: str | Path | None = None,
        fields: Mapping[str, str | None] | None = None,
        target: Literal["classes", "values"] = "classes",
        allow_nan: bool = False,
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        super().__init__(root, **options)
        self.fields = dict(fields or {})
        if unknown := self.fields.keys() - SPELLINGS.keys():
            raise stoker.ConfigError(f"dataset.fields has {', '.join(SPELLINGS)}; got {', '.join(sorted(unknown))}.")
        if target not in ("classes", "values"):
            raise stoker.ConfigError(f"dataset.target: got {target!r}; expected 'classes' or 'values'.")
        self.target = target
        self.allow_nan = allow_nan
        self._opened: dict[str, Sequences] = {}

    @cached_property
    def _files(self) -> dict[str, Path]:
        return find_files(self.root)

    @cached_property
    def _is_one_file(self) -> bool:
        return not self.root.is_dir()

    def splits(self) -> Sequence[str]:
        if self._is_one_file and self.has_trained_info and not self.has_labels("test"):
            return ("test",)
        return tuple(self._files)

    def default_val_fraction(self) -> float:
        return 0.2 if self._is_one_file else 0.0

    def missing_labels(self, split: str) -> stoker.DataError | None:
        return missing_field(hdf5.File(self._file(split)), "labels", self.fields)

    def open(self, split: str) -> stoker.Source:
        sequences = self._sequences(split)
        if self.has_trained_info or split != self.splits()[0]:  # the first split is where `info` comes from
            self._check_fits(sequences)
        return sequences

    def describe(self) -> dict[str, Any]:
        sequences, chosen = self._described(self.splits()[0])
        of_labels = statistics.describe_classes if self.target == "classes" else statistics.describe_values
        return {
            "target": self.target,
            "frame_shape": list(sequences.data.shape[1:]),
            "label_size": sequences.label_size,
            "longest": self._longest(),
            **of_labels(sequences, chosen),
        }

    def measure(self, name: str) -> Mapping[str, Any]:
        if name not in ("frame_mean", "frame_std"):
            return super().measure(name)
        if self.has_trained_info or not self.has_split("train"):
            raise stoker.ConfigError(
                "Standardising needs the statistics of the training frames: give a root with train.h5, "
                "or a checkpoint that was trained with the standardize step."
            )
        sequences, chosen = self._described("train")

        def compute() -> dict[str, NDArray[np.float64]]:
            log.info("Reading the training frames once, for their mean and standard deviation.")
            return statistics.frame_moments(sequences, chosen)

        key = 1, sequences.data.identity, sequences.bounds.tobytes(), np.packbits(chosen).tobytes()
        moments = self.cache.arrays("frame-moments", key, compute)
        return {f"frame_{moment}": values.tolist() for moment, values in moments.items()}

    def sample_of(self, given: Any) -> dict[str, Any]:
        shape = tuple(self.info.frame_shape)
        if not hasattr(given, "shape") or given.shape[1:] != shape or not len(given):
            got = list(given.shape) if hasattr(given, "shape") else type(given).__name__
            raise stoker.ConfigError(f"Expected an array of frames, of shape {['T', *shape]}; got {got}.")
        frames = np.asarray(given, np.float32)
        if not self.allow_nan and not np.isfinite(frames).all():
            raise stoker.ConfigError("The frames have NaN or infinite values.")
        return {"data": frames, "length": len(frames), "first_row": 0}

    def write_demo(self, folder: Path) -> None:
        write_demo(folder)

    def _file(self, split: str) -> Path:
        return self.root if self._is_one_file else self._files[split]

    def _sequences(self, split: str) -> Sequences:
        if split not in self._opened:
            first_group = self.splits().index(split) * hdf5.MAX_ROWS  # no two files share a group
            given = hdf5.File(self._file(split)), self.fields, self.allow_nan, first_group
            labelled = self.check_labels(split)
            self._opened[split] = LabelledSequences(*given, self.target == "classes") if labelled else Sequences(*given)
        return self._opened[split]

    def _described(self, split: str) -> tuple[LabelledSequences, NDArray[np.bool_]]:
        """A split's file, and which of its sequences are not held out."""
        sequences = self._sequences(split)
        if not isinstance(sequences, LabelledSequences):
            raise stoker.ConfigError(
                f"{self.root} has no labels to learn from. To predict for it, give task=predict and resume=RUN."
            )
        return sequences, np.isin(sequences.groups(), np.asarray(self.source(split).groups()))

    def _longest(self) -> int:
        longest = 0
        for split, path in self._files.items():
            with contextlib.suppress(stoker.DataError):  # a faulty file is reported if its split is asked for
                if split in self._opened:
                    bounds = self._opened[split].bounds
                else:
                    bounds, _ = find_runs(find_field(hdf5.File(path), "seq", self.fields))
                longest = max(longest, int(np.diff(bounds).max()))
        return longest

    def _check_fits(self, sequences: Sequences) -> None:
        info = self.info
        if info.get("target") != self.target:
            raise stoker.ConfigError(
                f"dataset.target is {self.target}, but the model was trained for {info.get('target', 'other data')}."
            )
        if (shape := sequences.data.shape[1:]) != tuple(info.frame_shape):
            raise sequences.data.error(f"has frames of shape {shape}; in training they had {tuple(info.frame_shape)}")
        if isinstance(sequences, LabelledSequences) and sequences.label_size != info.label_size:
            raise sequences.labels.error(
                f"has {sequences.label_size} labels for each frame; in training there were {info.label_size}"
            )
