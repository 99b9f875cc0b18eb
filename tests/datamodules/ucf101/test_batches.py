import numpy as np
import pytest
import torch

import stoker
from stoker.datamodules.ucf101 import UCF101
from stoker.plugins.clips import Clip
from stoker.plugins.geometry import HorizontalFlip, RandomCrop, Resize
from tests.batches import assert_identical
from tests.datamodules.ucf101.conftest import LENGTHS
from tests.videos import numbers_shown, plain_rgb

MEAN, STD = (torch.tensor(v).view(3, 1, 1, 1) for v in ([110.2, 100.64, 96.0], [58.15, 56.47, 55.33]))
CLIP = {"clip": {"length": 4, "start": "center"}}


def with_steps(root, steps):
    return UCF101(root, num_workers=0, batch_size=8, cache=False, transforms={"train": steps, "eval": steps})


def test_the_default_batch_keeps_the_contract(download):
    (batch,) = stoker.load("ucf101", f"dataset.root={download}").batches("train")
    kinds = {key: (value.dtype, tuple(value.shape)) for key, value in batch.items()}
    assert kinds == {
        "video": (torch.float32, (4, 3, 32, 112, 112)),
        "frames": (torch.int64, (4, 32)),
        "label": (torch.int64, (4,)),
        "index": (torch.int64, (4,)),
    }


def test_the_class_gives_the_same_batches_without_hydra(download):
    configured = stoker.load("ucf101", f"dataset.root={download}")
    assert_identical(list(UCF101(download).batches()), list(configured.batches()))
    objects = with_steps(download, [Clip(), Resize((128, 171)), RandomCrop(112), HorizontalFlip()])
    unnormalized = stoker.load("ucf101", f"dataset.root={download}", "~dataset.transforms.train.normalize")
    assert_identical(list(objects.batches()), list(unnormalized.batches()))


@pytest.mark.parametrize("stride", [1, 3])
def test_frames_are_those_that_the_batch_says(download, stride):
    data = with_steps(download, {"clip": {"length": 8, "stride": stride}})
    starts = set()
    for epoch in range(6):
        batch = data.batch("train", range(4), epoch)
        assert [numbers_shown(video) for video in batch["video"]] == batch["frames"].tolist()
        assert (batch["frames"][0].diff() == stride).all()
        starts.add(int(batch["frames"][0, 0]))
    assert len(starts) > 3


def test_a_random_clip_can_start_anywhere_that_fits():
    video = stoker.Video(np.zeros((3, 6, 2, 2), np.uint8))
    rng = np.random.default_rng(0)
    assert {int(Clip(4)(stoker.Sample({"video": video}), rng)["frames"][0]) for _ in range(50)} == {0, 1, 2}


def test_a_short_video_loops(download):
    assert with_steps(download, {"clip": {"length": 8}}).batch("train", [2])["frames"].tolist() == [
        [0, 1, 2] * 2 + [0, 1]
    ]


def test_several_clips_are_evenly_spaced_on_an_axis_of_their_own(download):
    batch = UCF101(download, transforms={"eval": {"clip": {"length": 8, "start": "center", "count": 3}}}).batch(
        "test", [0]
    )
    assert batch["frames"][0, :, 0].tolist() == [0, 21, LENGTHS[4] - 8]
    assert [numbers_shown(clip) for clip in batch["video"][0]] == batch["frames"][0].tolist()


def errors_against_torch(data, index, left=29):
    """In grey levels, against FFmpeg's colours, torch's resize and plain slicing."""
    batch = data.batch("test", [index])
    whole = torch.from_numpy(plain_rgb(data.source("test").file(index)))
    start = (whole.shape[1] - 32) // 2
    assert batch["frames"].tolist() == [list(range(start, start + 32))]
    resized = torch.nn.functional.interpolate(
        whole[:, start : start + 32].float(), (128, 171), mode="bilinear", antialias=True
    )
    return (batch["video"][0] * STD + MEAN - resized[..., 8:120, left : left + 112]).abs()


def test_evaluation_takes_the_centred_clip_and_crop(download):
    assert errors_against_torch(UCF101(download), 1).mean() < 3 < errors_against_torch(UCF101(download), 1, 30).mean()


def test_real_clips_match_a_plain_pipeline(real):
    data = UCF101(real / "ucf101", num_workers=0)
    for index in range(len(data.source("test"))):
        assert errors_against_torch(data, index).mean() < 2


def test_batch_standardize_uses_the_batchs_own_statistics(download):
    pixels = with_steps(download, CLIP).batch("train", range(4))["video"].float()
    std, mean = torch.std_mean(pixels, (0, 2, 3, 4), correction=0, keepdim=True)
    standardized = with_steps(download, {**CLIP, "batch_standardize": {}}).batch("train", range(4))["video"]
    torch.testing.assert_close(standardized, (pixels - mean) / (std + 1e-3), atol=1e-4, rtol=0)


def test_channel_order_and_normalize_agree_on_bgr(download):
    def video(**steps):
        return with_steps(download, {**CLIP, **steps}).batch("train", [0])["video"]

    normalize = {"mean": [10, 20, 30], "std": [2, 4, 8]}
    expected = (video().float() - torch.tensor([10, 20, 30]).view(3, 1, 1, 1)) / torch.tensor([2, 4, 8]).view(
        3, 1, 1, 1
    )
    assert_identical(video(normalize=normalize), expected)
    assert_identical(video(normalize=normalize, channel_order={}), expected.flip(1))
    assert_identical(video(normalize={**normalize, "order": "bgr"}), expected.flip(1))


def test_a_mean_for_values_of_0_to_1_is_refused(download):
    with pytest.raises(stoker.ConfigError, match=r"train\.normalize: .*pixels are 0 to 255"):
        with_steps(download, {"normalize": {"mean": [0.485, 0.456, 0.406]}}).pipeline("train")


def test_color_jitter_treats_a_clips_frames_alike(download):
    jitter = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.1}
    plain = with_steps(download, {"clip": {"length": 6}}).batch("train", [2])["video"]
    jittered = with_steps(download, {"clip": {"length": 6}, "color_jitter": jitter}).batch("train", [2])["video"]
    assert not torch.equal(jittered, plain)
    assert torch.equal(jittered[:, :, :3], jittered[:, :, 3:])


def test_color_jitter_gives_a_row_the_same_in_any_stage_and_refuses_normalised_values(download):
    def video(stage, **later):
        steps = {**CLIP, **later, "color_jitter": {"brightness": 0.4, "_stage_": stage}}
        return with_steps(download, steps).batch("train", [0, 1])["video"]

    assert_identical(video("batch"), video("sample"))
    with pytest.raises(stoker.ConfigError, match="before normalize"):
        video("device", normalize={"mean": 128})


def test_an_undecodable_video_is_named_with_its_sample(download):
    (download / "UCF-101/Zumba/v_Zumba_g08_c02.avi").write_text("not a video")
    with pytest.raises(stoker.DataError, match=r"(?s)g08_c02.avi: cannot be decoded.*sample 1"):
        list(UCF101(download).batches())
