import json
import re
import shutil

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import stoker
from stoker.models.boxes import Fcos
from stoker.models.detection.coco_metrics import coco_scores
from stoker.models.detection.metrics import NO_OBJECTS, Detections, Objects
from tests.batches import assert_identical
from tests.datamodules.detection.exports import TINY_MODEL, draw, load, roboflow_voc, write
from tests.lightning.test_resume import last

CATEGORIES = [{"id": 7, "name": "red"}, {"id": 30, "name": "green"}, {"id": 31, "name": "unseen"}]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Pictures of many shapes, of which some are empty and some have a crowd, and one object that is not drawn."""
    root, rng = tmp_path_factory.mktemp("coco"), np.random.default_rng(0)
    for split, count in (("train", 48), ("val", 13)):
        document = {"images": [], "annotations": [], "categories": CATEGORIES}
        for row in range(count):
            size, objects, id_ = rng.integers(80, 140, 2).tolist(), [], 500 - 3 * row
            for half in range(row % 3):
                width, height = rng.integers(24, 40, 2).tolist()
                x, y, number = half * size[1] // 2, int(rng.integers(size[0] - height)), int(rng.integers(2))
                objects.append((number, [x, y, x + width, y + height]))
                is_crowd = split == "val" and row % 4 == 1
                box = [0, 0, *size[::-1]] if is_crowd else [x, y, width, height]
                own = {"id": len(document["annotations"]) + 1, "image_id": id_, "category_id": CATEGORIES[number]["id"]}
                document["annotations"].append({**own, "bbox": box, "iscrowd": int(is_crowd), "area": 9})
            draw(root / split / f"{split}{row}.jpg", size, objects[: 1 if (split, row) == ("val", 2) else None])
            document["images"].append({"id": id_, "file_name": f"{split}{row}.jpg"})
        write(root / f"{split}.json", json.dumps(document))
    return root


@pytest.fixture
def run(trained, root):
    learning = "model.freeze_stem=false", "model.backbone_lr_factor=1", "model.optimizer.lr=0.01"
    epochs = "trainer.max_epochs=14", "trainer.check_val_every_n_epoch=14"
    return trained("dataset=boxes", f"dataset.root={root}", *TINY_MODEL, *learning, *epochs)


@pytest.fixture
def predictions(trained, run):
    return json.loads((trained("task=predict", f"resume={run.folder}").folder / "predictions.json").read_text())


@pytest.mark.full("runs whole commands")
def test_it_learns_and_its_scores_are_those_that_pycocotools_gives_its_predictions(run, root, predictions):
    def official(truth):
        scoring = COCOeval(truth, truth.loadRes([dict(own) for own in predictions]), "bbox")
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
        return pytest.approx(scoring.stats[:2].tolist(), abs=1e-9)

    scores, truth = [run.metrics["val/map"], run.metrics["val/map50"]], COCO(root / "val.json")
    assert scores == official(truth) and 0.7 < scores[1] < 1
    truth.dataset["annotations"] = [own for own in truth.dataset["annotations"] if not own["iscrowd"]]
    truth.createIndex()
    assert scores != official(truth)


@pytest.mark.full("runs whole commands")
def test_the_scores_are_the_same_on_two_ranks_with_another_batch_size(cli, run):
    again = cli(
        "task=test", f"resume={run.folder}", "trainer.devices=2", "trainer.accelerator=cpu", "loader.batch_size=3"
    )
    assert again.result["samples"] == {"val": 13}
    assert again.metrics == pytest.approx({name: run.metrics[name] for name in ("val/map", "val/map50")}, abs=1e-9)


@pytest.mark.full("runs whole commands")
def test_new_pictures_get_the_same_boxes_from_a_folder_and_from_load_run(cli, run, root, predictions, tmp_path):
    expected = next(own for own in predictions if own["image_id"] == 500 - 3 * 4)
    (tmp_path / "new").mkdir()
    file = shutil.copy(root / "val/val4.jpg", tmp_path / "new/x.jpg")
    folder = cli("task=predict", f"resume={run.folder}", f"dataset.root={file.parent}").folder
    best = json.loads((folder / "predictions.json").read_text())[0]
    assert (best["file_name"], best["category_id"]) == ("x.jpg", expected["category_id"])
    answer = stoker.load_run(run.folder).predict(file)
    x1, y1, x2, y2 = answer["boxes"][0].tolist()
    assert [best["bbox"], [x1, y1, x2 - x1, y2 - y1]] == [pytest.approx(expected["bbox"], abs=0.02)] * 2
    assert answer["classes"][0] == best["category"] == expected["category"]


@pytest.mark.full("runs whole commands")
def test_the_report_draws_the_mistakes_and_the_model_exports(cli, run):
    page = (cli("task=report", f"task.runs=[{run.folder}]").folder / "report.html").read_text()
    assert "\nmissed " in page and "val2" in page and 'src="data:image/jpeg' in page
    assert "The worst class is" in page and "<p>unseen" in page
    assert cli("task=export", f"resume={run.folder}").metrics["largest_difference"] < 1e-3


@pytest.mark.full("runs whole commands")
def test_the_demo_data_is_checked_and_previewed_and_a_finished_run_is_extended_exactly(cli):
    demo = "dataset=boxes", *TINY_MODEL
    assert cli(*demo, "task=check").metrics == {"bad_files": 0, "leaks": 0, "unrepeatable_steps": 0}
    for split in ("train", "val"):
        assert (cli(*demo, "task=preview", f"task.split={split}", "task.samples=2").folder / "preview.png").exists()
    short = *demo, "trainer.limit_train_batches=3", "trainer.limit_val_batches=1"
    resumed = cli(f"resume={cli(*short, 'trainer.max_epochs=1').folder}", "trainer.max_epochs=2")
    assert_identical(last(resumed)["state_dict"], last(cli(*short, "trainer.max_epochs=2"))["state_dict"])


def tiny(**options):
    return Fcos(stoker.Info({"classes": ["cone", "traffic light"]}), "test_resnet", None, width=32, **options)


def test_the_review_tells_each_kind_of_mistake(tmp_path, monkeypatch):
    steps = {"keep_original": {}, "resize": {"size": [96, 32]}, "pad_objects": {}}
    batch, model = load(roboflow_voc(tmp_path), steps).batch("train", [0, 2]), tiny()
    places = [[4, 12, 20, 60, 0.9, 0], [22, 48, 30, 96, 0.8, 0], [0, 0, 9, 9, 0, 0.1]]
    monkeypatch.setattr(model, "forward", lambda _: torch.tensor([places, places]))
    rows = model.review(batch)
    assert rows["caption"] == ["missed traffic light, false cone", "false cone (2)"] and rows["badness"] == [2, 2]
    assert rows["found"][0]["boxes"].read().tolist() == [[8, 6, 40, 30], [44, 24, 60, 48]]
    assert rows["found"][0]["boxes_names"] == ["cone 0.90", "false cone 0.80"]
    assert rows["matches"][0] == {"right": [0], "missed": [1], "false": [0]}


def test_a_batch_without_objects_has_a_loss_and_mixed_precision_keeps_boxes_in_full(tmp_path):
    steps = {"resize": {"size": [50, 70]}, "pad_objects": {}, "normalize": {"std": 64}}
    batch, model = load(roboflow_voc(tmp_path), steps).batch("train", [2, 2]), tiny()
    assert batch["boxes"].shape == (2, 0, 4) and 0 < model.loss(batch) < 100
    with torch.autocast("cpu"):
        boxes = model(torch.rand(2, 3, 50, 70))[..., :4]
    assert (boxes != boxes.bfloat16()).any()
    with pytest.raises(stoker.ConfigError, match=r"dataset\.transforms\.eval must start with keep_original"):
        model.predict(batch)


def test_a_split_whose_objects_are_all_difficult_cannot_be_scored():
    box, zero = torch.tensor([[0.0, 0, 9, 9]]), torch.tensor([0])
    with pytest.raises(stoker.ConfigError, match=re.escape(NO_OBJECTS)):
        coco_scores([Detections(box, torch.ones(1), zero)], [Objects(box, zero, zero == 0, zero == 1)], 1)


def test_an_empty_backbone_is_refused():
    with pytest.raises(stoker.ConfigError, match=r"model\.backbone: this model needs one"):
        Fcos(stoker.Info(classes=["cone"]), "")


def test_only_the_layers_before_the_pyramid_are_frozen():
    frozen = {name.split(".")[2] for name, own in tiny().named_parameters() if not own.requires_grad}
    assert frozen == {"conv1", "bn1", "layer1"} and all(
        own.requires_grad for own in tiny(freeze_stem=False).parameters()
    )


def test_a_difficult_object_is_no_miss_and_unlike_a_crowd_excuses_only_its_own_detection():
    def map50(box, crowd=False):
        found = Detections(torch.tensor([box, [0.0, 0, 9, 9]]), torch.tensor([0.9, 0.8]), torch.zeros(2).long())
        boxes, flags = torch.tensor([[0.0, 0, 9, 9], [20, 20, 60, 60]]), torch.tensor([False, True])
        return coco_scores([found], [Objects(boxes, torch.zeros(2).long(), flags, flags & crowd)], 2)["map50"]

    inside = [20, 20, 30, 30]
    assert [map50([20, 20, 60, 60]), map50(inside), map50(inside, crowd=True)] == pytest.approx([1, 0.5, 1])


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        (["dataset=boxes", "model=detection"], "model="),
        (["dataset=detection", "model=boxes"], "model="),
        (["dataset=masks", "model=boxes"], "model="),
        (["dataset=boxes", "model=images"], "model="),
        (["dataset=images", "dataset.target=tags", "model=siftflow"], "dataset.target"),
        (["dataset=boxes", "dataset.proposals=grid"], "dataset.proposals"),
    ],
)
def test_a_wrong_combination_stops_before_the_root_is_opened(cli, overrides, key):
    message = cli.error(*overrides, "dataset.root=nowhere")
    assert key in message and "nowhere" not in message
