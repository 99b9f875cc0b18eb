"""The official folder, and people's own."""

import shutil

import numpy as np
import PIL.Image
import pytest
import scipy.io
import torch

import stoker
from tests.datamodules.siftflow.files import (
    SCENES,
    labels_of,
    names,
    opened,
    save,
    save_mat,
    write_official,
    write_plain,
)


@pytest.fixture
def official(tmp_path):
    return write_official(tmp_path / "SiftFlowDataset")


@pytest.fixture
def plain(tmp_path):
    return write_plain(tmp_path / "my data")


def test_the_test_list_gives_its_images_in_order_and_train_is_the_rest(official):
    for root in (official, official.parent):
        data = opened(root)
        assert names(data, "train") == ["coast_a", "coast_b", "forêt c"]
        assert names(data, "test") == names(data, "val") == ["street_e", "street_d"]


@pytest.mark.parametrize(
    ("kind", "classes", "tested", "frequencies"),
    [("semantic", 33, [4, 3], [1 / 3] * 3 + [0] * 30), ("geometric", 3, [1, 0], [1 / 3] * 3)],
)
def test_classes_start_at_0_and_void_is_255(official, kind, classes, tested, frequencies):
    opened(official, labels="semantic").batch("test", [0, 1])  # the cache must keep the two kinds apart
    data = opened(official, labels=kind)
    labels = labels_of(data, "test")
    assert labels.shape == (2, 6, 8) and labels.dtype == torch.int64 and (labels[:, 0] == 255).all()
    assert [mask[1:].unique().item() for mask in labels] == tested
    assert len(data.info.classes) == classes and data.info.class_frequencies == pytest.approx(frequencies)


@pytest.mark.parametrize(
    "text",
    [
        "street_e\nforêt c",
        "\ufeffstreet_e.jpg \r\n\r\nforêt c.jpg\t\r\n",
        f"Images/{SCENES}/STREET_E.JPG\r./{SCENES}/fore\u0302t c.jpg\r",
        f'"C:\\data\\Images\\{SCENES}\\street_e.jpg",,\n,,\nforêt c;\nstreet_e\n',
    ],
)
def test_a_list_as_people_save_it_reads_like_a_clean_one(official, text):
    (official / "TestSet1.txt").write_bytes(text.encode())
    for stray in (".DS_Store", "._coast_a.jpg", "Thumbs.db"):
        (official / "Images" / SCENES / stray).write_bytes(b"stray")
    data = opened(official)
    assert names(data, "test") == ["street_e", "forêt c"]
    assert names(data, "train") == ["coast_a", "coast_b", "street_d"]


def test_fcn_lists_are_used_from_the_root_or_from_another_folder(official, tmp_path):
    for folder, options in ((tmp_path, {"lists": tmp_path}), (official, {})):
        (folder / "trainval.txt").write_text("street_d\ncoast_a")
        (folder / "test.txt").write_text("coast_b")
        data = opened(official, **options)
        assert (names(data, "train"), names(data, "test")) == (["street_d", "coast_a"], ["coast_b"])
    (official / "val.txt").write_text("coast_a")
    assert (names(opened(official), "train"), names(opened(official), "val")) == (["street_d"], ["coast_a"])


def test_val_fraction_holds_images_out_of_train(official):
    data = opened(official, val_fraction=0.34)
    assert sorted(names(data, "train") + names(data, "val")) == ["coast_a", "coast_b", "forêt c"]
    assert len(names(data, "val")) == 1 and names(data, "test") == ["street_e", "street_d"]


@pytest.mark.parametrize(
    ("text", "cause"), [("street_e\nnowhere\n", r"1 of 2 listed images .*'nowhere' \(line 2\)"), ("\n", "no image")]
)
def test_a_list_that_does_not_fit_the_folder_is_refused(official, text, cause):
    (official / "TestSet1.txt").write_text(text)
    with pytest.raises(stoker.DataError, match=f"TestSet1.txt: .*{cause}"):
        opened(official).source("train")


