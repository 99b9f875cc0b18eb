"""Folders, tables and archives as Kaggle, phones and storage boxes leave them."""

import sys
import zipfile

import numpy as np
import PIL.Image
import pytest

import stoker
from stoker.datamodules.images import Images
from stoker.datamodules.readers.files import glob_filter
from stoker.datamodules.ucf101 import Videos
from stoker.media.image import header
from tests.commands import SHORT_RUN
from tests.datamodules.images.files import listed, trained, write_images
from tests.images import PIXELS, exif, loaded
from tests.videos import write_video

PETS = [f"{name}/{number}.png" for name in ("cat", "dog") for number in range(5)]
SCANS = [name.replace("/", "/images/") for name in PETS]
MASKS = [name.replace("/", "/masks/") for name in PETS]


def samples(root, **options):
    return listed(Images(root, val_fraction=0, **options), "train")


def save(path, pixels=PIXELS, **options):
    header._load_plugin("HEIF"), header._load_plugin("JXL")
    PIL.Image.fromarray(pixels).save(path, **options)
    return path


def zipped(folder, archive, encoding):
    """As Windows packs it: the names are in the computer's code page, and nothing says which."""

    class Member(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), self.flag_bits

    with zipfile.ZipFile(archive, "w") as file:
        for path in sorted(folder.rglob("*.png")):
            file.writestr(Member(str(path.relative_to(folder))), path.read_bytes())
    return archive


def test_what_file_managers_leave_behind_is_passed_over_and_classes_that_look_alike_are_not(tmp_path):
    left = ["cat/@eaDir/1.png/SYNOPHOTO_THUMB_M.jpg", "#recycle/cat/9.png", "$RECYCLE.BIN/S-1-5/$R1.png"]
    left += ["@Recently-Snapshot/GMT/cat/1.png", "dog/.@__thumb/s1001.png", "System Volume Information/1.png"]
    own = [*PETS, "#sunset/1.png", "@nasa/1.png", "$5/1.png"]
    assert sorted(samples(write_images(tmp_path, *own, *left))) == sorted(own)


@pytest.mark.parametrize(
    ("pictures", "others", "include"),
    [
        (SCANS, MASKS, "*/images/*"),
        (SCANS, [name.replace("/", "/lungs/") for name in PETS], "**/images/*"),
        (PETS, MASKS, "*/*.PNG"),
        (PETS, ["cat/1_mask.png", "dog/2_Segmentation.png"], ["!*_mask*", "!*_seg*"]),
        (PETS, ["cat/cat GT/1.png"], "!*/* GT/"),
        (PETS, ["cat/thumbnails/1.jpg"], "*.png"),
        (PETS, ["cat_masks/1.png"], ["cat/", "dog/"]),
        (PETS, [f"pets/{name}" for name in PETS], "!pets/"),
        (["cat/images/img_1.png", "dog/images/img_2.png"], ["cat/labels/mask_1.png"], "img_*"),
        (["cat/train/1.png", "dog/train/2.png"], ["cat/test/3.png"], "*/train/*"),
    ],
)
def test_masks_and_copies_among_the_pictures_stop_until_the_samples_are_named(tmp_path, pictures, others, include):
    root = write_images(tmp_path, *pictures, *others)
    with pytest.raises(stoker.DataError, match=r"dataset\.include"):
        samples(root)
    assert samples(root, include=include) == {name: name[:3] for name in pictures}
    assert len(samples(root, include="*")) == len(pictures + others)


def test_images_and_masks_are_not_two_classes(tmp_path):
    with pytest.raises(stoker.DataError, match=r"images/1\.jpg and masks/1\.png"):
        samples(write_images(tmp_path, "images/1.jpg", "masks/1.png"))


@pytest.mark.parametrize(
    "names",
    [
        ["mask/1.png", "no_mask/1.png", "with_mask/1.png", "face/1.png", "face_mask/1.png", "mask/mask_1.png"],
        ["masks/1.png", "hats/1.png", "labels/1.png"],
        ["cat/day 1/1.png", "cat/day 2/1.png", "cat/1.png", "cat/image_1.png", "dog/images (1).png"],
        [*SCANS, "cat/more/9.png"],
        ["0/1/a.png", "0/2/a.png", "1/1/a.png", "2/1/a.png"],
        ["toy/train/1.png", "toy/car/1.png", "real/train/1.png"],
    ],
)
def test_ordinary_folders_do_not_stop(tmp_path, names):
    assert sorted(samples(write_images(tmp_path, *names))) == sorted(names)


