import numpy as np
import pytest
import torch
import torchvision

import stoker
from stoker.models.ucf101 import Small
from stoker.models.video_backbone import NAMES, VideoBackbone
from tests.videos import plain_rgb

INFO = stoker.Info(classes=["a", "b"])
TRAIN = "dataset.transforms.train"


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize("name", ["r3d_18", "s3d", "mvit_v2_s", "swin3d_t"])
def test_evaluation_gives_a_backbone_what_its_own_transforms_give(download, name):
    data = stoker.load("videos", f"dataset.root={download}", f"model.backbone={name}")
    batch, own = data.batch("test", [0]), torchvision.models.get_model_weights(name).KINETICS400_V1.transforms()
    clip = torch.from_numpy(plain_rgb(data.source("test").file(0)))[:, batch["frames"][0]]
    expected = own(clip.transpose(0, 1).contiguous())
    assert batch["video"][0].shape == expected.shape
    # torchvision rounds a crop's offset of 29.5 up, and Stoker down.
    video, expected = (
        (batch["video"][0, ..., 1:], expected[..., :-1]) if name == "r3d_18" else (batch["video"][0], expected)
    )
    assert (video - expected).abs().mean() * 255 * np.mean(own.std) < 3


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize("name", NAMES)
def test_every_backbone_takes_its_default_clips(name):
    steps = {
        step.name: step.transform for step in stoker.load("ucf101", f"model.backbone={name}").pipeline("val").steps
    }
    with torch.device("meta"):
        model = Small(INFO, backbone=name, weights=None)
        side = steps["center_crop"].size
        assert model(torch.empty(2, 3, steps["clip"].length, side, side)).shape == (2, 1, 2)


@pytest.mark.full("takes several seconds")
@torch.no_grad()
def test_published_weights_give_the_features_of_torchvisions_model(tmp_path, monkeypatch):
    network, clips = torchvision.models.video.mc3_18().eval(), torch.rand(1, 3, 2, 16, 16)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))  # as if they had been downloaded
    file = tmp_path / "hub/checkpoints" / torchvision.models.video.MC3_18_Weights.DEFAULT.url.rpartition("/")[2]
    file.parent.mkdir(parents=True)
    torch.save(network.state_dict(), file)
    assert network.fc(VideoBackbone("mc3_18", "pretrained", True)(clips)).equal(network(clips))
    with pytest.raises(stoker.ConfigError, match=r"does not fit model\.backbone=r3d_18"):
        VideoBackbone("r3d_18", str(file), True)


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("mvit_v1_b", "clip.length=32", "clip.length of 16 in"),
        ("mvit_v2_s", "random_crop.size=[224,256]", "crop's size of 224 in"),
        ("s3d", "clip.length=8", "clip.length of 14 or more"),
    ],
)
def test_a_clip_that_the_backbone_cannot_take_is_refused_before_any_file_is_read(name, override, message):
    with pytest.raises(stoker.ConfigError, match=f"model.backbone={name} needs a {message}"):
        stoker.load("videos", "dataset.root=nowhere", f"model.backbone={name}", f"{TRAIN}.{override}")


@pytest.mark.full("runs whole commands")
def test_one_command_trains_a_video_backbone_and_one_tests_it_on_clips_times_crops(cli, without_workers, download):
    small = (
        f"{TRAIN}.clip.length=2",
        f"{TRAIN}.clip.spread=true",
        f"{TRAIN}.resize.size=20",
        f"{TRAIN}.random_crop.size=16",
    )
    model = "model.backbone=mc3_18", "model.weights=null", "model.freeze=true"
    run = cli("dataset=videos", f"dataset.root={download}", *model, *small, "trainer.max_steps=1")
    views = "dataset.transforms.eval.clip.count=2", "dataset.transforms.eval.crops.count=3"
    assert "test/video_top1" in cli("task=test", f"resume={run.folder}", *views).metrics
    assert "takes clips, not single frames" in cli.error("task=extract", f"resume={run.folder}", "task.out=features")
