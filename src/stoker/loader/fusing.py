"""Fusing by itself: reading the data sets that Stoker knows with their transform fused, and making floats last.

The user's object is only looked at, for each sample anew.
"""

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import PIL.Image
import torch
import torchvision
from torchvision.datasets import folder

from stoker.base import activity, buffers
from stoker.base.errors import DataError
from stoker.engine.sampler import Job
from stoker.loader import torch_private
from stoker.loader.collate import Stacks
from stoker.loader.dataset import DatasetSource, Key, leaf_of
from stoker.loader.fetch import DatasetFetcher
from stoker.loader.huggingface import UndecodedRows, is_hugging_face
from stoker.media import Erasures, Image, to_floats
from stoker.pipeline.fuse.fused import finished, run
from stoker.pipeline.fuse.pending import Pending

_TIMM_DATASET = "timm.data.dataset.ImageDataset"
_TIMM_READER = "timm.data.readers.reader_image_folder.ReaderImageFolder"


class FusingSource(DatasetSource):
    """The picture of a known data set's item is `Pending`."""

    gives_pillow = False
    """Whether the user's `collate_fn` gets the items as they are, and so expects Pillow's images."""
    _rows: UndecodedRows | None = None

    def fuses(self, dataset: Any) -> bool:
        return getattr(type(dataset), "__getitem__", None) is folder.DatasetFolder.__getitem__

    def _read(self, index: Any) -> Any:
        dataset, position = leaf_of(None if isinstance(index, Key) else self.dataset, index)
        if self.fuses(dataset):
            (path, target), load = dataset.samples[position], dataset.loader
            if load is folder.default_loader and torchvision.get_image_backend() == "PIL":
                load = folder.pil_loader
        elif _is_timms_folder(dataset):
            (path, target), load = dataset.reader.samples[position], folder.pil_loader
        else:
            return super()._read(index)
        picture = (load is folder.pil_loader and _unread_jpeg(path)) or load(path)
        if dataset.transform is not None:
            picture = run(dataset.transform, picture)
        if isinstance(picture, Pending) and not picture.is_from_file:  # its maker may use that memory again
            picture.media = picture.media.holding(picture.media.read())
        return picture, target if dataset.target_transform is None else dataset.target_transform(target)

    def _read_batch(self, keys: list[Any]) -> Any:
        dataset, rows = self._unwrapped(keys)
        if self.gives_pillow or not is_hugging_face(dataset):
            return super()._read_batch(keys)
        if not (self._rows and self._rows.dataset is dataset and self._rows.format == dataset.format):
            self._rows = UndecodedRows(dataset)
        return self._rows(rows)


def _is_timms_folder(dataset: Any) -> bool:
    def class_of(value: Any) -> str:
        return f"{type(value).__module__}.{type(value).__name__}"

    is_known = class_of(dataset) == _TIMM_DATASET and class_of(dataset.reader) == _TIMM_READER
    return is_known and not dataset.load_bytes and dataset.input_img_mode == "RGB"


def _unread_jpeg(path: Any) -> Pending | None:
    """With the pixels that Pillow gives. Any file for which that is less than sure is left to Pillow."""
    with suppress(DataError):
        if str(path).lower().endswith((".jpg", ".jpeg")):
            image = Image.open(path, upright=False, accept=("damage",))
            if image.is_plain_jpeg:
                return Pending(image, "pillow", functools.partial(_info_of, path))
    return None


def _info_of(path: Any) -> dict[Any, Any]:
    with PIL.Image.open(path) as image:
        return image.info


@dataclass
class PendingFloats:
    """A batch of pictures that travels as bytes."""

    pixels: torch.Tensor
    terms: list[list[float]]
    erasures: Erasures

    def finished(self) -> torch.Tensor:
        floats = to_floats(self.pixels, -3, torch.tensor(self.terms, dtype=torch.float64))
        self.erasures.apply(floats)
        return floats


@dataclass(frozen=True)
class FusingFetcher(DatasetFetcher):
    source: FusingSource

    def __post_init__(self) -> None:
        self.source.gives_pillow = bool(self.collate_fn and not self.pipeline.steps)

    def finish(self, job: Job, batch: Any, device: torch.device) -> Any:
        if type(batch) is list and batch and isinstance(batch[0], PendingFloats):
            return [batch[0].finished(), *batch[1:]]
        return super().finish(job, batch, device)

    def _as_given(self, item: Any) -> Any:
        return (finished(item[0]), item[1]) if type(item) is tuple and item and isinstance(item[0], Pending) else item

    def _converted(self, item: Any, borrows: bool = True) -> Any:
        """Steps take a Pillow image for a picture, so they may as well have it unread."""
        if type(item) is tuple and item and isinstance(item[0], Pending) and item[0].form == "pillow":
            item = item[0].media, item[1]
        return super()._converted(item)

    def _default_collate(self, job: Job, items: Sequence[Any], stacks: Stacks) -> Any:
        pictures: list[Any] = [item[0] if type(item) is tuple and item else None for item in items]
        if not all(isinstance(own, Pending) and own.is_like(pictures[0]) for own in pictures):
            return super()._default_collate(job, items, stacks)
        pixels = buffers.empty((len(items), 3, *pictures[0].size), "uint8")
        for place, picture, index in zip(pixels, pictures, job.indices, strict=True):
            activity.begin("render", index)
            picture.media.write(place)
        activity.begin("collate")
        batch: Any = torch.from_numpy(pixels)
        if (terms := pictures[0].terms) is not None:
            batch = PendingFloats(batch, terms.tolist(), Erasures.of([picture.erased for picture in pictures]))
        return [batch, torch_private.default_collate_with(stacks.stack, [item[1] for item in items])]
