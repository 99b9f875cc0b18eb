"""`stoker.doubt`."""

import pytest

import stoker
from tests.toy import Numbers, Toy


class Slow(Numbers):
    def __getitem__(self, index):
        stoker.doubt(self.file(index), "is slow to read")
        stoker.doubt(self.file(index), f"has {index} layers", kind="layers")
        return super().__getitem__(index)


class Doubted(Toy):
    def open(self, split):
        return Slow(4)


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.full("starts processes"))])
def test_each_kind_of_doubt_is_told_once_for_each_data_set(caplog, workers):
    for _ in range(2):
        caplog.clear()
        data = Doubted(batch_size=1, num_workers=workers, mode="processes" if workers else "auto")
        list(data.batches("val"))
        data.close()
        slow, layers = caplog.messages
        assert slow.endswith(".dat: is slow to read. Other files like it get no warning of their own.")
        assert "layers" in layers
