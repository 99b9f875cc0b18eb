"""One split: images, with their masks if they have any."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

import stoker

from ..paths import identity_of
from ..pictures import Pictures, upright_size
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

    def __init__(self, pairs: Pairs, cache: stoker.Cache, pictures: Pictures) -> None:
        self._pictures = pictures
        self._names = np.array(pairs.names)
        self._images = pairs.images
        self._cache = cache

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"image": self._image(index, upright=self._pictures.orientation != "stored")}

    def _image(self, index: int, upright: bool) -> stoker.Image:
        return self._images.image(index, self._cache, self._pictures, upright)

    def name(self, index: int) -> str:
        return str(self._names[index])

    def file(self, index: int) -> str:
        return self._images.file(index)

    def fingerprint(self) -> object:
        return self._names.tolist(), [identity_of(file)[1] for file in self._images.files()]


class Scenes(Images):
    def __init__(
        self, pairs: Pairs, numbering: Numbering, cache: stoker.Cache, pictures: Pictures, palettes: stoker.Palettes
    ) -> None:
        super().__init__(pairs, cache, pictures)
        self._masks = pairs.masks
        self._numbering = numbering
        self._palettes = palettes
        if len(self) and self._masks.are_images:  # before workers part, so that all of them compare with one mask
            with suppress(stoker.DataError):
                self._compare_palette(0, stoker.Mask.open(self._masks.file(0)))

    def __getitem__(self, index: int) -> dict[str, Any]:
        image, mask = self._image(index, upright=False), self._masks.mask(index, self._cache, self._numbering)
        mask_tag = 1
        if self._masks.are_images:
            mask_tag = mask.orientation
            self._compare_palette(index, mask)
        if max(image.orientation, mask_tag) > 1 and self._is_upright(index, image, mask, mask_tag):
            image, mask = self._image(index, upright=True), _upright(mask, mask_tag)
        if (size := image.size) != mask.size:
            height, width = mask.size
            reason = f"the mask is {width}x{height} pixels, but its image {self.name(index)} is {size[1]}x{size[0]}"
            if size == (width, height):
                reason += (
                    f". Their EXIF orientations are {mask_tag} and {image.orientation}, and dataset.orientation is "
                )
                reason += f"{self._pictures.orientation}. Save both the same way up"
            raise stoker.DataError(self._masks.file(index), reason)
        return {"image": image, "label": mask}

    def files_to_fetch(self, index: int) -> list[str]:
        return [self.file(index), self._masks.file(index)]

    def _compare_palette(self, index: int, mask: stoker.Mask) -> None:
        if palette := mask.palette:
            file = self._masks.file(index)
            self._palettes.compare(file, palette, lambda: stoker.Mask.open(file).read().numpy())

    def _is_upright(self, index: int, image: stoker.Image, mask: stoker.Mask, mask_tag: int) -> bool:
        """Whether both are turned as a viewer turns them. With one tag on both, they agree either way."""
        tag = image.orientation
        fits_upright = tag != mask_tag and upright_size(image.size, tag) == upright_size(mask.size, mask_tag)
        file, tag, marks = (
            (self.file(index), tag, "mask was") if tag > 1 else (self._masks.file(index), mask_tag, "labels were")
        )
        return self._pictures.is_upright(file, tag, image.size == mask.size, fits_upright, marks)

    def fingerprint(self) -> object:
        """Masks count by content, since relabelling need not change a file's size."""
        masks = self._masks.files()
        key = 1, [identity_of(file) for file in masks]
        each = map(_digest, stoker.read_ahead(masks))
        digests = self._cache.arrays("mask-digests", key, lambda: {"all": np.array(list(each))})
        return super().fingerprint(), digests["all"].tobytes(), self._numbering.key

    def pixel_counts(self, indices: NDArray[np.intp]) -> NDArray[np.int64]:
        """How many pixels have each label [256], in evenly spaced masks of `indices`."""

        def count() -> dict[str, NDArray[np.int64]]:
            return {"counts": sum(self._counts_by_mask(indices.tolist()), np.zeros(256, np.int64))}

        key = 3, [identity_of(file) for file in self._masks.files()], indices.tobytes(), self._numbering.key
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
        counted = indices[:: math.ceil(len(indices) / _COUNTED_MASKS) or 1]
        for _, index in zip(stoker.read_ahead(map(self._masks.file, counted)), counted, strict=True):
            with suppress(stoker.DataError):  # it is reported, or skipped, when its sample is read
                labels = self._masks.mask(index, self._cache, self._numbering).read()
                yield labels.flatten().bincount(minlength=256).numpy()


def _upright(mask: stoker.Mask, tag: int) -> stoker.Mask:
    if tag == 1:
        return mask
    labels = mask.read().numpy()
    labels = labels.T if tag > 4 else labels
    return stoker.Mask(labels[:: -1 if tag in (3, 4, 7, 8) else 1, :: -1 if tag in (2, 3, 6, 7) else 1].copy())


def _digest(file: str) -> bytes:
    try:
        with stoker.as_path(file).open("rb") as content:
            return hashlib.file_digest(content, xxhash.xxh3_64).digest()
    except OSError:
        return b"unread"
