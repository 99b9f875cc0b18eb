"""The JSON as downloaded, with dense annotations and the starter's features."""

import json
import logging

import h5py
import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from nltk.tokenize import NLTKWordTokenizer

import stoker
from stoker.datamodules.visdial.words import Words
from tests.batches import assert_identical
from tests.datamodules.visdial.files import (
    ANSWERS,
    REFERENCE,
    raw_document,
    text,
    visdial,
    write_json,
    write_raw,
    write_regions,
)

DENSE = "visdial_1.0_val_dense_annotations.json"


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    return write_raw(tmp_path_factory.mktemp("raw"))


def test_text_is_tokenised_given_its_question_mark_and_cut_to_20_words(download):
    data = visdial(download, min_word_count=1)
    batch = data.batch("train", [0])
    assert [text(data, row) for row in batch["ques_fwd"][0, :4]] == [
        "is it a dog ?",
        "what 's the colour ?",
        "is the café open ?",
        " ".join(["very"] * 20),
    ]
    answer = text(data, batch["answer_out"][0, 0]).removesuffix("<END>").strip()
    assert text(data, batch["hist"][0, 1]) == f"a train photo <END> is it a dog ? {answer}"


def test_words_are_exactly_nltks():
    parts = [*"  ,,??''-.\"\t", *[" "] * 12, "it", "s", "n't", "cannot", "wanna", "is", "t", "3", "é", "d'ye", "I'm"]
    rng, words, plain = np.random.default_rng(0), Words(), NLTKWordTokenizer()
    for _ in range(3000):
        sentence = "".join(rng.choice(parts, rng.integers(8)))
        assert words.split(sentence) == plain.tokenize(sentence), sentence
    assert words.split("cafe\N{COMBINING ACUTE ACCENT}") == ["café"]


def test_options_and_answers_are_those_of_the_file(download):
    data = visdial(download, min_word_count=1)
    known = {*data.info.vocabulary}
    spelled = [*ANSWERS[:100], "no , it is n't", "", " ".join(["yes"] * 20)]
    spelled = [" ".join(word if word in known else "UNK" for word in answer.split()) for answer in spelled]
    batch = data.batch("val", range(4))
    assert batch["image_id"].tolist() == [200, 201, 202, 203]
    for row, dialog in enumerate(raw_document("val")["data"]["dialogs"]):
        for turn, entry in enumerate(dialog["dialog"]):
            assert [text(data, o) for o in batch["options"][row, turn]] == [spelled[o] for o in entry["answer_options"]]
            assert batch["answer_ind"][row, turn] == entry["gt_index"]
            assert text(data, batch["answer_in"][row, turn, 1:]) == spelled[entry["answer"]]


def test_the_vocabulary_has_the_words_that_train_says_often_enough(download):
    assert "photo" in visdial(download, min_word_count=4).info.vocabulary
    assert "photo" not in visdial(download, min_word_count=5).info.vocabulary
    data = visdial(download, min_word_count=1)
    assert text(data, data.batch("val", [0])["hist"][0, 0]) == "a UNK photo"
    assert "val" in visdial(download, min_word_count=1, train_on_val=True).info.vocabulary


def test_train_plus_val_reads_each_files_own_answers(tmp_path):
    write_raw(tmp_path, ["train"])
    document = raw_document("val", answers=["other"] * 100)
    write_json(tmp_path / "visdial_1.0_val.json", document)
    data = visdial(tmp_path, train_on_val=True)
    batch = data.batch("train", [7, 0])
    assert batch["image_id"].tolist() == [203, 100]
    assert [{text(data, option) for option in options[0]} == {"other"} for options in batch["options"]] == [True, False]


def test_test_dialogs_end_at_their_last_question(download):
    data = visdial(download, min_word_count=1)
    batch = data.batch("test", range(4))
    assert batch["num_rounds"].tolist() == [1, 2, 3, 4]
    assert "answer_ind" not in batch
    for key in ("ques_fwd", "hist", "answer_in", "answer_out", "options"):
        assert torch.equal(batch[key].flatten(2).any(2), torch.arange(10) < batch["num_rounds"][:, None]), key


def test_a_checkpoints_vocabulary_is_used_for_raw_json_and_required_of_preprocessed_files(download, tmp_path):
    info = visdial(download, min_word_count=1).info
    data = visdial(write_raw(tmp_path, ["test"]))
    data.use_info(info)
    assert_identical(data.batch("test", range(4)), visdial(download, min_word_count=1).batch("test", range(4)))
    other = visdial(REFERENCE)
    other.use_info(info)
    with pytest.raises(stoker.DataError, match=r"visdial_params\.json: field word2ind is not the vocabulary"):
        other.source("val")


