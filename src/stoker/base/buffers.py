"""Batch-sized arrays without page faults.

Fresh memory costs more to touch than to fill, so large blocks are used again. A block comes back only when
the last array or tensor that views it is gone: a batch that was handed out is never overwritten.
"""

import functools
import math
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

SMALLEST = 1 << 15  # anything smaller is quicker to allocate, or to send, than to keep track of
_BLOCKS_KEPT, _BYTES_KEPT = 8, 1 << 26  # of each size, whichever is more

_allocate: Callable[[int], NDArray[Any]] = functools.partial(np.empty, dtype=np.uint8)


@functools.cache
def _idle(capacity: int) -> deque[NDArray[np.uint8]]:
    """Deques need no lock, which a finalizer or a forked worker could find taken."""
    return deque(maxlen=max(_BLOCKS_KEPT, _BYTES_KEPT // capacity))


def set_allocator(allocate: Callable[[int], NDArray[np.uint8]]) -> None:
    """Take all further blocks from `allocate`."""
    global _allocate
    _allocate = allocate
    _idle.cache_clear()


def empty(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """A new array, like `numpy.empty`, from memory that is recycled. Use it for whatever grows with the batch.

    A worker process hands such an array to the training process without a copy.

    Args:
        shape: The array's shape.
        dtype: Its NumPy type.
    """
    count = math.prod(shape)
    size = count * np.dtype(dtype).itemsize
    if size < SMALLEST:
        return np.empty(shape, dtype)
    # Powers of two let batches of varying shape share blocks. Pages that are never touched cost nothing.
    capacity = 1 << (size - 1).bit_length()
    idle = _idle(capacity)
    try:
        block = idle.pop()
    except IndexError:
        block = _allocate(capacity)
    # Through a memoryview, so that views name `lease` as their base and keep it alive.
    lease = np.frombuffer(block.data, dtype, count)
    weakref.finalize(lease, idle.append, block).atexit = False
    return lease.reshape(shape)
