"""Where a split's images or masks are kept: in a file each, or as tensors in one Torch7 file."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker

from ..matlab import read_mat
from ..pictures import Pictures
from .labels import Numbering
from .t7 import Tensor

_PLACE = np.dtype([("dtype", "U3"), ("offset", np.int64), ("shape", np.int64, 3), ("strides", np.int64, 3)])


class Files:
    def __init__(self, paths: Sequence[str | Path]) -> None:
        self._paths = np.array([str(path) for path in paths])
        self.are_images = not (paths and str(paths[0]).casefold().endswith(".mat"))

    def __len__(self) -> int:
        return len(self._paths)

    def file(self, index: int) -> str:
        return str(self._paths[index])

    def files(self) -> list[str]:
        return list(self._paths.tolist())

    def image(self, index: int, cache: stoker.Cache, pictures: Pictures, upright: bool) -> stoker.Image:
        return pictures.open(self.file(index), cache, upright)

    def mask(self, index: int, cache: stoker.Cache, numbering: Numbering) -> stoker.Mask:
        return stoker.Mask.open(self.file(index), cache, lambda path: numbering(_stored(path), path), numbering.key)


def _stored(path: Path) -> NDArray[Any]:
    if path.suffix.casefold() != ".mat":
        return stoker.Mask.open(path).read().numpy()
    values = read_mat(path, ["S"]).get("S")
    if values is None:
        raise stoker.DataError(path, "has no variable S, the matrix of labels")
    if not (isinstance(values, np.ndarray) and values.ndim == 2 and values.size and values.dtype.kind in "uif"):
        raise stoker.DataError(path, "has an S that is not a matrix of numbers")
    return values


class Tensors:
    """Planes [C,H,W] that are viewed where they lie in the file."""

    are_images = False

    def __init__(self, file: Path, tensors: Tensor | Sequence[Tensor]) -> None:
        """`tensors` is one [N,C,H,W] or [N,H,W], or several [C,H,W] or [H,W]."""
        self._identity = stoker.file_identity(file)
        if isinstance(tensors, Tensor):
            first = tensors._replace(shape=tensors.shape[1:], strides=tensors.strides[1:])
            self._places = np.repeat(np.array([_with_channels(first)], _PLACE), tensors.shape[0])
            self._places["offset"] += np.arange(tensors.shape[0]) * tensors.strides[0]
        else:
            self._places = np.array([_with_channels(tensor) for tensor in tensors], _PLACE)

    def __len__(self) -> int:
        return len(self._places)

    def file(self, index: int) -> str:
        return self._identity[0]

    def files(self) -> list[str]:
        return [self._identity[0]]

    def image(self, index: int, cache: stoker.Cache, pictures: Pictures, upright: bool) -> stoker.Image:
        planes = self._view(index, "an image", (1, 3, 4))[:3]
        if planes.dtype != np.uint8:
            low, high = planes.min(), planes.max()
            # Torch7 loads pictures as 0 to 1 unless told otherwise. Taken as bytes, they would be black.
            if not (low >= 0 and (1 < high <= 255 or high == 0)):
                raise stoker.DataError(self.file(index), f"has pixels from {low:g} to {high:g}; expected 0 to 255")
            planes = np.rint(planes).astype(np.uint8)
        return stoker.Image(planes if len(planes) == 3 else np.broadcast_to(planes, (3, *planes.shape[1:])))

    def mask(self, index: int, cache: stoker.Cache, numbering: Numbering) -> stoker.Mask:
        return stoker.Mask(numbering(self._view(index, "a mask", (1,))[0], self.file(index)))

    def _view(self, index: int, what: str, channels: tuple[int, ...]) -> NDArray[Any]:
        file = self.file(index)
        # Reading the mapping of a file that has since shrunk would kill the process.
        if stoker.file_identity(file)[:3] != self._identity[:3]:
            raise stoker.DataError(file, "has changed since it was opened. Start the run again")
        dtype, offset, shape, strides = self._places[index].item()
        count, height, width = shape.tolist()
        if count not in channels:
            expected = f"{channels[len(channels) // 2]} x height x width"
            raise stoker.DataError(file, f"has {what} of shape {count}x{height}x{width}; expected {expected}")
        if height * width > stoker.MAX_PIXELS:
            raise stoker.DataError(file, f"declares {width}x{height} pixels; the limit is {stoker.MAX_PIXELS:,}")
        return np.ndarray(shape, dtype, _mapped(self._identity), offset, strides)


@functools.lru_cache(maxsize=8)
def _mapped(identity: tuple[str, int, int, int]) -> memoryview:
    return stoker.map_file(identity[0])


def _with_channels(tensor: Tensor) -> Tensor:
    return tensor if len(tensor.shape) == 3 else tensor._replace(shape=(1, *tensor.shape), strides=(0, *tensor.strides))