def test_a_glob_that_matches_nothing_or_cannot_be_read_is_named(tmp_path):
    for glob in ("images/*", "**.png"):
        with pytest.raises(stoker.ConfigError, match=r"dataset\.include"):
            samples(write_images(tmp_path, *SCANS), include=glob)
    assert list(filter(glob_filter([".\\É/*"]), ["e\u0301/1", "é/a/1", "a/é/1"])) == ["e\u0301/1"]


@pytest.mark.parametrize("accept", [[], ["spelling"]])
def test_a_val_folder_without_classes_stops_until_it_is_left_out(tmp_path, accept):
    root = write_images(tmp_path, *(f"train/{name}" for name in SCANS), "val/images/v.png", "test/images/t.png")
    with pytest.raises(stoker.DataError, match=r"val: .*dataset\.include='!val/'"):
        Images(root, accept=accept).source("val")
    data = Images(root, include="!val/")
    assert data.info.classes == ["cat", "dog"] and sorted(listed(data, "val").values()) == ["cat", "dog"]
    assert listed(data, "test") == {"test/images/t.png": None}


@pytest.fixture
def breeds(tmp_path):
    write_images(tmp_path, "train/a17.jpg", "train/a18.PNG", "train/a.19.jpg", "test/b1.jpg")
    (tmp_path / "train/a17.json").touch()
    (tmp_path / "labels.csv").write_text("ID,Breed,label\na17,pug,x\nA18,collie,x\na.19,pug,x\n")
    return {"manifest": tmp_path / "labels.csv", "columns": {"path": "id", "label": "breed"}}


def test_columns_may_have_any_title_and_paths_may_lack_their_ending_and_their_folder(breeds, tmp_path):
    expected = {"a17.jpg": "pug", "a18.PNG": "collie", "a.19.jpg": "pug"}
    assert samples(tmp_path / "train", **breeds) == expected
    assert samples(None, **breeds) == {f"train/{name}": breed for name, breed in expected.items()}
    assert list(samples(tmp_path / "train", include="!a17*", **breeds)) == ["a18.PNG", "a.19.jpg"]
    new = trained(Images(tmp_path / "test", **breeds), on=Images(tmp_path / "train", **breeds))
    assert listed(new, "test") == {"b1.jpg": None}


def test_a_path_that_fits_two_files_stops(breeds, tmp_path):
    write_images(tmp_path, "test/a17.jpg")
    with pytest.raises(stoker.DataError, match=r"row 2 names 'a17', which could mean test/a17\.jpg or train/a17\.jpg"):
        samples(None, **breeds)
    assert len(samples(None, include="train/", **breeds)) == 3
    with pytest.raises(stoker.DataError, match=r"could mean a17\.jpg or a17\.png"):
        samples(write_images(tmp_path / "train", "a17.png"), **breeds)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, r"no header with the column 'path'.*dataset\.columns\.path="),
        ({"path": "id", "label": "race"}, r"no column 'race'; it has ID, Breed, label\. dataset\.columns\.label"),
        ({"path": "id", "label": "breed", "group": "owner"}, r"no column 'owner'"),
        ({"path": "id", "label": ["breed", "label"]}, r"several columns need dataset\.target"),
        ({"path": "id", "start": "breed"}, r"dataset\.columns\.start"),
    ],
)
def test_a_column_that_is_not_there_is_named(breeds, columns, message):
    with pytest.raises(stoker.StokerError, match=message):
        samples(None, manifest=breeds["manifest"], columns=columns)


def test_splits_under_another_title_are_not_mixed(tmp_path):
    (write_images(tmp_path, *PETS) / "a.csv").write_text(
        "path,label,Usage\ncat/1,c,Training\ndog/1,d,train\ndog/2,d,test"
    )
    with pytest.raises(stoker.DataError, match=r"dataset\.columns\.split=Usage"):
        samples(None, manifest=tmp_path / "a.csv")
    assert listed(Images(manifest=tmp_path / "a.csv", columns={"split": "usage"}), "test") == {"dog/2.png": "d"}


def test_videos_have_columns_too(tmp_path):
    for name in ("a.avi", "b.mp4"):
        write_video(tmp_path / "clips" / name, 50)
    (tmp_path / "a.csv").write_text("youtube_id,action,time_start,time_end\na,run,0,1\nb,sit,1,2\n")
    columns = {"path": "youtube_id", "label": "action", "start": "time_start", "end": "time_end"}
    data = Videos(tmp_path / "clips", manifest=tmp_path / "a.csv", columns=columns, val_fraction=0)
    assert listed(data, "train") == {"a.avi#t=0,1": "run", "b.mp4#t=1,2": "sit"}


