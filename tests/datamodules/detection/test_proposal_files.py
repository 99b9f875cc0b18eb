import shutil

import numpy as np
import pytest
import scipy.io
import torch
from torchvision.ops import box_iou

import stoker
from stoker.datamodules.detection import proposal_files

from .voc import BOXES, cell, collection, load, proposals, save_v5, save_v73, stored

NAME = "SelectiveSearchVOC2007test.mat"


@pytest.mark.parametrize("save", [save_v5, save_v73])
@pytest.mark.parametrize("column", [False, True])
def test_boxes_and_scores_are_matched_by_id_and_put_on_pixel_edges(bare, save, column):
    scores = cell([np.arange(len(BOXES[name]), 0.0, -1)[:, None] for name in "cab"], column)
    save(bare / "EdgeBoxesVOC2007test.mat", collection("cab", column, boxScores=scores))
    data = load(bare)
    assert proposals(data) == BOXES
    assert data.batch("test", [0])["roi_scores"].tolist() == [[0, 3, 2, 1]]


def test_the_test_split_needs_no_proposals_for_training(bare):
    save_v5(bare / NAME, collection())
    data = load(bare)
    assert sum(data.info.class_frequencies) == pytest.approx(1)
    assert proposals(data) == BOXES


def test_a_file_without_ids_follows_the_list_that_it_is_named_after(bare):
    (bare.parent / "selective_search_data").mkdir()
    save_v5(bare.parent / "selective_search_data/voc_2007_trainval.mat", {"boxes": collection()["boxes"]})
    (bare / "ImageSets/Main/val.txt").write_text("c\nb")
    data = load(bare, subsets={"val": "val"})
    assert proposals(data, "train") == {"a": BOXES["a"]}
    assert proposals(data, "val") == {name: BOXES[name] for name in "cb"}


def test_the_search_goes_two_folders_up_and_passes_over_other_years_and_prefers_selective_search(bare):
    save_v5(bare.parents[1] / NAME, {**collection(), "images": cell(["x", "y", "z"])})
    save_v5(bare.parents[1] / "SelectiveSearchVOC2012test.mat", collection())
    save_v5(bare / "scores_test.mat", {"unrelated": np.ones(3)})
    save_v5(bare.parents[1] / "EdgeBoxesVOC2007test.mat", {**collection(), "boxes": cell([stored([0, 0, 30, 30])] * 3)})
    assert proposals(load(bare)) == BOXES


@pytest.mark.parametrize(
    "other_year", [{**collection(), "images": cell(["x", "y", "z"])}, {"boxes": collection("ab")["boxes"]}]
)
def test_another_year_s_file_is_never_used_and_the_grid_never_stands_in(bare, other_year):
    save_v5(bare.parents[1] / NAME, other_year)
    for choice in (None, bare.parents[1] / NAME):
        with pytest.raises(stoker.DataError, match=rf"{NAME}: .*dataset\.proposals=grid"):
            proposals(load(bare, proposals=choice))


def test_the_root_s_own_folder_comes_before_files_above_it_and_other_years_in_it(bare):
    save_v5(bare.parent / NAME, {**collection(), "boxes": cell([stored([0, 0, 30, 30])] * 3)})
    save_v5(bare / NAME, {**collection(), "images": cell(["x", "y", "z"])})
    (bare / "proposals").mkdir()
    for name, boxes in BOXES.items():
        save_v5(bare / f"proposals/{name}.mat", {"boxes": np.array(boxes) - [0, 0, 1, 1]})
    assert proposals(load(bare)) == BOXES


@pytest.mark.parametrize(
    "choice", ["{}", "{}/Edge*.mat", "../../elsewhere", ["{}/EdgeBoxestrainval.mat", "{}/EdgeBoxestest.mat"]]
)
def test_the_option_takes_a_folder_a_pattern_or_files(bare, tmp_path, choice):
    (folder := tmp_path / "elsewhere").mkdir()
    save_v5(folder / "EdgeBoxestest.mat", collection())
    save_v5(folder / "EdgeBoxestrainval.mat", {**collection(), "boxes": cell([stored([0, 0, 30, 30])] * 3)})
    data = load(bare, proposals=[part.format(folder) for part in np.atleast_1d(choice)])
    assert proposals(data) == BOXES
    assert proposals(data, "train")["b"] == [[0, 0, 30, 30]]


def test_one_file_for_each_image_is_zero_based_with_x_first(bare):
    (bare / "proposals").mkdir()
    for name, boxes in BOXES.items():
        save_v5(bare / f"proposals/{name}_boxes.mat", {"boxes": (np.array(boxes) - [0, 0, 1, 1]).astype(np.uint16)})
    assert proposals(load(bare)) == BOXES
    (bare / "proposals/b_boxes.mat").write_bytes(b"")
    with pytest.raises(stoker.DataError, match=r"b_boxes\.mat: is not a MATLAB file"):
        proposals(load(bare))
    (bare / "proposals/b_boxes.mat").unlink()
    with pytest.raises(stoker.DataError, match=r"no proposals for 1 of the 3 images \(b\)"):
        proposals(load(bare))


