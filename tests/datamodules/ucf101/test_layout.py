import os
import re
import shutil
import unicodedata

import numpy as np
import pytest
import torch

import stoker
from stoker.datamodules.ucf101 import UCF101
from tests.datamodules.ucf101.conftest import CLASSES, TEST, TRAIN
from tests.videos import write_video


def listed(root, split="train", **options):
    source = UCF101(root, batch_size=2, cache=False, **options).source(split)
    return [(source.name(index), source[index]["label"]) for index in range(len(source))]


EXPECTED = list(zip(TRAIN, [0, 0, 1, 1], strict=True))


def test_labels_come_from_the_class_list_and_start_at_zero(download):
    assert UCF101(download).info == {"classes": CLASSES, "class_frequencies": [0.5, 0.5]}
    assert listed(download) == EXPECTED
    assert listed(download, "test") == listed(download, "val") == list(zip(TEST, [1, 0], strict=True))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: "\n \n" + text.replace("\n", "  \n\n"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", ",").replace("\n", ",\n") + "\n,,\n",
        lambda text: text.replace("/", "\\"),
        lambda text: text.lower() if "/" in text else text,
        lambda text: re.sub(r"(?m)^\d| \d$", r"\g<0>.0", text),
    ],
    ids=["crlf", "cr", "bom", "blank", "tabs", "commas", "backslashes", "case", "floats"],
)
def test_lists_as_people_save_them_read_like_clean_ones(download, save):
    clean = listed(download, "test")
    for file in (download / "ucfTrainTestlist").iterdir():
        file.write_bytes(save(file.read_text()).encode())
    assert (listed(download), listed(download, "test")) == (EXPECTED, clean)


def test_paths_may_have_spaces_digits_and_accents_in_either_unicode_form(download):
    on_disk = unicodedata.normalize("NFD", "Zumba/café take 2.avi")
    write_video(download / "UCF-101" / on_disk, 5)
    (download / "ucfTrainTestlist/trainlist01.txt").write_text("Zumba/café take 2.avi 1", encoding="utf-8")
    assert listed(download) == [(on_disk, 0)]


def test_class_folders_and_lists_may_lie_side_by_side(download):
    for path in [*download.glob("UCF-101/*"), *download.glob("ucfTrainTestlist/*")]:
        path.rename(download / path.name)
    for folder in ("UCF-101", "ucfTrainTestlist"):
        (download / folder).rmdir()
    assert listed(download) == EXPECTED


def test_folds_choose_their_own_lists(download):
    (download / "ucfTrainTestlist/trainlist03.txt").write_text(f"{TEST[0]} 2")
    assert listed(download, fold=3) == [(TEST[0], 1)]
    with pytest.raises(stoker.DataError, match=r"no trainlist02\.txt"):
        listed(download, fold=2)


def test_options_that_need_the_lists_or_their_absence_say_so(download):
    with pytest.raises(stoker.ConfigError, match=r"dataset\.include: the lists .* choose the videos"):
        listed(download, include="Zumba/*")
    (download / "ucfTrainTestlist/classInd.txt").unlink()
    with pytest.raises(stoker.DataError, match=r"has lists but no classInd\.txt"):
        listed(download)
    shutil.rmtree(download / "ucfTrainTestlist")
    with pytest.raises(stoker.ConfigError, match=r"dataset\.fold=2 needs dataset\.folds"):
        listed(download, fold=2)


def test_class_folders_need_no_lists_and_strays_are_ignored(download, tmp_path):
    own = shutil.copytree(download / "UCF-101", tmp_path / "own")
    for stray in (".DS_Store", "Zumba/._v_Zumba_g08_c01.avi", "Zumba/notes.txt"):
        (own / stray).write_text("stray")
    write_video(own / "Zumba/holiday/beach.MP4", 4, "libx264")
    everything = listed(own, val_fraction=0)
    assert dict(everything) == {name: int(name[0] == "Z") for name in [*TRAIN, *TEST, "Zumba/holiday/beach.MP4"]}
    assert sorted(listed(own) + listed(own, "val")) == sorted(everything)


def test_lists_that_were_unpacked_into_a_folder_of_their_own_are_found(download):
    (download / "UCF101TrainTestSplits-RecognitionTask").mkdir()
    (download / "ucfTrainTestlist").rename(download / "UCF101TrainTestSplits-RecognitionTask/ucfTrainTestlist")
    assert listed(download) == EXPECTED


