"""Masks with other names and in colour, and `dataset=masks`."""

import numpy as np
import PIL.Image
import pytest

import stoker
from stoker.datamodules.siftflow import Masks
from tests.datamodules.siftflow.files import labels_of, names, opened, save, write_plain

COLORS = {"sky": [70, 130, 180], "traffic light": [250, 170, 30], "road": [0, 0, 0], "void": [255, 255, 255]}
LABELS = np.arange(48).reshape(6, 8) % 3
AS_KEY = "dataset.colors={sky:[70,130,180],light:[250,170,30],road:[0,0,0]}"


def write(root, image, mask, colored=False):
    for number, split in enumerate(["train"] * 4 + ["valid"] * 2):
        save(root / image.format(split, number), np.random.default_rng(number).integers(256, size=(6, 8, 3)))
        save(root / mask.format(split, number), np.array(list(COLORS.values()))[LABELS] if colored else LABELS)
    if not colored:
        (root / "classes.txt").write_text("sky\ntraffic light\nroad\n")
    return root


def assert_is_read(data):
    assert data.info.classes == ["sky", "traffic light", "road"] and (labels_of(data, "val").numpy() == LABELS).all()
    assert sorted(names(data, "train") + names(data, "val")) == list("012345")


@pytest.mark.parametrize(
    ("image", "mask", "suffix"),
    [
        ("images/{1}.jpg", "masks/{1}_mask.gif", "_mask.gif"),
        ("imgs/{1}.jpg", "masks/{1}.tif", ".tif"),
        ("{1}.tif", "{1}_MASK.tif", "_mask.tif"),
        ("train/{1}.jpg", "train_masks/{1}_mask.gif", "_mask.gif"),
        ("{0}/{1}.jpg", "{0}/{1}_mask.png", "_mask.png"),
        ("images/{0}/{1}.jpg", "labels/{0}/{1}_L.png", "_L.png"),
    ],
)
def test_masks_with_a_suffix_are_found_and_are_never_taken_for_images(tmp_path, image, mask, suffix):
    write(tmp_path, image, mask)
    with pytest.raises(stoker.StokerError, match=r"dataset\.mask_suffix="):
        opened(tmp_path).source("train")
    assert_is_read(data := opened(tmp_path, mask_suffix=suffix))
    (again := opened(tmp_path, mask_suffix=suffix)).use_info(data.info)
    assert_is_read(again)


def test_roboflows_export_has_its_classes_in_a_table_and_its_copies_stay_on_one_side(tmp_path):
    for number in range(30):
        name = f"train/{number // 3}_jpg.rf.{number * 7919:x}"
        save(tmp_path / f"{name}.jpg", np.full((6, 8, 3), 8 * number))
        save(tmp_path / f"{name}_mask.png", LABELS)
    (tmp_path / "train/_classes.csv").write_text("Pixel Value, Class\n0, background\n1, Road\n2, bin")
    data = opened(tmp_path, mask_suffix="_mask.png")
    train, val = ({name[0] for name in names(data, split)} for split in ("train", "val"))
    assert data.info.classes == ["background", "Road", "bin"] and (len(train), len(val)) == (8, 2)


def test_masks_in_colour_are_read_by_a_key_also_where_their_palettes_differ(tmp_path):
    write(write_plain(tmp_path, []), "images/{1}.jpg", "masks/{1}.png", colored=True)
    with pytest.raises(stoker.DataError, match=r"is a colour image.*dataset\.colors="):
        labels_of(opened(tmp_path), "val")
    assert_is_read(opened(tmp_path, colors=COLORS))
    swapped = COLORS | {"sky": COLORS["road"], "road": COLORS["sky"]}
    assert (labels_of(opened(tmp_path, colors=swapped), "val").numpy() == 2 - LABELS).all()  # not from the cache
    for number in range(6):
        mask = PIL.Image.fromarray(((LABELS + number) % 3).astype(np.uint8))
        mask.putpalette(np.roll(list(COLORS.values())[:3], number, 0).ravel().tolist())
        mask.save(tmp_path / f"masks/{number}.png")
    assert_is_read(opened(tmp_path, colors=COLORS))


