"""Each fault gives an error that names the file and the field, and a fault of one dialog spares the others."""

import json
import os

import h5py
import numpy as np
import pytest

import stoker
from tests.datamodules.visdial.files import (
    copy_preprocessed,
    raw_document,
    rewrite,
    visdial,
    with_value,
    write_json,
    write_raw,
)

DIALOGS, FEATURES, PARAMS, RAW = "visdial_data.h5", "data_img.h5", "visdial_params.json", "visdial_1.0_val.json"


def refusal(action, file):
    with pytest.raises(stoker.DataError) as caught:
        action()
    assert caught.value.file.endswith(file)
    return caught.value.reason


@pytest.mark.parametrize(
    "file, field, change, reason",
    [
        (DIALOGS, "ques_val", lambda v: None, "Its fields are: ans_index_train, "),
        (DIALOGS, "ans_index_val", lambda v: None, "has no field"),
        (DIALOGS, "cap_val", lambda v: v[:-1], "has 11 rows, but 'ques_val' has 12"),
        (DIALOGS, "opt_length_val", lambda v: v[1:], "has 139 rows, but 'opt_list_val' has 140"),
        (DIALOGS, "opt_val", lambda v: v[..., :99], "expected (rows, 10, 100)"),
        (DIALOGS, "ans_val", lambda v: np.zeros((12, 10, 257)), "the limit is 256"),
        (DIALOGS, "img_pos_val", with_value(3, 12), "the features do not cover the dialogs"),
        (DIALOGS, "img_pos_val", with_value(3, -1, int), "has -1 at [3]"),
        (FEATURES, "images_val", lambda v: v[:5], "the features do not cover the dialogs"),
        (FEATURES, "images_val", lambda v: v[:, :5], "shape [5], but training's have [16]"),
        (FEATURES, "images_val", lambda v: v[:, 0], "expected (images, D)"),
        (FEATURES, "images_val", lambda v: None, "Its fields are: images_test, images_train"),
    ],
)
def test_a_wrong_shape_is_refused_on_opening(tmp_path, file, field, change, reason):
    rewrite(copy_preprocessed(tmp_path) / file, field, change)
    with pytest.raises(stoker.DataError) as caught:
        visdial(tmp_path).source("val")
    assert all(part in str(caught.value) for part in (file, repr(field), reason))


@pytest.mark.parametrize(
    "file, field, change, reason",
    [
        (DIALOGS, "ques_length_val", with_value((2, 4), 21), "has 21 at [2, 4]; expected 0 to 20"),
        (DIALOGS, "cap_length_val", with_value(2, -1, int), "has -1 at [2]; expected 0 to 40"),
        (DIALOGS, "ques_val", with_value((2, 0, 0), 59), "has 59 at [2, 0, 0]; expected a word from 1 to 58"),
        (DIALOGS, "ans_val", with_value((2, 0, 0), 0), "has 0 at [2, 0, 0]"),
        (DIALOGS, "opt_val", with_value((2, 9, 99), 141), "has 141 at [2, 9, 99]; expected 1 to 140"),
        (DIALOGS, "opt_val", with_value((2, 0, 0), 0), "has 0 at [2, 0, 0]"),
        (DIALOGS, "ans_index_val", with_value((2, 1), 0), "has 0 at [2, 1]; expected 1 to 100"),
        (DIALOGS, "ans_index_val", with_value((2, 1), np.nan, float), "has nan at [2, 1]"),
        (DIALOGS, "ans_index_val", with_value((2, 1), 1.5, float), "has 1.5 at [2, 1]"),
        (DIALOGS, "num_rounds_val", with_value(2, 11), "has 11 at [2]; expected 1 to 10"),
        (FEATURES, "images_val", with_value((2, 5), np.nan), "has nan in row 2"),
    ],
)
def test_a_wrong_value_is_the_fault_of_its_dialog(tmp_path, file, field, change, reason):
    rewrite(copy_preprocessed(tmp_path) / file, field, change)
    data = visdial(tmp_path, transforms={"eval": {}})
    assert f"field {field!r} {reason}" in refusal(lambda: data.batch("val", [0, 2]), file)
    data = visdial(tmp_path, transforms={"eval": {}}, on_error="skip", max_bad_fraction=0.5)
    assert [index for batch in data.batches("val") for index in batch["index"].tolist()] == [0, 1, *range(3, 12)]


