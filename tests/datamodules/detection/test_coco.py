import copy
import functools
import json
import shutil

import numpy as np
import PIL.ExifTags
import PIL.Image
import pytest
import torch

import stoker
from stoker.datamodules.detection import Boxes
from stoker.models.detection.metrics import Detections, Objects, judge
from tests.batches import assert_identical
from tests.datamodules.images.files import trained

from . import voc
from .voc import BOXES, SIZES, write_voc

load = functools.partial(voc.load, proposals="grid")

CLEAN = {
    "images": [
        {"id": id_, "file_name": f"{name}.jpg", "height": SIZES[name][0], "width": SIZES[name][1]}
        for name, id_ in zip("abc", (700, 9, 41), strict=True)
    ],
    "annotations": [
        {"id": 1, "image_id": 9, "category_id": 90, "bbox": [5, 30, 40, 45], "iscrowd": 0, "area": 1800},
        {"id": 2, "image_id": 700, "category_id": 17, "bbox": [10, 5, 70, 35], "iscrowd": 0, "area": 2450},
        {"id": 3, "image_id": 700, "category_id": 1, "bbox": [0.5, 0, 30, 30], "iscrowd": 1, "area": 900},
    ],
    "categories": [{"id": 90, "name": "dog"}, {"id": 1, "name": "person"}, {"id": 17, "name": "cat"}],
}


@pytest.fixture
def coco(tmp_path):
    """Writes a JSON file and its folder of images, after `change` has edited the clean document."""
    images, root = write_voc(tmp_path / "voc") / "JPEGImages", tmp_path / "a/b/coco"

    def write(file="annotations/instances_val2017.json", folder="val2017", change=lambda document: None):
        shutil.copytree(images, root / folder, dirs_exist_ok=True)
        change(document := copy.deepcopy(CLEAN))
        (root / file).parent.mkdir(exist_ok=True)
        (root / file).write_text(json.dumps(document))
        return root

    return write


def whole(data, split="val"):
    return data.batch(split, range(len(data.source(split))))


def each(field, **changes):
    def change(document):
        for entry in document[field]:
            entry.update({key: convert(entry.get(key)) for key, convert in changes.items()})

    return change


def first(field, **values):
    return lambda document: document[field][0].update(values)


def test_sparse_ids_crowds_and_images_without_objects(coco):
    batch = whole(data := load(coco()))
    assert (data.info.classes, data.info.category_ids) == (["person", "cat", "dog"], [1, 17, 90])
    assert batch["labels"].tolist() == [[0, 1, -1], [-1, -1, 1], [-1, -1, -1]]
    assert batch["gt_labels"].tolist() == [[1, 0], [2, -1], [-1, -1]]
    assert batch["gt_boxes"][0].tolist() == [BOXES["a"][0], [0.5, 0, 30.5, 30]]
    assert batch["gt_crowd"][0].tolist() == batch["gt_difficult"][0].tolist() == [False, True]


@pytest.mark.parametrize(
    ("file", "folder", "change"),
    [
        ("annotations/instances_val2017.json", "images/val2017", each("annotations", image_id=str, category_id=float)),
        ("valid/_annotations.coco.json", "valid", lambda d: d["categories"].append({"id": 0, "name": "Person"})),
        ("val.json", "images", each("images", file_name=lambda name: f"C:\\upload\\{name.upper()}", width=str)),
        ("Annotations/my-validation.json", "", each("images", height=lambda _: None)),
        ("val.json", "data", lambda d: d["annotations"].append({**d["annotations"][0], "image_id": 5})),
    ],
)
def test_what_labelling_tools_export_gives_the_clean_result(coco, caplog, file, folder, change):
    expected = whole(load(root := coco()))
    shutil.rmtree(root)
    data = load(coco(file, folder, change))
    assert_identical(whole(data), expected)
    assert data.info.category_ids == [1, 17, 90] and not caplog.text


def test_each_split_has_its_own_images_and_ids_and_other_tasks_are_passed_over(coco):
    def renumber(document):
        each("categories", id=lambda id_: 100 - id_)(document)
        each("annotations", category_id=lambda id_: 100 - id_)(document)

    coco("annotations/instances_train2017.json", "train2017")
    coco("annotations/person_keypoints_train2017.json")
    coco("annotations/image_info_test2017.json", "test2017", lambda document: document.pop("annotations"))
    coco("annotations/image_info_test-dev2017.json", "test2017")
    data = load(root := coco(change=renumber))
    for split in ("train", "val", "test"):
        assert data.source(split).file(0) == str(root / f"{split}2017/a.jpg")
    assert whole(data)["labels"].tolist() == whole(data, "train")["labels"].tolist() and not data.can_score("test")
    assert load(root, subsets={"test": "test-dev2017"}).can_score("test")
    assert "train2017" in load(root, subsets={"test": "trainval"}).source("test").file(0)
    coco("annotations/instances_train2014.json", "train2014")
    with pytest.raises(stoker.ConfigError, match=r"several .* dataset\.subsets\.train="):
        load(root).splits()
    assert "train2014" in load(root, subsets={"train": "train2014"}).source("train").file(0)


