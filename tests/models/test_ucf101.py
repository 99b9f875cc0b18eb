import csv
import itertools
import shutil

import pytest
import torch
from torchvision.models.video import r2plus1d_18, resnet

import stoker
from stoker.models.ucf101 import R2Plus1D, Small
from tests.datamodules.ucf101.conftest import TEST
from tests.videos import write_video

pytestmark = pytest.mark.usefixtures("without_workers")

INFO = stoker.Info(classes=list("abcdef"))


@pytest.mark.full("runs whole commands")
def test_the_default_model_learns_the_demo_data(cli):
    run = cli("dataset=ucf101", "trainer.check_val_every_n_epoch=${trainer.max_epochs}")
    assert run.result["demo"]
    assert "demo data" in run.output
    assert run.metrics["val/clip_top1"] >= 0.8


@pytest.mark.full("runs whole commands")
def test_train_test_and_predict_on_a_download(cli, download):
    run = cli("dataset=ucf101", f"dataset.root={download}", "trainer.max_epochs=1")
    assert not run.result["demo"]
    (download / "ucfTrainTestlist/trainlist01.txt").unlink()
    tested = cli("task=test", f"resume={run.folder}", "dataset.transforms.eval.clip.count=2")
    assert {"test/clip_top1", "test/clip_top5", "test/video_top1"} <= tested.metrics.keys()
    with (cli("task=predict", f"resume={run.folder}").folder / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["video"], row["label"]) for row in rows] == list(zip(TEST, ["Archery", "Zumba"], strict=True))
    assert sum(row["label"] == row["prediction"] for row in rows) / 2 == run.metrics["val/clip_top1"]


@pytest.mark.full("runs whole commands")
def test_a_folder_of_unlabelled_videos_is_predicted_and_not_scored(cli, download):
    run = cli("dataset=ucf101", f"dataset.root={download}", "trainer.max_steps=1")
    new = f"resume={run.folder}", f"dataset.root={download / 'UCF-101' / 'Zumba'}"
    with (cli("task=predict", *new).folder / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 3 and rows[0]["video"] == "v_Zumba_g01_c01.avi"
    assert all(row["label"] == "" and row["prediction"] in ("Archery", "Zumba") for row in rows)
    assert "has no labels" in cli.error("task=test", *new)


@pytest.mark.full("runs whole commands")
def test_other_class_folders_are_scored_whole_and_the_trained_ones_by_their_held_out_part(cli, download, tmp_path):
    for length, name in enumerate(TEST, 20):
        write_video(tmp_path / "other" / name, length)
    own = shutil.copytree(download / "UCF-101", tmp_path / "own")
    run = cli("dataset=ucf101", f"dataset.root={own}", "trainer.max_steps=1", "trainer.precision=bf16-true")
    assert cli("task=test", f"resume={run.folder}").result["samples"] == {"test": run.result["samples"]["val"]}
    assert cli("task=test", f"resume={run.folder}", "dataset.root=other").result["samples"] == {"test": 2}


def test_evaluation_follows_trainings_normalisation(download):
    data = stoker.load("ucf101", f"dataset.root={download}", "dataset.transforms.train.normalize.std=9")
    assert data.pipeline("train").encodes_unlike(data.pipeline("val")) == []


def test_real_clips_train_and_validate(cli, real):
    assert cli("dataset=ucf101", f"dataset.root={real / 'ucf101'}", "trainer.max_epochs=1").result["samples"] == {
        "val": 11
    }


def test_clip_and_video_scores_on_a_worked_case():
    model = Small(INFO)
    # Two clips lean to the true class 0; the third is sure of class 1 and ranks class 0 last.
    logits = torch.tensor([[[1.1, 1, 0, 0, 0, 0], [1.1, 1, 0, 0, 0, 0], [-1, 9, 0, 0, 0, 0]]])
    model.forward = lambda video: logits
    scores = model.score(model.evaluate({"video": None, "label": torch.tensor([0])}))
    assert [scores[name] for name in ("clip_top1", "clip_top5", "video_top1")] == pytest.approx([2 / 3, 2 / 3, 0])


@pytest.mark.full("takes several seconds")
def test_r2plus1d_takes_a_torchvision_state_dict_for_other_classes(tmp_path):
    trained = r2plus1d_18().state_dict()
    torch.save(trained, tmp_path / "weights.pth")
    model = R2Plus1D(INFO, weights=str(tmp_path / "weights.pth"))
    assert torch.equal(model.network.state_dict()["layer4.0.conv2.0.0.weight"], trained["layer4.0.conv2.0.0.weight"])
    with torch.device("meta"), pytest.raises(stoker.ConfigError, match=r"does not fit model\.depth"):
        R2Plus1D(INFO, depth=34, weights=str(tmp_path / "weights.pth"))


@pytest.mark.full("takes several seconds")
@torch.no_grad()
def test_a_checkpoint_trained_from_caffe2_widths_needs_no_starting_weights(tmp_path):
    network, video = r2plus1d_18(), torch.rand(1, 3, 2, 16, 16)
    network.layer2[0].conv2[0] = resnet.Conv2Plus1D(128, 128, 288)
    torch.save(network.state_dict(), tmp_path / "weights.pth")
    trained, restored = R2Plus1D(INFO, weights=str(tmp_path / "weights.pth")).eval(), R2Plus1D(INFO).eval()
    restored.load_state_dict(trained.state_dict())
    assert torch.equal(restored(video), trained(video))
    assert list(dict(restored.named_parameters())) == list(dict(trained.named_parameters()))
    held_by_an_optimizer = list(restored.parameters())
    restored.load_state_dict(trained.state_dict())
    assert set(restored.parameters()) == set(held_by_an_optimizer)


@pytest.mark.full("runs whole commands")
def test_own_videos_that_changed_after_training(cli, tmp_path):
    root = tmp_path / "own"
    for label, number in itertools.product("ab", range(5)):
        write_video(root / label / f"{label}{number}.avi", 3 + number)
    brief = "dataset=ucf101", f"dataset.root={root}", "dataset.transforms.train.clip.length=2", "trainer.max_steps=1"
    run = cli(*brief)

    (root / "a/a0.avi").unlink()
    tested = cli(f"resume={run.folder}", "task=test")
    assert tested.result["samples"] == {"test": 2}

    write_video(root / "c/c0.avi", 3)
    start = f"ckpt={run.folder}/checkpoints/last.ckpt"
    assert "has 2 classes and the data 3, so these start afresh: network.23.weight" in cli(*brief, start).output
    assert "does not fit this model" in cli.error(*brief, start, "model.width=8")
