"""Masks and boxes stay on their objects, and every image is predicted or reported, in each data set."""

import json

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import torch

import stoker
from stoker.base import doubts
from stoker.datamodules.images import Images
from stoker.datamodules.lists import read_classes
from stoker.models.detection import results
from tests.datamodules.detection import voc
from tests.datamodules.siftflow.files import labels_of, names, opened, save, write_plain
from tests.media.test_awkward_images import exif


def photograph(path, orientation, size):
    """A white corner, as stored and as shown."""
    path.parent.mkdir(parents=True, exist_ok=True)
    stored = np.zeros(size, np.uint8)
    stored[:8, :16] = 255
    PIL.Image.fromarray(stored).save(path, exif=exif(orientation), quality=100)
    with PIL.Image.open(path) as image:
        return {"stored": stored > 127, "upright": np.array(PIL.ImageOps.exif_transpose(image)) > 127}


def segmented(root, marked, **options):
    save(root / "masks/a.png", marked)
    (root / "classes.txt").write_text("ground\nthing\n")
    sample = opened(root, val_fraction=0, **options).source("train")[0]
    return torch.equal(sample["image"].read()[0] > 127, sample["label"].read() > 0)


def detected(root, marked, layout, **options):
    rows, columns = marked.nonzero()
    (height, width), box = (
        marked.shape,
        [int(v) for v in (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)],
    )
    if layout == "voc":
        for folder in ("Annotations", "ImageSets/Main"):
            (root / folder).mkdir(parents=True, exist_ok=True)
        (root / "ImageSets/Main/trainval.txt").write_text("a\n")
        size = f"<size><width>{width}</width><height>{height}</height></size>"
        voc.annotate(root, "a", size + voc.object_xml("cat", box))
    else:
        images = [{"id": 1, "file_name": "a.jpg", "height": height, "width": width}]
        objects = [{"image_id": 1, "category_id": 1, "bbox": box, "bbox_mode": 0}]
        document = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "cat"}]}
        (root / "train.json").write_text(json.dumps(document))
    sample = voc.load(root, proposals="grid", val_fraction=0, **options).source("train")[0]
    return sample["gt_boxes"].tolist() == [box] and np.array_equal(sample["image"].read()[0] > 127, marked)


@pytest.mark.parametrize("made_on", ["stored", "upright"])
@pytest.mark.parametrize("size", [(24, 40), (32, 32)])
@pytest.mark.parametrize("layout", ["masks", "voc", "coco"])
def test_each_orientation_is_settled_by_the_sizes_or_else_by_the_setting(tmp_path, caplog, layout, size, made_on):
    for tag in range(1, 9):
        root = tmp_path / str(tag)
        marked = photograph(root / ("JPEGImages" if layout == "voc" else "images") / "a.jpg", tag, size)[made_on]
        agrees, arguments = (segmented, (root, marked)) if layout == "masks" else (detected, (root, marked, layout))
        caplog.clear()
        assert agrees(*arguments, orientation=made_on) and not caplog.text
        if tag == 1 or (tag > 4 and size[0] != size[1]):
            assert agrees(*arguments) and not caplog.text
        else:
            assert agrees(*arguments) == (made_on == "stored")
            (message,) = caplog.messages
            assert "a.jpg" in message and "dataset.orientation=upright" in message


@pytest.mark.parametrize("tag", range(2, 9))
def test_a_mask_with_an_orientation_of_its_own_follows_it(tmp_path, caplog, tag):
    marked = photograph(tmp_path / "images/a.jpg", tag, (24, 40))
    segmented(tmp_path, marked["stored"], orientation="stored")
    PIL.Image.fromarray(marked["stored"].astype(np.uint8)).save(tmp_path / "masks/a.png", exif=exif(tag))
    for setting, expected in {"auto": "stored", "upright": "upright"}.items():
        sample = opened(tmp_path, val_fraction=0, orientation=setting).source("train")[0]
        assert np.array_equal(sample["label"].read(), marked[expected])
        assert np.array_equal(sample["image"].read()[0] > 127, marked[expected])
    assert not caplog.text


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_palettes_in_different_orders_are_named_in_every_run(tmp_path, caplog, order):
    colours = np.array([[0, 0, 0], [200, 0, 0], [0, 200, 0]], np.uint8)
    for number, path in enumerate(sorted(write_plain(tmp_path).glob("masks/*"))):
        mask = PIL.Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8) % 3)
        mask.putpalette(colours[order if number > 2 else slice(None)].tobytes() + bytes(3 * number))
        mask.save(path)
    for _ in range(2):
        caplog.clear()
        labels_of(opened(tmp_path, val_fraction=0, cache=True), "train")
        assert ["p0.png" in text and "one palette" in text for text in caplog.messages] == [True] * (order[0] > 0)


