"""Decoding chosen frames. If the quick way ever fails, the rest comes from a plain decode.

A strange file thus costs time and never exactness, and a damaged one is refused.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress

import av
import numpy as np

from stoker.base.errors import DataError
from stoker.media.accept import refuse
from stoker.media.video.container import plain_decode
from stoker.media.video.index import VideoIndex, load
from stoker.media.video.pictures import PictureTable
from stoker.storage import file_identity


def decode(path: str, index: VideoIndex, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
    """The frames with these ascending, distinct numbers."""
    done = 0
    with suppress(DataError):
        for frame in index.table.decode(path, numbers):
            done += 1
            yield frame
    if done == len(numbers):
        return
    verify(path, index)
    wanted = set(numbers[done:])
    for number, frame in enumerate(itertools.islice(plain_decode(path), numbers[-1] + 1)):
        if number in wanted:
            done += 1
            yield frame
    if done < len(numbers):
        raise DataError(path, f"has no frame {numbers[done]}. It is damaged, or it changed while it was read")


def verify(path: str, index: VideoIndex) -> None:
    """Raise `DataError` if an index that came from the packets overlooks damage inside them."""
    if isinstance(index.table, PictureTable) and (reason := load(file_identity(path), None, True).faults.get("damage")):
        refuse(path, "damage", reason)


def seeks_exactly(path: str, index: VideoIndex, spots: int = 5) -> bool:
    """Whether seeking to a few frames gives what a fresh plain decode gives, in every plane."""
    numbers = set(np.linspace(0, len(index.times) - 1, spots).astype(int).tolist())
    for number, plain in enumerate(plain_decode(path)):
        if number in numbers:
            sought = [frame.to_ndarray(format="rgb24") for frame in index.table.decode(path, [number])]
            if not np.array_equal(sought, [plain.to_ndarray(format="rgb24")]):
                return False
    return True
