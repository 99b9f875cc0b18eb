"""torchvision's own recipes as steps, and media in unusual places."""

import collections

import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

import stoker
from stoker.plugins.geometry import HorizontalFlip
from stoker.plugins.normalize import Normalize
from tests.loader.test_like_torch import Parts, Record
from tests.pipeline.test_convert import BOX, FLIPPED_BOX, FLIPS, LABELS, PIXELS, through_loader

IMAGE, MASK = tv_tensors.Image(PIXELS), tv_tensors.Mask(LABELS)


def boxes(corners=BOX):
    return tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(6, 8))


@FLIPS
def test_boxes_follow_in_any_container(flip):
    row = Record([IMAGE, Record(boxes()), Parts([boxes()]), collections.deque([boxes()])])
    _, record, parts, queue = through_loader([row], [flip]).x
    assert all(torch.equal(found[0], FLIPPED_BOX) for found in (record.x, parts[0], queue[0]))


@pytest.mark.parametrize("before", [[], [Normalize()]], ids=["sample", "device"])
def test_sanitizing_finds_the_labels_of_an_image_and_target(before):
    target = {"boxes": boxes(torch.cat([BOX * 0, BOX])), "labels": torch.tensor([7, 8])}
    other = {"boxes": boxes(torch.cat([BOX] * 3)), "labels": torch.tensor([1, 2, 3])}
    _, targets = through_loader([(IMAGE, target), (IMAGE, other)], [*before, v2.SanitizeBoundingBoxes()])
    assert [labels.tolist() for labels in targets["labels"]] == [[8], [1, 2, 3]]
    assert torch.equal(targets["boxes"][0], BOX)


def test_a_choice_of_mixup_and_cutmix_gets_batches():
    choice = v2.RandomChoice([v2.MixUp(num_classes=3), v2.CutMix(num_classes=3)])
    _, labels = through_loader([(tv_tensors.Image(PIXELS.float()), label) for label in (0, 1)], [choice])
    assert labels.shape == (2, 3) and torch.allclose(labels.sum(1), torch.ones(2))


def test_a_v2_transform_that_follows_normalize_runs_after_it():
    steps = [Normalize(mean=200), v2.RandomErasing(1, scale=(0.2, 0.3), ratio=(1, 1))]
    assert (through_loader([IMAGE], steps) == 0).any()


def test_types_by_key_reach_masks():
    step = v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}, scale=True)
    assert [part.dtype for part in through_loader([(IMAGE, MASK)], [step])] == [torch.float32, torch.int64]


def test_to_image_finds_an_arrays_channels_last():
    images, _ = through_loader([(np.moveaxis(PIXELS.numpy(), 0, -1), 1)], [v2.ToImage()])
    assert torch.equal(images[0], PIXELS)


def test_a_data_sets_own_flipped_key_is_kept():
    assert through_loader([{"image": IMAGE, "flipped": "no"}], [HorizontalFlip(1)])["flipped"] == ["no"]


def test_a_mask_never_moves_without_its_picture():
    with pytest.raises(stoker.ConfigError, match="never taken for a picture"):
        through_loader([{"inputs": {"image": PIXELS}, "mask": MASK}], [HorizontalFlip(1)])


def test_a_picture_never_moves_without_its_mask():
    steps = [Normalize(), v2.RandomHorizontalFlip(1)]
    with pytest.raises(stoker.ConfigError, match="after collate_fn"):
        list(stoker.Loader([(IMAGE, MASK)], steps, collate_fn=list, num_workers=0))