def truncate(path):
    path.write_bytes(path.read_bytes()[:-20])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda image, mask: mask.unlink(), r"street_d\.mat: cannot be read: No such file"),
        (lambda image, mask: save_mat(mask, S=np.ones((7, 8))), r"street_d\.mat: the mask is 8x7 .* is 8x6"),
        (lambda image, mask: save_mat(mask, S=np.ones((8, 6))), r"street_d\.mat: .*EXIF"),
        (lambda image, mask: save_mat(mask, S=np.full((6, 8), 34)), r"street_d\.mat: .*34, which is an unknown class"),
        (lambda image, mask: save_mat(mask, S=np.full((6, 8), 257)), r"street_d\.mat: .*257, which is an unknown"),
        (lambda image, mask: save_mat(mask, S=np.full((6, 8), 1.5)), r"street_d\.mat: .*whole numbers"),
        (lambda image, mask: save_mat(mask, S=np.full((6, 8), np.nan)), r"street_d\.mat: .*whole numbers"),
        (lambda image, mask: save_mat(mask, S="sky"), r"street_d\.mat: has no variable S that is a matrix"),
        (lambda image, mask: save_mat(mask, T=np.ones((6, 8))), r"street_d\.mat: has no variable S"),
        (lambda image, mask: truncate(mask), r"street_d\.mat: "),
        (lambda image, mask: truncate(image), r"street_d\.jpg: .*truncated"),
    ],
)
def test_a_bad_sample_is_named_with_its_cause_and_can_be_skipped(official, damage, message):
    labels_of(opened(official), "test")  # a cached copy must not hide the damage
    damage(official / "Images" / SCENES / "street_d.jpg", official / "SemanticLabels" / SCENES / "street_d.mat")
    with pytest.raises(stoker.DataError, match=message):
        labels_of(opened(official), "test")
    (batch,) = opened(official, on_error="skip", max_bad_fraction=0.6).batches("test")
    assert batch["index"].tolist() == [0]


def test_a_bad_training_mask_stops_neither_the_description_nor_the_fingerprint(official):
    (official / "SemanticLabels" / SCENES / "coast_a.mat").unlink()
    data = opened(official)
    assert data.info.class_frequencies[:3] == [0, 0.5, 0.5] and data.source("train").fingerprint()


def test_the_fingerprint_follows_relabelling_but_not_copying(official, tmp_path):
    before = opened(official).source("train").fingerprint()
    assert opened(shutil.copytree(official, tmp_path / "copy")).source("train").fingerprint() == before
    save_mat(official / "SemanticLabels" / SCENES / "coast_a.mat", S=np.full((6, 8), 9, np.uint16))
    assert opened(official).source("train").fingerprint() != before


def test_a_wrong_root_or_option_says_what_is_expected(official, plain, tmp_path):
    shutil.rmtree(official / "GeoLabels")
    split = write_plain(tmp_path / "split", images="train/images", masks="train/masks")
    for root, options, message in [
        (official / "Images" / SCENES, {}, "has no images folder"),
        (official, {"labels": "geometric"}, "has no folder GeoLabels"),
        (official, {"lists": tmp_path / "absent"}, "dataset.lists"),
        (plain, {"labels": "geometric"}, "needs the official folder"),
        (plain, {"mask_suffix": "_mask"}, "dataset.mask_suffix: got '_mask'"),
        (plain, {"lists": "masks"}, "is not a folder with trainval.txt"),
        (split, {"lists": official}, "has a folder for each split"),
    ]:
        with pytest.raises(stoker.StokerError, match=message):
            opened(root, **options).source("train")


def test_a_plain_folder_holds_out_a_fifth(plain):
    data = opened(plain)
    assert data.info.classes == ["sky", "traffic light", "road"]
    assert len(names(data, "train")) == 4
    (name,), (mask,) = names(data, "val"), labels_of(data, "val")
    assert name not in names(data, "train") and (mask[0] == 255).all() and (mask[1:] == int(name[1]) % 3).all()


@pytest.mark.parametrize(("images", "masks"), [("{}/images", "{}/masks"), ("Images/{}", "annotations/{}")])
def test_splits_may_be_folders(tmp_path, images, masks):
    for split, count in (("train", 3), ("validation", 2), ("test", 1)):
        write_plain(tmp_path, [(6, 8)] * count, images.format(split), masks.format(split))
    assert [len(names(opened(tmp_path), split)) for split in ("train", "val", "test")] == [3, 2, 1]


def test_subfolders_keep_equal_names_apart_and_links_do_not_loop(tmp_path):
    for city in ("bonn", "ulm"):
        write_plain(tmp_path, [(6, 8)], f"images/{city}", f"masks/{city}")
    (tmp_path / "classes.txt").write_text("0 sky\n255 void")
    (tmp_path / "images" / "ulm" / "up").symlink_to(tmp_path / "images")
    (tmp_path / "test.txt").write_text("ulm/p0.png")
    assert (names(opened(tmp_path), "train"), names(opened(tmp_path), "test")) == (["bonn/p0"], ["ulm/p0"])
    (tmp_path / "test.txt").write_text("p0")
    with pytest.raises(stoker.DataError, match="could mean bonn/p0\\.png or ulm/p0"):
        names(opened(tmp_path), "test")


