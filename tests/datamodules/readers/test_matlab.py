import contextlib
import struct

import h5py
import numpy as np
import pytest
import scipy.io

import stoker
from stoker.datamodules.readers import matlab
from stoker.datamodules.readers.matlab import read_mat
from tests.datamodules.detection.voc import cell, save_v5, save_v73

both_versions = pytest.mark.parametrize("save", [save_v5, save_v73])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.mat"


@both_versions
def test_matrices_strings_and_cells_read_alike_in_both_versions(path, save):
    matrix = np.arange(6.0).reshape(2, 3)
    save(path, {"m": matrix, "s": "café", "c": cell(["x", matrix, np.zeros((0, 4)), cell(["y"])], column=True)})
    found = read_mat(path, ["m", "s", "c", "absent"])
    assert sorted(found) == ["c", "m", "s"] and read_mat(path, ["s"]) == {"c": None, "m": None, "s": "café"}
    assert found["m"].tolist() == found["c"][1].tolist() == matrix.tolist()
    assert (found["s"], found["c"][0], found["c"][2].shape, found["c"][3]) == ("café", "x", (0, 4), ["y"])


@both_versions
def test_a_file_that_is_cut_short_is_called_damaged(path, save):
    save(path, {"m": np.random.default_rng(0).random((50, 50))})
    path.write_bytes(path.read_bytes()[:-4000])
    with pytest.raises(stoker.DataError, match=r"file\.mat: is a damaged MATLAB file"):
        read_mat(path, ["m"])


@both_versions
def test_size_and_nesting_are_limited(path, save, monkeypatch):
    deep = np.ones((1, 1))
    for _ in range(12):
        deep = cell([deep])
    save(path, {"deep": deep, "large": np.zeros((100, 100))})
    with pytest.raises(stoker.DataError, match="more than 8 deep"):
        read_mat(path, ["deep"])
    monkeypatch.setattr(matlab, "MAX_BYTES", 1000)
    with pytest.raises(stoker.DataError, match="the limit is 1,000"):
        read_mat(path, ["large"])


def test_a_cell_that_declares_a_billion_entries_is_refused(path):
    scipy.io.savemat(path, {"c": cell(["x"] * 3)})
    path.write_bytes(path.read_bytes().replace(struct.pack("<ii", 1, 3), struct.pack("<ii", 1, 10**9), 1))
    with pytest.raises(stoker.DataError, match="1x1000000000 values"):
        read_mat(path, ["c"])


def test_hdf5_with_false_sizes_or_cycles_is_refused(path):
    save_v73(path, {"loop": cell(["x"])})
    with h5py.File(path, "r+") as file:
        file.create_dataset("hollow", (30_000, 30_000), "f8", chunks=(10, 10))
        file["loop"][0, 0] = file["loop"].ref
    with pytest.raises(stoker.DataError, match="bytes that it declares"):
        read_mat(path, ["hollow"])
    with pytest.raises(stoker.DataError, match="within itself"):
        read_mat(path, ["loop"])


def test_other_files_and_values_are_named(path):
    path.write_text("<html>Not found</html>")
    with pytest.raises(stoker.DataError, match="not a MATLAB file"):
        read_mat(path, [])
    save_v5(path, {"record": {"a": 1}, "m": np.ones((1, 1))})
    assert read_mat(path, ["m"])["m"] == 1
    with pytest.raises(stoker.DataError, match="struct"):
        read_mat(path, ["record"])


def test_changed_bytes_end_in_a_value_or_a_data_error(path):
    scipy.io.savemat(path, {"c": cell(["text", np.ones((2, 2)), cell([np.zeros((0, 4))])])})
    clean, rng, survived = path.read_bytes(), np.random.default_rng(0), 0
    for position in range(128, len(clean)):
        path.write_bytes(clean[:position] + bytes([rng.choice([0, 8, 14, 255])]) + clean[position + 1 :])
        with contextlib.suppress(stoker.DataError):
            survived += bool(read_mat(path, ["c"]))
    assert 0 < survived < len(clean) - 128


def test_a_table_of_cells_is_in_matlabs_order_and_rows_of_characters_are_strings(path):
    save_v5(path, {"c": np.array([["a", "b"], ["c", "d"]], object), "ids": np.array(["007", "8"])})
    assert read_mat(path, ["c", "ids"]) == {"c": ["a", "c", "b", "d"], "ids": ["007", "8"]}


def test_a_cell_that_was_never_filled_is_empty(path):
    # MATLAB writes it as a matrix of no bytes, which SciPy never does.
    parts = struct.pack("<10i", 6, 8, 1, 0, 5, 8, 1, 1, 0x10001, ord("c")) + struct.pack("<2i", 14, 0)
    scipy.io.savemat(path, {})
    path.write_bytes(path.read_bytes() + struct.pack("<2i", 14, len(parts)) + parts)
    assert [value.size for value in read_mat(path, ["c"])["c"]] == [0]


def test_a_struct_in_hdf5_and_a_missing_file_are_named(path):
    with pytest.raises(stoker.DataError, match=r"file\.mat: cannot be read: No such file"):
        read_mat(path, [])
    save_v73(path, {"record/a": np.ones((1, 1))})
    with pytest.raises(stoker.DataError, match="struct"):
        read_mat(path, ["record"])
