import contextlib
import multiprocessing
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import psutil
import pytest

import stoker
from stoker.datamodules.readers import hdf5

VALUES = np.random.default_rng(0).integers(100, size=(50, 2, 3))
GROWING = h5py.h5s.UNLIMITED
LAYOUTS = {"contiguous": {}, "chunked": {"chunks": (7, 1, 3)}, "gzip": {"compression": "gzip", "chunks": (4, 2, 2)}}


def written(path, values=VALUES, file_options=None, accept=(), **options):
    with h5py.File(path, "w", **file_options or {}) as file:
        file["odd"] = np.zeros(3, np.uint8)  # leaves the next field unaligned
        file.create_dataset("x", data=values, **options)
    return hdf5.File(path, accept).field("x")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["<f4", ">f8", "<f2", ">u4", "i1", "?"])
def test_every_layout_and_type_reads_as_numpy_would(tmp_path, layout, dtype):
    values = VALUES.astype(dtype)
    field = written(tmp_path / "a.h5", values, **LAYOUTS[layout])
    assert (field.mapped, field.chunks) == (layout == "contiguous", LAYOUTS[layout].get("chunks"))
    assert field.read().dtype.isnative
    np.testing.assert_array_equal(field.read(5, 23), values[5:23])
    np.testing.assert_array_equal(np.concatenate([field.read(*span) for span in field.spans()]), values)
    for rows in (np.array([[49, 0, 3], [3, 21, 20]]), np.array(7), np.arange(0)):
        np.testing.assert_array_equal(field.gather(rows), values[rows])
    strided = np.zeros((3, 2, 6))[..., ::2]
    np.testing.assert_array_equal(field.gather([9, 1, 9], strided), values[[9, 1, 9]])
    np.testing.assert_array_equal(field.read(1, 4, strided), values[1:4])


def test_gathering_from_an_unaligned_field_does_not_copy_it(tmp_path):
    field = written(tmp_path / "a.h5", np.ones((1000, 1000)))
    tracemalloc.start()
    field.gather([3, 1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000


def test_a_user_block_does_not_shift_the_values(tmp_path):
    field = written(tmp_path / "a.h5", file_options={"userblock_size": 512})
    assert field.mapped
    np.testing.assert_array_equal(field.read(), VALUES)


def test_storage_that_was_never_written_reads_as_its_fill_once_accepted(tmp_path):
    field = written(
        tmp_path / "a.h5", None, {"userblock_size": 512}, ["unwritten"], shape=(4, 2), dtype="f4", fillvalue=7
    )
    assert field.gather([3, 0]).tolist() == [[7, 7], [7, 7]]


def test_linked_and_virtual_fields_read_their_sources_or_name_the_missing_one(tmp_path):
    written(tmp_path / "part.h5")
    layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
    layout[:] = h5py.VirtualSource("part.h5", "x", VALUES.shape)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("group/virtual", layout)
        file["linked"] = h5py.ExternalLink("part.h5", "x")
        file["other"] = h5py.ExternalLink("part.h5", "/")
        file["group/loop"] = h5py.SoftLink("/group")
    file = hdf5.File(tmp_path / "a.h5")
    names = "group/virtual", "/linked", "group/loop/virtual", "other/x"
    for name in names:
        np.testing.assert_array_equal(file.field(name).read(), VALUES)
    (tmp_path / "part.h5").unlink()
    for name in names:
        with pytest.raises(stoker.DataError, match=f"field '{name}'"):
            file.field(name)


def _send_rows(field, pipe):
    pipe.send(field.read())


@pytest.mark.parametrize("layout", ["contiguous", "gzip"])
def test_an_open_field_serves_threads_forks_and_pickles(tmp_path, layout):
    field = written(tmp_path / "a.h5", **LAYOUTS[layout])
    size = len(pickle.dumps(field))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(field.gather, range(50))), VALUES)
    assert len(pickle.dumps(field)) == size
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(field)).read(), VALUES)
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=_send_rows, args=(field, theirs))
    child.start()
    assert ours.poll(60)
    np.testing.assert_array_equal(ours.recv(), VALUES)
    child.join()