def test_a_photograph_that_was_annotated_upright_is_turned(coco):
    expected = whole(load(root := coco()))["views"][0]["image"]
    exif = PIL.Image.Exif()
    exif[PIL.ExifTags.Base.Orientation] = 6
    with PIL.Image.open(file := root / "val2017/a.jpg") as upright:
        upright.rotate(90, expand=True).save(file, exif=exif, quality=100)
    np.testing.assert_allclose(whole(load(root))["views"][0]["image"].int(), expected, atol=4)


def test_chosen_classes_leave_the_other_objects_out(coco):
    data = load(root := coco(), classes=["Dog", "person"])
    assert whole(data)["gt_labels"].tolist() == [[1], [0], [-1]] and data.info.category_ids == [90, 1]
    with pytest.raises(stoker.ConfigError, match="no category is called 'dgo'"):
        whole(load(root, classes=["dgo"]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (first("annotations", category_id=2), r"annotations\[0\] has category_id 2"),
        (first("images", id=9), "two images with the id 9"),
        (first("images", id=1.5), r"images\[0\]\.id is 1.5; .*a whole number or a short string"),
        (first("images", file_name={"url": "a.jpg"}), "file_name is an object with url"),
        (first("images", file_name=None), r"images\[0\]\.file_name is null"),
        (each("annotations", image_id=lambda id_: -id_), "no usable box of an image that it lists"),
        (each("annotations", bbox=lambda box: [side / 100 for side in box]), "shares of the image"),
        (each("annotations", bbox=lambda box: []), "no usable box"),
        (each("images", file_name=lambda name: f"x{name}"), "most are not in"),
        (first("annotations", bbox=[5, 5, -1, 9]), r"b\.jpg: its entry .* bbox \[5.0, 5.0, -1.0, 9.0\]"),
        (first("annotations", bbox=[30, 30, 45, 75]), "far outside.* another form"),
        (
            first("images", file_name="b.jpg", height=80, width=50),
            r"b\.jpg: its entry .* one of several for this image",
        ),
        (first("annotations", bbox=[5, 30, 40, 45, 30]), "expected x, y, width and height"),
        (first("images", width=180), "is for an image of 180x60"),
    ],
)
def test_a_fault_is_named(coco, change, message):
    with pytest.raises(stoker.DataError, match=message):
        whole(load(coco(change=change)))


def test_a_file_of_only_images_gives_no_classes(coco):
    root = coco("test.json", "test", lambda document: document.update(categories=[], annotations=[]))
    with pytest.raises(stoker.DataError, match="has no categories"):
        load(root).source("test")


def test_a_trained_model_refuses_other_classes(coco):
    on = load(coco("train.json", "train"), val_fraction=0)
    on.info  # noqa: B018
    other = load(coco(change=first("categories", name="wolf")), val_fraction=0)
    other.use_info(on.info)
    with pytest.raises(stoker.DataError, match="not trained on: wolf"):
        whole(other)


def test_a_class_that_only_val_has_stops_until_the_classes_are_listed(coco):
    coco("train.json", "train")
    root = coco(change=first("categories", name="wolf"))
    with pytest.raises(stoker.DataError, match=r"not trained on: wolf.*dataset\.classes"):
        load(root).source("val")
    assert whole(load(root, classes=["wolf", "dog"]))["gt_labels"].tolist() == [[-1], [0], [-1]]


def test_new_images_are_read_though_the_run_names_a_file(coco, tmp_path):
    subsets = {"train": str(coco("all.json", "images") / "all.json")}
    on = load(tmp_path / "a/b/coco/images", subsets=subsets)
    assert (len(on.source("train")), len(on.source("val"))) == (2, 1)
    (tmp_path / "new").mkdir()
    shutil.copy(on.root / "a.jpg", tmp_path / "new/x.jpg")
    assert trained(load(tmp_path / "new", subsets=subsets), on).source("test").name(0) == "x"


