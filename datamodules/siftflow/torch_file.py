"""The original loader's file: `{train={data, labels}, test={data, labels}}`."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker

from ..readers.files import SPLITS, FileIndex
from ..readers.torch7 import read_t7
from .labels import SEMANTIC, Legend
from .source import Pairs, PixelFiles


class TorchFile:
    """A `.t7` file of images and masks.

    Args:
        file: In it, `data` and `labels` are each one tensor, a list of tensors, or a list of paths from its folder.
    """

    legend = Legend(dict(enumerate(SEMANTIC, 1)), void=None)

    def __init__(self, file: Path) -> None:
        self._file, self._identity = file, stoker.file_identity(file)
        content = _content(self._identity)
        self.splits = [split for split in SPLITS if isinstance(content, dict) and isinstance(content.get(split), dict)]
        if not self.splits:
            raise stoker.DataError(file, "has no train or test entry; expected {train={data, labels}, test={...}}")

    def pairs(self, split: str) -> Pairs:
        """The split's images and masks."""
        (count, images), (mask_count, masks) = (self._column(split, field) for field in ("data", "labels"))
        if count != mask_count:
            raise stoker.DataError(self._file, f"{split} has {count} images and {mask_count} masks")
        return Pairs(np.array([f"{split}_{index}" for index in range(count)]), images, masks)

    def _column(self, split: str, field: str) -> tuple[int, PixelFiles]:
        value = _content(self._identity)[split].get(field)
        items = [value.get(number + 1) for number in range(len(value))] if isinstance(value, dict) else [None]
        if all(isinstance(item, str) and "\0" not in item for item in items):
            files = FileIndex(self._file.parent)  # one that is missing is reported when its sample is read
            return len(items), PixelFiles([files.first(path) or files.root / path for path in map(str, items)])
        if getattr(value, "ndim", 0) in (3, 4) or all(getattr(item, "ndim", 0) in (2, 3) for item in items):
            return len(value), PixelFiles([self._file], functools.partial(_planes, self._identity, split, field))
        expected = "a tensor N x channels x height x width, or a list from 1 to N of tensors or of paths"
        raise stoker.DataError(self._file, f"{split}.{field} must be {expected}")


@functools.lru_cache(maxsize=8)
def _content(identity: tuple[str, int, int, int]) -> Any:
    """Each process maps the file for itself, so that a pickled source carries no pixels."""
    return read_t7(stoker.as_path(identity[0]))


def _planes(identity: tuple[str, int, int, int], split: str, field: str, index: int) -> NDArray[Any]:
    """A mask [H,W] as it is stored, or an image [3,H,W] as bytes."""
    file, is_mask = identity[0], field == "labels"
    # Reading the mapping of a file that has since shrunk would kill the process.
    if stoker.file_identity(file)[:3] != identity[:3]:
        raise stoker.DataError(file, "has changed since it was opened. Start the run again")
    value = _content(identity)[split][field]
    planes: NDArray[Any] = np.array(value[index + isinstance(value, dict)], copy=None, ndmin=3)
    if len(planes) not in ((1,) if is_mask else (1, 3, 4)) or planes[0].size > stoker.MAX_PIXELS:
        expected = f"{1 if is_mask else 3} x height x width, of at most {stoker.MAX_PIXELS:,} pixels"
        raise stoker.DataError(file, f"has {field} of shape {'x'.join(map(str, planes.shape))}; expected {expected}")
    if is_mask:
        return np.asarray(planes[0])
    if (planes := planes[:3]).dtype != np.uint8:
        low, high = planes.min(), planes.max()
        # Torch7 loads pictures as 0 to 1 unless told otherwise. Taken as bytes, they would be black.
        if not (low >= 0 and (1 < high <= 255 or high == 0)):
            raise stoker.DataError(file, f"has pixels from {low:g} to {high:g}; expected 0 to 255")
        planes = np.rint(planes).astype(np.uint8)
    return np.broadcast_to(planes, (3, *planes.shape[1:]))