@pytest.mark.parametrize("suffix", ["heic", "avif", "jxl", "jp2", "tga"])
def test_newer_formats_give_their_pixels_whatever_they_are_called_and_a_cut_file_is_a_bad_file(tmp_path, suffix):
    content = save(tmp_path / f"a.{suffix}", quality=95).read_bytes()
    (tmp_path / "a.jpg").write_bytes(content)
    assert np.abs(loaded(tmp_path / "a.jpg") - PIXELS).mean() < 2
    (tmp_path / "cut.jpg").write_bytes(content[: len(content) * 9 // 10])
    with pytest.raises(stoker.DataError):
        loaded(tmp_path / "cut.jpg")


@pytest.mark.parametrize("suffix", ["heic", "avif"])
def test_a_phone_s_picture_is_turned_once(tmp_path, suffix):
    file = save(tmp_path / f"a.{suffix}", quality=95, exif=exif(6).tobytes())
    assert np.abs(loaded(file) - np.rot90(PIXELS, -1)).mean() < 2


@pytest.mark.parametrize(
    ("name", "module", "package"), [("9.HEIC", "pillow_heif", "heif"), ("9.jxl", "pillow_jxl", "jxl")]
)
def test_a_missing_decoder_is_named_at_the_start(tmp_path, monkeypatch, name, module, package):
    save(write_images(tmp_path, *PETS) / "dog" / name)
    assert len(samples(tmp_path)) == 11
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(header, "_load_plugin", header._load_plugin.__wrapped__)
    with pytest.raises(stoker.ConfigError, match=f"{name} .*pip install pillow-{package}"):
        Images(tmp_path, on_error="skip").open("train")


def test_one_command_trains_on_folders_with_all_of_these(cli, tmp_path):
    names = [*SCANS, *MASKS, "cat/images/@eaDir/1.png/SYNOPHOTO_THUMB_M.jpg"]
    root = write_images(tmp_path / "scans", *(f"train/{name}" for name in names), "val/images/1.png")
    save(root / "train/dog/images/IMG_1.HEIC")
    run = cli("dataset=images", f"dataset.root={root}", "dataset.include=[*/*/images/*,!val/]", *SHORT_RUN)
    assert run.result["samples"] == {"val": 2}
    assert len(listed(stoker.load("images", f"dataset.root={root}", "dataset.include=*/*/images/*"), "train")) == 9


@pytest.mark.parametrize(
    ("classes", "encoding"),
    [(["狗", "猫"], "gbk"), (["ネコ", "表"], "cp932"), (["кот", "пёс"], "cp866"), (["ours", "éléphant"], "cp850")],
)
def test_a_zip_in_a_local_encoding_stops_until_that_is_given(tmp_path, classes, encoding):
    archive = zipped(write_images(tmp_path / "a", *(f"{name}/1.png" for name in classes)), tmp_path / "a.zip", encoding)
    for wrong in (None, "ascii", "no such"):
        with pytest.raises(stoker.ConfigError, match=r"dataset\.zip_encoding"):
            samples(archive, zip_encoding=wrong)
    assert list(samples(archive, zip_encoding=encoding).values()) == classes


@pytest.mark.parametrize(("classes", "encoding"), [(["狗", "猫"], "utf-8"), (["café", "thé"], "cp437")])
def test_a_zip_in_utf8_or_in_the_format_s_own_encoding_needs_no_key(tmp_path, classes, encoding):
    archive = zipped(write_images(tmp_path / "a", *(f"{name}/1.png" for name in classes)), tmp_path / "a.zip", encoding)
    assert list(samples(archive).values()) == classes


def test_one_command_trains_on_a_chinese_zip_with_a_table_of_ids(cli, tmp_path):
    folder = write_images(tmp_path / "a", *(f"图片/{number}.png" for number in range(10)), "__MACOSX/0.png")
    zipped(folder, tmp_path / "a.zip", "gbk")
    (tmp_path / "a.csv").write_text("id,breed\n" + "".join(f"{n},{'猫狗'[n % 2]}\n" for n in range(10)), "utf-8")
    table = "dataset.manifest=a.csv", "dataset.columns.path=id", "dataset.columns.label=breed"
    run = cli("dataset=images", "dataset.root=a.zip", *table, "dataset.zip_encoding=gbk", *SHORT_RUN)
    assert stoker.load_run(run.folder).classes == ["狗", "猫"]
