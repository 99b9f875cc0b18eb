import csv
import os

import numpy as np
import PIL.ExifTags
import PIL.Image
import PIL.ImageOps
import pytest

import stoker
from stoker.datamodules.images import Images
from stoker.datamodules.readers.files import IMAGES
from tests.datamodules.images.files import listed, trained, write_images

PETS = [f"{name}/{number}.png" for name in ("cat", "dog") for number in range(5)]


@pytest.fixture
def pets(tmp_path):
    return Images(write_images(tmp_path / "pets", *PETS))


def test_class_folders_hold_out_a_fifth_of_each_class(pets):
    train, val = listed(pets, "train"), listed(pets, "val")
    assert pets.info == {"classes": ["cat", "dog"], "class_frequencies": [0.5, 0.5]}
    assert sorted(val.values()) == ["cat", "dog"] and listed(pets, "test") == val
    assert train | val == {name: name[:3] for name in PETS} and len(train) == 8


@pytest.mark.parametrize("others", [["test"], ["valid"], ["valid", "test"]])
def test_validation_is_held_out_of_train_unless_it_has_a_folder(tmp_path, others):
    scored = [f"{split}/dog/x.png" for split in others]
    data = Images(write_images(tmp_path, *(f"Train/{name}" for name in PETS), *scored))
    assert len(data.source("train")) == (10 if "valid" in others else 8)
    assert all(name.startswith("valid/" if "valid" in others else "Train/") for name in listed(data, "val"))
    assert "test" not in others or listed(data, "test") == {"test/dog/x.png": "dog"}


def test_a_class_in_another_letter_case_is_the_same_and_one_that_train_lacks_stops_until_it_is_accepted(tmp_path):
    root = write_images(tmp_path, *(f"train/{name}" for name in PETS), "val/Cat/1.png")
    assert listed(Images(root), "val") == {"val/Cat/1.png": "cat"}
    with pytest.raises(stoker.DataError, match=r"no sample to train on: dgo.*dataset\.accept=\[spelling\]"):
        listed(Images(write_images(root, "val/dgo/2.png")), "train")
    assert listed(Images(root, accept=["spelling"]), "val") == {"val/Cat/1.png": "cat", "val/dgo/2.png": "dgo"}


def test_ordinary_strays_are_passed_over_in_silence(pets, caplog):
    write_images(pets.root, "cover.jpg")
    for stray in ("labels.csv", "README.md", "cat/notes.txt", "cat/0.xmp", "cat/0.HEIC", "cat/.1.png", "cat/live.mov"):
        (pets.root / stray).touch()
    assert list(listed(Images(pets.root, val_fraction=0), "train")) == PETS
    assert len(listed(trained(Images(pets.root), on=pets), "test")) == 2 and not caplog.text


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["cat/camera.nef"], "1 of its images in a format .*: cat/camera.nef"),
        ([f"{n}.png" for n in range(11)], "11 of its images in no class folder"),
    ],
)
def test_images_that_would_be_left_out_stop_training_until_they_are_accepted(pets, names, message):
    for name in names:
        (pets.root / name).touch()
    with pytest.raises(stoker.DataError, match=rf"{message}.*dataset\.accept=\[unused\]"):
        pets.source("train")
    assert list(listed(Images(pets.root, val_fraction=0, accept=["unused"]), "train")) == PETS


def test_a_new_folder_of_classes_may_not_hide_an_image_from_a_trained_model(pets, tmp_path):
    with pytest.raises(stoker.DataError, match=r"in no class folder: x\.png"):
        trained(Images(write_images(tmp_path / "new", *PETS, "x.png")), on=pets).source("test")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photographs_are_upright(tmp_path, orientation):
    exif = PIL.Image.Exif()
    exif[PIL.ExifTags.Base.Orientation] = orientation
    write_images(tmp_path, "a/1.png", "b/1.png")
    pixels = np.random.default_rng(0).integers(256, size=(16, 24, 3), dtype=np.uint8)
    PIL.Image.fromarray(pixels).save(tmp_path / "a/0.jpg", exif=exif)
    image = Images(tmp_path, val_fraction=0, transforms={"train": {}}, num_workers=0).batch("train", [0])["image"][0]
    with PIL.Image.open(tmp_path / "a/0.jpg") as photograph:
        np.testing.assert_allclose(image.permute(1, 2, 0).int(), PIL.ImageOps.exif_transpose(photograph), atol=2)


