"""JPEGs from `cv2.imdecode`, and from libjpeg-turbo 3, which decodes only the crop.

Both decode at a half, a quarter or an eighth of the size where the crop stays large enough.
"""

import ctypes
import functools
import io
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import PIL.Image
import torch
from torch.utils.data import Dataset

from benchmarks.specialists.crops import Crop, random_resized
from benchmarks.workload import Peer

log = logging.getLogger(__name__)

SIDE = 224

_WORTH_A_HEADER = 500_000  # bytes: a smaller file is seldom large enough to decode at a reduced size
_REDUCED = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
# From turbojpeg.h
_DECOMPRESS, _SUBSAMPLING, _WIDTH, _HEIGHT, _RGB = 1, 4, 5, 6, 0
_BLOCK_WIDTHS = (8, 16, 16, 8, 8, 32, 8)


@dataclass
class _Photographs(Dataset[tuple[torch.Tensor, int]]):
    paths: Sequence[str]
    side: int = SIDE
    interpolation: int = cv2.INTER_LINEAR
    augment: Callable[[Any], Any] = np.asarray

    def __len__(self) -> int:
        return len(self.paths)

    def content(self, index: int) -> bytes:
        with open(self.paths[index], "rb", buffering=0) as file:  # noqa: PTH123 (hot path)
            return file.readall()


def _reduction(crop: Crop) -> int:
    return next(factor for factor in (8, 4, 2, 1) if factor == 1 or min(crop.height, crop.width) >= factor * SIDE)


class OpenCvPhotographs(_Photographs):
    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        content, crop, factor = self.content(index), None, 1
        if len(content) > _WORTH_A_HEADER:
            crop = random_resized(*PIL.Image.open(io.BytesIO(content)).size[::-1])
            factor = _reduction(crop)
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | _REDUCED[factor]
        pixels, out = (
            cv2.imdecode(np.frombuffer(content, np.uint8), flags),
            np.empty((self.side, self.side, 3), np.uint8),
        )
        assert pixels is not None, self.paths[index]
        (crop.shrunk(factor) if crop else random_resized(*pixels.shape[:2])).write(pixels, out, self.interpolation)
        return torch.from_numpy(self.augment(out)), index % 2


class _Region(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int) for name in ("x", "y", "w", "h"))


class _Fraction(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int) for name in ("num", "denom"))


@functools.cache
def _turbo() -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    library = ctypes.CDLL(os.environ.get("TURBOJPEG", "libturbojpeg.so.0"))
    library.tj3Init.restype = ctypes.c_void_p
    return library, ctypes.c_void_p(library.tj3Init(_DECOMPRESS))


class TurboPhotographs(_Photographs):
    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        (turbo, handle), content = _turbo(), self.content(index)
        length = ctypes.c_size_t(len(content))
        failed = turbo.tj3DecompressHeader(handle, content, length)
        crop = random_resized(turbo.tj3Get(handle, _HEIGHT), turbo.tj3Get(handle, _WIDTH))
        factor = _reduction(crop)
        crop = crop.shrunk(factor)
        margin = crop.left % (_BLOCK_WIDTHS[turbo.tj3Get(handle, _SUBSAMPLING)] // factor)  # it starts at a block
        pixels, out = (
            np.empty((crop.height, margin + crop.width, 3), np.uint8),
            np.empty((self.side, self.side, 3), np.uint8),
        )
        failed |= turbo.tj3SetScalingFactor(handle, _Fraction(1, factor))
        failed |= turbo.tj3SetCroppingRegion(handle, _Region(crop.left - margin, crop.top, *pixels.shape[1::-1]))
        failed |= turbo.tj3Decompress8(handle, content, length, ctypes.c_void_p(pixels.ctypes.data), 0, _RGB)
        assert not failed, self.paths[index]
        crop._replace(top=0, left=margin).write(pixels, out, self.interpolation)
        return torch.from_numpy(self.augment(out)), index % 2


def peers(paths: Sequence[str], *recipe: Any) -> dict[str, Peer]:
    found = {"cv2.imdecode": Peer(functools.partial(OpenCvPhotographs, paths, *recipe))}
    try:
        _turbo()
    except (OSError, AttributeError):
        log.warning("libjpeg-turbo is left out. Set TURBOJPEG to the path of version 3's libturbojpeg.so.")
        return found
    return {**found, "libjpeg-turbo": Peer(functools.partial(TurboPhotographs, paths, *recipe))}
