"""Losses, scores, predictions, and whole runs."""

import math
import shutil

import numpy as np
import PIL.Image
import pytest
import torch
import torchvision
from torch.nn import functional
from torchmetrics.functional import classification

import stoker
from stoker.models.siftflow import Pretrained, Segmenter, Small, count_pixels, segmentation_scores
from tests.datamodules.siftflow.files import save, write_plain

pytestmark = pytest.mark.usefixtures("without_workers")

INFO = stoker.Info(classes=["a", "b", "c"], class_frequencies=[0.8, 0.2, 0.0])
QUIET = ("trainer.enable_progress_bar=false", "trainer.accelerator=cpu")


def random_batch(height=37, width=50):
    torch.manual_seed(0)
    label = torch.randint(3, (2, height, width)).where(torch.rand(2, height, width) < 0.7, 255)
    return {"image": 50 * torch.randn(2, 3, height, width), "label": label}


def test_scores_leave_out_void_pixels_and_absent_classes():
    label = torch.tensor([0, 0, 0, 0, 1, 1, 255, 255])
    prediction = torch.tensor([0, 0, 0, 1, 1, 2, 0, 3])
    scores = {name: float(value) for name, value in segmentation_scores(count_pixels(prediction, label, 4)).items()}
    assert scores == pytest.approx(
        {
            "pixel_accuracy": 4 / 6,
            "mean_class_accuracy": (3 / 4 + 1 / 2) / 2,
            "miou": (3 / 4 + 1 / 3) / 2,
            "fwiou": (4 * 3 / 4 + 2 * 1 / 3) / 6,
        }
    )


def test_scores_match_torchmetrics():
    label = random_batch()["label"]
    prediction = label.where((torch.rand(label.shape) < 0.5) & (label != 255), torch.randint(2, label.shape))
    scores = segmentation_scores(sum(count_pixels(*pair, 3) for pair in zip(prediction, label, strict=True)))
    for name, metric, average in [
        ("pixel_accuracy", classification.multiclass_accuracy, "micro"),
        ("mean_class_accuracy", classification.multiclass_accuracy, "macro"),
        ("miou", classification.multiclass_jaccard_index, "macro"),
        ("fwiou", classification.multiclass_jaccard_index, "weighted"),
    ]:
        assert float(scores[name]) == pytest.approx(float(metric(prediction, label, 3, average, ignore_index=255)))


@pytest.mark.parametrize("balance", [0, 1])
def test_both_losses_are_the_weighted_cross_entropy_of_the_labelled_pixels(balance):
    batch, model = random_batch(), Small(INFO, class_balance=balance)
    image, label, weights = batch["image"], batch["label"], torch.tensor([1.25, 5, 1]) ** balance
    cells = functional.interpolate(model.network(image), scale_factor=8)[..., :37, :50]
    for loss, logits in ((model.loss(batch), cells), (Segmenter.loss(model, batch), model(image))):
        torch.testing.assert_close(loss, functional.cross_entropy(logits, label, weights, ignore_index=255))


def test_wholly_void_images_give_no_nan():
    batch, model = random_batch(), Small(INFO)
    batch["label"][:] = 255
    loss = model.loss(batch) + Segmenter.loss(model, batch)
    loss.backward()
    assert loss == 0 and all(parameter.grad.isfinite().all() for parameter in model.parameters())
    with torch.no_grad(), pytest.raises(stoker.ConfigError, match="is void, so there is no score"):
        model.score(model.evaluate(batch))


@torch.no_grad()
def test_an_image_scores_the_same_in_any_batch():
    batch, model = random_batch(), Small(INFO)
    together = model.evaluate({**batch, "size": torch.tensor([[20, 33], [37, 50]])})
    alone = model.evaluate({"image": batch["image"][:1, :, :20, :33], "label": batch["label"][:1, :20, :33]})
    assert torch.equal(together["counts"][:1], alone["counts"]) and torch.equal(together["loss"][:1], alone["loss"])


