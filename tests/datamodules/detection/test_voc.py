import pickle
import shutil
from xml.etree import ElementTree

import pytest

import stoker
from stoker.datamodules.detection.voc import VOC_CLASSES
from tests.batches import assert_identical

from .voc import BOXES, annotate, load, object_xml, proposals

BOX = [1, 2, 30, 40]


def whole(data, split="test"):
    return data.batch(split, range(len(data.source(split))))


def test_labels_tell_present_from_absent_and_only_difficult(root):
    hard = "<difficult>1</difficult>"
    annotate(root, "a", object_xml("cat", BOX, hard) + object_xml("dog", BOX) + object_xml("dog", BOX, hard))
    batch = load(root).batch("test", [0, 1])
    assert dict(zip(VOC_CLASSES, batch["labels"][0].tolist(), strict=True)) == {
        **dict.fromkeys(VOC_CLASSES, -1),
        "cat": 0,
        "dog": 1,
    }
    assert batch["gt_labels"].tolist() == [[7, 11, 11], [11, -1, -1]]
    assert batch["gt_difficult"][0].tolist() == [True, False, True]
    assert batch["gt_boxes"][1, 0].tolist() == BOXES["b"][0]


def test_parts_and_owners_are_not_objects_and_coordinates_may_be_fractions(root):
    part = object_xml("head", [5, 5, 9, 9]).replace("object>", "part>")
    annotate(root, "a", "<owner><name>Ann</name></owner>" + object_xml(" Person\n", [1.5, 2, 30, 40], part))
    batch = load(root).batch("test", [0])
    assert (batch["gt_labels"].tolist(), batch["gt_boxes"].tolist()) == ([[14]], [[[1.5, 2, 30, 40]]])


def test_an_image_without_objects_is_a_negative_for_every_class(root):
    annotate(root, "a", "")
    batch = load(root).batch("test", [0])
    assert batch["labels"].tolist() == [[-1] * 20] and batch["gt_boxes"].shape == (1, 0, 4)


def test_other_classes_come_from_a_list_or_a_file(root):
    (root / "names.txt").write_bytes(b"\xef\xbb\xbfperson\r\n\r\ndog\r\ncat")
    for classes in (["person", "dog", "cat"], "names.txt"):
        assert whole(load(root, classes=classes))["labels"].argmax(1).tolist() == [2, 1, 0]


@pytest.mark.parametrize("text", ['"person",\n"dog",\n"cat",', "3 cat\n1,person\n2\tdog"])
def test_a_class_list_in_the_root_is_found_and_may_be_quoted_or_numbered(root, text):
    (root / "Classes.txt").write_text(text)
    assert load(root).info.classes == ["person", "dog", "cat"]
    assert load(root, classes=["cat", "dog", "person"]).info.classes == ["cat", "dog", "person"]


def test_an_object_a_pixel_outside_its_image_is_kept_as_it_is(root):
    annotate(root, "b", object_xml("cat", [-1, -1, 51, 81]))
    assert load(root).batch("test", [1])["gt_boxes"].tolist() == [[[-1, -1, 51, 81]]]


def test_a_repeated_row_is_scored_once(root, caplog):
    (root / "ImageSets/Main/test.txt").write_text("b\na\nB.jpg\n./b\nc")
    source = load(root).source("test")
    assert [source.name(index) for index in range(len(source))] == ["b", "a", "c"]
    assert not caplog.text


def test_val_is_taken_out_of_trainval_alone(root):
    for subset, rows in {"val": "B", "train": "a\nb", "test": "c"}.items():
        (root / f"ImageSets/Main/{subset}.txt").write_text(rows)
    assert list(proposals(load(root, subsets={"val": "val"}), "train")) == ["a", "c"]
    for subsets, trained in (({"train": "train", "val": "val"}, "ab"), ({"val": "trainval"}, "abc")):
        assert list(map(load(root, subsets=subsets).open("train").name, range(len(trained)))) == list(trained)


def test_a_checkpoint_s_classes_number_the_test_split_without_a_train_split(root):
    (root / "ImageSets/Main/trainval.txt").unlink()
    data = load(root)
    data.use_info({"classes": ["dog", "person", "cat"]})
    assert whole(data)["labels"].argmax(1).tolist() == [2, 0, 1]


def test_lists_as_people_save_them_give_the_same_batches(root):
    clean = whole(load(root))
    (root / "ImageSets/Main/test.txt").write_bytes(b"\xef\xbb\xbfA \r\n\r\n\tb.JPG\r\nJPEGImages\\c.jpg")
    (root / "JPEGImages/b.jpg").rename(root / "JPEGImages/b.JPEG")
    for stray in ("JPEGImages/._a.jpg", "Annotations/.DS_Store", "._SelectiveSearchVOC2007test.mat"):
        (root / stray).write_bytes(b"\0\5")
    data = load(root)
    assert_identical(whole(data), clean)
    assert list(proposals(data)) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<annotation><object>", "malformed XML"),
        ("", "malformed XML"),
        ("<html/>", "not a VOC annotation"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', "DOCTYPE"),
        (f"<annotation>{object_xml('zebra', BOX)}</annotation>", "unknown class 'zebra'"),
        (f"<annotation>{object_xml('cat', [30, 2, 5, 40])}</annotation>", "ends before it starts"),
        (f"<annotation>{object_xml('cat', [1, 2, '3,5', 40])}</annotation>", "<xmax> of object 1 is '3,5'"),
        ("<annotation><object><name>cat</name></object></annotation>", "<xmin> of object 1 is missing"),
        (f"<annotation>{object_xml('', BOX)}</annotation>", "object 1 needs a <name>"),
        (f"<annotation>{object_xml('cat', BOX, '<difficult>2</difficult>')}</annotation>", "is '2'; expected 0 or 1"),
        ("<annotation><size><width>80</width><height>50</height></size></annotation>", "rotated"),
        pytest.param("<annotation>" + " " * (5 << 20), "the limit", id="huge"),
        (f"<annotation>{object_xml('cat', [300, 200, 500, 400])}</annotation>", "far outside the 50x80 image"),
        (f"<annotation>{object_xml('cat', BOX)}{object_xml('cat', [-9, 2, 5, 9])}</annotation>", "x is -9 to 30"),
        (f"<annotation>{object_xml('cat', [0, 0, 53, 80])}</annotation>", "x is 0 to 53"),
        (None, "cannot be read"),
    ],
)
def test_a_bad_annotation_is_named_and_spoils_only_its_sample(root, content, cause):
    path = root / "Annotations/b.xml"
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(stoker.DataError, match=rf"b\.xml: .*{cause}"):
        whole(load(root))
    assert whole(load(root, on_error="skip", max_bad_fraction=0.5))["index"].tolist() == [0, 2]


