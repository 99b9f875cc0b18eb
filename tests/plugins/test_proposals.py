import numpy as np
import pytest
import torch

import stoker
from stoker.datamodules.detection import Detection
from stoker.media.image.file import ImageFile
from tests.batches import assert_identical
from tests.datamodules.detection.voc import BOXES, SIZES, cell, collection, load, save_v5

SCALES = [[120, 120], [30, 45]]
FIVE_SIZES = [[533, 800], [437, 656], [363, 544], [640, 960], [768, 1152]]


def painted_box(image):
    rows, columns = (image[0] > 127).nonzero().T
    return [int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1]


def test_default_evaluation_is_five_scales_plain_then_mirrored_from_one_decode(root, monkeypatch):
    decodes, decode = [], ImageFile._decode
    monkeypatch.setattr(ImageFile, "_decode", lambda *arguments: decodes.append(1) or decode(*arguments))
    batch = Detection(root, num_workers=0).batch("test", [0])
    assert len(decodes) == 1
    assert [view["size"][0].tolist() for view in batch["views"]] == FIVE_SIZES * 2
    assert [view["flipped"].item() for view in batch["views"]] == [False] * 5 + [True] * 5
    for plain, mirrored in zip(batch["views"][:5], batch["views"][5:], strict=True):
        assert plain["image"].dtype == torch.float32
        assert (plain["image"].flip(-1) - mirrored["image"]).abs().max() < 1.01


def test_default_training_draws_each_scale_and_both_flips_and_shuffles(root):
    data = Detection(root, num_workers=0)
    batches = [data.batch("train", [0], epoch) for epoch in range(30)]
    assert {len(batch["views"]) for batch in batches} == {1}
    assert {tuple(batch["views"][0]["size"][0].tolist()) for batch in batches} == set(map(tuple, FIVE_SIZES))
    assert {batch["views"][0]["flipped"].item() for batch in batches} == {False, True}
    assert {tuple(batch["rois"][0, 1].tolist()) for batch in batches} == set(map(tuple, BOXES["a"]))


def test_in_every_view_of_a_padded_batch_the_boxes_lie_on_their_pixels(root):
    steps = {"cap_proposals": {"shuffle": True}, "hflip": {}, "views": {"scales": SCALES, "mirror": True}}
    data = load(root, steps)
    for epoch in range(4):
        batch = data.batch("train", [0, 1, 2], epoch)
        assert batch["roi_mask"].sum(1).tolist() == [4, 2, 3]
        for row, name in enumerate("abc"):
            originals = batch["rois"][row].tolist()
            assert originals[0] == [0, 0, *SIZES[name][::-1]]
            for view in batch["views"]:
                height, width = view["size"][row].tolist()
                box = view["rois"][row, originals.index(BOXES[name][0])]
                assert view["rois"][row, 0].tolist() == [0, 0, width, height]
                assert box.tolist() == pytest.approx(painted_box(view["image"][row]), abs=1)
                left = BOXES[name][0][0] / SIZES[name][1] * width
                assert (width - box[2] if view["flipped"][row] else box[0]).item() == pytest.approx(left, abs=1e-3)


def test_a_row_is_the_same_in_any_batch_and_its_padding_is_zero(root):
    data = load(root, {"views": {"scales": SCALES}, "normalize": {"mean": 100}, "zero_padding": {}})
    together = data.batch("test", [0, 1, 2])
    for row in range(3):
        for padded, alone in zip(together["views"], data.batch("test", [row])["views"], strict=True):
            expected = torch.zeros_like(padded["image"][row])
            expected[:, : alone["size"][0, 0], : alone["size"][0, 1]] = alone["image"][0]
            assert_identical(padded["image"][row], expected)


def test_padding_is_zeroed_without_reading_sizes_back_from_the_device(root):
    data = load(root, {"normalize": {"mean": 100}, "zero_padding": {}})
    assert data.batch("test", [0, 1], device="meta")["views"][0]["image"].shape == (2, 3, 80, 90)


def test_views_are_the_same_after_a_step_has_read_the_batch(root):
    class Read(stoker.Transform):
        stage = "batch"

        def __call__(self, batch, rng):
            assert batch["image"].shape == (2, 3, 60, 90)
            return batch

    def views(**first):
        steps = {"eval": {**first, "views": {"scales": SCALES, "mirror": True}, "pad_boxes": {}}}
        return Detection(root, transforms=steps, num_workers=0, batch_size=2, cache=False).batch("test", [0, 0])

    assert_identical(views(read=Read()), views())


@pytest.mark.parametrize(
    "added",
    [
        "center_crop={size:[50,70]}",
        "v2={_target_:torchvision.transforms.v2.CenterCrop,size:[50,70]}",
    ],
)
def test_box_0_is_the_whole_image_after_an_appended_crop(root, added):
    overrides = f"dataset.root={root}", "~dataset.transforms.train.random_scale", f"+dataset.transforms.train.{added}"
    data = stoker.load("detection", *overrides, "dataset.transforms.train.hflip.p=0", "loader.num_workers=0")
    batch = data.batch("train", [0])
    pairs = list(zip(batch["rois"][0].tolist(), batch["views"][0]["rois"][0].tolist(), strict=True))
    assert pairs[0] == ([0, 0, 90, 60], [0, 0, 70, 50])
    assert ([10, 5, 80, 40], [0, 0, 70, 35]) in pairs
    assert batch["gt_boxes"].tolist() == [[BOXES["a"][0]]]


@pytest.mark.parametrize(
    ("steps", "scores", "kept"),
    [
        ({"min_box_size": {"size": 35}}, [1, 2, 3], [0, 2]),
        ({"min_box_size": {"size": 99}}, [1, 2, 3], []),
        ({"top_proposals": {"count": 2}}, [1, 2, 3], [1, 2]),
        ({"top_proposals": {"count": 2}}, [0, 0, 0], [0, 1, 2]),
        ({"cap_proposals": {"count": 2}}, [1, 2, 3], [0, 1]),
    ],
)
def test_selection_keeps_boxes_and_scores_together(root, steps, scores, kept):
    per_image = cell([np.array(scores, float), np.ones(1), np.ones(2)])
    save_v5(root / "SelectiveSearchVOC2007test.mat", collection(boxScores=per_image))
    batch = load(root, steps).batch("test", [0])
    assert batch["rois"][0, 1:].tolist() == batch["views"][0]["rois"][0, 1:].tolist() == [BOXES["a"][n] for n in kept]
    assert batch["roi_scores"][0, 1:].tolist() == [scores[n] for n in kept]


def test_a_step_that_drops_boxes_without_their_scores_is_caught(root):
    class DropOne(stoker.Transform):
        def __call__(self, sample, rng):
            sample["rois"] = sample["rois"][1:]
            return sample

    with pytest.raises(stoker.ConfigError, match="rows no longer match"):
        load(root, {"drop": DropOne()}).batch("test", [0])


def test_batches_are_the_same_from_threads_and_processes_and_the_cache(root):
    steps = {"cap_proposals": {"shuffle": True}, "hflip": {}, "random_scale": {"scales": SCALES}}
    expected = list(load(root, steps, batch_size=2).batches("train", 1))
    data = load(root, steps, batch_size=2, cache=True)
    for mode in ("threads", "processes"):
        data.configure(num_workers=2, mode=mode)
        assert_identical(list(data.batches("train", 1)), expected)
    data.close()