@pytest.mark.parametrize(
    ("text", "classes", "numbers"),
    [
        ("\ufeffsky \r\n\r\ntraffic light\r\nroad", ["sky", "traffic light", "road"], [0, 1, 2]),
        ('2,road\n0;sky\n1\t"traffic light"\n255 void', ["sky", "traffic light", "road"], [0, 1, 2]),
        ("0.0,sky\n1.0,sea\n2E+00,road", ["sky", "sea", "road"], [0, 1, 2]),
        ("Void\nsky\nroad", ["sky", "road"], [255, 0, 1]),
        ("0 sky\n1 void\n2 road\n7 4 wheeler", ["sky", "road", "4 wheeler"], [0, 255, 1]),
    ],
)
def test_a_class_list_has_names_or_values_and_names(plain, text, classes, numbers):
    (plain / "classes.txt").write_bytes(text.encode())
    data = opened(plain, val_fraction=0)
    assert data.info.classes == classes
    assert data.batch("train", [0, 1, 2])["label"][:, 1, 0].tolist() == numbers


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("things\n0,sky\n1,road", "of lines 1 and 2, only one starts with a value"),
        ("sky\nroad\nSky", "line 3: 'Sky' repeats"),
        ("0 sky\n0 road", "line 2: '0 road' repeats"),
        ("0 sky\n256 road", "values from 0 to 256; expected"),
        ("sky, traffic light, road", "one class on each row"),
        ("sky,2\nsea,0\nroad,1", "mask value first"),
        ("0 sky\n1.5 sea", "not a whole number"),
        ("\n", "names no class"),
        ("sky\nroad", r"p2\.png: has the value 2, which is an unknown class"),
    ],
)
def test_a_class_list_that_is_ambiguous_or_too_short_is_refused(plain, text, cause):
    (plain / "classes.txt").write_text(text)
    with pytest.raises(stoker.DataError, match=cause):
        labels_of(opened(plain, val_fraction=0), "train")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda root: (root / "classes.txt").unlink(), r"nor classes\.txt"),
        (lambda root: shutil.rmtree(root / "masks"), r"masks: has no mask .* p0\.png"),
        (lambda root: (root / "masks" / "p1.png").unlink(), r"masks/p1\.png: cannot be read"),
        (lambda root: [file.unlink() for file in root.glob("images/*")], "images: holds no image"),
        (lambda root: save(root / "images" / "p1.jpg", np.zeros((6, 8))), r"share its mask with p1\.jpg"),
        (lambda root: shutil.copy(root / "images" / "p1.png", root / "masks"), r"p1\.png: is a colour image"),
    ],
)
def test_a_fault_in_a_plain_folder_is_named(plain, damage, cause):
    damage(plain)
    with pytest.raises(stoker.DataError, match=cause):
        labels_of(opened(plain, val_fraction=0), "train")


def write_binary(root, images="images", masks="masks"):
    write_plain(root, images=images, masks=masks)
    for mask in (root / masks).iterdir():
        save(mask, np.eye(6, 8) * 255)
    (root / "classes.txt").write_text("background\nthing")
    return root


def test_masks_of_0_and_255_are_refused_until_the_class_list_says_what_255_is(tmp_path):
    with pytest.raises(stoker.DataError, match=r"classes\.txt: .*'255 thing'"):
        opened(write_binary(tmp_path)).source("train")
    for text, number in (("0 background\n255 thing", 1), ("0 background\n1 thing\n255 void", 255)):
        (tmp_path / "classes.txt").write_text(text)
        assert labels_of(opened(tmp_path), "val")[0].tolist() == (np.eye(6, 8) * number).tolist()


def test_test_masks_of_0_and_255_are_refused_unless_the_training_masks_show_that_255_is_void(tmp_path, caplog):
    data = opened(write_binary(tmp_path, "test/images", "test/masks"))
    data.use_info({"classes": ["background", "thing"]})
    with pytest.raises(stoker.DataError, match="the test masks hold one class and void"):
        data.source("test")
    assert len(opened(write_plain(tmp_path, images="train/images", masks="train/masks")).source("test")) == 5
    assert not caplog.text
    for mask in (tmp_path / "train/masks").iterdir():
        save(mask, np.eye(6, 8))
    with pytest.raises(stoker.DataError, match="the test masks hold one class and void"):
        opened(tmp_path).source("test")


@pytest.mark.parametrize(("classes", "white"), [("sky\nroad", 1), ("0 sky\n255 road", 1), ("sky\nsea\nroad", 255)])
def test_white_in_a_mask_of_one_bit_is_255_unless_the_values_are_just_0_and_1(tmp_path, classes, white):
    write_plain(tmp_path, [(6, 8)] * 2)
    PIL.Image.fromarray(np.eye(6, 8, dtype=bool)).save(tmp_path / "masks/p0.png")
    (tmp_path / "classes.txt").write_text(classes)
    assert np.array_equal(opened(tmp_path, val_fraction=0).batch("train", [0])["label"][0], np.eye(6, 8) * white)