def test_detections_in_a_crowd_are_judged_as_pycocotools_does():
    cocoeval, mask = (pytest.importorskip(f"pycocotools.{name}") for name in ("cocoeval", "coco"))
    rng = np.random.default_rng(0)
    objects = np.array([[0, 0, 60, 60], [10, 10, 20, 20], [70, 70, 20, 20]], float)
    boxes = np.abs(objects[rng.integers(1, 3, 60)] + rng.normal(0, 5, (60, 4)) + rng.choice([0, 0, 38], (60, 1)))
    truth = mask.COCO()
    common = {"image_id": 1, "category_id": 1}
    listed = [{"id": n + 1, "bbox": [*box], "iscrowd": not n, "area": 1, **common} for n, box in enumerate(objects)]
    truth.dataset = {"images": [{"id": 1}], "categories": [{"id": 1}], "annotations": listed}
    truth.createIndex()
    results = truth.loadRes([{"bbox": [*box], "score": -n, **common} for n, box in enumerate(boxes)])
    scoring = cocoeval.COCOeval(truth, results, "bbox")
    scoring.evaluate()
    matched, ignored = (scoring.evalImgs[0][key][0] for key in ("dtMatches", "dtIgnore"))
    expected = np.where(ignored, 0, np.where(matched > 0, 1, -1)).tolist()

    found, real = (torch.tensor(np.hstack([own[:, :2], own[:, :2] + own[:, 2:]])) for own in (boxes, objects))
    crowd, zeros = torch.tensor([True, False, False]), torch.zeros(60, dtype=torch.int64)
    assert judge(Detections(found, zeros, zeros), Objects(real, zeros[:3], crowd, crowd)).tolist() == expected
    assert set(expected) == {-1, 0, 1}


@pytest.mark.full("runs whole commands")
def test_a_lone_file_is_trained_on_and_its_predictions_suit_pycocotools(cli, coco, tmp_path):
    tools = pytest.importorskip("pycocotools.coco")
    file = coco("result.json", "images") / "result.json"
    small = "dataset.transforms.train.random_scale.scales=[[64,96]]", "dataset.proposals=grid", "loader.num_workers=0"
    run = cli("dataset=detection", f"dataset.root={file}", *small, "model.max_detections=9", "trainer.max_steps=1")

    def predict(*overrides):
        return json.loads(
            (cli("task=predict", f"resume={run.folder}", *overrides).folder / "predictions.json").read_text()
        )

    results, truth = predict(), tools.COCO(file)
    held_out = load(file).source("val").name(0)
    (image,) = (image for image in CLEAN["images"] if image["file_name"] == f"{held_out}.jpg")
    assert len(truth.loadRes(copy.deepcopy(results)).anns) == 9
    for result in results:
        x, y, width, height = result["bbox"]
        assert result["image_id"] == image["id"] and result["category_id"] in (1, 17, 90)
        assert 0 <= x < x + width <= image["width"] and 0 <= y < y + height <= image["height"]
    (tmp_path / "new").mkdir()
    shutil.copy(file.parent / f"images/{held_out}.jpg", tmp_path / "new/0012.jpg")
    assert predict(f"dataset.root={tmp_path}/new") == [{**r, "image_id": 12, "file_name": "0012.jpg"} for r in results]


def test_ids_are_in_order_of_value_and_ignored_objects_are_difficult(coco):
    def change(document):
        document["categories"].append({"id": "100", "name": "ant"})
        document["annotations"][0]["ignore"] = 1

    data = load(coco(change=change))
    assert data.info.classes == ["person", "cat", "dog", "ant"] and whole(data)["labels"][1].tolist() == [-1, -1, 0, -1]


def test_a_splits_own_folder_comes_before_the_root(coco):
    coco("all.txt", "")
    root = coco("valid/_annotations.coco.json", "valid/data")
    assert load(root).source("val").file(0) == str(root / "valid/data/a.jpg")


@pytest.mark.parametrize("file", ["val.json", "valid/labels.json"])
@pytest.mark.parametrize("spoil", [lambda file: file.touch(), lambda file: file.symlink_to("gone")])
def test_a_splits_file_that_is_empty_or_unreadable_is_not_passed_over(coco, file, spoil):
    root = coco("train.json", "train")
    (root / "valid").mkdir()
    spoil(root / "notes.json")
    assert Boxes(root).splits() == ["train"]
    spoil(root / file)
    with pytest.raises(stoker.DataError, match=file):
        Boxes(root).source("val")


def test_bare_names_do_not_stand_in_for_paths_that_they_would_confuse(coco):
    def change(document):
        for image in document["images"]:
            image["file_name"] = f"{image['id']}/a.jpg"

    with pytest.raises(stoker.DataError, match="most are not in"):
        load(coco(change=change)).source("val")


def test_a_preview_names_each_object_and_marks_crowds(coco):
    root = coco()
    for data, key in ((load(root), "objects_names"), (Boxes(root), "boxes_names")):
        source = data.source("val")
        source.preview(sample := stoker.Sample(source[0]), data.info, None)
        assert sample.raw(key) == ["cat", "person (crowd)"]


@pytest.mark.parametrize("dropped", ["gt_boxes", "image"])
def test_a_preview_draws_no_objects_once_a_step_has_dropped_them_or_the_image(coco, dropped):
    source = (data := load(coco())).source("val")
    sample = stoker.Sample({key: value for key, value in source[0].items() if key != dropped})
    source.preview(sample, data.info, None)
    assert "objects" not in sample
