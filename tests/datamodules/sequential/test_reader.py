import itertools
import shutil

import h5py
import numpy as np
import pytest
import torch

import stoker
from stoker.datamodules.readers import hdf5
from stoker.datamodules.sequential import statistics
from tests.batches import assert_identical
from tests.datamodules.sequential.files import LENGTHS, fields, module, whole, write

CLEAN = fields()
IDS = CLEAN["seq_number"]


def spoiled(name, row, value):
    values = CLEAN[name].astype(np.float64)
    values[row] = value
    return {name: values}


def test_rows_that_are_not_sorted_by_id_stop_until_they_are_accepted(tmp_path):
    def lengths(ids, **options):
        root = write(tmp_path / "train.h5", outputs=np.ones((8, 2)), labels=np.ones(8), seq_number=list(ids))
        return module(root, **options).source("train").lengths().tolist()

    with pytest.raises(stoker.DataError, match=r"2 ids of field 'seq_number' form 8 sequences.*accept=\[unsorted\]"):
        lengths([1, 2] * 4)
    assert lengths([1, 2] * 4, accept=["unsorted"]) == lengths(range(8)) == [1] * 8
    assert lengths([1, 1, 2, 2] * 2) == [2] * 4


def test_the_default_batch_is_padded_on_the_left_and_otherwise_as_stored(tmp_path):
    batch = stoker.load("sequential", f"dataset.root={write(tmp_path / 'train.h5')}").batch("train", [1, 0])
    assert batch["data"].dtype == torch.float32
    assert batch["data"].tolist() == [[[0, 0], [0, 0], [4, 4]], [[1, 1], [2, 2], [3, 3]]]
    assert batch["labels"].tolist() == [[[0], [0], [2]], [[1], [1], [1]]]
    assert batch["mask"].tolist() == [[False, False, True], [True, True, True]]
    assert (batch["length"].tolist(), batch["index"].tolist()) == ([1, 3], [1, 0])


@pytest.mark.parametrize(
    "changes",
    [
        {"storage": {"chunks": True}},
        {"storage": {"compression": "gzip", "shuffle": True}},
        {"storage": {"compression": "lzf"}},
        {"outputs": None, "data": CLEAN["outputs"], "seq_number": None, "seq": IDS},
        {"seq_number": None, "seq_numbers": IDS[:, None]},
        {"seq_number": IDS.astype(">f8")},
        {"seq_number": IDS % 2 == 0},
        {"seq_number": [f"vidéo {number}" for number in IDS]},
        {"seq_number": IDS.astype("S3")},
        {"labels": CLEAN["labels"].ravel()},
        {"labels": CLEAN["labels"].reshape(-1, 1, 1, 1).astype(">f8")},
        *({"outputs": CLEAN["outputs"].astype(dtype)} for dtype in ("u1", ">i2", "u8", "f2", ">f4", "f8")),
    ],
)
def test_a_file_saved_another_way_gives_the_same_batch(tmp_path, changes):
    clean, other = module(write(tmp_path / "a" / "train.h5")), module(write(tmp_path / "b é" / "Train.HDF5", **changes))
    (other.root / "._train.h5").write_bytes(b"stray")
    assert_identical(whole(other), whole(clean))
    assert other.info == clean.info


@pytest.mark.parametrize("frame", [(), (1,), (3, 2, 2), (1, 2, 1, 3)])
def test_frames_keep_any_shape(tmp_path, frame):
    batch = whole(module(write(tmp_path / "train.h5", **fields(frame=frame))))
    np.testing.assert_array_equal(batch["data"][batch["mask"]], fields(frame=frame)["outputs"])


@pytest.mark.parametrize("dtype", ["u1", "u2", "i4", "?"])
def test_integer_labels_become_int64(tmp_path, dtype):
    data = module(write(tmp_path / "train.h5", labels=(IDS % 2).astype(dtype)))
    assert whole(data)["labels"].dtype == torch.int64
    assert data.info.class_frequencies == [0.6, 0.4]


