"""Masks and boxes stay on their objects, and every image is predicted or reported, in each data set."""

import json
from functools import partial

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import torch

import stoker
from stoker.datamodules.images import Images
from stoker.models.detection import results
from tests.datamodules.detection import voc
from tests.datamodules.siftflow.files import labels_of, names, opened, save, write_plain
from tests.images import exif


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
    for tag in range(1, 9) if layout == "masks" else (1, 3, 6):
        root = tmp_path / str(tag)
        marked = photograph(root / ("JPEGImages" if layout == "voc" else "images") / "a.jpg", tag, size)[made_on]
        agrees, arguments = (segmented, (root, marked)) if layout == "masks" else (detected, (root, marked, layout))
        assert agrees(*arguments, orientation=made_on) and not caplog.text
        if tag == 1 or (tag > 4 and size[0] != size[1]):
            assert agrees(*arguments) and not caplog.text
        else:
            with pytest.raises(stoker.DataError, match=rf"a\.jpg: has the EXIF orientation {tag}.*orientation=upright"):
                agrees(*arguments)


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
def test_masks_whose_palettes_disagree_are_bad_samples_in_whatever_order_they_are_read(tmp_path, order):
    colours = np.array([[0, 0, 0], [200, 0, 0], [0, 200, 0]], np.uint8)
    for number, path in enumerate(sorted(write_plain(tmp_path).glob("masks/*"))):
        mask = PIL.Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8) % 3)
        mask.putpalette(colours[order if number > 2 else slice(None)].tobytes() + bytes(3 * number))
        mask.save(path)
    for indices in ([4, 3, 2, 1, 0], [0, 1, 2, 3, 4]):  # the second time from the cache
        source, bad = opened(tmp_path, val_fraction=0, cache=True).source("train"), set()
        for index in indices:
            try:
                source[index]
            except stoker.DataError as error:
                assert "p0.png" in error.reason and "dataset.accept=[palettes]" in error.reason
                bad.add(index)
        assert bad == ({3, 4} if order[0] else set())
    assert len(labels_of(opened(tmp_path, val_fraction=0, accept=["palettes"]), "train")) == 5


def test_pixels_that_are_not_square_are_resized_only_where_nothing_refers_to_them(tmp_path):
    for path in write_plain(tmp_path).glob("images/*"):
        PIL.Image.new("RGB", (8, 6)).save(path, dpi=(200, 100))
    assert opened(tmp_path, val_fraction=0).source("train")[0]["image"].size == (6, 8)
    assert Images(tmp_path, include="images/*", val_fraction=0).source("train")[0]["image"].size != (6, 8)


def test_each_data_set_passes_on_what_is_accepted(tmp_path):
    scenes, photographs = write_plain(tmp_path / "scenes"), voc.write_voc(tmp_path / "voc")
    for path in (scenes / "images/p0.png", scenes / "masks/p1.png", photographs / "JPEGImages/a.jpg"):
        with PIL.Image.open(path) as page:
            page.copy().save(path, "TIFF", save_all=True, append_images=[page.copy().point(lambda value: 1)])
    for load, index, key in (
        (partial(opened, scenes), 0, "image"),
        (partial(opened, scenes), 1, "label"),
        (partial(Images, scenes, include="images/*"), 0, "image"),
        (partial(voc.load, photographs, proposals="grid"), 0, "image"),
    ):
        with pytest.raises(stoker.DataError, match=r"dataset\.accept=\[pages\]"):
            load(val_fraction=0).source("train")[index][key].read()
        assert load(val_fraction=0, accept=["unused", "pages"]).source("train")[index][key].read().any()


def test_each_data_set_takes_the_bit_depth(tmp_path):
    deep = PIL.Image.fromarray(np.full((6, 8), 4095, np.uint16))
    scenes, photographs = write_plain(tmp_path / "scenes"), voc.write_voc(tmp_path / "voc")
    for path in scenes.glob("images/*"):
        deep.save(path)
    deep.resize((90, 60)).save(photographs / "JPEGImages/a.jpg", "PNG")
    for data in (
        opened(scenes, bit_depth=12, val_fraction=0),
        Images(scenes, include="images/*", bit_depth=12, val_fraction=0),
        voc.load(photographs, bit_depth=12, proposals="grid"),
    ):
        assert data.source("train")[0]["image"].read().unique().tolist() == [255]


NEW = ["007.jpg", "7.jpg", "A.JPG", "a b.webp", "a%20b.tif", "a.bmp", "a.jfif", "a.jfif.png", "deep/er/a.png"]


@pytest.mark.parametrize("below", ["", "only/"])
@pytest.mark.parametrize("load", [opened, partial(voc.load, proposals="grid"), Images])
def test_every_new_image_is_predicted_under_its_own_name_or_stops_the_run(tmp_path, load, below):
    for name in NEW:
        save(tmp_path / below / name, np.zeros((30, 30, 3)))
    info = {"classes": ["cat", "dog"], "class_frequencies": [0.5, 0.5]}
    (data := load(tmp_path)).use_info(info)
    source = data.source("test")
    assert sorted(map(source.file, range(len(source)))) == [str(tmp_path / below / name) for name in NEW]
    assert len(set(names(data, "test"))) == len(NEW)
    (tmp_path / "camera.cr2").touch()
    with pytest.raises(stoker.DataError, match=r"camera\.cr2.*dataset\.accept=\[unused\]"):
        (data := load(tmp_path)).use_info(info)
        data.source("test")


def test_new_images_beside_the_folder_of_images_stop_the_run(tmp_path):
    for name in ("images/a.png", "b.png"):
        save(tmp_path / name, np.zeros((4, 4, 3)))
    (data := opened(tmp_path)).use_info({"classes": ["cat", "dog"]})
    with pytest.raises(stoker.DataError, match=r"outside images/: b\.png"):
        data.source("test")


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
    with pytest.raises(stoker.DataError, match=r"trainval\.txt: line 1: 'a' could mean a\.jpg or a\.png"):
        voc.load(root, proposals="grid", subsets={"test": None}).source("train")


@pytest.mark.parametrize("load", [opened, partial(voc.load, proposals="grid")])
@pytest.mark.parametrize(("orientation", "size"), [("auto", (40, 24)), ("stored", (24, 40))])
def test_a_new_photograph_is_upright_unless_the_model_learnt_from_stored_pixels(tmp_path, load, orientation, size):
    photograph(tmp_path / "a.jpg", 6, (24, 40))
    (data := load(tmp_path, orientation=orientation)).use_info({"classes": ["cat"]})
    assert data.source("test")[0]["image"].size == size


@pytest.mark.parametrize("size", [(24, 40), (40, 24)])
def test_a_new_photograph_is_the_way_up_that_its_proposals_fit(tmp_path, size):
    photograph(tmp_path / "a.jpg", 6, (24, 40))
    voc.save_v5(tmp_path / "boxes.mat", {"boxes": voc.cell([voc.stored([0, 0, *size[::-1]])]), "images": "a"})
    (data := voc.load(tmp_path, proposals="boxes.mat")).use_info({"classes": ["cat"]})
    assert data.source("test")[0]["image"].size == size


@pytest.mark.parametrize(
    ("dataset", "key"), [("boxes", "orientation"), ("masks", "orientation"), ("siftflow", "labels")]
)
def test_a_word_that_an_option_does_not_know_is_refused_with_those_that_it_does(dataset, key):
    with pytest.raises(stoker.ConfigError, match=rf"dataset\.{key}: got 'other'; expected '\w+'.* or '\w+'"):
        stoker.load(dataset, f"dataset.{key}=other")