def test_each_data_set_takes_the_bit_depth_and_the_check_lists_every_file_without_it(tmp_path, cli):
    deep = PIL.Image.fromarray(np.full((6, 8), 4095, np.uint16))
    scenes, photographs = write_plain(tmp_path / "scenes"), voc.write_voc(tmp_path / "voc")
    for path in scenes.glob("images/*"):
        deep.save(path)
    deep.resize((90, 60)).save(photographs / "JPEGImages/a.jpg", "PNG")
    for data in (
        opened(scenes, bit_depth=12, val_fraction=0),
        Images(scenes, bit_depth=12, val_fraction=0),
        voc.load(photographs, bit_depth=12),
    ):
        assert data.source("train")[0]["image"].read().unique().tolist() == [255]
    run = cli("dataset=siftflow", "task=check", f"dataset.root={scenes}", "dataset.val_fraction=0")
    assert run.output.count("dataset.bit_depth=12") == 1 and len(run.result["check"]["doubts"]) == 5


NEW = ["007.jpg", "7.jpg", "A.JPG", "a b.webp", "a%20b.tif", "a.bmp", "a.jfif", "a.jfif.png", "deep/er/a.png"]


@pytest.mark.parametrize("below", ["", "only/"])
@pytest.mark.parametrize("load", [opened, lambda root: voc.load(root, proposals="grid"), Images])
def test_every_new_image_is_predicted_under_its_own_name_or_reported(tmp_path, caplog, load, below):
    for name in NEW:
        save(tmp_path / below / name, np.zeros((30, 30, 3)))
    (tmp_path / "phone.heic").touch()
    data = load(tmp_path)
    data.use_info({"classes": ["cat", "dog"], "class_frequencies": [0.5, 0.5]})
    source = data.source("test")
    assert sorted(map(source.file, range(len(source)))) == [str(tmp_path / below / name) for name in NEW]
    assert len(set(names(data, "test"))) == len(NEW)
    (message,) = caplog.messages
    assert "phone.heic" in message


def test_result_rows_are_valid_and_their_ids_distinct(tmp_path):
    for name in NEW:
        save(tmp_path / "new" / name, np.zeros((30, 30, 3)))
    data, count = voc.load(tmp_path / "new", proposals="grid"), len(NEW)
    data.use_info({"classes": ["cat"], "class_frequencies": [1.0]})
    rows = {"index": torch.arange(count), "image_scores": torch.ones(count, 1), "scores": torch.ones(count, 1)}
    rows |= {"boxes": torch.ones(count, 1, 4), "classes": torch.zeros(count, 1, dtype=torch.int64)}
    folder = results.write_voc(rows, data.source("test"), ["cat"], False, tmp_path)
    for name, fields in {"comp1_cls_test_cat.txt": 2, "comp3_det_test_cat.txt": 6}.items():
        written = [row.split() for row in (folder / name).read_text().splitlines()]
        assert set(map(len, written)) == {fields} and len({row[0] for row in written}) == count
    found = json.loads(results.write_coco(rows, data.source("test"), data.info, 5, tmp_path).read_text())
    assert len({row["image_id"] for row in found}) == count and sorted(row["file_name"] for row in found) == NEW


