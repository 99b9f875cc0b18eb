"""Reading every sample of a split for `task=check`, on the loader's own workers."""

import hashlib
import pickle
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import xxhash

from stoker.base import activity, doubts
from stoker.base.errors import DataError
from stoker.loading.fetch import Fetched, Fetcher
from stoker.loading.sampler import Job
from stoker.media.image import Image, Mask
from stoker.media.lazy import Lazy
from stoker.media.video import Video
from stoker.steps.column import Column
from stoker.steps.sample import Sample
from stoker.storage.paths import known_path

_LONGEST_VIDEO_COMPARED = 64


@dataclass
class Findings:
    """What one sample turned out to be."""

    index: int
    fault: tuple[str, str] | None = None
    in_doubt: list[doubts.Doubt] = field(default_factory=list)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    labels: Counter[int] = field(default_factory=Counter)
    content: bytes = b""
    seeks: bool | None = None
    """Whether seeking in its video gave the frames of a plain decode, if that was tried."""


@dataclass(frozen=True)
class Inspector(Fetcher):
    """Fetches `Findings` in place of samples."""

    has_own_files: bool = False
    seek_every: int = 1

    def __call__(self, job: Job, finish: bool = False) -> Fetched:
        return Fetched(job, Sample({"findings": [self._inspect(index) for index in job.indices]}))

    def _inspect(self, index: int) -> Findings:
        with doubts.watched() as in_doubt:
            found = self._read_whole(index)
        found.in_doubt = list(dict.fromkeys(in_doubt))
        return found

    def _read_whole(self, index: int) -> Findings:
        found = Findings(index)
        try:
            self.batch(Job(0, (index,)))
            sample = self.read(index)
            activity.begin("check", index)
            for key in sample:
                if isinstance(value := sample.raw(key), Lazy | np.ndarray) and value.shape:
                    found.shapes[key] = tuple(value.shape)
                if isinstance(value, Image | Video):
                    value.verify()
                if isinstance(value, Video):
                    found.seeks = value.seeks_exactly() if index % self.seek_every == 0 else None
            found.labels = _labels(sample)
            is_whole_file = self.has_own_files and "frames" not in sample
            found.content = self._file_digest(index) if is_whole_file else contents(sample)
        except DataError as error:
            found.fault = error.file, error.reason
        return found

    def _file_digest(self, index: int) -> bytes:
        path = known_path(self.source.file(index) or "")
        if not path.is_file():
            return contents(self.read(index))
        with path.open("rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).digest()


def _labels(sample: Sample) -> Counter[int]:
    """The sample's class, or the pixels of each class in its mask."""
    label = sample.raw("label") if "label" in sample else None
    if isinstance(label, Mask):
        classes, counts = np.unique(sample["label"].numpy(), return_counts=True)
        return Counter({int(c): int(n) for c, n in zip(classes, counts, strict=True) if c != label.void})
    return Counter([int(label)] if isinstance(label, int | np.integer) else [])


def contents(sample: Sample) -> bytes:
    """A digest of everything in a sample or batch. Of a long video, only the start is read."""
    values = {key: sample.raw(key) for key in sample}
    for key, value in values.items():
        if isinstance(value, Sample):
            values[key] = contents(value)
        if isinstance(value, Column):  # its rows need not stack yet
            values[key] = [Sample({key: row}) for row in value.rows]
        if isinstance(value, Video) and len(value.shape) == 4 and value.length > _LONGEST_VIDEO_COMPARED:
            values[key] = value.select(np.arange(_LONGEST_VIDEO_COMPARED))
    digest = xxhash.xxh3_128()
    _feed(digest, Sample(values).to_dict())
    return digest.digest()


def _feed(digest: Any, value: Any) -> None:
    if isinstance(value, dict | list):
        for part in sorted(value.items()) if isinstance(value, dict) else enumerate(value):
            digest.update(str(part[0]).encode())
            _feed(digest, part[1])
    elif isinstance(value, torch.Tensor):
        digest.update(f"{value.dtype}{value.shape}".encode())
        digest.update(value.contiguous().flatten().view(torch.uint8).numpy())
    else:
        digest.update(pickle.dumps(value))
