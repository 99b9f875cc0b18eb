"""Batches against those recorded from the Torch7 loader, and the right behaviour where that loader is wrong."""

import json

import h5py
import numpy as np
import pytest
import torch

import stoker
from tests.batches import assert_identical
from tests.datamodules.visdial.files import REFERENCE, copy_preprocessed, rewrite, visdial, with_value

START, END = 59, 60
RECORDINGS = sorted(path.stem for path in REFERENCE.glob("*.npz") if path.stem != "holes_disc")


def recording(name):
    notes = json.loads((REFERENCE / f"{name}.json").read_text())
    options = notes["opt"]
    data = visdial(
        REFERENCE,
        files={"dialogs": options["inputQues"]},
        features=options["inputImg"] if options["useIm"] else None,
        normalize_features=bool(options["imgNorm"]),
        decoder=options["decoder"],
        history="none" if not options["useHistory"] else "concat" if options["concatHistory"] else "previous",
        max_history=notes["recorded"]["maxHistoryLen"],
    )
    return data, notes["recorded"], np.load(REFERENCE / f"{name}.npz")


def corrected(key, recorded, num_rounds):
    """A recorded field with answers counted from 0, END after an empty option, and nothing past the last round."""
    if key in ("img_feat", "num_rounds"):
        return recorded
    if key == "answer_ind":
        return recorded.reshape(-1, 10) - 1
    tokens = recorded.reshape(-1, 10, 100, recorded.shape[-1]) if key == "options" else recorded.copy()
    if key == "option_out":
        tokens[..., 0][tokens[..., 0] == 0] = END
    tokens[np.arange(10) >= num_rounds[:, None]] = 0
    return tokens[..., tokens.reshape(-1, tokens.shape[-1]).any(0)]


@pytest.mark.parametrize("name", RECORDINGS)
def test_batches_equal_the_originals(name):
    data, notes, arrays = recording(name)
    for call in notes["batches"]:
        indices, split = [index - 1 for index in call["indices"]], call["split"]
        batch = data.batch(split, indices)
        keys = {key.partition("__")[2] for key in arrays if key.startswith(f"{call['prefix']}__")}
        if split == "train":
            keys -= {"option_in", "option_out"}
        assert batch.keys() == keys | {"index", "image_id", "num_rounds"} | (
            {"answer_ind"} if split != "test" else set()
        )
        assert batch["image_id"].tolist() == [notes["image_ids"][split][index] for index in indices]
        for key in keys:
            expected = corrected(key, arrays[f"{call['prefix']}__{key}"], batch["num_rounds"].numpy())
            assert batch[key].shape == expected.shape, key
            assert batch[key].dtype == (torch.float32 if key == "img_feat" else torch.int64)
            np.testing.assert_allclose(batch[key], expected, rtol=1e-6, err_msg=f"{call['prefix']} {key}")


def plain_history(file, split, dialog, mode, cap):
    """Each round's history, written the obvious way."""

    def said(name, *place):
        return file[f"{name}_{split}"][place][: file[f"{name}_length_{split}"][place]].tolist()

    histories = [said("cap", dialog)]
    for turn in range(9):
        before = [*histories[-1], END] if mode == "concat" else []
        histories.append(before + said("ques", dialog, turn) + said("ans", dialog, turn))
    return [history[-cap:] for history in histories]


def assert_right_aligned(tokens, rows):
    assert tokens.tolist() == [[0] * (tokens.shape[-1] - len(row)) + row for row in rows]


