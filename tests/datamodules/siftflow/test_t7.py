"""The original loader's Torch7 file."""

import gzip
import pickle
import shutil
import struct
import tracemalloc

import numpy as np
import pytest
import torch

import stoker
from tests.commands import REPOSITORY
from tests.datamodules.siftflow.files import labels_of, opened, save, t7, t7_object, t7_tensor

RECORDED = REPOSITORY / "tests" / "reference" / "siftflow"
IMAGES = np.random.default_rng(0).integers(256, size=(2, 3, 4, 5), dtype=np.uint8)
LABELS = np.arange(40, dtype=np.uint8).reshape(2, 4, 5)
CLASSES = np.where((LABELS >= 1) & (LABELS <= 33), LABELS - 1, 255)
BYTES = np.zeros(60, np.uint8)


def recorded(form, folder):
    shutil.copytree(RECORDED, folder, dirs_exist_ok=True)
    (folder / "siftflow.t7").write_bytes(gzip.decompress((RECORDED / f"siftflow_{form}.t7.gz").read_bytes()))
    return folder / "siftflow.t7"


def written(folder, data=IMAGES, labels=LABELS, **more):
    (folder / "a.t7").write_bytes(t7({"test": {"data": data, "labels": labels}, **more}))
    return folder / "a.t7"


@pytest.mark.parametrize("form", ["tensors", "tables", "paths"])
def test_each_form_reads_as_torch7_reads_it(tmp_path, form):
    data, expected = opened(recorded(form, tmp_path), order="file"), np.load(RECORDED / "expected.npz")
    for split, count in (("train", 3), ("test", 2)):
        (batch,), count = data.batches(split), count - (form == "tables")
        stored = expected[f"{split}_labels"][:count].astype(int)
        assert np.array_equal(batch["image"], expected[f"{split}_data"][:count])
        assert np.array_equal(batch["label"], np.where(stored > 33, 255, stored - 1))


def test_evaluation_matches_the_original_loader_given_its_data_folder(tmp_path):
    (batch,) = stoker.load("siftflow", f"dataset.root={recorded('tensors', tmp_path).parent}").batches("test")
    original = np.load(RECORDED / "test_transform.npz")
    prefixes = sorted({key.partition("__")[0] for key in original})
    for image, label, prefix in zip(batch["image"], batch["label"], prefixes, strict=True):
        assert np.array_equal(image, original[f"{prefix}__sample"])
        assert np.array_equal(label != 255, original[f"{prefix}__mask"].reshape(label.shape))
        assert np.array_equal(label[label != 255] + 1, original[f"{prefix}__labels"])


def test_tensors_are_mapped_and_never_copied_or_pickled(tmp_path):
    file = written(tmp_path, np.zeros((40, 3, 256, 256), np.uint8), np.ones((40, 256, 256), np.uint8))
    data = opened(file)
    tracemalloc.start()
    try:
        source = data.source("test")
        samples = [source[index]["image"] for index in range(40)]
        assert tracemalloc.get_traced_memory()[1] < file.stat().st_size / 10
    finally:
        tracemalloc.stop()
    assert len(pickled := pickle.dumps(source)) < 20_000
    assert torch.equal(pickle.loads(pickled)[39]["image"].read(), samples[39].read())


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (IMAGES, LABELS),
        (IMAGES.astype(np.float32), LABELS.astype(np.float64)),
        (IMAGES, np.where(LABELS > 36, 257, LABELS.astype(np.int64))),
        (IMAGES, np.where(LABELS == 0, -1, LABELS.astype(np.int16))),
        (IMAGES, LABELS[:, None]),
        (list(IMAGES), list(LABELS[:, None])),
        (np.asfortranarray(IMAGES), np.asfortranarray(LABELS)),
        (np.concatenate([IMAGES, IMAGES[:, :1]], 1), list(LABELS)),
    ],
    ids=["bytes", "floats", "longs", "negative void", "label channel", "lists", "transposed", "alpha"],
)
def test_other_types_and_shapes_give_the_same_batch_with_0_and_above_33_void(tmp_path, images, labels):
    data = opened(written(tmp_path, images, labels), transforms={"eval": {"hflip": {"p": 1}}})
    (batch,) = data.batches("test")
    assert np.array_equal(batch["image"].flip(-1), IMAGES) and np.array_equal(batch["label"].flip(-1), CLASSES)


def test_grey_tensors_load_as_rgb(tmp_path):
    (batch,) = opened(written(tmp_path, IMAGES[:, :1].copy())).batches("test")
    assert np.array_equal(batch["image"], IMAGES[:, [0, 0, 0]])


def test_paths_may_be_absolute_or_written_on_windows_and_a_missing_one_is_named(tmp_path):
    for number in range(2):
        save(tmp_path / "Étiquettes" / f"{number}.png", LABELS[number])
    paths = [str(tmp_path / "Étiquettes" / "0.png"), "étiquettes\\1.PNG"]
    assert np.array_equal(labels_of(opened(written(tmp_path, labels=paths)), "test"), CLASSES)
    with pytest.raises(stoker.DataError, match=r"absent\.png: cannot be read"):
        labels_of(opened(written(tmp_path, labels=[paths[0], "absent.png"])), "test")