@pytest.mark.full("takes several seconds")
def test_torchvision_models_take_a_backbone_or_a_whole_model_and_refuse_another(tmp_path, monkeypatch):
    classifier, file = torchvision.models.mobilenet_v3_large(), str(tmp_path / "weights.pt")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))  # where the weights count as downloaded already
    (downloads := tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    url = torchvision.models.MobileNet_V3_Large_Weights.IMAGENET1K_V1.url
    torch.save(classifier.state_dict(), downloads / url.rpartition("/")[2])
    model = Pretrained(INFO, "lraspp", "mobilenet_v3_large", "imagenet")
    assert torch.equal(model.network.backbone["0"][0].weight, classifier.features[0][0].weight)
    restored, image = Pretrained(INFO, "lraspp", "mobilenet_v3_large"), random_batch()["image"]
    restored.load_state_dict(model.state_dict())
    assert torch.equal(restored(image), model(image))
    torch.save({"state_dict": model.state_dict()}, file)
    other = Pretrained(stoker.Info(classes=["x"], class_frequencies=[1.0]), "lraspp", "mobilenet_v3_large", file)
    assert torch.equal(other.network.classifier.cbr[0].weight, model.network.classifier.cbr[0].weight)
    torch.save(Small(INFO).state_dict(), file)
    with pytest.raises(stoker.ConfigError, match=r"does not fit model\.backbone"):
        Pretrained(INFO, "lraspp", "mobilenet_v3_large", file)


def test_a_head_names_the_backbones_that_it_has():
    with pytest.raises(stoker.ConfigError, match=r"needs model\.backbone=mobilenet_v3_large"):
        Pretrained(INFO, "lraspp", "resnet50")


@pytest.mark.full("runs whole commands")
def test_the_default_model_learns_the_demo_data(cli):
    run = cli("dataset=siftflow", "trainer.max_epochs=5", "trainer.check_val_every_n_epoch=5", *QUIET)
    assert run.result["demo"] and run.metrics["val/miou"] > 0.6


@pytest.mark.full("runs whole commands")
def test_own_images_of_differing_sizes_train_in_bf16_and_predictions_give_the_test_score(cli, tmp_path):
    root, sizes = tmp_path / "data", [(30, 41), (52, 17), (3, 3), (30, 41)]
    write_plain(root, sizes, "train/images", "train/masks")
    write_plain(root, sizes, "test/images", "test/masks")
    save(root / "test" / "masks" / "p3.png", np.full(sizes[3], 255))
    small = ("dataset.transforms.train.random_crop.size=32", "trainer.max_steps=2", "trainer.precision=bf16-mixed")
    run = cli("dataset=siftflow", f"dataset.root={root}", *small, *QUIET)
    tested, predicted = cli("task=test", f"resume={run.folder}"), cli("task=predict", f"resume={run.folder}")
    right = labelled = 0
    for number, size in enumerate(sizes):
        with (
            PIL.Image.open(predicted.folder / "predictions" / f"p{number}.png") as prediction,
            PIL.Image.open(root / "test" / "masks" / f"p{number}.png") as mask,
        ):
            assert prediction.mode == "P" and np.shape(prediction) == size
            assert prediction.getpalette()[:9] == [0, 0, 0, 128, 0, 0, 0, 128, 0]
            right += np.sum(np.asarray(prediction) == mask)
            labelled += np.sum(np.asarray(mask) != 255)
    assert tested.result["samples"] == {"test": 4}
    assert tested.metrics["test/pixel_accuracy"] == pytest.approx(right / labelled)
    assert (predicted.folder / "predictions" / "classes.txt").read_text() == "0 sky\n1 traffic light\n2 road\n"


@pytest.mark.full("runs whole commands")
def test_the_fcn_experiment_trains_on_one_labelled_pixel(cli, tmp_path):
    run = cli(
        "experiment=siftflow_fcn",
        "model.weights=null",
        "trainer.precision=32-true",
        f"dataset.root={write_plain(tmp_path / 'data', [(32, 32)] * 3)}",
        "dataset.transforms.train.random_crop.size=32",
        "+dataset.transforms.train.one_labelled_pixel={}",
        "loader.batch_size=2",
        "trainer.max_steps=1",
        *QUIET,
    )
    assert math.isfinite(run.metrics["val/loss"])


@pytest.mark.full("runs whole commands")
def test_the_real_folder_trains_tests_and_predicts(cli, real):
    root = real / "siftflow" / "SiftFlowDataset"
    run = cli("dataset=siftflow", f"dataset.root={root}", "trainer.max_epochs=1", *QUIET)
    tested, predicted = cli("task=test", f"resume={run.folder}"), cli("task=predict", f"resume={run.folder}")
    assert tested.metrics["test/miou"] == run.metrics["val/miou"] > 0
    listed = {row.rpartition("\\")[2].removesuffix(".jpg") for row in (root / "TestSet1.txt").read_text().split()}
    assert {path.stem for path in (predicted.folder / "predictions").glob("*.png")} == listed


@pytest.mark.full("runs whole commands")
def test_unlabelled_images_get_the_predictions_that_they_would_with_masks(cli, tmp_path):
    root = write_plain(tmp_path / "own", sizes=[(16, 24), (24, 16), (16, 16)])
    run = cli("dataset=siftflow", f"dataset.root={root}", "dataset.val_fraction=0", "trainer.max_steps=1", *QUIET)

    def predicted(*overrides):
        folder = cli("task=predict", f"resume={run.folder}", *overrides).folder / "predictions"
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    expected = predicted()
    assert sorted(expected) == ["classes.txt", "p0.png", "p1.png", "p2.png"]
    shutil.rmtree(root / "masks")
    assert predicted() == expected
    assert predicted(f"dataset.root={root / 'images'}", "dataset.val_fraction=0.5") == expected
    assert "has no labels" in cli.error("task=test", f"resume={run.folder}")