@pytest.mark.parametrize("mode", ["concat", "previous"])
@pytest.mark.parametrize("cap", [1, 7, 300])
def test_an_empty_question_or_caption_costs_only_its_own_round_and_the_cap_holds_in_both_modes(mode, cap):
    data = visdial(REFERENCE, files={"dialogs": "visdial_data_holes.h5"}, history=mode, max_history=cap)
    batch = data.batch("val", range(12))
    with h5py.File(REFERENCE / "visdial_data_holes.h5") as file:
        assert file["ques_length_val"][3, 4] == file["cap_length_val"][5] == 0
        for dialog in range(12):
            assert_right_aligned(batch["hist"][dialog], plain_history(file, "val", dialog, mode, cap))
            assert_right_aligned(batch["ques_fwd"][dialog], [row[row > 0].tolist() for row in file["ques_val"][dialog]])


def test_dialogs_without_holes_match_the_recording_with_holes():
    data, _, arrays = recording("holes_disc")
    batch = data.batch("val", [10, 11])
    for key in ("ques_fwd", "hist"):
        np.testing.assert_array_equal(batch[key], arrays[f"val_batch2__{key}"])


def test_a_history_past_300_tokens_keeps_the_newest_and_captions_may_be_narrow(tmp_path):
    path = copy_preprocessed(tmp_path) / "visdial_data.h5"
    for name in ("ques", "ans"):
        rewrite(path, f"{name}_val", lambda values: np.random.default_rng(0).integers(1, 59, values.shape))
        rewrite(path, f"{name}_length_val", lambda values: np.full_like(values, 20))
    rewrite(path, "cap_val", lambda values: values[:, :3])
    rewrite(path, "cap_length_val", lambda values: values.clip(max=3))
    history = visdial(tmp_path).batch("val", [0])["hist"][0]
    assert history.shape == (10, 300)
    with h5py.File(path) as file:
        assert_right_aligned(history, plain_history(file, "val", 0, "concat", 300))


def test_an_empty_option_has_end_as_its_target():
    steps = {"options": {"decoder": "gen"}}
    batch = visdial(REFERENCE, transforms={"train": steps}).batch("train", [4])
    truth = batch["answer_ind"][0, 5]
    assert batch["option_in"][0, 5, truth, :2].tolist() == [START, 0]
    assert batch["option_out"][0, 5, truth, :2].tolist() == [END, 0]


def test_a_zero_feature_vector_stays_zero(tmp_path):
    rewrite(copy_preprocessed(tmp_path) / "data_img.h5", "images_train", with_value(1, 0))
    assert visdial(tmp_path).batch("train", [0, 1])["img_feat"].norm(dim=1).tolist() == pytest.approx([1, 0])


def test_an_indented_file_is_read_and_ids_are_the_trailing_digits_of_names(tmp_path):
    path = copy_preprocessed(tmp_path) / "visdial_params.json"
    params = json.loads(path.read_text())
    params["unique_img_train"][:4] = ["run0001/COCO_train2014_000000000042.jpg", "a\\77.JPEG", "val2018_5", 9]
    path.write_text(json.dumps(params, indent=2), encoding="utf-8-sig", newline="\r\n")
    assert visdial(tmp_path).batch("train", range(4))["image_id"].tolist() == [42, 77, 5, 9]


def test_features_are_opened_only_when_wanted(tmp_path):
    (copy_preprocessed(tmp_path) / "data_img.h5").write_text("not HDF5")
    assert "img_feat" not in visdial(tmp_path, features=None).batch("train", [0])
    (tmp_path / "data_img.h5").unlink()
    assert "img_feat" not in visdial(tmp_path).batch("train", [0])


def test_features_under_another_name_stop_until_they_are_named_or_declined(tmp_path):
    (copy_preprocessed(tmp_path) / "data_img.h5").rename(tmp_path / "vgg.h5")
    with pytest.raises(stoker.ConfigError, match=r"has vgg\.h5, but no data_img\.h5.*dataset\.features=null"):
        visdial(tmp_path).source("train")
    assert [visdial(tmp_path, features=name).info.feature_shape for name in ("vgg.h5", None)] == [[16], None]


def test_val_is_not_scored_while_it_is_trained_on(caplog):
    assert not visdial(REFERENCE, train_on_val=True).has_split("val")
    data = visdial(REFERENCE, train_on_val=True, val_fraction=0.25)
    train, val = (set(data.source(split).groups()) for split in ("train", "val"))
    assert val and not train & val and not caplog.text


