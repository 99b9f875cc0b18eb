"""The layouts that labelling tools and downloads have."""

import json
import pickle
import shutil

import pytest

import stoker

from . import voc
from .exports import (
    CLASSES,
    SCENES,
    TINY_MODEL,
    contents,
    cvat,
    draw,
    load,
    roboflow_coco,
    roboflow_voc,
    roboflow_yolo,
    with_labels,
    with_xml,
    write,
)

EXPORTS = [cvat, roboflow_voc, roboflow_coco, roboflow_yolo]
EVERYTHING = SCENES["train"] | SCENES["valid"]


def assert_is_the_scenes(data):
    assert data.info.classes == CLASSES and data.splits() == ["train", "val"]
    assert [contents(data, "train"), contents(data, "val")] == list(SCENES.values())


@pytest.mark.parametrize("export", EXPORTS)
def test_each_export_gives_the_same_objects_also_from_a_zip(tmp_path, caplog, export):
    root = export(tmp_path / "export")
    assert_is_the_scenes(load(root))
    assert_is_the_scenes(data := load(shutil.make_archive(tmp_path / "download", "zip", root)))
    assert data.info.class_frequencies == pytest.approx([1 / 3, 2 / 3])
    assert pickle.loads(pickle.dumps(data.source("val")))[0]["labels"].tolist() == [0]
    batch = voc.load(root, proposals="grid").batch("val", [0, 1])
    assert batch["labels"].tolist() == [[1, -1], [-1, -1]] and batch["gt_boxes"][0].tolist() == [[20, 4, 60, 28]]
    assert not caplog.text


@pytest.mark.full("runs whole commands")
@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("dataset", ["boxes", "detection"])
def test_each_export_trains_from_one_command(cli, tmp_path, export, dataset):
    weak = "dataset.proposals=grid", "dataset.transforms.train.random_scale.scales=[[48,64]]", "loader.num_workers=0"
    small = TINY_MODEL if dataset == "boxes" else weak
    run = cli(f"dataset={dataset}", f"dataset.root={export(tmp_path / 'data')}", *small, "trainer.max_epochs=1")
    assert run.result["samples"] == {"val": 2} and 0 <= run.metrics["val/map"] <= 1


@pytest.mark.parametrize(
    ("image", "xml"),
    [
        ("{split}/images/{name}.jpg", "{split}/annotations/{name}.xml"),
        ("Images/{split}/{name}.png", "Labels/{split}/{name}.XML"),
        ("data/{split}/JPEGImages/{name}.jpg", "data/{split}/Annotations/{name}.xml"),
    ],
)
def test_xml_may_lie_in_a_folder_of_its_own(tmp_path, image, xml):
    assert_is_the_scenes(load(with_xml(tmp_path, image, xml)))


@pytest.mark.parametrize(
    "export",
    [
        lambda root: with_xml(root, "{name}.jpg", "{name}.xml"),
        lambda root: with_xml(root, "images/{name}.png", "annotations/{name}.xml"),
        lambda root: with_xml(root, "JPEGImages/{name}.jpg", "Annotations/{name}.xml"),
        lambda root: write(cvat(root, []) / "ImageSets/Main/default.txt", "\n".join(EVERYTHING)),
        lambda root: write(
            with_labels(root, "images/{name}.jpg", "labels/{name}.txt") / "classes.txt", "\n".join(CLASSES)
        ),
    ],
)
def test_data_without_splits_has_a_fifth_held_out(tmp_path, export):
    export(tmp_path)
    data = load(tmp_path)
    assert len(contents(data, "val")) == 1 and contents(data, "train") | contents(data, "val") == EVERYTHING
    assert len(voc.load(tmp_path, proposals="grid").source("val")) == 1


@pytest.mark.parametrize(
    "text",
    [
        "path: ../datasets/mine\ntrain: images/train\nval: images/valid/\ntest:\nnames:\n  1: traffic light\n  0: cone",
        "\ufefftrain: /content/drive/x/images/train\r\nval: D:\\x\\images\\Valid\r\nnames: [cone, traffic light]\r\n",
        "path: .\ntrain: [one.txt, two.txt]\nval: [images/valid]\ntest: null\nnames:\n- cone\n- traffic light",
    ],
)
def test_a_data_yaml_is_followed_wherever_it_was_written(tmp_path, text):
    root = with_labels(tmp_path / "a/b", "images/{split}/{name}.jpg", "labels/{split}/{name}.txt")
    write(root / "one.txt", "./images/train/a.jpg\ndata/images/train/b.jpg\n")
    write(root / "two.txt", f"{root}/images/train/c.jpg\nimages/train/a.jpg")
    draw(root / "runs/batch0.jpg", (8, 8), [])
    for name, given in (("mine.yml", root / "mine.yml"), ("data.yaml", root)):
        (root / name).write_bytes(text.encode())
        assert_is_the_scenes(load(given))


