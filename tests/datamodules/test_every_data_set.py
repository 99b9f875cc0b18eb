import pickle
import time

import numpy as np
import pytest

import stoker
from tests.commands import DATASETS
from tests.marks import sampled


@pytest.mark.parametrize("name", sampled(DATASETS, "sequential"))
def test_demo_data_is_the_same_bytes_every_time(name, tmp_path, monkeypatch):
    def contents(folder):
        return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    data = stoker.load(name)
    first = contents(data.root)
    monkeypatch.setattr(time, "asctime", lambda: "Thu Jan  1 00:00:00 1970")
    data.write_demo(tmp_path)
    assert first and [name for name, content in contents(tmp_path).items() if first.pop(name) != content] == []


@pytest.mark.parametrize("name", DATASETS)
def test_a_source_that_was_sent_to_a_spawned_worker_reads_the_same_and_nothing_is_warned_of(name, caplog):
    def read(source):
        return {
            key: np.asarray(value.read() if isinstance(value, stoker.Lazy) else value)
            for key, value in source[1].items()
        }

    source = stoker.load(name).source("train")
    expected = read(source)
    np.testing.assert_equal(read(pickle.loads(pickle.dumps(source))), expected)
    assert not caplog.text