def test_train_plus_val_keeps_each_dialogs_own_options_and_image():
    steps = {"train": {}, "eval": {}}
    joined, apart = visdial(REFERENCE, train_on_val=True, transforms=steps), visdial(REFERENCE, transforms=steps)
    assert len(joined.source("train")) == 24
    batch = joined.batch("train", [13, 2, 23, 12])
    for row, (split, index) in enumerate([("val", 1), ("train", 2), ("val", 11), ("val", 0)]):
        for key, expected in apart.batch(split, [index]).items():
            if key != "index":
                got = batch[key][row : row + 1]
                assert torch.equal(got[..., : expected.shape[-1]], expected), key
                assert got.count_nonzero() == expected.count_nonzero()


def test_files_from_before_v1_have_no_round_counts_and_only_the_last_options(tmp_path):
    path, whole = copy_preprocessed(tmp_path) / "visdial_data.h5", visdial(REFERENCE)
    last = whole.batch("test", range(12))["num_rounds"].numpy() - 1
    rewrite(path, "num_rounds_train", lambda values: None)
    rewrite(path, "opt_test", lambda values: values[np.arange(12), last, None])
    for split in ("train", "test"):
        assert_identical(visdial(tmp_path).batch(split, range(12)), whole.batch(split, range(12)))


def test_compressed_files_and_other_number_types_give_the_same_batches(tmp_path):
    copy_preprocessed(tmp_path)
    for name, dtype in (("visdial_data.h5", "f8"), ("data_img.h5", ">f4")):
        with h5py.File(REFERENCE / name) as source, h5py.File(tmp_path / name, "w") as target:
            for field, values in source.items():
                target.create_dataset(field, data=values[:].astype(dtype), compression="gzip")
    assert_identical(list(visdial(tmp_path).batches("val")), list(visdial(REFERENCE).batches("val")))


def test_load_gives_what_the_class_gives():
    options = {"decoder": "gen", "history": "previous", "max_history": 9, "normalize_features": False}
    overrides = [f"dataset.{name}={value}" for name, value in {"root": REFERENCE, **options}.items()]
    loaded = stoker.load("visdial", *overrides, "loader.num_workers=0")
    assert_identical(loaded.batch("val", range(5)), visdial(REFERENCE, **options).batch("val", range(5)))


@pytest.mark.parametrize("mode", ["threads", "processes"])
def test_workers_give_the_same_batches(mode):
    options = {"train_on_val": True, "order": "by_length"}
    data = visdial(REFERENCE, num_workers=2, mode=mode, **options)
    try:
        assert_identical(list(data.batches("train", 1)), list(visdial(REFERENCE, **options).batches("train", 1)))
    finally:
        data.close()


def test_a_step_for_single_samples_runs_before_the_dialog_steps():
    class Blank(stoker.Transform):
        def __call__(self, sample, rng):
            sample["question"][0] = 0
            return sample

    steps = {"blank": Blank(), "history": {"fixed_width": True, "max_length": 333}, "right_align": {}}
    batch = visdial(REFERENCE, transforms={"eval": steps}).batch("val", range(12))
    assert batch["hist"].shape == (12, 10, 333)
    assert not batch["ques_fwd"][:, 0].any()
    assert torch.equal(batch["options"], visdial(REFERENCE).batch("val", range(12))["options"])


def test_the_fingerprint_follows_the_data_and_not_its_place(tmp_path):
    expected = visdial(REFERENCE).source("train").fingerprint()
    assert visdial(copy_preprocessed(tmp_path)).source("train").fingerprint() == expected
    rewrite(tmp_path / "visdial_data.h5", "ans_index_train", with_value((7, 3), 1))
    assert visdial(tmp_path).source("train").fingerprint() != expected
