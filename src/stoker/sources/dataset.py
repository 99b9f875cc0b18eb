"""Any map-style torch `Dataset` as a source."""

import errno
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import PIL
import torch
from numpy.typing import NDArray
from torch.utils.data import IterableDataset, Subset, TensorDataset

from stoker.base.errors import ConfigError, DataError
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

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        try:
            return self.dataset[index]
        except OSError as error:
            # Pillow's errors have no number. A lost connection or a full disk is no bad sample.
            is_pillows = type(error) in (OSError, PIL.UnidentifiedImageError) and error.errno is None
            if not is_pillows and error.errno not in _ABOUT_ONE_FILE:
                raise
            file = error.filename or self.file(index) or f"sample {index}"
            raise DataError(os.fsdecode(file), error.strerror or str(error)) from error

    def file(self, index: int) -> str | None:
        """From the list of paths that torchvision's data sets, and many others, keep."""
        dataset, index = self._unwrapped(index)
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