@pytest.mark.parametrize("layout", ["contiguous", "gzip"])
def test_fields_share_one_descriptor_and_release_it(tmp_path, layout):
    def descriptors():
        return sum(file.path == str(tmp_path / "a.h5") for file in psutil.Process().open_files())

    written(tmp_path / "a.h5", **LAYOUTS[layout])
    fields = [hdf5.File(tmp_path / "a.h5").field("x") for _ in range(10)]
    assert all(field.read().any() for field in fields)
    assert descriptors() == 1
    fields.clear()
    assert descriptors() == 0


def test_a_file_that_is_locked_or_already_open_is_read(tmp_path):
    fcntl = pytest.importorskip("fcntl")
    written(tmp_path / "a.h5", **LAYOUTS["gzip"])
    with h5py.File(tmp_path / "a.h5"):
        np.testing.assert_array_equal(hdf5.File(tmp_path / "a.h5").field("x").read(), VALUES)
    with (tmp_path / "a.h5").open("rb") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        np.testing.assert_array_equal(hdf5.File(tmp_path / "a.h5").field("x").read(), VALUES)


@pytest.mark.parametrize(("kept", "message"), [(0, "empty or in another format"), (-100, "truncated")])
def test_a_cut_file_is_named(tmp_path, kept, message):
    path = written(tmp_path / "a.h5").path
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(stoker.DataError, match=rf"a\.h5: .*{message}"):
        hdf5.File(path)


def test_a_file_that_is_replaced_after_indexing_is_refused(tmp_path):
    field = written(tmp_path / "a.h5")
    written(tmp_path / "a.h5", VALUES[:9])
    with pytest.raises(stoker.DataError, match="changed while it was in use"):
        field.read()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (1 << 40, 1), "dtype": "f4", "chunks": (8, 1)}, "the limits are"),
        ({"shape": (2, 1 << 40), "dtype": "f4", "chunks": (1, 8)}, "the limits are"),
        ({"shape": (1 << 30, 4), "dtype": "f4"}, "cannot fit"),
        ({"values": [b"a", b"b"]}, "holds text"),
        ({"values": np.ones(3, complex)}, "holds complex128"),
        ({"values": 3}, "is a single value"),
    ],
)
def test_an_unusable_field_is_refused_on_opening(tmp_path, options, message):
    with pytest.raises(stoker.DataError, match=rf"a\.h5: field 'x' .*{message}"):
        written(tmp_path / "a.h5", **{"values": None, **options})


def test_missing_fields_and_rows_are_named(tmp_path):
    field = written(tmp_path / "a.h5")
    with pytest.raises(stoker.DataError, match=r"has no field 'y'\. Its fields are: odd, x"):
        hdf5.File(field.path).field("y")
    for row in (-1, 50):
        with pytest.raises(stoker.DataError, match=f"field 'x' has 50 rows, so it has no row {row}"):
            field.gather([0, row])
    with pytest.raises(stoker.DataError, match="no rows 40 up to 51"):
        field.read(40, 51)


def virtual(path, source, name="x", rows=slice(None)):
    layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
    layout[rows] = h5py.VirtualSource(source, name, VALUES.shape)[rows]
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)


