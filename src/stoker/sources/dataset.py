"""Any map-style torch `Dataset` as a source."""

import bisect
import errno
import os
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import PIL
import torch
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset, TensorDataset

from stoker.base.errors import ConfigError, DataError
from stoker.media.image import Image
from stoker.sources.source import Source

_ONLY_INDEXED = (list, tuple, range, np.ndarray, torch.Tensor, TensorDataset)
_ABOUT_ONE_FILE = (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ENOTDIR)
_FILE_LISTS = ("samples", "images", "image_paths", "paths", "files")


class DatasetSource(Source):
    """Its items may have any form."""

    def __init__(self, dataset: Any) -> None:
        if isinstance(dataset, IterableDataset) or not (
            hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
        ):
            raise ConfigError(
                f"Loader needs a map-style data set, with __getitem__ and __len__; got {type(dataset).__name__}. "
                "An IterableDataset or any other stream has no index to shuffle, seed or resume by. "
                "Use torch's DataLoader for it."
            )
        if isinstance(dataset, str | bytes) or (isinstance(dataset, Mapping) and 0 not in dataset):
            raise ConfigError(
                f"Loader needs samples numbered from 0; got {dataset!r:.80}. Give it one split's Dataset."
            )
        self.dataset = dataset
        self.draws = type(dataset) not in _ONLY_INDEXED
        inner = self._unwrapped(np.arange(0))[0]
        self.reads_batches = getattr(type(inner), "__getitems__", None) not in (None, Subset.__getitems__)
        self._reads_only_batches = self.reads_batches and type(inner).__getitem__ is Dataset.__getitem__
        transform = type(getattr(inner, "transform", None))
        if transform.__module__.startswith("torchvision.") and getattr(inner, "loader", None) == Image.open:
            raise ConfigError(
                f"The data set's {transform.__name__} cannot see the files that stoker.Image.open leaves unread. "
                "Give it to the Loader as a step."
            )

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        with self._naming_bad_files(index):
            return self.dataset.__getitems__([index])[0] if self._reads_only_batches else self.dataset[index]

    def items(self, indices: Sequence[int]) -> Any:
        with self._naming_bad_files(indices[0]):  # the fetcher then tries each sample alone
            return self.dataset.__getitems__(list(indices))

    @contextmanager
    def _naming_bad_files(self, index: int) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, SyntaxError) as error:
            if not _is_about_one_file(error):
                raise
            file = getattr(error, "filename", None) or self.file(index) or f"sample {index}"
            raise DataError(os.fsdecode(file), getattr(error, "strerror", None) or str(error)) from error

    def file(self, index: int) -> str | None:
        """From the list of paths that torchvision's data sets, and many others, keep."""
        dataset, index = self._unwrapped(index)
        if type(dataset) is ConcatDataset:
            part = bisect.bisect(dataset.cumulative_sizes, index)
            return DatasetSource(dataset.datasets[part]).file(index - [0, *dataset.cumulative_sizes][part])
        for name in _FILE_LISTS:
            if isinstance(files := getattr(dataset, name, None), list) and len(files) == len(dataset):
                path = files[index][0] if isinstance(files[index], tuple) else files[index]
                return os.fspath(path) if isinstance(path, str | os.PathLike) else None
        return None

    def classes(self) -> NDArray[np.integer[Any]] | None:
        """torchvision's `targets`."""
        dataset, indices = self._unwrapped(np.arange(len(self)))
        targets = np.asarray(getattr(dataset, "targets", ()))
        return targets[indices] if targets.shape == (len(dataset),) and targets.dtype.kind in "iu" else None

    def _unwrapped(self, index: Any) -> tuple[Any, Any]:
        dataset = self.dataset
        while type(dataset) is Subset:
            index = np.asarray(dataset.indices)[index]
            dataset = dataset.dataset
        return dataset, index


def _is_about_one_file(error: Exception) -> bool:
    """A lost connection or a full disk is no bad sample. Pillow's errors have no number."""
    if isinstance(error, OSError):
        is_pillows = type(error) in (OSError, PIL.UnidentifiedImageError) and error.errno is None
        return is_pillows or error.errno in _ABOUT_ONE_FILE
    decoder = "PIL." if isinstance(error, SyntaxError) else "torchvision.io.image"
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__", "").startswith(decoder) for frame, _ in frames)
