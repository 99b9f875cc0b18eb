import shutil

import pytest
import torch
import torchvision

import stoker
from stoker.models.detection import Pretrained, Small
from tests.datamodules.detection import devkit
from tests.datamodules.detection.voc import annotate, load

pytestmark = pytest.mark.usefixtures("without_workers")

STEPS = {"views": {"scales": [[96, 96], [128, 128]], "mirror": True}, "normalize": {"mean": 128}, "zero_padding": {}}
ONE_SCALE = "dataset.transforms.train.random_scale.scales=[[400,544]]"
both_heads = pytest.mark.parametrize("head", ["wsddn", "contrastive"])


@both_heads
def test_scores_are_the_mean_over_views_and_ignore_padded_boxes(root, head):
    data = load(root, STEPS)
    batch, model = data.batch("test", [0, 1, 2]), Small(data.info, head)
    scores = model(batch)
    torch.testing.assert_close(scores, torch.stack([model({**batch, "views": [v]}) for v in batch["views"]]).mean(0))
    assert not scores[~batch["roi_mask"]].any()
    for view in batch["views"]:
        view["rois"][~batch["roi_mask"]] = torch.tensor([5.0, 5, 50, 50])
    assert torch.equal(model(batch), scores)


@both_heads
def test_the_loss_needs_no_boxes_of_objects_and_skips_difficult_labels(root, head):
    data = load(root, STEPS)
    batch = {key: value for key, value in data.batch("train", [0]).items() if not key.startswith("gt_")}
    batch["labels"][0, 3] = 0
    model, scores = Small(data.info, head), []
    model.register_forward_hook(lambda module, inputs, output: scores.append(output) or output.retain_grad())
    with torch.autocast("cpu", torch.bfloat16):
        loss = model.loss(batch)
    loss.backward()
    assert (scores[0].grad[0, 0] == 0).nonzero().tolist() == [[3]]
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_a_split_without_objects_has_no_score_and_one_without_annotations_only_predicts(root, tmp_path):
    for name in "abc":
        annotate(root, name, "")
    data = load(root, STEPS)
    model = Small(data.info)
    with pytest.raises(stoker.ConfigError, match="so there is no score"):
        model.score(model.evaluate(data.batch("test", [0, 1])))
    shutil.rmtree(root / "Annotations")
    unannotated = load(root, STEPS)
    unannotated.use_info(data.info)
    batch = unannotated.batch("test", [0, 1])
    with pytest.raises(stoker.ConfigError, match="task=predict"):
        model.evaluate(batch)
    rows = {**model.predict(batch), "index": batch["index"]}
    results = model.write_predictions(rows, unannotated.source("test"), tmp_path)
    assert {image for image, _ in devkit.ranked(results / "comp3_det_test_cat.txt")} == {"a", "b"}


def test_the_contrastive_head_prefers_a_tight_box_to_a_part_or_a_loose_one():
    head = Small(stoker.Info(classes=["thing"]), width=1).head
    head.regions.neck = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    head.classify = head.localize = torch.nn.Identity()
    features = torch.zeros(1, 1, 40, 40)
    features[..., 15:25, 15:25] = 1
    boxes = 16 * torch.tensor([[0.0, 15, 15, 25, 25], [0, 18, 18, 22, 22], [0, 10, 10, 30, 30]])
    assert head.streams(features, boxes)[1][:, 0].tolist() == [0.75, 0, 0]


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize("backbone", ["alexnet", "resnet18"])
def test_torchvision_backbones_score_each_box(root, backbone):
    data = load(root, {"fit": {"size": [96, 96]}, "normalize": {"mean": 128, "std": 64}})
    scores = Pretrained(data.info, backbone=backbone)(data.batch("test", [0]))
    assert scores.shape == (1, 4, 20) and scores.isfinite().all()


def test_a_checkpoint_trained_from_a_classifier_needs_no_starting_weights(root, tmp_path):
    data = load(root, {"fit": {"size": [96, 96]}, "normalize": {"mean": 128, "std": 64}})
    batch, state = data.batch("test", [0]), torchvision.models.resnet18(num_classes=3).state_dict()
    torch.save({"state_dict": state}, path := tmp_path / "weights.pt")
    trained, restored = (Pretrained(data.info, backbone="resnet18", weights=given) for given in (str(path), None))
    assert torch.equal(trained.backbone[0].weight, state["conv1.weight"])
    assert not restored.uses_outside_data
    restored.load_state_dict(trained.state_dict())
    assert torch.equal(restored(batch), trained(batch))
    rows = {**restored.predict(batch), "index": batch["index"]}
    results = restored.write_predictions(rows, data.source("test"), tmp_path)
    assert {file.name[:5] for file in results.iterdir()} == {"comp2", "comp4"}


@pytest.mark.full("runs whole commands")
def test_the_default_model_learns_to_localise_from_image_labels(cli):
    run = cli("dataset=detection", ONE_SCALE, "trainer.max_epochs=2", "trainer.check_val_every_n_epoch=2")
    assert run.metrics["val/corloc"] >= 0.5


@pytest.mark.full("runs whole commands")
def test_real_voc_trains_tests_and_predicts(cli, real):
    root = real / "voc/VOCdevkit/VOC2007"
    data = f"dataset.root={root}", "dataset.proposals=grid", "loader.batch_size=2"
    run = cli("dataset=detection", *data, ONE_SCALE, "trainer.max_epochs=1")
    tested, predicted = (cli(f"task={task}", f"resume={run.folder}") for task in ("test", "predict"))
    assert tested.result["samples"] == {"test": 7}
    expected = devkit.score(root, predicted.folder / "results", load(root).info.classes)
    assert {name: tested.metrics[f"test/{name}"] for name in expected} == pytest.approx(expected)