@pytest.mark.parametrize("cause", ["truncated", "cannot be read"])
def test_a_bad_image_is_named_and_spoils_only_its_sample(root, cause):
    path = root / "JPEGImages/b.jpg"
    path.write_bytes(path.read_bytes()[:-150]) if cause == "truncated" else path.unlink()
    with pytest.raises(stoker.DataError, match=rf"b\.jpg: .*{cause}"):
        whole(load(root))
    assert whole(load(root, on_error="skip", max_bad_fraction=0.5))["index"].tolist() == [0, 2]


def test_a_wrong_root_subset_or_list_gets_a_remedy(root):
    with pytest.raises(stoker.ConfigError, match=r"Did you mean .*my données"):
        load(root.parent).source("train")
    with pytest.raises(stoker.ConfigError, match=r"tran\.txt\. Its lists are: test, trainval"):
        load(root, subsets={"train": "tran"}).source("train")
    (root / "ImageSets/Main/test.txt").write_text("a  1\nb -1\n")
    with pytest.raises(stoker.DataError, match=r"test\.txt: 2 of 2 listed images are missing"):
        load(root).source("test")


def test_a_test_set_without_annotations_is_read_but_is_not_validation(root, caplog):
    (root / "ImageSets/Main/trainval.txt").write_text("a")
    for name in "bc":
        (root / f"Annotations/{name}.xml").unlink()
    data = load(root)
    assert not data.has_split("val") and not data.can_score("test") and not caplog.text
    assert not whole(data)["labels"].any()


def test_an_edit_is_noticed_and_a_copy_is_the_same_data(root, tmp_path):
    before = load(root).source("train").fingerprint()
    assert load(shutil.copytree(root, tmp_path / "a" / "copy")).source("train").fingerprint() == before
    annotate(root, "a", object_xml("bus", BOX))
    data = load(root)
    assert data.source("train").fingerprint() != before
    assert data.batch("train", [0])["gt_labels"].item() == VOC_CLASSES.index("bus")


def test_a_pickled_source_carries_no_proposals_and_reads_the_same(root):
    source = load(root).source("train")
    unread, first = len(pickle.dumps(source)), source[0]["roi_originals"]
    assert len(pickle.dumps(source)) == unread
    assert pickle.loads(pickle.dumps(source))[0]["roi_originals"].tolist() == first.tolist()


def test_real_labels_equal_the_devkit_s_class_lists(real):
    root = real / "voc/VOCdevkit/VOC2007"
    for split, subset in (("train", "trainval"), ("test", "test")):
        labels = whole(load(root, proposals="grid"), split)["labels"]
        for name in ("aeroplane", "car", "chair", "person"):
            listed = (root / f"ImageSets/Main/{name}_{subset}.txt").read_text().split()[1::2]
            assert labels[:, VOC_CLASSES.index(name)].tolist() == list(map(int, listed))


def test_real_voc2012_objects_are_all_read(real, tmp_path):
    root, download = tmp_path / "devkit/VOC2012", real / "voc/VOCdevkit/VOC2012"
    (root / "ImageSets/Main").mkdir(parents=True)
    for folder in ("Annotations", "JPEGImages"):
        (root / folder).symlink_to(download / folder)
    files = sorted((download / "Annotations").iterdir())
    (root / "ImageSets/Main/trainval.txt").write_text("\n".join(file.stem for file in files))
    batch = whole(load(root, proposals="grid"), "train")
    assert (batch["gt_labels"] >= 0).sum(1).tolist() == [len(ElementTree.parse(f).findall("object")) for f in files]
    assert batch["gt_boxes"][-1, 0].tolist() == pytest.approx([129, 44.7, 375, 470])


def test_class_frequencies_leave_out_the_held_out_images(root):
    data = load(root, val_fraction=0.34)
    frequencies, present = data.info.class_frequencies, data.batch("train", [0, 1])["labels"] == 1
    assert len(data.source("train")) == 2 and frequencies == (present.sum(0) / 2).tolist()


@pytest.mark.parametrize("below", [".", "JPEGImages"])
def test_a_trained_model_needs_only_a_folder_of_images(root, tmp_path, below):
    shutil.copytree(root / "JPEGImages", (new := tmp_path / "a" / "b" / "new") / below)
    with pytest.raises(stoker.ConfigError, match=r"has no images with VOC XML"):
        load(new).splits()
    data = load(new, proposals="grid")
    data.use_info(load(root).info)
    assert list(proposals(data)) == ["a", "b", "c"] and not data.can_score("test")