def test_folders_named_after_splits_are_splits(tmp_path):
    for name in ("Train/a/1.avi", "Train/b/2.avi", "valid/b/3.avi"):
        write_video(tmp_path / name, 2)
    assert listed(tmp_path) == [("Train/a/1.avi", 0), ("Train/b/2.avi", 1)]
    assert listed(tmp_path, "val") == [("valid/b/3.avi", 1)]


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize(
    ("others", "message"),
    [(["dev"], "dev beside it is not called train, val or test"), (["val", "valid"], "val/ and valid/ are both")],
)
def test_a_split_folder_of_an_unknown_or_a_second_name_is_not_taken_for_a_class_or_dropped(tmp_path, others, message):
    touch(tmp_path, *(f"{split}/{name}/1.avi" for split in ("train", *others) for name in "ab"))
    with pytest.raises(stoker.ConfigError, match=message):
        UCF101(tmp_path).source("train")


def test_a_class_may_be_called_train_and_a_folder_without_videos_may_lie_beside_the_splits(tmp_path):
    touch(tmp_path / "vehicles", "car/1.avi", "train/2.avi")
    assert UCF101(tmp_path / "vehicles", val_fraction=0).info.classes == ["car", "train"]
    touch(tmp_path / "splits", "train/a/1.avi", "train/b/2.avi", "test/a/3.avi", "notes/read.me")
    assert UCF101(tmp_path / "splits").info.classes == ["a", "b"]


def test_a_video_in_a_format_that_is_not_read_stops_until_it_is_accepted(tmp_path):
    touch(tmp_path, "a/1.avi", "a/2.dav", "b/3.avi", "README.md")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    with pytest.raises(stoker.DataError, match=r"cannot be read: a/2\.dav.*dataset\.accept=\[unused\]"):
        UCF101(tmp_path).source("train")
    assert len(UCF101(tmp_path, val_fraction=0, accept=["unused"]).source("train")) == 2


def test_linked_folders_are_read_once_and_under_their_own_names(tmp_path):
    touch(tmp_path, "root/a/old/1.avi", "root/b.ts/2.avi", "elsewhere/3.avi")
    for link, target in {"a/latest": "root/a/old", "a/more": "root/b.ts", "c": "elsewhere"}.items():
        (tmp_path / "root" / link).symlink_to(tmp_path / target)
    source = UCF101(tmp_path / "root", val_fraction=0).source("train")
    assert list(map(source.name, range(len(source)))) == ["a/old/1.avi", "b.ts/2.avi", "c/3.avi"]


def test_splits_without_class_folders_or_without_videos_are_errors(tmp_path):
    touch(tmp_path / "flat", "train/1.avi", "test/2.avi")
    with pytest.raises(stoker.ConfigError, match="looks like a split, but has no class folders"):
        UCF101(tmp_path / "flat").source("train")
    touch(tmp_path / "empty", "train/a/1.avi", "train/b/2.avi", "val/a/notes.txt")
    with pytest.raises(stoker.ConfigError, match=r"val split .* has no samples"):
        UCF101(tmp_path / "empty").source("val")


def test_options_from_numpy_leave_a_checkpoint_plain(download, tmp_path):
    torch.save(UCF101(download, fold=np.int64(1), val_fraction=np.float64(0.5)).state_dict(), tmp_path / "state")
    assert torch.load(tmp_path / "state", weights_only=True)["held_out"] == 0.5


def test_a_video_has_one_name_and_one_file_however_the_lists_spell_it_and_counts_once(download, caplog):
    (download / "ucfTrainTestlist/testlist01.txt").write_text(f"{TRAIN[1].lower()}\n./{TRAIN[1]}")
    train, test = map(UCF101(download).open, ("train", "test"))
    assert (len(test), test.name(0), test.file(0)) == (1, train.name(1), train.file(1)) and not caplog.text


def test_a_scene_is_one_group_across_the_folders_of_splits_but_equal_names_are_not(tmp_path):
    touch(tmp_path, "Train/a/v_a_g01_c01.avi", "Train/b/1.avi", "test/a/v_a_g01_c02.avi", "test/b/1.avi")
    train, test = (UCF101(tmp_path).open(split).groups() for split in ("train", "test"))
    assert (train == test).tolist() == [True, False]


def test_a_faulty_train_list_does_not_keep_a_trained_model_from_the_test_list(download):
    info = UCF101(download).info
    (download / "UCF-101" / TRAIN[0]).unlink()
    (data := UCF101(download)).use_info(info)
    assert len(data.source("test")) == 2


def test_each_class_is_held_out_and_a_new_video_moves_no_other_class(tmp_path):
    def held_out():
        source = UCF101(tmp_path).source("val")
        return {source.name(index) for index in range(len(source))}

    for number in range(50):
        (tmp_path / str(number % 10)).mkdir(exist_ok=True)
        (tmp_path / f"{number % 10}/{number}.avi").touch()
    before = held_out()
    assert sorted(name[0] for name in before) == list("0123456789")
    (tmp_path / "0/new.avi").touch()
    assert held_out() - before <= {"0/new.avi"}