@pytest.mark.parametrize(("images", "masks"), [("{}/images", "{}/masks"), ("images/{}", "masks/{}")])
def test_a_folder_called_train_does_not_hide_the_others(tmp_path, images, masks):
    for kind in ("bus", "car {0}", "train"):
        write_plain(tmp_path, images=images.format(kind), masks=masks.format(kind))
    with pytest.raises(stoker.DataError, match=rf"leave out 10 images: {images.format('bus')}/p0\.png"):
        opened(tmp_path).source("train")


def test_a_list_overrules_a_folder_called_train(tmp_path):
    for kind in ("bus", "train"):
        write_plain(tmp_path, images=f"images/{kind}", masks=f"masks/{kind}")
    (tmp_path / "test.txt").write_text("bus/p1\ntrain/p2")
    assert len(names(opened(tmp_path), "train")) == 8


def test_an_image_has_one_name_and_one_file_however_the_lists_spell_it_and_counts_once(plain, caplog):
    (plain / "train.txt").write_text("p0\np1\np2\nP0.png")
    (plain / "test.txt").write_text("images/P2.png\np3")
    train, test = map(opened(plain).open, ("train", "test"))
    assert (len(train), train.name(2), train.file(2)) == (3, test.name(0), test.file(0)) and not caplog.text


def test_a_relative_folder_of_lists_starts_at_the_root_and_then_here(plain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for start, name in ((tmp_path, "p1"), (plain, "p2")):
        (start / "fold").mkdir()
        (start / "fold/test.txt").write_text(name)
        assert names(opened(plain, lists="fold"), "test") == [name]


def test_testing_numbers_classes_as_the_checkpoint_does_and_needs_no_train_split(tmp_path):
    data = opened(write_plain(tmp_path, [(6, 8)] * 3, "test/images", "test/masks"))
    assert labels_of(data, "test")[:, 1, 0].tolist() == [0, 1, 2]
    data.use_info({"classes": ["road", "sea", "sky", "traffic light"]})
    assert labels_of(data, "test")[:, 1, 0].tolist() == [2, 3, 0]
    data.use_info({"classes": ["road", "sky"]})
    with pytest.raises(stoker.DataError, match="not trained on: traffic light"):
        data.source("test")


def test_the_real_folder_gives_its_stored_labels_with_either_lists(real):
    root = real / "siftflow" / "SiftFlowDataset"
    data, fcn = opened(root, order="file"), opened(root, lists=real / "siftflow" / "fcn_lists")
    assert len(names(data, "train")) + len(names(data, "test")) == 20
    wholly_void = ["highway_bost181", "street_urb506"]  # which FCN's lists leave out
    for split, left_out in (("train", wholly_void), ("test", [])):
        assert sorted(names(data, split)) == sorted(names(fcn, split) + left_out)
        for name, labels in zip(names(data, split), labels_of(data, split), strict=True):
            stored = scipy.io.loadmat(root / "SemanticLabels" / SCENES / f"{name}.mat", squeeze_me=True)
            assert np.array_equal(labels, (stored["S"] - 1) % 256) and data.info.classes == list(stored["names"])


def test_class_frequencies_leave_out_the_held_out_masks(plain):
    whole = opened(plain, val_fraction=0).info.class_frequencies  # its cached counts must not serve the next
    data = opened(plain)
    frequencies, counts = data.info.class_frequencies, labels_of(data, "train").flatten().bincount()[:3]
    assert frequencies == pytest.approx((counts / counts.sum()).tolist()) and frequencies != whole


def test_only_the_test_folder_may_hold_images_without_masks(tmp_path):
    write_plain(tmp_path, images="train/images", masks="train/masks")
    shutil.copytree(tmp_path / "train/images", tmp_path / "test/images")
    data = opened(tmp_path)
    assert data.batch("test", [0]).keys() == {"image", "index"} and data.source("test").fingerprint()
    assert not data.can_score("test") and not data.has_split("val")
    (tmp_path / "test").rename(tmp_path / "val")
    with pytest.raises(stoker.DataError, match="has no mask of the val split"):
        opened(tmp_path).source("val")


def test_masks_beside_their_images_or_further_down_are_not_taken_for_new_images(tmp_path):
    beside = write_plain(tmp_path / "beside", images=".", masks="masks")
    for mask in beside.glob("masks/*"):
        mask.rename(beside / f"{mask.stem}_gt.png")
    (beside / "masks").rmdir()
    (beside / "classes.txt").unlink()
    write_plain(tmp_path / "above" / "download")
    for root, options in ((beside, {"mask_suffix": "_gt.png"}), (tmp_path / "above", {})):
        data = opened(root, **options)
        data.use_info({"classes": ["sky", "traffic light", "road"]})
        with pytest.raises(stoker.StokerError, match=r"classes\.txt"):
            data.source("test")