@pytest.mark.parametrize("rows", [slice(None), slice(0, 50, 1), slice(10, 50)], ids=["all", "slice", "part"])
@pytest.mark.parametrize("fault", ["file renamed", "field renamed", "shortened", "circle"])
def test_a_fault_in_a_virtual_fields_innermost_source_is_an_error(tmp_path, fault, rows):
    written(inner := tmp_path / "inner.h5")
    virtual(tmp_path / "middle.h5", "inner.h5", rows=rows)
    virtual(tmp_path / "outer.h5", "middle.h5")
    np.testing.assert_array_equal(hdf5.File(tmp_path / "outer.h5", ["unwritten"]).field("x").read()[rows], VALUES[rows])
    if fault == "file renamed":
        inner.rename(tmp_path / "other.h5")
    elif fault == "field renamed":
        with h5py.File(inner, "a") as file:
            file.move("x", "y")
    elif fault == "shortened":
        written(inner, VALUES[:40])
    else:
        virtual(inner, "outer.h5")
    with pytest.raises(stoker.DataError, match="circle" if fault == "circle" else r"inner\.h5"):
        hdf5.File(tmp_path / "outer.h5").field("x")


def test_a_truncated_raw_file_is_an_error(tmp_path):
    written(tmp_path / "a.h5", external=[(raw := tmp_path / "x.raw", 0, h5py.h5f.UNLIMITED)])
    raw.write_bytes(raw.read_bytes()[:-8])
    with pytest.raises(stoker.DataError, match=r"x\.raw, which is truncated"):
        hdf5.File(tmp_path / "a.h5").field("x")


@pytest.mark.parametrize("options", [{}, {"chunks": (8, 4096)}, {"chunks": (8, 4096), "compression": "gzip"}], ids=str)
@pytest.mark.parametrize("rows", [32, 64])
def test_a_field_that_was_half_written_is_refused(tmp_path, options, rows):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (64, 4096), "f4", **options)[:rows] = 1
    if not options and (tmp_path / "a.h5").stat().st_blocks * 512 > 1 << 20 and rows < 64:
        pytest.skip("this file system has no holes")
    refusal = pytest.raises(stoker.DataError, match=r"a\.h5: field 'x' is incomplete: 50%.*accept=\[unwritten\]")
    with refusal if rows < 64 else contextlib.nullcontext():
        hdf5.File(tmp_path / "a.h5").field("x")


@pytest.mark.parametrize(("rows", "share"), [(slice(10, 50), "20%"), (slice(0, 50, 2), "50%")])
def test_a_virtual_field_with_a_gap_is_refused(tmp_path, rows, share):
    written(tmp_path / "inner.h5")
    virtual(tmp_path / "outer.h5", "inner.h5", rows=rows)
    with pytest.raises(stoker.DataError, match=f"{share} of it was never written"):
        hdf5.File(tmp_path / "outer.h5").field("x")


@pytest.mark.parametrize(
    ("sources", "share"),
    [
        ([(6, np.s_[:GROWING])], None),
        ([(6, np.s_[0:GROWING:2]), (5, np.s_[1:GROWING:2])], None),
        ([(6, np.s_[:GROWING, :1]), (6, np.s_[:GROWING, 1:])], None),
        ([(6, np.s_[2:GROWING])], "25%"),
        ([(6, np.s_[0:GROWING:2]), (3, np.s_[1:GROWING:2])], "18%"),
        ([(6, np.s_[:GROWING, :1]), (3, np.s_[:GROWING, 1:])], "25%"),
        ([(6, np.s_[:GROWING, :1]), (0, np.s_[:GROWING, 1:])], "50%"),
    ],
)
def test_a_virtual_field_that_grows_is_refused_where_its_sources_leave_a_gap(tmp_path, sources, share):
    layout = h5py.VirtualLayout((8, 2), "f4", maxshape=(None, 2))
    for number, (rows, place) in enumerate(sources):
        width = 1 if isinstance(place, tuple) else 2
        written(tmp_path / f"{number}.h5", np.ones((rows, width), "f4"), maxshape=(None, width))
        layout[place] = h5py.VirtualSource(f"{number}.h5", "x", (4, width), maxshape=(None, width))[:GROWING]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    filler = hdf5.File(tmp_path / "a.h5", ["unwritten"]).field("x").read() == 0
    assert f"{filler.mean():.0%}" == (share or "0%")
    with pytest.raises(stoker.DataError, match=f"{share} of it was never") if share else contextlib.nullcontext():
        hdf5.File(tmp_path / "a.h5").field("x")


