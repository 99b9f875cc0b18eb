"""One split: images, with their masks if they have any."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

import stoker

from ..readers.files import identity_of
from ..readers.matlab import read_mat
from ..readers.pictures import MediaOpener, upright_size
from .labels import VOID, Numbering

_COUNTED_MASKS = 3000  # all of SIFT Flow, and a bounded start for larger data


class PixelFiles:
    """Where a split's images, or its masks, are kept.

    Args:
        paths: A file for each sample, or else one Torch7 file.
        tensor: For a Torch7 file: gives a sample's pixels from its index.
    """

    def __init__(self, paths: Sequence[str | Path], tensor: Callable[[int], NDArray[Any]] | None = None) -> None:
        self.paths, self.tensor = np.array(list(map(str, paths))), tensor
        self.are_images = not tensor and not (paths and str(paths[0]).casefold().endswith(".mat"))

    def __getitem__(self, index: int) -> str:
        return str(self.paths[0 if self.tensor else index])

    @cached_property
    def cache_key(self) -> str:
        """Changes when any of the files does."""
        return xxhash.xxh3_128_hexdigest(ascii(list(map(identity_of, self.paths.tolist()))).encode())


class Pairs(NamedTuple):
    """A split's images and masks. The `names` are paths without a suffix, and also name the predictions."""

    names: NDArray[np.str_]
    images: PixelFiles
    masks: PixelFiles
    missing_labels: stoker.DataError | None = None
    groups: NDArray[np.str_] | None = None


class Scenes(stoker.Source):
    """A split of images, each with its mask unless the split has none.

    Args:
        pairs: The files.
        numbering: Turns a mask's values into classes.
        opener: The data set's way to open a file.
        faults: What is wrong with a mask's file that only the other masks show.
    """

    draws = False

    def __init__(self, pairs: Pairs, numbering: Numbering, opener: MediaOpener, faults: Mapping[str, str]) -> None:
        self._names, self._images, self._masks, self._missing, self._groups = pairs
        self._numbering, self._opener, self._faults = numbering, opener, faults
        options = [{"upright": upright, "white": numbering.white, "accept": opener.accept} for upright in (False, True)]
        self._decoders = [(partial(_read_mask, numbering, own), f"{numbering.key} {own}") for own in options]

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> dict[str, Any]:
        if self._missing:
            return {"image": self._image(index, None)}
        if (file := self._masks[index]) in self._faults:
            raise stoker.DataError(file, self._faults[file])
        image, mask = self._image(index, False), self._mask(index, False)
        tag, mask_tag = image.orientation, mask.orientation if self._masks.are_images else 1
        if max(tag, mask_tag) > 1:
            # With one tag on both, they agree either way.
            fits_upright = tag != mask_tag and upright_size(image.size, tag) == upright_size(mask.size, mask_tag)
            tagged = (self.file(index), tag) if tag > 1 else (file, mask_tag)
            if self._opener.is_upright(*tagged, image.size == mask.size, fits_upright):
                image, mask = self._image(index, True), self._mask(index, True)
        if (size := image.size) != mask.size:
            height, width = mask.size
            reason = f"the mask is {width}x{height} pixels, but its image {self.name(index)} is {size[1]}x{size[0]}"
            advice = f". Their EXIF orientations are {mask_tag} and {tag}. Check dataset.orientation, or turn one"
            raise stoker.DataError(file, reason + advice * (size == (width, height)))
        return {"image": image, "label": mask}

    def _image(self, index: int, upright: bool | None) -> stoker.Image:
        tensor = self._images.tensor
        return stoker.Image(tensor(index)) if tensor else self._opener.image(self.file(index), upright)

    def _mask(self, index: int, upright: bool) -> stoker.Mask:
        if tensor := self._masks.tensor:
            return stoker.Mask(self._numbering(tensor(index), self._masks[index]))
        return stoker.Mask.open(self._masks[index], self._opener.cache, *self._decoders[upright])

    def name(self, index: int) -> str:
        return str(self._names[index])

    def file(self, index: int) -> str:
        return self._images[index]

    def files_to_fetch(self, index: int) -> list[str]:
        return [self.file(index)] if self._missing else [self.file(index), self._masks[index]]

    def groups(self) -> NDArray[np.str_] | None:
        return self._groups

    def preview(self, sample: stoker.Sample, info: stoker.Info, panel: object) -> None:
        sample.pop("frame", None)

    def fingerprint(self) -> object:
        """Masks count by content, since relabelling need not change a file's size."""
        images = self._names.tolist(), [identity_of(file)[1] for file in self._images.paths.tolist()]
        if self._missing:
            return images
        each = map(_digest, stoker.read_ahead(self._masks.paths.tolist()))
        cache, key = self._opener.cache, self._masks.cache_key
        digests = cache.arrays("mask-digests", key, lambda: {"all": np.array(list(each))})
        return images, digests["all"].tobytes(), self._numbering.key

    def pixel_counts(self, indices: NDArray[np.intp]) -> NDArray[np.int64]:
        """How many pixels have each label [256], in evenly spaced masks of `indices`."""

        def count() -> dict[str, NDArray[np.int64]]:
            return {"counts": sum(self._counts_by_mask(indices.tolist()), np.zeros(256, np.int64))}

        key = self._masks.cache_key, indices.tobytes(), self._numbering.key, self._opener.accept
        return self._opener.cache.arrays("pixel-counts", key, count)["counts"]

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
        for _, index in zip(stoker.read_ahead(map(self._masks.__getitem__, counted)), counted, strict=True):
            with suppress(stoker.DataError):  # it is reported, or skipped, when its sample is read
                yield self._mask(index, False).read().flatten().bincount(minlength=256).numpy()