def test_cvats_darknet_export_has_its_splits_in_the_folders_names(tmp_path):
    write(with_labels(tmp_path, "obj_{split}_data/{name}.jpg", "obj_{split}_data/{name}.txt") / "obj.names", "cone\nb")
    assert contents(load(tmp_path), "val") == SCENES["valid"]


def test_a_yaml_of_another_name_is_offered_as_the_root(tmp_path):
    root = with_labels(tmp_path, "images/{split}/{name}.jpg", "labels/{split}/{name}.txt")
    write(root / "cones.yaml", "train: images/train\nval: images/valid\nnames: [cone, traffic light]")
    with pytest.raises(stoker.ConfigError) as error:
        load(root).splits()
    assert str(error.value).endswith(f"Did you mean dataset.root={root / 'cones.yaml'}?")
    assert_is_the_scenes(load(root / "cones.yaml"))


@pytest.mark.full("runs whole commands")
def test_predicting_new_images_does_not_ask_a_yolo_user_for_xml(cli, tmp_path):
    data = f"dataset.root={roboflow_yolo(tmp_path / 'data')}"
    run = cli("dataset=boxes", data, *TINY_MODEL, "trainer.max_epochs=1")
    draw(tmp_path / "new/a.jpg", (64, 48), [])
    predicted = cli(f"resume={run.folder}", "task=predict", f"dataset.root={tmp_path / 'new'}")
    log = (predicted.folder / "run.log").read_text()
    assert predicted.result["samples"] == {"test": 1} and "has no labels" in log and "XML" not in log


def test_yolos_class_numbers_are_those_of_the_list(tmp_path):
    root = with_labels(tmp_path, "{split}/{name}.jpg", "{split}/{name}.txt")
    with pytest.raises(stoker.ConfigError, match=r"YOLO also needs data\.yaml"):
        load(root).splits()
    assert_is_the_scenes(load(root, classes=CLASSES))
    write(root / "classes.txt", "1 traffic light\n2 cone")
    assert load(root).source("train")[1]["labels"].tolist() == [0]
    write(root / "data.yaml", "train: train\nnames: [no, 007]")
    assert load(root).info.classes == ["no", "007"]


@pytest.mark.parametrize(
    ("row", "more"),
    [
        ("0 0.25 0.5 0.5 0.125 0.75 0.875", ""),
        ("\ufeff\r\n0.0\t.5 5e-1  0.5 0.75 \r\n", ""),
        ("0 0.5 0.5 0.5 0.75 0.1 0.1 0.9 0.9", "\nkpt_shape: [2, 2]"),
    ],
)
def test_an_outline_gives_the_box_around_it_and_keypoints_are_passed_over(tmp_path, row, more):
    write(roboflow_yolo(tmp_path) / "valid/labels/d.txt", row)
    write(tmp_path / "data.yaml", (tmp_path / "data.yaml").read_text() + more)
    assert contents(load(tmp_path), "val") == SCENES["valid"]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("valid/labels/d.txt", "\n0 40 16 40 24", r"d\.txt: line 2 .* shares of the image"),
        ("valid/labels/d.txt", "0 0,5 0,5 0,5 0,5", r"d\.txt: line 1"),
        ("valid/labels/d.txt", "0 0.5 0.5 0.5 0.5 0.93", r"d\.txt: line 1"),
        ("valid/labels/d.txt", "0 0.5 0.5 nan 0.5", r"d\.txt: line 1"),
        ("valid/labels/d.txt", "0 0.5 0.5 -0.5 0.5", r"d\.txt: line 1"),
        ("valid/labels/d.txt", "2 0.5 0.5 0.5 0.5", r"d\.txt: line 1 has the class 2"),
        ("valid/labels/d.txt", "0.5 0.5 0.5 0.5 0.5", r"d\.txt: line 1 has the class 0\.5"),
        ("valid/labels/d.txt", "0 0.1 0.1 0.9 0.9", r"d\.txt: has boxes far outside the 80x32 image"),
        ("data.yaml", "train: train/images\nval: vaild/images\nnames: [a, b]", "names vaild/images, which is not"),
        ("data.yaml", "train: train/images\nnc: 2", "has no field 'names'"),
        ("data.yaml", "names: [a", "is not valid YAML"),
        ("data.yaml", "names: " + "[" * 2000, "is not valid YAML"),
    ],
    ids=range(12),
)
def test_a_fault_in_yolos_files_is_named(tmp_path, file, text, message):
    write(roboflow_yolo(tmp_path) / file, text)
    with pytest.raises(stoker.DataError, match=message):
        contents(load(tmp_path), "val")