def test_each_file_of_a_new_folder_is_a_sample(pets, tmp_path):
    names = [f"a{suffix}" for suffix in IMAGES.suffixes if suffix not in IMAGES.originals]
    names += ["B.JPG", "day 2/c.png", os.fsdecode(b"caf\xe9.png")]
    new = write_images(tmp_path / "new", *names)
    for stray in (".DS_Store", "Thumbs.db"):
        (new / stray).touch()
    data = trained(Images(new), on=pets)
    assert listed(data, "test") == dict.fromkeys(names) and not data.can_score("test")
    assert sum(len(batch["image"]) for batch in data.batches("test")) == len(names)


def test_a_test_folder_whose_subfolders_are_no_classes_has_no_labels(tmp_path):
    data = Images(write_images(tmp_path, *(f"train/{name}" for name in PETS), "test/unknown/1.png"))
    assert data.info.classes == ["cat", "dog"] and listed(data, "test") == {"test/unknown/1.png": None}


def test_a_trained_model_numbers_other_folders_by_its_own_classes(pets, tmp_path):
    other = write_images(tmp_path / "other", "Dog/1.png", "Dog/2.png")
    assert trained(Images(other), on=pets).source("test").classes().tolist() == [1, 1]
    with pytest.raises(stoker.DataError, match="not trained on: fox"):
        trained(Images(write_images(other, "fox/1.png")), on=pets).source("test")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["1.png"], "has no folders of images"),
        (["pets/cat/1.png", "pets/dog/1.png"], "only the class 'pets'"),
        (["train/1.png", "test/2.png"], "has no class folders.*dataset.manifest"),
    ],
)
def test_a_root_without_classes_is_an_error(tmp_path, names, message):
    with pytest.raises(stoker.ConfigError, match=message):
        Images(write_images(tmp_path, *names)).info  # noqa: B018


@pytest.mark.full("runs whole commands")
def test_a_run_trains_tests_and_predicts_a_folder_without_labels(cli, pets, tmp_path):
    run = cli("dataset=images", f"dataset.root={pets.root}", "trainer.max_steps=1", "loader.num_workers=0")
    assert {"test/top1", "test/top5"} <= cli("task=test", f"resume={run.folder}").metrics.keys()
    new = write_images(tmp_path / "new", "a.webp", "b.jfif", "more/c.tif")
    with (cli("task=predict", f"resume={run.folder}", f"dataset.root={new}").folder / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["file"], row["label"]) for row in rows] == [("a.webp", ""), ("b.jfif", ""), ("more/c.tif", "")]
    assert {row["class"] for row in rows} <= {"cat", "dog"}


@pytest.mark.parametrize(("train", "test"), [("seg_train/seg_train", "seg_test/seg_test"), ("Training Set", "test")])
def test_splits_are_found_under_the_names_that_downloads_have(tmp_path, train, test):
    names = [f"{home}/{name}/1.png" for home in (train, test) for name in ("cat", "dog")]
    data = Images(write_images(tmp_path, *names), val_fraction=0)
    assert listed(data, "train") | listed(data, "test") == dict(zip(names, ["cat", "dog"] * 2, strict=True))


def test_a_word_for_a_split_makes_a_class_only_beside_other_classes(tmp_path):
    root = write_images(tmp_path, "freight train/day 1/1.png", "test tube/day 1/1.png", "cat/1.png")
    assert Images(root, val_fraction=0).info.classes == ["cat", "freight train", "test tube"]
    assert Images(write_images(tmp_path / "trains", "steam train/1.png", "toy train/1.png")).splits() == ["train"]
    with pytest.raises(stoker.ConfigError, match="looks like a split, but has no class folders"):
        Images(write_images(tmp_path / "flat", "train/cat.1.png", "test1/1.png")).splits()


def test_a_new_folder_has_no_labels_where_most_files_lie_outside_the_classes(pets, tmp_path):
    names = ["cat/1.png", "day 1/2.png", "day 2/3.png"]
    assert listed(trained(Images(write_images(tmp_path / "new", *names)), on=pets), "test") == dict.fromkeys(names)
