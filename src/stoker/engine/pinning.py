"""Page-locking the memory that workers write to, so that a GPU copies batches from where they lie."""

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager

_FOR_EVERY_DEVICE = 1


class Locker:
    """Through the driver, since a refusal from CUDA's runtime would also fail the model's next kernel."""

    def __init__(self, index: int) -> None:
        self._driver, self._context, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_int()
        is_missing = self._driver.cuDeviceGet(ctypes.byref(device), index)
        if is_missing or self._driver.cuDevicePrimaryCtxRetain(ctypes.byref(self._context), device):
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
        return Locker(index)
    except OSError:
        return None