def palette_faults(splits: Sequence[PixelFiles], opener: MediaOpener) -> dict[str, str]:
    """The masks that colour a value otherwise than an earlier one does, each with the reason.

    All are compared at the start, so that the verdict does not depend on which worker reads which.
    """

    def compare() -> dict[str, NDArray[np.str_]]:
        palettes, faults = stoker.Palettes(), {}
        for file in stoker.read_ahead(file for masks in splits for file in masks.paths.tolist()):
            try:
                read = partial(_stored_values, file, accept=opener.accept)
                palettes.compare(file, stoker.Mask.open(file).palette, read)
            except stoker.DataError as error:
                faults[file] = error.reason
        return {"faults": np.array(list(faults.items()), str)}

    key = [masks.cache_key for masks in splits], opener.accept
    return dict(opener.cache.arrays("palettes", key, compare)["faults"].tolist())


def _stored_values(file: str | Path, **options: Any) -> NDArray[Any]:
    if not str(file).casefold().endswith(".mat"):
        return stoker.Mask.open(file, **options).read().numpy()
    values = read_mat(stoker.as_path(file), ["S"]).get("S")
    if not (isinstance(values, np.ndarray) and values.ndim == 2 and values.size and values.dtype.kind in "uif"):
        raise stoker.DataError(file, "has no variable S that is a matrix of numbers, the labels")
    return values


def _read_mask(numbering: Numbering, options: Mapping[str, Any], path: Path) -> NDArray[np.uint8]:
    if numbering.by_color:
        return numbering(stoker.Image.open(path, None, options["upright"], square_pixels=False).read().numpy(), path)
    try:
        return numbering(_stored_values(path, **options), path)
    except stoker.DataError as error:
        remedy = ", or give each class's colour, as in 'dataset.colors={road:[128,64,128],sky:[70,130,180]}'"
        raise stoker.DataError(error.file, error.reason + remedy * ("colour image" in error.reason)) from None


def _digest(file: str) -> bytes:
    try:
        with stoker.as_path(file).open("rb") as content:
            return hashlib.file_digest(content, xxhash.xxh3_64).digest()
    except OSError:
        return b"unread"