@pytest.mark.parametrize("seed", range(5))
def test_index_and_statistics_equal_a_plain_loop_wherever_blocks_end(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(hdf5, "_BLOCK_BYTES", 8 * (1 + 3 * seed))
    ids, labels = rng.integers(2, size=90).cumsum(), rng.integers(-2, 3, size=(90, 2)) * 10
    write(tmp_path / "a.h5", outputs=np.zeros(90), labels=labels, seq_number=ids)
    lengths = [len(list(run)) for _, run in itertools.groupby(ids)]
    assert whole(module(tmp_path / "a.h5", val_fraction=0))["length"].tolist() == lengths
    data = module(tmp_path / "a.h5", val_fraction=0.5)
    batch = whole(data)
    every, last = batch["labels"][batch["mask"]].numpy(), batch["labels"][:, -1].numpy()
    assert data.info.classes == np.unique(every).tolist()
    assert data.info.class_frequencies == [(last == label).mean() for label in data.info.classes]
    assert data.info.frame_class_frequencies == [(every == label).mean() for label in data.info.classes]
    values = module(tmp_path / "a.h5", val_fraction=0.5, target="values").info
    np.testing.assert_allclose([values.label_mean, values.label_std], [every.mean(0), every.std(0)], atol=1e-12)


def test_one_file_is_split_by_sequence_and_a_fifth_is_held_out(tmp_path):
    write(tmp_path / "all.h5", **fields([2] * 20))
    train, val = (set(whole(module(tmp_path / "all.h5"), split)["first_row"].tolist()) for split in ("train", "val"))
    assert (len(train), len(val), train | val) == (16, 4, set(range(0, 40, 2)))


def test_a_whole_file_is_a_test_split_only_for_a_trained_model(tmp_path):
    write(tmp_path / "all.h5")
    data = module(tmp_path / "all.h5", val_fraction=0)
    assert not data.has_split("val")
    data.load_state_dict(data.state_dict())
    assert len(data.source("test")) == len(LENGTHS)


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_any_one_split_is_enough(tmp_path, split):
    assert whole(module(write(tmp_path / f"{split}.h5")), split)["length"].tolist() == list(LENGTHS)


def test_the_longest_is_of_all_splits_and_a_faulty_split_stops_only_itself(tmp_path):
    write(tmp_path / "train.h5")
    write(tmp_path / "val.h5", **fields([9, 2]))
    (tmp_path / "test.h5").write_text("not HDF5")
    data = module(tmp_path)
    assert data.info.longest == 9
    with pytest.raises(stoker.DataError, match=r"test\.h5: cannot be read as HDF5"):
        data.source("test")


def test_a_second_spelling_in_the_file_comes_second(tmp_path, caplog):
    assert len(module(write(tmp_path / "train.h5", seq=IDS * 0)).source("train")) == len(LENGTHS)
    assert not caplog.text


def test_the_fingerprint_follows_the_data_and_not_the_path(tmp_path):
    def fingerprint(root):
        return module(root).source("train").fingerprint()

    original = fingerprint(write(tmp_path / "a" / "train.h5"))
    assert fingerprint(shutil.copytree(tmp_path / "a", tmp_path / "b")) == original
    for changes in ({"outputs": CLEAN["outputs"] + 1}, {"labels": CLEAN["labels"][::-1]}, {"seq_number": IDS // 2}):
        assert fingerprint(write(tmp_path / "c" / "train.h5", **changes)) != original


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": None}, "has no field 'labels'. Its fields are: outputs, seq_number. .*dataset.fields.labels"),
        ({"outputs": None}, "has no field 'outputs'.*dataset.fields.data"),
        ({"seq_number": None}, "has no field 'seq_number'.*dataset.fields.seq"),
        ({"labels": np.ones(5)}, "field 'labels' has shape .5,.; expected 17 rows"),
        ({"seq_number": IDS[1:]}, "field 'seq_number' has shape .16,.; expected 17"),
        ({"seq_number": np.ones((17, 2))}, "field 'seq_number' has shape .* as N or N x 1"),
        (spoiled("seq_number", 4, np.nan), "field 'seq_number' has nan at row 4"),
        (fields([]), "field 'seq_number' has shape .0,.; expected one id"),
        ({"outputs": np.ones((17, 0))}, "field 'outputs' .* rows that are not empty"),
        ({"labels": [b"walk"] * 17}, "field 'labels' holds text"),
        ({"labels": CLEAN["labels"] / 4}, "field 'labels' has 0.25 at row 0; .*dataset.target=values"),
        ({"labels": CLEAN["labels"] * np.nan}, "field 'labels' has nan at row 0"),
    ],
)
def test_a_faulty_file_is_refused_on_opening_by_file_and_field(tmp_path, changes, message):
    with pytest.raises(stoker.DataError, match=f"train.h5: {message}"):
        module(write(tmp_path / "train.h5", **changes)).describe()


@pytest.mark.parametrize(
    ("changes", "target", "message"),
    [
        (spoiled("labels", 5, np.nan), "classes", "field 'labels' has nan at row 5"),
        (spoiled("labels", 5, np.inf), "values", "field 'labels' has inf at row 5"),
        (spoiled("labels", 5, 1.5), "classes", "field 'labels' has 1.5 at row 5"),
        (spoiled("outputs", 5, np.nan), "classes", "field 'outputs' has nan at row 5"),
        (spoiled("outputs", 5, -1e300), "classes", "field 'outputs' has -inf at row 5"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_bad_value_is_named_and_its_sequence_can_be_skipped(tmp_path, changes, target, message):
    write(tmp_path / "train.h5", **changes)
    write(tmp_path / "val.h5", **changes)
    with pytest.raises(stoker.DataError, match=f"train.h5: {message}"):
        whole(module(tmp_path, target=target))
    data = module(tmp_path, target=target, on_error="skip", max_bad_fraction=0.5)
    assert whole(data, "val")["index"].tolist() == [0, 1, 3, 4]
    assert np.isfinite(data.info.get("label_std") or data.info.class_weights).all()


def test_huge_finite_frames_pass_and_nan_frames_pass_on_request(tmp_path):
    assert whole(module(write(tmp_path / "a" / "train.h5", **spoiled("outputs", 5, 1e30))))["data"].max() > 9e29
    root = write(tmp_path / "b" / "train.h5", **spoiled("outputs", 5, np.nan))
    assert whole(module(root, allow_nan=True))["data"].isnan().sum() == 2


def test_opening_reads_no_frame_and_a_damaged_chunk_spoils_only_its_sequence(tmp_path):
    with h5py.File(write(tmp_path / "val.h5", outputs=None) / "val.h5", "a") as file:
        frames = file.create_dataset("outputs", data=CLEAN["outputs"], chunks=(1, 2), compression="gzip")
        frames.id.write_direct_chunk((3, 0), b"damaged")
    data = module(tmp_path)
    assert data.batch("val", [0, 2])["length"].tolist() == [3, 6] and data.source("val").fingerprint()
    with pytest.raises(stoker.DataError, match="field 'outputs' cannot be read at rows 3 up to 4"):
        data.batch("val", [1])


def test_a_sequence_too_large_for_a_batch_needs_a_window(tmp_path):
    with h5py.File(write(tmp_path / "train.h5", **{**fields([1100]), "outputs": None}) / "train.h5", "a") as file:
        file.create_dataset("outputs", (1100, 1 << 20), "f4", chunks=(1, 1 << 20))[0] = 1
    with pytest.raises(stoker.DataError, match=r"1,100 frames at row 0, over the limit"):
        whole(module(tmp_path, accept=["unwritten"]))
    assert whole(module(tmp_path, {"window": {"length": 2}, "pad": {}}, accept=["unwritten"]))["data"].shape == (
        1,
        2,
        1 << 20,
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [(fields(frame=(3,)), "'outputs' has frames of shape"), ({"labels": np.ones((17, 2))}, "'labels' has 2 labels")],
)
def test_a_split_that_does_not_fit_training_is_refused(tmp_path, changes, message):
    write(tmp_path / "train.h5")
    with pytest.raises(stoker.DataError, match=f"val.h5: field {message}"):
        module(write(tmp_path / "val.h5", **changes)).source("val")


def test_a_wrong_folder_or_option_says_what_there_is(tmp_path):
    with pytest.raises(
        stoker.ConfigError, match=r"has no train\.h5, val\.h5 or test\.h5\. The root holds: features\.h5"
    ):
        module(write(tmp_path / "features.h5")).splits()
    with pytest.raises(stoker.ConfigError, match="has data, labels, seq; got label"):
        module(tmp_path, fields={"label": "x"})


@pytest.mark.parametrize("storage", [{}, {"compression": "gzip"}])
def test_threads_and_forks_give_the_same_batches(tmp_path, storage):
    assert_same_with(tmp_path, storage, {"mode": "threads"}, {"mode": "processes", "start_method": "fork"})


def assert_same_with(folder, storage, *settings):
    write(folder / "train.h5", storage, **fields(np.arange(40) % 9 + 1))
    data = module(folder, {"window": {"length": 5}, "pad": {}, "time_mask": {}}, order="by_length")
    expected = list(data.batches("train", 1))
    for loader in settings:
        data.configure(**{"num_workers": 2, **loader})
        assert_identical(list(data.batches("train", 1)), expected)
    data.close()


def test_ordering_by_length_cuts_padding_and_keeps_every_sequence(tmp_path):
    write(tmp_path / "all.h5", **fields(np.random.default_rng(0).integers(1, 50, 200)))
    padding = {}
    for order in ("shuffle", "by_length"):
        batches = list(module(tmp_path / "all.h5", order=order).batches("train"))
        assert sorted(torch.cat([batch["index"] for batch in batches]).tolist()) == list(range(160))
        padding[order] = sum((~batch["mask"]).sum() for batch in batches)
    assert padding["by_length"] < padding["shuffle"] / 4


def test_only_the_test_file_may_lack_labels(tmp_path):
    write(tmp_path / "train.h5")
    data = module(write(tmp_path / "test.h5", labels=None))
    assert whole(data, "test").keys() == whole(data).keys() - {"labels"}
    assert not data.can_score("test") and not data.has_split("val")
    (tmp_path / "test.h5").rename(tmp_path / "val.h5")
    with pytest.raises(stoker.DataError, match=r"val\.h5: has no field 'labels'"):
        module(tmp_path).source("val")


def test_sequences_of_two_files_share_no_group(tmp_path):
    write(tmp_path / "train.h5")
    train, val = (module(write(tmp_path / "val.h5")).source(split).groups() for split in ("train", "val"))
    assert len({*train, *val}) == 2 * len(LENGTHS)


def test_two_files_for_one_split_are_refused(tmp_path):
    write(tmp_path / "train.h5")
    with pytest.raises(stoker.DataError, match=r"both train\.h5 and train\.hdf5"):
        module(write(tmp_path / "train.hdf5")).splits()


def test_a_faulty_test_file_is_reported_and_not_taken_for_one_without_labels(tmp_path):
    (write(tmp_path / "train.h5") / "test.h5").write_text("not HDF5")
    assert module(tmp_path).can_score("test")
    with pytest.raises(stoker.DataError, match=r"test\.h5: cannot be read as HDF5"):
        module(tmp_path).source("val")


def test_a_file_without_labels_needs_a_trained_model_and_that_needs_its_own_target(tmp_path):
    new = write(tmp_path / "new" / "test.h5", labels=None)
    with pytest.raises(stoker.ConfigError, match="has no labels to learn from"):
        module(new).describe()
    data = module(new, target="values")
    data.use_info(module(write(tmp_path / "train.h5")).info)
    with pytest.raises(stoker.ConfigError, match="was trained for classes"):
        data.source("test")


def test_a_class_for_nearly_every_frame_is_taken_for_a_regression(tmp_path):
    rows = statistics.MAX_CLASSES + 1
    with pytest.raises(stoker.DataError, match=r"has over .* classes.*dataset\.target=values"):
        module(write(tmp_path / "train.h5", **fields([rows]) | {"labels": np.arange(rows)})).describe()


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (np.ones((2, 5)), r"\['T', 2\]; got \[2, 5\]"),
        (np.ones((0, 2)), r"got \[0, 2\]"),
        ("a.h5", "got str"),
        (np.full((3, 2), np.nan), "NaN or infinite"),
    ],
)
def test_frames_from_python_are_checked_as_those_of_a_file_are(tmp_path, frames, message):
    with pytest.raises(stoker.ConfigError, match=message):
        module(write(tmp_path / "train.h5")).sample_of(frames)


def test_unread_frames_refuse_a_stride_that_they_would_not_follow(tmp_path):
    with pytest.raises(ValueError, match="consecutive"):
        module(write(tmp_path / "train.h5")).source("train")[2]["data"][::2]
