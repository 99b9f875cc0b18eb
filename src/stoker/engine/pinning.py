"""Page-locking the memory that workers write to, so that a GPU copies batches from where they lie."""

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

_FOR_EVERY_DEVICE = 1

_still_locked: list[object] = []


class Block(NamedTuple):
    """Part of an arena. A block that was given back to the system and used again has new pages, and a new `serial`."""

    start: int
    size: int
    serial: int


class Locker(Protocol):
    def lock(self, address: int, size: int) -> bool: ...

    def unlock(self, address: int, size: int) -> bool: ...


class LockedBlocks:
    """Each block is locked when it is first shared. If the system refuses, that block's batches are copied instead."""

    def __init__(self, locker: Locker, memory: object, address: int) -> None:
        self._locker = locker
        self._memory = memory
        self._address = address
        self._seen: dict[int, tuple[Block, bool]] = {}

    def add(self, block: Block) -> None:
        old, is_locked = self._seen.get(block.start, (None, False))
        if old == block:
            return
        if is_locked and not self._locker.unlock(self._address + block.start, block.size):
            raise OSError("Cannot unlock a worker's memory, so the GPU would read old batches from it.")
        self._seen[block.start] = block, self._locker.lock(self._address + block.start, block.size)

    def release(self) -> None:
        while self._seen:
            block, is_locked = self._seen.popitem()[1]
            if is_locked and not self._locker.unlock(self._address + block.start, block.size):
                _still_locked.append(self._memory)  # or the GPU would take whatever gets these addresses for it


class CudaLocker:
    """Through the driver, since a refusal from CUDA's runtime would also fail the model's next kernel."""

    def __init__(self, index: int) -> None:
        self._driver, self._context, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_int()
        if self._driver.cuDeviceGet(ctypes.byref(device), index) or self._driver.cuDevicePrimaryCtxRetain(
            ctypes.byref(self._context), device
        ):
            raise OSError(f"CUDA's driver has no context for device {index}")

    def lock(self, address: int, size: int) -> bool:
        with self._current():
            arguments = ctypes.c_void_p(address), ctypes.c_size_t(size), _FOR_EVERY_DEVICE
            return not self._driver.cuMemHostRegister_v2(*arguments)

    def unlock(self, address: int, size: int) -> bool:
        with self._current():
            self._driver.cuCtxSynchronize()  # a loader may be closed while a copy is under way
            return not self._driver.cuMemHostUnregister(ctypes.c_void_p(address))

    @contextmanager
    def _current(self) -> Iterator[None]:
        """A pool may be closed on any thread."""
        self._driver.cuCtxPushCurrent_v2(self._context)
        try:
            yield
        finally:
            self._driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))


@functools.cache
def cuda_locker(index: int) -> Locker | None:
    """None without NVIDIA's driver, as with ROCm."""
    try:
        return CudaLocker(index)
    except OSError:
        return None