def test_a_yolo_split_with_no_labels_at_all_is_not_taken_for_one_without_objects(tmp_path):
    shutil.rmtree(roboflow_yolo(tmp_path) / "valid/labels")
    with pytest.raises(stoker.DataError, match="has no labels, nor has any val image"):
        load(tmp_path).source("val")


def test_a_copy_whose_yaml_still_leads_to_the_original_stops(tmp_path):
    first = roboflow_yolo(tmp_path / "first")
    write(first / "data.yaml", f"path: {first}\ntrain: train/images\nval: valid/images\nnames: {CLASSES}")
    assert_is_the_scenes(load(first))
    with pytest.raises(stoker.DataError, match=r"could be .*first/train/images/ or its own train/images/"):
        load(shutil.copytree(first, tmp_path / "second")).splits()
    write(tmp_path / "configs/data.yaml", (first / "data.yaml").read_text())
    assert_is_the_scenes(load(tmp_path / "configs"))


def test_a_picture_without_xml_has_no_objects_only_if_that_is_accepted(tmp_path):
    (roboflow_voc(tmp_path) / "valid/e.xml").unlink()
    with pytest.raises(stoker.DataError, match=r"e\.xml: .*dataset\.accept=\[unwritten\]"):
        contents(load(tmp_path), "val")
    assert_is_the_scenes(load(tmp_path, accept=["unwritten"]))


@pytest.mark.parametrize("image", ["{split}/{name}", "{name}"])
def test_pictures_outside_the_splits_or_the_labelled_folders_are_not_passed_over_in_silence(tmp_path, image):
    write(with_labels(tmp_path, f"{image}.jpg", f"{image}.txt") / "classes.txt", "\n".join(CLASSES))
    draw(tmp_path / "runs/batch0.jpg", (8, 8), [])
    with pytest.raises(stoker.DataError, match=r"runs/batch0\.jpg.*accept=\[unused\]"):
        load(tmp_path).splits()
    data = load(tmp_path, accept=["unused"])
    assert contents(data, "train") | contents(data, "val") == EVERYTHING


def test_each_picture_is_held_out_in_one_fold(tmp_path):
    root = with_xml(tmp_path, "{name}.jpg", "{name}.xml")
    folds = (stoker.load("boxes", f"dataset.root={root}", "dataset.folds=2", f"dataset.fold={n}") for n in (1, 2))
    assert sorted(name for data in folds for name in contents(data, "val")) == list(EVERYTHING)


def test_two_lists_that_could_be_train_need_a_choice(tmp_path):
    cvat(tmp_path, ["train", "default"])
    with pytest.raises(stoker.ConfigError, match=r"dataset\.subsets\.train: choose one of train and default"):
        load(tmp_path).splits()
    assert contents(load(tmp_path, subsets={"train": "train", "val": "default"}), "val") == SCENES["valid"]


def test_own_classes_in_vocs_layout_come_from_the_xml(tmp_path):
    (cvat(tmp_path / "own", ["trainval", "test"]) / "labelmap.txt").unlink()
    assert load(tmp_path / "own").info.classes == CLASSES
    assert len(load(voc.write_voc(tmp_path / "voc")).info.classes) == 20


def test_a_label_map_may_be_only_names(tmp_path):
    (cvat(tmp_path) / "labelmap.txt").write_text("background\ntraffic light\ncone\n")
    assert load(tmp_path).info.classes == CLASSES[::-1]