def test_an_empty_tensor_beside_the_data_is_passed_over(tmp_path):
    empty = t7_object("torch.FloatTensor", 99) + struct.pack("<iqi", 0, 1, 0)  # no axes, and nil for a storage
    assert np.array_equal(labels_of(opened(written(tmp_path, mean=empty)), "test"), CLASSES)


def test_lists_are_refused_for_a_file_that_holds_its_splits(tmp_path):
    with pytest.raises(stoker.ConfigError, match="holds its own splits"):
        opened(written(tmp_path), lists=tmp_path).splits()


def test_cycles_shared_tables_and_functions_are_passed_over(tmp_path):
    cycle, shared = {}, [1]
    cycle["self"] = cycle
    for _ in range(50):  # 2**50 paths lead through this
        shared = [shared, shared]
    function = struct.pack("<3i", 8, 2000, 4) + b"\x1bLJ\x02" + struct.pack("<2i", 8, 2000)
    file = written(tmp_path, cycle=cycle, shared=shared, method=function, flag=struct.pack("<2i", 5, 1))
    assert np.array_equal(labels_of(opened(file), "test"), CLASSES)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"".join(struct.pack("<3i", 3, 100 + n, 1) + t7(1) for n in range(5000)), "nested deeper"),
        (struct.pack("<3i", 3, 99, 2**31 - 1), "table of 2,147,483,647 entries"),
        (struct.pack("<3i", 3, 99, -1), "table of -1 entries"),
        (struct.pack("<2i", 2, 2**31 - 1), "string of"),
        (struct.pack("<2i", 2, -8), "truncated or damaged"),
        (struct.pack("<i", 77), "no kind of Torch7 object"),
        (t7_object("nn.Linear", 99), "nn.Linear"),
        (t7_object("torch.ByteTensor", 99) + struct.pack("<i", 2**30), "axes"),
        (t7_object("torch.ByteTensor", 99) + struct.pack("<i3q2i", 1, 1, 1, 1, 4, 99), "no storage"),
        (t7_tensor(BYTES, (1, 3, 4, 5), (60, 20, 5, 1), length=2**60), "truncated or damaged"),
        (t7_tensor(BYTES, (2, 3, 4, 5), (60, 20, 5, 1)), "does not fit"),
        (t7_tensor(BYTES, (1, 3, 4, 5), (60, 20, 5, 1), first=2), "does not fit"),
        (t7_tensor(BYTES, (1, 3, 4, 5), (60, 20, 5, 1), first=0), "does not fit"),
        (t7_tensor(BYTES, (1, 3, 4, 5), (60, 20, -5, 1)), "does not fit"),
        (t7_tensor(BYTES, (2**40, 3, 4, 5), (0, 20, 5, 1)), "does not fit"),
        (IMAGES[:1], "1 images and 2 masks"),
        ({1: IMAGES[0], 3: IMAGES[1]}, "list from 1 to N"),
        (7, "test.data must be"),
        (IMAGES.astype(np.float32) / 255, "expected 0 to 255"),
        (IMAGES.transpose(0, 3, 2, 1).copy(), "shape 5x4x3"),
        (IMAGES[:, :, :3].copy(), "the mask is 5x4 pixels, but its image test_0 is 5x3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause_and_little_memory(tmp_path, data, cause):
    dataset = opened(written(tmp_path, data))
    tracemalloc.start()
    try:
        with pytest.raises(stoker.DataError, match=f"a.t7: .*{cause}"):
            dataset.source("test")[0]
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "is truncated"), (b"3\n1\n2\n2\n", "not a binary Torch7 file"), (t7({"a": 1}), "no train or test")],
)
def test_other_files_are_refused(tmp_path, content, cause):
    (tmp_path / "a.t7").write_bytes(content)
    with pytest.raises(stoker.DataError, match=cause):
        opened(tmp_path / "a.t7").splits()


def test_any_cut_or_changed_byte_gives_a_data_error_or_a_sample(tmp_path):
    content, rng, refused = written(tmp_path, list(IMAGES)).read_bytes(), np.random.default_rng(0), 0
    for trial in range(150):
        damaged, position = bytearray(content), rng.integers(len(content))
        damaged[position] = rng.integers(256)
        (tmp_path / f"{trial}.t7").write_bytes(content[:position] if trial < 25 else damaged)
        try:
            for sample in map(
                opened(tmp_path / f"{trial}.t7", batch_size=1, cache=False).source("test").__getitem__, (0, 1)
            ):
                assert sample["image"].read().shape[1:] == sample["label"].read().shape
            assert trial >= 25
        except stoker.StokerError:
            refused += 1
    assert 50 < refused < 150


def test_a_file_that_shrinks_during_a_run_is_an_error_and_not_a_crash(tmp_path):
    source = opened(written(tmp_path)).source("test")
    (tmp_path / "a.t7").write_bytes(b"")
    with pytest.raises(stoker.DataError, match="has changed"):
        source[1]