@pytest.mark.parametrize(
    ("name", "file", "field"), [("sequential", "train.h5", "outputs"), ("visdial", "data_img.h5", "images_train")]
)
def test_each_data_set_stops_at_an_incomplete_field_until_it_is_accepted(tmp_path, name, file, field):
    root = shutil.copytree(stoker.load(name).root, tmp_path / "data")
    with h5py.File(root / file, "a") as content:
        values = content.pop(field)[:]
        content.create_dataset(field, values.shape, values.dtype, chunks=(8, *values.shape[1:]))[:80] = values[:80]
    with pytest.raises(stoker.DataError, match="incomplete"):
        stoker.load(name, f"dataset.root={root}").source("train")
    assert len(stoker.load(name, f"dataset.root={root}", "dataset.accept=[unwritten]").source("train")) > 80


@pytest.mark.parametrize(("starts", "length"), [([0, 0], 100), ([0, 49], 100), ([0, 0], 150), ([50, 0, 25], 100)])
def test_sources_that_overlap_and_leave_a_gap_are_an_error(tmp_path, starts, length):
    written(tmp_path / "part.h5")
    layout = h5py.VirtualLayout((length, 2, 3), VALUES.dtype)
    for start in starts:
        layout[start : start + 50] = h5py.VirtualSource("part.h5", "x", VALUES.shape)
    with h5py.File(tmp_path / "joined.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    if max(starts) + 50 == length:
        assert np.array_equal(hdf5.File(tmp_path / "joined.h5").field("x").read(75), VALUES[25:])
    else:
        with pytest.raises(stoker.DataError, match="sources overlap"):
            hdf5.File(tmp_path / "joined.h5").field("x")


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("name", ["sequential", "visdial"])
def test_a_file_that_is_rewritten_between_epochs_is_an_error(tmp_path, name, workers):
    root = shutil.copytree(stoker.load(name).root, tmp_path / "data")
    data = stoker.load(name, f"dataset.root={root}", f"loader.num_workers={workers}")
    next(data.batches())
    with (root / ("train.h5" if name == "sequential" else "data_img.h5")).open("r+b") as file:
        file.seek(20_000)
        file.write(b"\1\0\0\0")
    with pytest.raises(stoker.DataError, match="changed while it was in use"):
        next(data.batches(epoch=1))


@pytest.mark.full("takes several seconds")
def test_a_plugins_filter_is_named_with_the_remedy_or_is_loaded_in_each_process(tmp_path):
    field = written(tmp_path / "a.h5", **pytest.importorskip("hdf5plugin").Zstd())
    (tmp_path / "field").write_bytes(pickle.dumps(field))
    program = """
import pathlib, pickle, sys
from stoker.datamodules.readers import hdf5
sys.modules["hdf5plugin"] = None  # as if it were not installed
try:
    hdf5.File(pathlib.Path("a.h5")).field("x")
except Exception as error:
    print(error)
del sys.modules["hdf5plugin"]
print(pickle.loads(pathlib.Path("field").read_bytes()).read().sum())
"""
    refusal, total = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).splitlines()
    assert "zstd" in refusal and "not installed. Run `pip install hdf5plugin`" in refusal
    assert int(total) == VALUES.sum()


def test_numbers_that_use_only_some_of_their_bits_are_converted_and_not_mapped(tmp_path):
    kind = h5py.h5t.STD_I16LE.copy()
    kind.set_precision(12)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        h5py.Dataset(h5py.h5d.create(file.id, b"x", kind, h5py.h5s.create_simple((2,))))[:] = [-5, 9]
    assert hdf5.File(tmp_path / "a.h5").field("x").read().tolist() == [-5, 9]
