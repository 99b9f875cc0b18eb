"""Any map-style torch `Dataset` as a source."""

import bisect
import errno
import operator
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import PIL
import torch
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset

from stoker.base import randomness
from stoker.base.errors import ConfigError, DataError
from stoker.media import Image
from stoker.pipeline.convert import holds_media
from stoker.sources.source import Source

_IN_MEMORY = (list, tuple, range, np.ndarray, torch.Tensor, TensorDataset)
_ABOUT_ONE_FILE = (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ENOTDIR)
_FILE_LISTS = ("samples", "images", "image_paths", "paths", "files")


class Key(int):
    """What a sampler gave in place of an index, such as a name or a pair. Its number is a hash, to key the draws."""

    key: Any

    @classmethod
    def of(cls, key: Any) -> "Key":
        index = cls(randomness.seed_of(repr(key)) >> 2)
        index.key = key
        return index


def as_index(entry: Any) -> int:
    """A Python int for any whole number, and a `Key` for anything else."""
    try:
        return Key.of(entry) if getattr(entry, "ndim", 0) else operator.index(entry)
    except TypeError:
        return Key.of(entry)


def leaf_of(dataset: Any, index: int) -> tuple[Any, int]:
    """The data set within any `Subset` and `ConcatDataset` that holds a sample, and the sample's index there."""
    while type(dataset) in (Subset, ConcatDataset):
        if type(dataset) is Subset:
            dataset, index = dataset.dataset, dataset.indices[index]
        else:
            index = range(len(dataset))[index]
            part = bisect.bisect(dataset.cumulative_sizes, index)
            dataset, index = dataset.datasets[part], index - (part and dataset.cumulative_sizes[part - 1])
    return dataset, index


def check_map_style(dataset: Any, is_numbered: bool) -> None:
    if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")):
        raise ConfigError(
            f"Loader needs a data set with __getitem__ and __len__, or an IterableDataset; got {type(dataset)}."
        )
    if isinstance(dataset, str | bytes) or (is_numbered and isinstance(dataset, Mapping) and 0 not in dataset):
        raise ConfigError(f"Loader needs samples numbered from 0; got {dataset!r:.80}. Give it one split's Dataset.")


class DatasetSource(Source):
    """Its items may have any form."""

    def __init__(self, dataset: Any, draws: bool = True) -> None:
        self.dataset = dataset
        self.seeders: list[Callable[[int], object]] = []
        """In a worker, what seeds the data set's own generators."""
        inner = self._unwrapped(())[0]
        self.draws = draws and type(inner) not in _IN_MEMORY
        self.reads_batches = getattr(type(inner), "__getitems__", None) not in (None, Subset.__getitems__)
        self._reads_only_batches = self.reads_batches and type(inner).__getitem__ is Dataset.__getitem__
        transform = type(getattr(inner, "transform", None))
        is_unread = getattr(inner, "loader", None) == Image.open and not self.fuses(inner)
        if is_unread and transform.__module__.startswith("torchvision."):
            raise ConfigError(
                f"The data set's {transform.__name__} cannot see the files that stoker.Image.open leaves unread. "
                "Wrap it in stoker.fuse, or give it to the Loader as a step."
            )

    def fuses(self, dataset: Any) -> bool:
        return False

    def __len__(self) -> int:
        return len(self.dataset)

    @property
    def is_in_memory(self) -> bool:
        """Whether its items are ready as they are, so that sending them from a worker would cost more than it saves."""
        return not self.draws and not (len(self) and holds_media(self.dataset[0]))

    def __getitem__(self, index: int) -> Any:
        try:
            return self._read(index)
        except (OSError, RuntimeError, SyntaxError) as error:
            raise self._naming_the_file(error, index) from error.__cause__

    def _read(self, index: int) -> Any:
        key = index.key if type(index) is Key else index
        return self.dataset.__getitems__([key])[0] if self._reads_only_batches else self.dataset[key]

    def items(self, indices: Sequence[int]) -> Any:
        try:
            return self._read_batch([getattr(index, "key", index) for index in indices])
        except (OSError, RuntimeError, SyntaxError) as error:  # the fetcher then tries each sample alone
            raise self._naming_the_file(error, indices[0]) from error.__cause__

    def _read_batch(self, keys: list[Any]) -> Any:
        return self.dataset.__getitems__(keys)

    def columns(self, indices: Sequence[int]) -> list[torch.Tensor] | None:
        """The batch of a `TensorDataset`, with one indexing of each tensor."""
        if type(self._unwrapped(())[0]) is not TensorDataset or Key in map(type, indices):
            return None
        dataset, rows = self._unwrapped(indices)
        if any(tensor.layout != torch.strided for tensor in dataset.tensors):
            return None
        chosen = torch.from_numpy(np.array(rows, np.int64) % len(dataset))
        if max(rows) >= len(dataset) or min(rows) < -len(dataset):
            return None
        return [tensor.index_select(0, chosen.to(tensor.device)) for tensor in dataset.tensors]

    def _naming_the_file(self, error: Exception, index: int) -> Exception:
        if not _is_about_one_file(error):
            return error
        file = getattr(error, "filename", None) or self.file(index) or f"sample {index}"
        return DataError(os.fsdecode(file), getattr(error, "strerror", None) or str(error))

    def name(self, index: int) -> str:
        return str(getattr(index, "key", index))

    def file(self, index: int) -> str | None:
        """From the list of paths that torchvision's data sets, and many others, keep."""
        if isinstance(index, Key):
            return None
        dataset, index = leaf_of(self.dataset, index)
        for name in _FILE_LISTS:
            if isinstance(files := getattr(dataset, name, None), list) and len(files) == len(dataset):
                path = files[index][0] if isinstance(files[index], tuple) else files[index]
                return os.fspath(path) if isinstance(path, str | os.PathLike) else None
        return None

    def classes(self) -> NDArray[np.integer[Any]] | None:
        """torchvision's `targets`."""
        dataset, indices = self._unwrapped(range(len(self)))
        targets = np.asarray(getattr(dataset, "targets", ()))
        return targets[list(indices)] if targets.shape == (len(dataset),) and targets.dtype.kind in "iu" else None

    def _unwrapped(self, indices: Sequence[int]) -> tuple[Any, Sequence[int]]:
        dataset = self.dataset
        while type(dataset) is Subset:
            indices = [as_index(dataset.indices[index]) for index in indices]
            dataset = dataset.dataset
        return dataset, indices


def _is_about_one_file(error: Exception) -> bool:
    """A lost connection or a full disk is no bad sample. Pillow's errors have no number."""
    if isinstance(error, OSError):
        is_pillows = type(error) in (OSError, PIL.UnidentifiedImageError) and error.errno is None
        return is_pillows or error.errno in _ABOUT_ONE_FILE
    decoder = "PIL." if isinstance(error, SyntaxError) else "torchvision.io.image"
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__", "").startswith(decoder) for frame, _ in frames)