def test_real_proposals_of_one_image_span_exactly_that_image(real, tmp_path):
    root = shutil.copytree(real / "voc/VOCdevkit/VOC2007", tmp_path / "devkit/VOC2007", copy_function=shutil.copyfile)
    (root / "ImageSets/Main/test.txt").write_text("000004")
    batch = load(root, proposals=real / "voc/proposals").batch("test", [0])
    rois = batch["rois"][0, 1:]
    assert len(rois) == len(scipy.io.loadmat(real / "voc/proposals/000004_boxes.mat")["boxes"])
    assert [*rois[:, :2].amin(0), *rois[:, 2:].amax(0)] == [0, 0, 500, 406]
    assert (box_iou(batch["gt_boxes"][0], rois).amax(1) > 0.5).all()


def test_the_file_is_converted_once_and_again_when_it_changes(root, monkeypatch):
    proposals(load(root))
    with monkeypatch.context() as patch:
        patch.delattr(proposal_files, "read_mat")
        assert proposals(load(root)) == BOXES
    save_v5(root / NAME, {**collection("cba"), "boxes": cell([stored([1, 1, 30, 30])] * 3)})
    assert proposals(load(root))["a"] == [[1, 1, 30, 30]]


def test_without_a_file_the_run_stops_until_the_grid_is_asked_for_and_that_covers_the_objects(bare):
    with pytest.raises(stoker.ConfigError, match=r"no file such as SelectiveSearch\*test\.mat.*proposals=grid"):
        load(bare).source("test")
    batch = load(bare, proposals="grid").batch("test", [0, 1, 2])
    for rois, truth, (height, width) in zip(batch["rois"], batch["gt_boxes"], batch["size"], strict=True):
        assert 500 < len(rois) < 2000 and (rois <= torch.tensor([width, height] * 2)).all()
        assert box_iou(truth, rois).max() > 0.6


def test_an_image_without_proposals_has_the_whole_image_box_alone(bare):
    save_v73(bare / NAME, {**collection(), "boxes": cell([np.zeros((0, 0))] * 3)})
    assert load(bare).batch("test", [1])["rois"].tolist() == [[[0, 0, 50, 80]]]


def test_a_box_one_pixel_outside_is_clipped(bare):
    save_v5(bare / NAME, {**collection(), "boxes": cell([stored([-1, 0, 30, 41])] * 3)})
    assert proposals(load(bare))["c"] == [[0, 0, 30, 40]]


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        (collection("ab"), r"no proposals for 1 of the 3 images \(c\)"),
        ({"boxes": collection("ab")["boxes"]}, "boxes for 2 images where the list has 3"),
        ({**collection(), "boxes": cell([np.array(BOXES[name]) for name in "abc"])}, "90x60 image.*axes swapped"),
        ({**collection(), "boxes": cell([np.array([[20, 20, 5, 5]])] * 3)}, "end before they start"),
        ({**collection(), "boxes": cell([np.full((1, 4), np.nan)] * 3)}, "not finite"),
        ({**collection(), "boxes": cell([np.ones((4, 9))] * 3)}, r"shape \(4, 9\)"),
        (collection(boxScores=cell([np.ones(7)] * 3)), "one score for each"),
        (collection(boxScores=cell([np.ones(3)] * 2)), "a cell of scores for each of its 3"),
        ({**collection(), "boxes": stored(BOXES["a"])}, "has one image's boxes"),
        ({**collection(), "boxes": cell(["none"] * 3)}, "not numbers"),
        ({"regions": np.ones(2)}, "no variable 'boxes'; it has regions"),
    ],
)
def test_bad_proposals_name_the_file_and_the_cause(bare, variables, cause):
    save_v5(bare / NAME, variables)
    with pytest.raises(stoker.DataError, match=rf"{NAME}: .*{cause}"):
        proposals(load(bare))


def test_a_wrong_proposals_path_never_becomes_the_grid(bare):
    with pytest.raises(stoker.ConfigError, match=r"found no 'nowhere\.mat'"):
        proposals(load(bare, proposals="nowhere.mat"))


def test_scores_may_be_a_fifth_column(bare):
    save_v5(bare / NAME, {**collection(), "boxes": cell([np.array([[1, 1, 30, 30, 0.25]])] * 3)})
    assert load(bare).source("test")[0]["roi_scores"].tolist() == [0.25]


def test_a_subsets_own_file_comes_before_trainvals(bare):
    (bare / "ImageSets/Main/val.txt").write_text("a")
    for subset, side in (("trainval", 20), ("val", 30)):
        save_v5(bare / f"EdgeBoxes{subset}.mat", {**collection(), "boxes": cell([stored([0, 0, side, side])] * 3)})
    assert proposals(load(bare, subsets={"val": "val"}), "val") == {"a": [[0, 0, 30, 30]]}


def test_ids_that_differ_only_in_letter_case_keep_their_own_proposals(bare):
    save_v5(bare / NAME, {**collection("abcb"), "images": cell(["a", "b", "c", "A"])})
    assert proposals(load(bare)) == BOXES


def test_other_proposals_are_other_data(root):
    assert load(root).source("test").fingerprint() != load(root, proposals="grid").source("test").fingerprint()