@pytest.mark.parametrize(
    ("export", "options", "message"),
    [
        (cvat, {"subsets": {"valid": "x"}}, "dataset.subsets has train, val and test; got valid"),
        (cvat, {"classes": ["cone", "Cone"]}, "one or more names, each once"),
        (cvat, {"classes": []}, "one or more names, each once"),
        (cvat, {"bit_depth": 32}, "dataset.bit_depth: got 32; expected 8 to 16"),
        (lambda root: (cvat(root) / "JPEGImages").rename(root / "photos"), {}, "has no JPEGImages folder"),
        (roboflow_voc, {"subsets": {"val": "fold2"}}, "dataset.subsets.val: .* has no ImageSets/ and no COCO file"),
        (roboflow_coco, {"subsets": {"val": "fold2"}}, "no COCO file fold2.* has: _annotations"),
    ],
)
def test_an_option_or_a_folder_that_does_not_fit_the_export_is_named(tmp_path, export, options, message):
    export(tmp_path)
    with pytest.raises(stoker.ConfigError, match=message):
        load(tmp_path, **options).source("train")


def test_a_coco_split_can_be_turned_off(tmp_path):
    (roboflow_coco(tmp_path) / "valid").rename(tmp_path / "test")
    assert [load(tmp_path, subsets={"test": name}).splits() for name in ("test", None)] == [
        ["train", "test"],
        ["train"],
    ]


def test_xml_without_any_object_gives_no_classes(tmp_path):
    for file in cvat(tmp_path).glob("Annotations/*"):
        file.write_text("<annotation/>")
    (tmp_path / "labelmap.txt").unlink()
    with pytest.raises(stoker.DataError, match="has no object in any XML file of its train split"):
        load(tmp_path).source("train")


def test_roboflows_augmented_copies_stay_on_one_side(tmp_path):
    for number in range(30):
        name = f"train/{number // 3}_jpg.rf.{number * 7919:x}"
        draw(tmp_path / f"{name}.jpg", (9, 9 + number), [])
        write(tmp_path / f"{name}.xml", f"<annotation>{voc.object_xml('cone', [1, 1, 5, 5])}</annotation>")
    train, val = ({name[0] for name in contents(load(tmp_path), split)} for split in ("train", "val"))
    assert (len(train), len(val), len(train | val)) == (8, 2, 10)


@pytest.mark.parametrize(
    ("degrees", "expected"),
    [
        (0, [20, 12, 44, 20]),
        (90, [28, 4, 36, 28]),
        (180, [20, 12, 44, 20]),
        (330, [19.608, 6.536, 44.392, 25.464]),
    ],
)
def test_a_box_that_cvat_turned_gives_the_one_around_it(tmp_path, degrees, expected):
    turned = f"<attributes><attribute><name>rotation</name><value>{degrees}.0</value></attribute></attributes>"
    voc.annotate(cvat(tmp_path / "voc"), "d", voc.object_xml("cone", [20, 12, 44, 20], turned))
    file = roboflow_coco(tmp_path / "coco") / "valid/_annotations.coco.json"
    document = json.loads(file.read_text())
    document["annotations"][0] |= {"bbox": [20, 12, 24, 8], "attributes": {"occluded": False, "rotation": degrees}}
    write(file, json.dumps(document))
    for name in ("voc", "coco"):
        assert contents(load(tmp_path / name), "val")["d"][1] == [(0, pytest.approx(expected))]


def test_a_turned_box_ends_at_the_pictures_edge_and_an_angle_of_no_known_unit_is_refused(tmp_path):
    turned = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    size = "<size><width>80</width><height>32</height></size>"
    voc.annotate(cvat(tmp_path), "d", size + voc.object_xml("cone", [10, 12, 70, 20], turned))
    assert contents(load(tmp_path), "val")["d"][1] == [(0, [36, 0, 44, 32])]
    voc.annotate(tmp_path, "d", voc.object_xml("cone", [10, 12, 70, 20], "<angle>1.57</angle>"))
    with pytest.raises(stoker.DataError, match="no known unit"):
        contents(load(tmp_path), "val")


def test_real_voc2012_needs_no_lists(real):
    data = load(real / "voc/VOCdevkit/VOC2012")
    assert len(contents(data, "train") | contents(data, "val")) == 9 and "person" in data.info.classes