def test_a_list_reaches_every_kind_of_image_and_tells_namesakes_apart(tmp_path, caplog):
    root = voc.write_voc(tmp_path)
    for name in ("a.png", "B.jpg", "d.webp"):
        save(root / "JPEGImages" / name, np.zeros((30, 30, 3)))
    (root / "ImageSets/Main/test.txt").write_text("a.png\na.jpg\nb\nB\nd\n")
    source = voc.load(root, proposals="grid", subsets={"train": None}).source("test")
    assert [source.file(n).rpartition("/")[2] for n in range(5)] == ["a.png", "a.jpg", "b.jpg", "B.jpg", "d.webp"]
    assert [source.name(n) for n in range(5)] == ["a.png", "a.jpg", "b", "B", "d"] and not caplog.text
    voc.load(root, proposals="grid", subsets={"test": None}).source("train")
    assert "a.png is not" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        *(f"{top}\nsky\nC# code\n" for top in ("# comment", "#a\n#\n// b", "class_name", "Class Names", "labels")),
        *(f"{top}\nsky\nC# code\n" for top in ("My things:", "Classes\n-----", "__ignore__", '"className"')),
        "id,name\n0,sky\n1,C# code",
        "sky  # above\n# between\nC# code // below",
        "names:\n  - sky\n  - C# code",
        "names:\n  0: sky\n  1: C# code",
    ],
)
def test_comments_and_headers_are_no_classes(tmp_path, caplog, text):
    (tmp_path / "classes.txt").write_text(text)
    assert [row[1:3] for row in read_classes(tmp_path / "classes.txt")] == [(0, "sky"), (1, "C# code")]
    assert not caplog.text


def test_a_first_row_that_may_be_a_class_is_kept_or_named(tmp_path, caplog):
    doubts.forget()
    for first, expected in {
        "mask": ["mask", "b"],
        "#": ["#", "b"],
        "nameplate": ["nameplate", "b"],
        "name": ["b"],
    }.items():
        (tmp_path / "classes.txt").write_text(f"{first}\nb\n")
        assert [row.name for row in read_classes(tmp_path / "classes.txt")] == expected
        assert ("header" in caplog.text) == (first == "name")


BOX = "<bndbox><xmin>11</xmin><ymin>6</ymin><xmax>80</xmax><ymax>40</ymax></bndbox>"


def first_sample(root, body):
    voc.annotate(voc.write_voc(root), "a", body)
    return voc.load(root, proposals="grid").source("test")[0]


@pytest.mark.parametrize(
    "body",
    [
        f"<object><name>cat</name><Difficult>1</Difficult>{BOX}</object>",
        f"<object><name>cat</name><difficult>1</difficult>{BOX}</object>".upper(),
        f"<v:Object xmlns:v='urn:v'><v:name>\n cat </v:name><v:difficult> Yes </v:difficult>{BOX}</v:Object>",
        f"<objects><object name='cat'><is_difficult>1</is_difficult>{BOX.replace('mi', '_Mi')}</object></objects>",
        "<object name='cat' difficult='1'><bndbox xmin='11' ymin='6' xmax='80' ymax='40'/></object>",
    ],
)
def test_tags_are_found_however_they_are_spelt(tmp_path, body):
    sample = first_sample(tmp_path, body)
    assert [sample[f"gt_{key}"].tolist() for key in ("boxes", "labels", "difficult")] == [[[10, 5, 80, 40]], [7], [1]]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (f"<object><name>cat</name><dificult>1</dificult>{BOX}</object>", "Is it <difficult>"),
        (f"<item><name>cat</name>{BOX}</item>", "passed over"),
        (f"<object><name>cat</name>{BOX}<object><name>dog</name>{BOX}</object></object>", "passed over"),
        (f"<object><name>cat</name>{BOX}{BOX.replace('11', '12')}</object>", "two <xmin>"),
        (voc.object_xml("cat", [-0.9, -0.9, 0.5, 0.5]), "shares"),
    ],
)
def test_an_object_that_would_be_lost_or_misread_is_refused(tmp_path, body, cause):
    with pytest.raises(stoker.DataError, match=rf"a\.xml.*{cause}"):
        first_sample(tmp_path, body)


@pytest.mark.parametrize("flag", [{"isCrowd": 1}, {"is_crowd": 1}, {"Difficult": 1}, {"attributes": {"difficult": 1}}])
def test_cocos_keys_are_found_however_they_are_spelt(tmp_path, flag):
    save(tmp_path / "a.jpg", np.zeros((30, 30, 3)))
    objects = [{"imageId": 1, "category_id": 1, "BBox": [1, 2, 3, 4], **flag}]
    document = {"images": [{"id": 1, "file_name": "a.jpg"}], "Annotations": objects}
    (tmp_path / "train.json").write_text(json.dumps(document | {"categories": [{"ID": 1, "name": "cat"}]}))
    sample = voc.load(tmp_path, proposals="grid", val_fraction=0).source("train")[0]
    assert (sample["gt_boxes"].tolist(), sample["gt_difficult"].tolist()) == ([[1, 2, 4, 6]], [True])
