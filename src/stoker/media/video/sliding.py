"""Reading the windows that slide along a video, with each frame decoded and converted once.

On its own, each would be decoded from the keyframe before it. So once a thread reads two clips of a file in their
order, it keeps the decoder, and the frames of the latest clip. No pixel depends on that.
"""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from stoker.base.errors import DataError
from stoker.media.video.color import Converter
from stoker.media.video.decode import decode
from stoker.media.video.index import VideoIndex

_LARGEST_STRIDE = 8  # the frames between a clip's own are converted and kept too, for the windows that follow
_FRAMES_AHEAD = 4096  # planning a decode takes time and memory for each


class _Sliding(threading.local):
    def __init__(self) -> None:
        self._key: object = None
        self._first = 0
        self._kept: dict[int, NDArray[np.uint8]] = {}
        self._ahead: Iterator[tuple[int, av.VideoFrame]] = iter(())

    def write(self, key: object, file: Any, numbers: Sequence[int], convert: Converter, out: NDArray[np.uint8]) -> bool:
        """Fill `out` [T,3,H,W] if this clip of a `VideoFile` follows the thread's last. `key` names its pixels."""
        key = os.getpid(), key  # a forked worker must not share its parent's place in the file
        first, last = numbers[0], numbers[-1]
        follows = key == self._key and first > self._first and last - first < _LARGEST_STRIDE * len(numbers)
        self._key, self._first, earlier, self._kept = key, first, self._kept, {}
        if follows:
            if not earlier or (first not in earlier and len(file.index.table.runs([max(earlier), first])) > 1):
                self._ahead = _onward(file.identity[0], file.index, first)
            kept = {number: frame for number, frame in earlier.items() if number >= first}
            with suppress(DataError):  # the clip may lie clear of the damage
                while last not in kept:
                    number, frame = next(self._ahead)
                    if number >= first:
                        convert(frame, kept.setdefault(number, np.empty(out.shape[1:], np.uint8)))
                np.stack([kept[number] for number in numbers], out=out)
                self._kept = kept
                return True
        self._ahead = iter(())
        return False


def _onward(path: str, index: VideoIndex, first: int) -> Iterator[tuple[int, av.VideoFrame]]:
    for start in range(first, len(index.times), _FRAMES_AHEAD):
        numbers = range(len(index.times))[start:][:_FRAMES_AHEAD]
        yield from zip(numbers, decode(path, index, numbers), strict=False)


sliding = _Sliding()
