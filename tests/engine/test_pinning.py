"""Workers write to locked pages. `mlock` does here what CUDA's driver does for a GPU."""

import ctypes

import numpy as np
import pytest

import stoker


class Locker:
    def __init__(self, refuses):
        self.refuses, self.locked, self.locks = refuses, {}, 0

    def lock(self, address, size):
        assert not any(start < address + size and address < stop for start, stop in self.locked.items())
        if self.refuses or ctypes.CDLL(None).mlock(ctypes.c_void_p(address), ctypes.c_size_t(size)):
            return False
        self.locked[address], self.locks = address + size, self.locks + 1
        return True

    def unlock(self, address, size):
        assert self.locked.pop(address) == address + size
        return not ctypes.CDLL(None).munlock(ctypes.c_void_p(address), ctypes.c_size_t(size))

    def holds(self, tensor):
        first = tensor.data_ptr()
        return any(start <= first and first + tensor.nbytes <= stop for start, stop in self.locked.items())


@pytest.mark.parametrize("refuses", [False, True])
def test_batches_arrive_in_locked_pages_which_are_locked_once(refuses):
    locker, rows = Locker(refuses), [np.full(10_000, index, np.int32) for index in range(40)]
    with stoker.Loader(rows, num_workers=1, persistent_workers=True, seed=0, batch_size=2) as loader:
        loader.epochs.engine.workers.lock_with(locker)
        for _ in range(3):
            seen = [(batch[:, -1].tolist(), locker.holds(batch)) for batch in loader]
            assert seen == [([index, index + 1], not refuses) for index in range(0, 40, 2)]
    assert locker.locks < 15
    assert not locker.locked


def test_a_block_whose_pages_were_given_back_is_locked_again():
    locker = Locker(refuses=False)
    with stoker.Loader(
        [np.ones(600_000, np.int32)] * 28, num_workers=1, persistent_workers=True, seed=0, batch_size=2
    ) as loader:
        loader.epochs.engine.workers.lock_with(locker)
        for _ in range(3):
            assert all(map(locker.holds, list(loader)))  # more at once than a worker keeps
        assert locker.locks > len(locker.locked)