@pytest.mark.parametrize("fraction", [0.3, 0.6])
def test_validation_holds_out_whole_groups(download, fraction):
    train, val = ({name[:-8] for name, _ in listed(download, s, val_fraction=fraction)} for s in ("train", "val"))
    assert len(train) + len(val) == len(train | val) == 3


def test_missing_files_are_counted_and_the_first_few_named(download):
    (download / "ucfTrainTestlist/trainlist01.txt").write_text("".join(f"Zumba/{n}.avi 1\n" for n in range(9)))
    with pytest.raises(stoker.DataError, match=r"9 of 9 listed files are missing.*Zumba/2.avi, \.\.\."):
        listed(download)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("trainlist01.txt", f"{TRAIN[0]} 0", "line 1: label 0 is outside"),
        ("trainlist01.txt", f"\n{TRAIN[0]} 2", "line 2: its label is Archery in classInd.txt, not Zumba"),
        ("trainlist01.txt", "x.avi 1\nX.avi 2", "line 2: X.avi is Archery here, and Zumba above"),
        ("trainlist01.txt", "Judo/x.avi", "no label and no folder"),
        ("trainlist01.txt", "\udcff\udcfe", "Save it as UTF-8"),
        ("classInd.txt", "0 Zumba\n1 Archery", "from 1, with no gap"),
        ("classInd.txt", "Zumba\nArchery", "from 1, with no gap"),
    ],
)
def test_a_wrong_row_is_named(download, file, content, message):
    (download / "UCF-101/x.avi").touch()
    (download / "ucfTrainTestlist" / file).write_text(content, errors="surrogateescape")
    with pytest.raises(stoker.DataError, match=f"{file}: .*{message}"):
        listed(download)


@pytest.mark.parametrize(
    ("root", "message"),
    [("nowhere", "does not exist"), ("UCF-101/Zumba", "a folder of videos for each class"), ("UCF-101", "lie beside")],
)
def test_a_wrong_root_is_an_error_and_never_demo_data(download, root, message):
    with pytest.raises(stoker.ConfigError, match=message):
        listed(download / root)


def test_only_the_videos_of_the_first_batches_are_opened(download):
    rows = [f"{name} 1" for name in TRAIN[:2]]
    for number in range(50):
        (download / f"UCF-101/Zumba/{number}.avi").write_text("not a video")
        rows.append(f"Zumba/{number}.avi 1")
    (download / "ucfTrainTestlist/trainlist01.txt").write_text("\n".join(rows))
    data = UCF101(download, num_workers=0, batch_size=2, order="file")
    assert data.state_dict() and next(data.batches())["index"].tolist() == [0, 1]


def test_the_official_lists_are_read_whole(real, tmp_path):
    lists = shutil.copytree(real / "ucf101/official_lists", tmp_path / "ucfTrainTestlist")
    rows = "\n".join(file.read_text() for file in lists.glob("*list01.txt"))
    videos = re.findall(r"\S+avi", rows.replace("HandstandPushups/", "HandStandPushups/"))
    for folder in {video.partition("/")[0] for video in videos}:
        (tmp_path / "UCF-101" / folder).mkdir(parents=True)
    for video in videos:
        os.link(lists / "classInd.txt", f"{tmp_path}/UCF-101/{video}")
    for fold, sizes in {1: (9537, 3783), 2: (9586, 3734), 3: (9624, 3696)}.items():
        data = UCF101(tmp_path, fold=fold)
        assert (len(data.source("train")), len(data.source("test"))) == sizes
    assert data.info.classes[34:37] == ["Hammering", "HammerThrow", "HandstandPushups"]


@pytest.mark.parametrize("with_lists", [True, False])
def test_class_frequencies_leave_out_the_held_out_videos(download, tmp_path, with_lists):
    root = download if with_lists else shutil.copytree(download / "UCF-101", tmp_path / "own")
    data = UCF101(root, val_fraction=0.5)
    frequencies, labels = data.info.class_frequencies, [label for _, label in listed(root, val_fraction=0.5)]
    assert frequencies == [labels.count(number) / len(labels) for number in (0, 1)]
    assert frequencies != UCF101(root, val_fraction=0).info.class_frequencies


def test_only_the_test_folder_may_hold_videos_without_classes(tmp_path):
    for name in ("training/jump/a.avi", "training/walk/b.avi", "test/c.avi"):
        write_video(tmp_path / name, 3)
    data = UCF101(tmp_path)
    assert data.info.classes == ["jump", "walk"] and list(data.source("test")[0]) == ["video"]
    assert not data.can_score("test") and not data.has_split("val")
    (tmp_path / "test").rename(tmp_path / "val")
    with pytest.raises(stoker.DataError, match="val: has no class folders"):
        UCF101(tmp_path).source("val")
