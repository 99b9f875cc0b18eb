"""albumentations as a step."""

import sys

import albumentations as A
import cv2
import numpy as np
import pytest
import torch
from torchvision import tv_tensors

import stoker
from stoker.config.instantiate import locate
from stoker.plugins.geometry import HorizontalFlip
from tests.commands import SHORT_RUN

SIZE = 48, 64
SQUARE = [8, 12, 24, 28]


def scene(**changes):
    """A white square of class 3, and a box without area."""
    image, mask = np.full((*SIZE, 3), 50, np.uint8), np.zeros(SIZE, np.uint8)
    image[12:28, 8:24], mask[12:28, 8:24] = 255, 3
    boxes = stoker.Boxes(np.array([[5, 5, 5, 5], [50, 30, 60, 40], SQUARE], np.float32), SIZE)
    return {"image": stoker.Image(image), "mask": stoker.Mask(mask), "boxes": boxes, "name": "scene"} | changes


def through(transform, sample, **options):
    steps = transform if isinstance(transform, list) else [transform]
    (batch,) = stoker.Loader([sample], steps, num_workers=0, **{"seed": 0} | options)
    return {key: value[0] for key, value in batch.items()}


def test_pixels_are_those_of_albumentations_and_the_user_s_pipeline_is_left_alone():
    pixels = np.random.default_rng(0).integers(256, size=(*SIZE, 3), dtype=np.uint8)
    pipeline = A.Compose([A.Resize(30, 20), A.PadIfNeeded(32, 32), A.Normalize(), A.ToTensorV2()])
    before = repr(pipeline)
    assert torch.equal(through(pipeline, {"image": stoker.Image(pixels)})["image"], pipeline(image=pixels)["image"])
    assert repr(pipeline) == before


@pytest.mark.parametrize("seed", range(4))
def test_masks_and_boxes_stay_on_their_picture(seed):
    pipeline = A.Compose([A.Affine(scale=(0.7, 1.0), translate_px=(-3, 3), p=1), A.RandomCrop(44, 60), A.Transpose()])
    found = through([HorizontalFlip(), pipeline], scene(), seed=seed)
    rows, columns = (found["mask"] == 3).nonzero().numpy().T
    assert found["boxes"][2].tolist() == pytest.approx(
        [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1.5
    )
    assert found["image"][:, rows, columns].float().mean() > 230 and found["name"] == "scene"


def test_a_box_that_is_dropped_keeps_its_row_and_the_pipeline_s_limits_hold():
    limits = A.BboxParams("coco", label_fields=["labels"], min_visibility=0.5)
    assert through(A.Crop(4, 0, 52, 48), scene())["boxes"].tolist() == [
        [0, 0, 0, 0],
        pytest.approx([46, 30, 48, 40]),
        pytest.approx([4, 12, 20, 28]),
    ]
    found = through(A.Compose([A.Crop(4, 0, 52, 48)], bbox_params=limits), scene())["boxes"]
    assert found.tolist() == [[0, 0, 0, 0], [0, 0, 0, 0], pytest.approx([4, 12, 20, 28])]
    assert through(A.Crop(0, 0, 4, 4), scene())["boxes"].tolist() == [[0, 0, 0, 0]] * 3
    none = stoker.Boxes(np.empty((0, 4), np.float32), SIZE)
    assert through(A.HorizontalFlip(), scene(boxes=none))["boxes"].shape == (0, 4)


def test_each_mask_is_padded_with_its_own_void_unless_the_pipeline_names_a_fill():
    wide = stoker.Mask(np.full(SIZE, 700, np.int32), void=-1)
    objects = tv_tensors.Mask(torch.ones(5, *SIZE, dtype=torch.bool))
    found = through(A.PadIfNeeded(64, 64), scene(wide=wide, objects=objects))
    assert found["mask"].unique().tolist() == [0, 3, 255] and found["wide"].unique().tolist() == [-1, 700]
    assert found["objects"].shape == (5, 64, 64) and found["objects"].sum() == objects.sum()
    assert through(A.PadIfNeeded(64, 64, fill_mask=7), scene())["mask"].unique().tolist() == [0, 3, 7]


def test_a_video_s_frames_share_their_draws():
    frames = np.random.default_rng(0).integers(256, size=(1, 3, *SIZE), dtype=np.uint8).repeat(4, 0)
    video = through(A.RandomCrop(8, 9), {"video": tv_tensors.Video(torch.from_numpy(frames))})["video"]
    assert video.shape == (4, 3, 8, 9) and all(torch.equal(frame, video[0]) for frame in video)


def test_draws_depend_on_the_seed_the_epoch_and_the_sample_alone():
    def epochs(seed, **options):
        pipeline = A.Compose([A.RandomCrop(20, 20), A.OneOf([A.GaussNoise(), A.ISONoise()], p=1)], seed=3)
        with stoker.Loader([scene()] * 4, [pipeline], seed=seed, **options) as loader:
            return torch.cat([batch["image"] for _ in range(2) for batch in loader])

    alone = epochs(0, num_workers=0)
    assert len(alone.unique(dim=0)) == 8 and not torch.equal(alone, epochs(1, num_workers=0))
    assert torch.equal(alone, epochs(0, num_workers=2, batch_size=2))


@pytest.mark.parametrize(
    ("transform", "changes", "message"),
    [
        (A.HorizontalFlip(), {"other": stoker.Image(np.zeros((*SIZE, 3), np.uint8))}, "takes one image"),
        (A.HorizontalFlip(), {"boxes": tv_tensors.BoundingBoxes(SQUARE, format="XYWH", canvas_size=SIZE)}, "XYXY"),
        (A.PadIfNeeded(200, 200, border_mode=cv2.BORDER_REFLECT_101), {}, "constant border_mode"),
    ],
)
def test_what_it_could_not_move_rightly_is_refused(transform, changes, message):
    with pytest.raises(stoker.ConfigError, match=message):
        through(transform, scene(**changes))


@pytest.mark.full("runs whole commands")
def test_a_run_with_a_pipeline_by_target_trains_and_resumes_without_trust(cli):
    parts = "[{_target_:albumentations.Rotate,limit:20},{_target_:albumentations.RandomGamma}]"
    step = f"+dataset.transforms.train.more={{_target_:albumentations.Compose,transforms:{parts}}}"
    run = cli("dataset=siftflow", step, *SHORT_RUN)
    assert "more" in run.output
    assert cli(f"resume={run.folder}", "trainer.max_steps=3").result["steps"] == 3
    assert "more.transforms.0.limt" in cli.error("dataset=siftflow", step.replace("limit", "limt"))


def test_a_missing_or_other_package_is_named_with_the_install_command(monkeypatch):
    monkeypatch.setattr(A, "__version__", "2.5.1")
    with pytest.raises(stoker.ConfigError, match=r"not AlbumentationsX.*pip install albumentations"):
        through(A.NoOp(), scene())
    monkeypatch.setitem(sys.modules, "albumentations", None)
    with pytest.raises(stoker.ConfigError, match="pip install albumentations"):
        locate("albumentations.Compose", "step")
