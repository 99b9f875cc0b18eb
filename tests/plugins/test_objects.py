import numpy as np
import pytest
import torch

from tests.datamodules.detection.exports import SCENES, load, roboflow_voc


def test_boxes_follow_the_crop_scale_and_flip_and_those_that_left_are_dropped_with_their_labels(tmp_path):
    steps = {"pad_objects": {"min_size": 2}, "random_stretch": {}, "random_crop": {"size": 28}, "hflip": {}}
    data, counts = load(roboflow_voc(tmp_path), steps), set()
    for epoch in range(40):
        batch = data.batch("train", [0, 1, 2], epoch)
        assert batch["labels"].shape == batch["crowd"].shape == batch["difficult"].shape == batch["boxes"].shape[:2]
        for image, boxes, labels in zip(batch["image"], batch["boxes"], batch["labels"], strict=True):
            real = labels >= 0
            counts.add(tuple(labels[real].tolist()))
            assert not boxes[~real].any() and (boxes[real, 2:] - boxes[real, :2] >= 2).all()
            for number in (0, 1):
                ys, xs = (image[number] > 128).nonzero().T
                if number in labels:
                    seen = torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
                    assert (boxes[labels == number] - seen).abs().max() <= 1.5
                else:
                    assert min(len(xs.unique()), len(ys.unique())) <= 3
    assert counts == {(), (0,), (1,), (0, 1)}


def test_the_frame_undoes_the_steps_and_the_original_is_as_it_was_read(tmp_path):
    steps = {"fit": {"size": [96, 96]}, "center_crop": {"size": [60, 120]}, "hflip": {"p": 1}, "pad_objects": {}}
    batch = load(roboflow_voc(tmp_path), {"keep_original": {}, **steps}).batch("train", [0, 2])
    (size, objects), original = SCENES["train"]["a"], batch["original"][0]
    assert original["size"] == size and original["boxes"].tolist() == [box for _, box in objects]
    assert batch["frame"][0].tolist() == [108, -6, 60, 30] and batch["boxes"][0, 0].tolist() == [48, 3, 96, 39]
    assert batch["original"][1]["boxes"].shape == (0, 4)


@pytest.mark.parametrize(
    "step",
    [
        {"turn": {"_target_": "torchvision.transforms.v2.RandomRotation", "degrees": [30, 30]}},
        {"crop": {"_target_": "torchvision.transforms.v2.CenterCrop", "size": 20, "_stage_": "batch"}},
        {"flip": {"_target_": "torchvision.transforms.v2.RandomHorizontalFlip", "p": 1, "_stage_": "batch"}},
    ],
)
def test_the_frame_is_nan_where_it_cannot_undo_them(tmp_path, step):
    batch = load(roboflow_voc(tmp_path), {"keep_original": {}, **step}).batch("train", [0])
    assert np.isnan(batch["frame"].numpy()).all()


def test_a_step_that_moves_nothing_leaves_the_frame(tmp_path):
    step = {"_target_": "torchvision.transforms.v2.GaussianBlur", "kernel_size": 3, "_stage_": "batch"}
    batch = load(roboflow_voc(tmp_path), {"keep_original": {}, "blur": step}).batch("train", [0, 2])
    assert batch["frame"].tolist() == [[0, 0, 32, 24]] * 2