def test_a_wrong_answer_is_the_fault_of_the_dialogs_that_offer_it(tmp_path):
    path = copy_preprocessed(tmp_path) / DIALOGS
    rewrite(path, "opt_list_val", with_value((139, 0), 999))
    rewrite(path, "opt_val", lambda values: with_value((2, 0, 0), 140)(values.clip(max=139)))
    data = visdial(tmp_path, train_on_val=True)
    assert "'opt_list_val' has 999 at [139, 0]" in refusal(lambda: data.batch("train", [14]), DIALOGS)
    assert len(data.batch("train", [0, 12, 13, 15])["index"]) == 4


@pytest.mark.parametrize("file", [DIALOGS, FEATURES, PARAMS])
def test_a_truncated_file_is_called_that(tmp_path, file):
    path = copy_preprocessed(tmp_path) / file
    os.truncate(path, path.stat().st_size * 2 // 3)
    assert "truncated" in refusal(lambda: visdial(tmp_path).batch("val", [0]), file)


def test_a_huge_declared_size_is_refused_without_being_read(tmp_path):
    with h5py.File(copy_preprocessed(tmp_path) / DIALOGS, "a") as file:
        del file["opt_list_val"]
        file.create_dataset("opt_list_val", (6_000_000, 1), np.uint8, chunks=True)
    assert "the limit is 5,000,000" in refusal(lambda: visdial(tmp_path, accept=["unwritten"]).source("val"), DIALOGS)


@pytest.mark.parametrize(
    "change, reason",
    [
        (lambda p: p.pop("word2ind"), "has no field 'word2ind'. Its fields are: ind2word, "),
        (lambda p: p["word2ind"].update(w53=0), "word2ind has 58 words but no id 1"),
        (lambda p: p.pop("unique_img_val"), "has no field 'unique_img_val'"),
        (lambda p: p["unique_img_val"].pop(), "unique_img_val is a list of 11, but 'ques_val'"),
        (lambda p: p["unique_img_val"].__setitem__(4, "2018/cat.jpg"), 'unique_img_val[4] is "2018/cat.jpg"'),
    ],
)
def test_wrong_parameters_are_refused(tmp_path, change, reason):
    params = json.loads((copy_preprocessed(tmp_path) / PARAMS).read_text())
    change(params)
    write_json(tmp_path / PARAMS, params)
    assert reason in refusal(lambda: visdial(tmp_path).source("val"), PARAMS)


@pytest.mark.parametrize(
    "change, reason",
    [
        (lambda d: d.pop("caption"), " has no field 'caption'. Its fields are: image_id, dialog"),
        (lambda d: d.update(caption=None), ".caption is null"),
        (lambda d: d["dialog"].append({}), ".dialog is a list of 11"),
        (lambda d: d["dialog"].__setitem__(3, "hi"), '.dialog[3] is "hi"; expected a valid dictionary'),
        (lambda d: d["dialog"][3].update(question=4), ".dialog[3].question is 4; expected less than 4"),
        (lambda d: d["dialog"][3].update(answer=-1), ".dialog[3].answer is -1"),
        (lambda d: d["dialog"][3].update(gt_index=100), ".dialog[3].gt_index is 100"),
        (lambda d: d["dialog"][3].update(gt_index=float("nan")), ".dialog[3].gt_index is NaN"),
        (lambda d: d["dialog"][9].pop("gt_index"), ".dialog[9] has no field 'gt_index'"),
        (lambda d: d["dialog"][3]["answer_options"].pop(), ".dialog[3].answer_options is a list of 99"),
        (lambda d: d["dialog"][3]["answer_options"].__setitem__(7, 103), ".dialog[3].answer_options[7] is 103"),
        (lambda d: d["dialog"][3]["answer_options"].__setitem__(7, -1), ".dialog[3].answer_options[7] is -1"),
    ],
)
def test_a_wrong_raw_dialog_spares_the_others(tmp_path, change, reason):
    document = raw_document("val")
    change(document["data"]["dialogs"][2])
    write_json(tmp_path / RAW, document)
    data = visdial(tmp_path, transforms={"eval": {}})
    assert f"field data.dialogs[2]{reason}" in refusal(lambda: data.batch("val", range(4)), RAW)
    assert data.batch("val", [0, 1, 3])["image_id"].tolist() == [200, 201, 203]


def edited(**data):
    document = raw_document("val")
    return json.dumps({"data": document["data"] | data})


@pytest.mark.parametrize(
    "content, reason",
    [
        ("", "truncated"),
        ("[" * 100_000, "nests"),
        ("1" * 5000, "is not valid JSON"),
        ("[]", "the top level is a list of 0"),
        (
            '{"data": {"questions": ["why"], "dialogs": []}}',
            "data has no field 'answers'. Its fields are: questions, dialogs",
        ),
        (edited(questions=[1]), "data.questions[0] is 1; expected a valid string"),
        (edited(answers=["a" * 10_001]), "at most 10000 characters"),
        (edited(dialogs=[{"caption": ""}]), "data.dialogs[0] has no field 'image_id'"),
        (edited(dialogs=[{"image_id": 1}]), "data.dialogs[0] has no field 'caption'"),
        (json.dumps(raw_document("test")), "has no field 'gt_index' in any round"),
    ],
    ids=range(10),
)
def test_a_wrong_raw_file_is_refused(tmp_path, content, reason):
    (tmp_path / RAW).write_text(content)
    assert reason in refusal(lambda: visdial(tmp_path).source("val"), RAW)


@pytest.mark.parametrize(
    "changes, reason",
    [
        ([{"round_id": 0}], "[0].round_id is 0; expected greater than or equal to 1"),
        ([{"gt_relevance": [1] * 99}], "[0].gt_relevance is a list of 99"),
        ([{"gt_relevance": [float("nan")] * 100}], "[0].gt_relevance[0] is NaN"),
        ([{}, {"round_id": 2}], "[1].image_id repeats 200"),
        ([{"image_id": 7}], "image_id matches no dialog"),
    ],
)
def test_wrong_dense_annotations_are_refused(tmp_path, changes, reason):
    entry = {"image_id": 200, "round_id": 1, "gt_relevance": [1] * 100}
    write_json(write_raw(tmp_path, ["val"]) / "dense.json", [entry | change for change in changes])
    assert reason in refusal(lambda: visdial(tmp_path, files={"dense": "dense.json"}).source("val"), "dense.json")


@pytest.mark.parametrize(
    "removed, options, message",
    [
        ([DIALOGS, PARAMS], {}, "has neither .* The root holds: data_img.h5"),
        ([PARAMS], {}, "has neither visdial_params.json with"),
        ([], {"features": "vgg.h5"}, "dataset.features: there is no file"),
        ([], {"files": {"train": "x.json"}}, "dataset.files.train: there is no file"),
        ([], {"files": {"trian": "x.json"}}, "dataset.files has train, .*; got trian"),
        ([], {"files": {"val": PARAMS, "dialogs": DIALOGS}}, "Give one kind"),
        ([], {"transforms": {"eval": {"start_end": {}, "history": {}}}}, "This step needs 'answer'"),
    ],
)
def test_a_wrong_option_says_what_to_do(tmp_path, removed, options, message):
    copy_preprocessed(tmp_path)
    for name in removed:
        (tmp_path / name).unlink()
    with pytest.raises(stoker.ConfigError, match=message):
        visdial(tmp_path, **options).batch("val", [0])


def test_a_root_that_does_not_suit_the_options_says_what_to_do(tmp_path):
    write_raw(tmp_path, ["train"])
    for root, options, message in [
        (None, {"files": {"val": RAW}}, r"dataset\.files\.val needs dataset\.root"),
        (tmp_path / "visdial_1.0_train.json", {}, "is a file. Give its folder"),
        (tmp_path, {"train_on_val": True}, "has no val split to add"),
    ]:
        with pytest.raises(stoker.ConfigError, match=message):
            visdial(root, **options).source("train")


def test_a_model_of_preprocessed_files_refuses_data_without_its_features_or_its_unknown_word(tmp_path):
    info = visdial(copy_preprocessed(tmp_path)).info
    data = visdial(tmp_path, features=None)
    data.use_info(info)
    with pytest.raises(stoker.ConfigError, match="trained with image features"):
        data.source("val")
    (raw := tmp_path / "raw").mkdir()
    data = visdial(write_raw(raw, ["val"]))
    data.use_info({**info, "vocabulary": [word.lower() for word in info.vocabulary]})
    assert "which has no UNK" in refusal(lambda: data.source("val"), RAW)


def test_dialogs_of_no_split_or_of_two_widths_are_refused(tmp_path):
    rewrite(copy_preprocessed(tmp_path) / DIALOGS, "cap_val", lambda values: np.pad(values, [(0, 0), (0, 1)]))
    assert "cannot join" in refusal(lambda: visdial(tmp_path, train_on_val=True).source("train"), DIALOGS)
    h5py.File(tmp_path / DIALOGS, "w").close()
    assert "has no field 'ques_train'" in refusal(lambda: visdial(tmp_path).splits(), DIALOGS)
