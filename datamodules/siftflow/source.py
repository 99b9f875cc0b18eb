"""One split: images, with their masks if they have any."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

import stoker

from ..paths import identity_of
from .labels import VOID, Numbering
from .pixels import Files, Tensors

_COUNTED_MASKS = 3000  # all of SIFT Flow, and a bounded start for larger data


class Pairs(NamedTuple):
    names: Sequence[str]
    """Distinct relative paths without a suffix, which also name the predictions."""
    images: Files | Tensors
    masks: Files | Tensors
    missing: stoker.DataError | None = None
    """Set if none of the masks exists."""


class Images(stoker.Source):
    draws = False

    def __init__(self, pairs: Pairs, cache: stoker.Cache) -> None:
        self._names = np.array(pairs.names)
        self._images = pairs.images
        self._cache = cache

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"image": self._images.image(index, self._cache)}

    def name(self, index: int) -> str:
        return str(self._names[index])

    def file(self, index: int) -> str:
        return self._images.file(index)

    def fingerprint(self) -> object:
        return self._names.tolist(), [identity_of(file)[1] for file in self._images.files()]


class Scenes(Images):
    def __init__(self, pairs: Pairs, numbering: Numbering, cache: stoker.Cache) -> None:
        super().__init__(pairs, cache)
        self._masks = pairs.masks
        self._numbering = numbering

    def __getitem__(self, index: int) -> dict[str, Any]:
        image, mask = self._images.image(index, self._cache), self._masks.mask(index, self._cache, self._numbering)
        if (size := image.size) != mask.size:
            height, width = mask.size
            reason = f"the mask is {width}x{height} pixels, but its image {self.name(index)} is {size[1]}x{size[0]}"
            if size == (width, height):
                reason += ". EXIF orientation is ignored, so save both the same way up"
            raise stoker.DataError(self._masks.file(index), reason)
        return {"image": image, "label": mask}

    def fingerprint(self) -> object:
        """Masks count by content, since relabelling need not change a file's size."""
        masks = self._masks.files()
        key = 1, [identity_of(file) for file in masks]
        digests = self._cache.arrays("mask-digests", key, lambda: {"all": np.array(list(map(_digest, masks)))})
        return super().fingerprint(), digests["all"].tobytes(), self._numbering.key

    def pixel_counts(self, indices: NDArray[np.intp]) -> NDArray[np.int64]:
        """How many pixels have each label [256], in evenly spaced masks of `indices`."""

        def count() -> dict[str, NDArray[np.int64]]:
            return {"counts": sum(self._counts_by_mask(indices.tolist()), np.zeros(256, np.int64))}

        key = 2, [identity_of(file) for file in self._masks.files()], indices.tobytes(), self._numbering.key
        return self._cache.arrays("pixel-counts", key, count)["counts"]

    def is_one_class_and_void(self) -> bool:
        """Whether evenly spaced masks hold nothing else. In sound data the first few settle it."""
        seen = np.zeros(256, bool)
        for counts in self._counts_by_mask(range(len(self))):
            seen |= counts > 0
            if seen[:VOID].sum() > 1:
                return False
        return bool(seen[VOID] and seen[:VOID].any())

    def _counts_by_mask(self, indices: Sequence[int]) -> Iterator[NDArray[np.int64]]:
        for index in indices[:: math.ceil(len(indices) / _COUNTED_MASKS) or 1]:
            with suppress(stoker.DataError):  # it is reported, or skipped, when its sample is read
                labels = self._masks.mask(index, self._cache, self._numbering).read()
                yield labels.flatten().bincount(minlength=256).numpy()


def _digest(file: str) -> bytes:
    try:
        with Path(file).open("rb") as content:
            return hashlib.file_digest(content, xxhash.xxh3_64).digest()
    except OSError:
        return b"unread"
