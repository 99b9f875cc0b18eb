"""HDF5 files in archives."""

import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest

import stoker
from tests.batches import assert_identical
from tests.storage.forms import load, pack, seen


def sequences(folder, **layout):
    folder.mkdir(exist_ok=True)
    with h5py.File(folder / "train.h5", "w") as file:
        file.create_dataset("data", data=np.random.default_rng(0).random((60, 3), np.float32), **layout)
        file["labels"], file["seq"] = np.arange(60)[:, None] % 2, np.arange(60) // 5
    return folder


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize("layout", [{}, {"chunks": (7, 3), "compression": "gzip"}])
@pytest.mark.parametrize("name", ["a.tar", "a.zip"])
def test_an_uncompressed_member_is_read_in_place(tmp_path, name, layout):
    folder = sequences(tmp_path / "data", **layout)
    workers = "loader.num_workers=2", "loader.mode=processes", f"cache.dir={tmp_path}/cache"
    data = load("sequential", pack(folder, tmp_path / name), *workers)
    assert data.source("train").file(0) == f"{tmp_path}/{name}/train.h5"
    assert_identical(seen(data), seen(load("sequential", folder)))
    assert not (tmp_path / "cache/copies").exists()


def test_a_mapped_file_has_the_same_bytes_in_every_form(tmp_path):
    folder = sequences(tmp_path / "data")
    (folder / "empty").touch()
    packed = pack(folder, tmp_path / "a.tar"), pack(folder, tmp_path / "b.zip", "", zipfile.ZIP_DEFLATED)
    for root in (folder, *packed, pack(folder, tmp_path / "c.zip")):
        for name in ("train.h5", "empty"):
            assert stoker.map_file(root / name) == (folder / name).read_bytes()
        with pytest.raises(stoker.DataError, match="cannot be read: No such file"):
            stoker.map_file(root / "absent")


def test_an_archive_that_shrinks_under_its_map_is_an_error_and_no_crash(tmp_path):
    archive = pack(sequences(tmp_path / "data"), tmp_path / "a.tar")
    source = load("sequential", archive).source("train")
    source[0]
    archive.write_bytes(b"")
    with pytest.raises(stoker.StokerError, match="changed while it was in use"):
        source.check_unchanged()


@pytest.mark.parametrize("link", ["external", "soft", "virtual"])
def test_a_link_to_another_file_is_refused(tmp_path, link):
    folder = sequences(tmp_path / "data")
    (folder / "parts").mkdir()
    (folder / "parts/part.h5").write_bytes((folder / "train.h5").read_bytes())
    with h5py.File(folder / "train.h5", "a") as file:
        del file["data"]
        if link == "external":
            file["data"] = h5py.ExternalLink("parts/part.h5", "labels")  # which this file has too
        elif link == "soft":
            file["part"], file["data"] = h5py.ExternalLink("parts/part.h5", "/"), h5py.SoftLink("/part/labels")
        else:
            layout = h5py.VirtualLayout((60, 1), np.int64)
            layout[:] = h5py.VirtualSource("parts/part.h5", "labels", (60, 1))
            file.create_virtual_dataset("data", layout)
    seen(load("sequential", folder))
    with pytest.raises(stoker.DataError, match=r"a\.tar/train\.h5: field 'data' keeps its values in parts/part\.h5"):
        seen(load("sequential", pack(folder, tmp_path / "a.tar")))


@pytest.mark.full("starts a process")
def test_a_process_ends_cleanly_with_a_member_open(tmp_path):
    archive = pack(sequences(tmp_path / "data", chunks=(7, 3)), tmp_path / "a.tar")
    code = f"import stoker; data = stoker.load('sequential', 'dataset.root={archive}'); data.batch('train', [0])"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