def test_a_file_is_tokenised_once_until_it_changes(tmp_path, caplog):
    caplog.set_level(logging.INFO, "stoker")
    write_raw(tmp_path, ["train"])
    for least in (1, 5):
        visdial(tmp_path, min_word_count=least).batch("train", [0])
    assert caplog.text.count("Tokenising") == 1
    write_json(tmp_path / "visdial_1.0_train.json", raw_document("train", dialogs=6))
    assert len(visdial(tmp_path).source("train")) == 6
    assert [path.name for path in tmp_path.iterdir()] == ["visdial_1.0_train.json"]


def test_files_as_people_save_them_give_the_same_batches(download, tmp_path):
    root = tmp_path / "mes données"
    root.mkdir()
    (root / "._visdial_1.0_train.json").write_bytes(b"\0")
    saved = json.dumps(raw_document("train"), indent="\t", sort_keys=True)
    (root / "VisDial_0.9_Train.JSON").write_text(saved, encoding="utf-8-sig", newline="\r\n")
    assert_identical(list(visdial(root).batches("train")), list(visdial(download).batches("train")))


def test_versions_are_never_mixed(tmp_path):
    write_raw(write_raw(tmp_path, ["train"]), ["train", "val"], "0.9")
    assert visdial(tmp_path).splits() == ["train"]
    assert visdial(tmp_path, files={"train": "visdial_0.9_train.json"}).splits() == ["train", "val"]


def test_a_test_split_without_answers_does_not_stand_in_for_val(tmp_path):
    assert not visdial(write_raw(tmp_path, ["train", "test"])).has_split("val")


@pytest.mark.parametrize("key", ["gt_relevance", "relevance"])
def test_dense_annotations_are_matched_by_image(tmp_path, key):
    relevance = np.linspace(0, 1, 100).tolist()
    write_json(write_raw(tmp_path) / DENSE, [{"image_id": i, "round_id": 10, key: relevance} for i in (999, 202)])
    data = visdial(tmp_path)
    batch = data.batch("val", range(4))
    assert batch["dense_round"].tolist() == [-1, -1, 9, -1]
    assert batch["relevance"].sum(1).tolist() == pytest.approx([0, 0, 50, 0])
    assert "relevance" not in data.batch("train", [0])


def test_region_features_are_matched_by_image_id_across_files(tmp_path):
    write_regions(write_raw(tmp_path) / "a.h5", [103, 7, 101, 100, 102])
    write_regions(tmp_path / "b.h5", [203, 202, 201, 200], "image_ids")
    data = visdial(tmp_path, features=["a.h5", tmp_path / "b.h5"], normalize_features=False, train_on_val=True)
    batch = data.batch("train", range(8))
    assert torch.equal(batch["img_feat"], batch["image_id"].float()[:, None, None].expand(8, 3, 4))
    with pytest.raises(stoker.DataError, match="'image_id' lacks 4 of the 4 images of the test dialogs, such as 300"):
        data.source("test")


def test_features_by_position_need_one_row_for_each_raw_dialog(tmp_path):
    with h5py.File(write_raw(tmp_path) / "data_img.h5", "w") as file:
        file["images_train"], file["images_val"] = np.eye(4, dtype=np.float16), np.eye(5, 4)
    data = visdial(tmp_path)
    assert torch.equal(data.batch("train", range(4))["img_feat"], torch.eye(4))
    with pytest.raises(stoker.DataError, match="'images_val' has 5 rows for 4 dialogs"):
        data.source("val")


def short_val(folder):
    document = raw_document("val")
    del document["data"]["dialogs"][0]["dialog"][3:]
    write_json(write_raw(folder, ["train"]) / "visdial_1.0_val.json", document)
    return folder


def test_rounds_past_a_dialogs_end_stay_empty_when_val_is_added_to_train(tmp_path):
    options = visdial(short_val(tmp_path), train_on_val=True, min_word_count=1).open("train")[4]["options"].read()
    assert options.flatten(1).any(1).tolist() == [True] * 3 + [False] * 7


def test_a_dense_annotation_of_a_round_that_the_dialog_lacks_is_refused(tmp_path):
    write_json(short_val(tmp_path) / DENSE, [{"image_id": 200, "round_id": 4, "gt_relevance": [1] * 100}])
    with pytest.raises(stoker.DataError, match="round_id is 4 for a dialog of 3 rounds"):
        visdial(tmp_path).batch("val", [0])


def test_a_preview_without_the_history_step_shows_the_caption(tmp_path):
    data, axes = visdial(write_raw(tmp_path), min_word_count=1), Figure().subplots()
    source = data.source("train")
    source.preview(stoker.Sample(source[0]), data.info, lambda *_: axes)
    assert axes.texts[0].get_text() == "caption: a train photo"