def test_a_colour_may_be_void_and_one_of_no_class_is_named(tmp_path):
    write(tmp_path, "images/{1}.jpg", "masks/{1}.png", colored=True)
    colors = {"sky": COLORS["sky"], "Void": COLORS["traffic light"], "road": COLORS["road"]}
    assert (labels_of(opened(tmp_path, colors=colors), "val").numpy() == np.array([0, 255, 1])[LABELS]).all()
    with pytest.raises(stoker.DataError, match=r"\.png: has the colour \[250, 170, 30\], which no class has"):
        labels_of(opened(tmp_path, colors=colors | {"Void": [250, 170, 31]}), "val")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffname, r, g, b\r\nsky, 70, 130, 180\r\n\r\ntraffic light,250,170,30\r\nroad;0;0;0\r\n",
        "70 130 180\tsky\n250 170 30\t\ttraffic light\n0 0 0 road\n9 9 9\tVoid\n",
        'sky: (70, 130, 180)\n"traffic light","250,170,30"\n"road","0","0","0"',
    ],
)
def test_the_colours_may_be_in_a_file(tmp_path, text):
    (write(tmp_path, "images/{1}.jpg", "masks/{1}.png", colored=True) / "colors.csv").write_bytes(text.encode())
    assert_is_read(opened(tmp_path, colors="colors.csv"))


@pytest.mark.parametrize(
    "colors",
    ["name,b,g,r\nsky,1,2,3", "0,sky,1,2,3", "sky,1,2,3,255", "sky,1,2,3\nroad", {"a": [1, 2]}, {"a": [0, 0, 256]}],
)
def test_colours_that_are_unclear_are_refused(tmp_path, colors):
    (write_plain(tmp_path) / "colors.csv").write_text(str(colors))
    with pytest.raises(stoker.StokerError, match="red, green and blue"):
        opened(tmp_path, colors="colors.csv" if isinstance(colors, str) else colors).splits()


def test_cvats_export_needs_no_key(tmp_path):
    write(tmp_path, "JPEGImages/{1}.jpg", "SegmentationClass/{1}.png", colored=True)
    rows = "".join(f"{name}:{r},{g},{b}::\n" for name, (r, g, b) in COLORS.items())
    (tmp_path / "labelmap.txt").write_text(f"# label:color_rgb:parts:actions\n{rows}")
    (lists := tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    (lists / "default.txt").write_text("\n".join("012345"))
    assert_is_read(opened(tmp_path))
    (lists / "val.txt").write_text("2\n3")
    assert names(opened(tmp_path), "val") == ["2", "3"]


def test_a_fifth_is_held_out_where_the_test_folder_has_no_masks(tmp_path):
    write_plain(tmp_path, images="train/images", masks="train/masks")
    save(tmp_path / "test/images/new.png", np.zeros((6, 8)))
    assert len(Masks(tmp_path).source("val")) == 1


@pytest.mark.parametrize("dataset", ["masks", "siftflow"])
@pytest.mark.parametrize(("suffix", "key"), [("_mask.gif", "dataset.mask_suffix=_mask.gif"), (".png", AS_KEY)])
def test_each_trains_from_one_command(cli, without_workers, tmp_path, dataset, suffix, key):
    root = write(tmp_path / "data", "images/{1}.jpg", "masks/{1}" + suffix, colored=key == AS_KEY)
    run = cli(f"dataset={dataset}", f"dataset.root={root}", key, "trainer.max_epochs=1")
    assert run.result["samples"] == {"val": 1} and 0 <= run.metrics["val/miou"] <= 1


@pytest.mark.full("runs whole commands")
def test_pictures_of_any_size_are_learnt_and_are_scored_and_predicted_at_their_own(cli, without_workers, tmp_path):
    root, rng, truths = tmp_path / "data", np.random.default_rng(0), {}
    for number in range(20):
        truths[f"{number}"] = truth = np.zeros(rng.integers(12, 40, 2) * (1, 9)[number % 2], np.uint8)
        truth[rng.integers(3, 8) * len(truth) // 10 :] = 1
        save(root / f"images/{number}.png", np.array([[90, 140, 240], [60, 160, 40]])[truth])
        save(root / f"masks/{number}.png", truth)
    (root / "classes.txt").write_text("sky\ngrass")
    run = cli("dataset=masks", f"dataset.root={root}", "dataset.transforms.train.random_resized_crop.size=64")
    files = list((cli("task=predict", f"resume={run.folder}", "ckpt=last").folder / "predictions").glob("*.png"))
    right = np.concatenate([(np.array(PIL.Image.open(file)) == truths[file.stem]).ravel() for file in files])
    assert len(files) == 4 and run.metrics["val/pixel_accuracy"] == pytest.approx(right.mean()) and right.mean() > 0.9
    assert stoker.load_run(run.folder).predict(root / "images/1.png")["labels"].shape == truths["1"].shape
    cropped = "+dataset.transforms.eval.center_crop.size=32"
    assert "only resize or pad" in cli.error("task=test", f"resume={run.folder}", cropped)
