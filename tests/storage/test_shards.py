"""Folders of archives."""

import shutil
import subprocess
import zipfile

import psutil
import pytest

import stoker
from stoker.base.errors import StorageError
from tests.batches import assert_identical
from tests.storage.forms import images, load, pack, photographs, seen, shard


@pytest.fixture
def splits(tmp_path):
    for seed, split in enumerate(("train", "val")):
        photographs(tmp_path / "splits" / split, seed=seed)
    return tmp_path / "splits"


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize("top", ["", "{}/"])
def test_shards_in_a_folder_for_each_split_give_those_splits(splits, tmp_path, top):
    (root := tmp_path / "shards").mkdir()
    for split in ("train", "val"):
        pack(splits / split, root / split / "0.tar", top.format(split))
    assert_identical(seen(load("images", root)), seen(load("images", splits)))


@pytest.mark.full("takes several seconds")
def test_shards_that_are_named_for_splits_are_not_mixed(unpacked, splits, folder, tmp_path):
    for split in ("train", "val"):
        pack(splits / split, tmp_path / f"apart/{split}2017.zip", f"{split}/")
    assert_identical(seen(load("images", tmp_path / "apart")), seen(load("images", splits)))
    pack(folder, tmp_path / "mixed/train-000.tar", part=slice(0, None, 2))
    pack(folder, tmp_path / "mixed/val-000.tar", part=slice(1, None, 2))
    with pytest.raises(stoker.ConfigError, match=r"train-000\.tar and val-000\.tar, which fill the same folders"):
        seen(images(tmp_path / "mixed"))
    assert_identical(seen(images(tmp_path / "mixed/*.tar")), unpacked)


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize("lists", ["loose", "in their folder", "in their own zip"])
def test_lists_beside_the_archives_are_read(tmp_path, lists):
    data, root = load("ucf101", None), tmp_path / "downloads"
    pack(data.root / "UCF-101", root / "UCF101.zip", "UCF-101/")
    if lists == "in their own zip":
        pack(data.root / "ucfTrainTestlist", root / "UCF101TrainTestSplits.zip", "ucfTrainTestlist/")
    else:
        place = root if lists == "loose" else root / "ucfTrainTestlist"
        shutil.copytree(data.root / "ucfTrainTestlist", place, dirs_exist_ok=True)
    assert_identical(seen(load("ucf101", root)), seen(data))
    if lists == "in their folder":
        with pytest.raises(stoker.ConfigError, match=r"the official lists lie beside .*UCF101\.zip"):
            seen(load("ucf101", root / "UCF101.zip"))


def test_a_list_beside_the_shards_must_not_differ_from_one_in_them(folder, tmp_path):
    (folder / "classes.txt").write_text("cat\n")
    (shard(folder, tmp_path / "shards") / "classes.txt").write_text("cat\ndog\n")
    with pytest.raises(stoker.DataError, match=r"shards/classes\.txt: differs from classes\.txt in .*part-"):
        seen(images(tmp_path / "shards"))


def test_a_stray_file_among_shards_stops_the_run_until_the_root_says_which_is_meant(unpacked, folder, tmp_path):
    shutil.copy(folder / "cat/0.bmp", (root := shard(folder, tmp_path / "shards")) / "preview.bmp")
    with pytest.raises(stoker.ConfigError, match=r"has preview\.bmp beside its 3 archives.*/\*\.tar'.*shards/\*'"):
        seen(images(root))
    assert_identical(seen(images(root / "*.tar")), unpacked)
    assert images(root / "*").root == root


def test_a_table_may_lead_into_many_archives_beside_it_with_the_same_names(folder, tmp_path):
    for number in range(50):
        pack(folder / "cat", tmp_path / f"parts/{number}.zip")
    table = tmp_path / "parts/all.csv"
    table.write_text("path,label\n" + "".join(f"{number}.zip/0.bmp,{number % 2}\n" for number in range(50)))
    before = psutil.Process().num_fds()
    for root in (None, table.parent):
        data = images(root, f"dataset.manifest={table}")
        assert sum(len(batch["label"]) for batch in data.batches()) == 50
    assert psutil.Process().num_fds() - before < 25


def test_a_table_of_absolute_paths_leaves_the_downloads_beside_it_alone(folder, tmp_path):
    (table := tmp_path / "downloads/all.csv").parent.mkdir()
    (table.parent / "other.zip").write_bytes(b"not even whole")
    table.write_text("path,label\n" + "".join(f"{file},{file.parent.name}\n" for file in folder.glob("*/*")))
    assert len(images(None, f"dataset.manifest={table}").source("train")) == 8


def test_an_archive_of_archives_is_refused_with_the_remedy(folder, tmp_path):
    shards = shard(folder, tmp_path / "shards")
    outer = pack(shards, tmp_path / "a.tar"), pack(shards, tmp_path / "b.zip", "top/", zipfile.ZIP_DEFLATED)
    for root in (*outer, tmp_path / "a.tar/part-0.tar"):
        with pytest.raises(stoker.ConfigError, match="Unpack the outer one"):
            seen(images(root))


@pytest.mark.skipif(not shutil.which("tar"), reason="needs the tar command")
def test_hard_links_read_as_tar_unpacks_them(folder, tmp_path):
    (folder / "cat/link.bmp").hardlink_to(folder / "cat/0.bmp")
    (unpacked := tmp_path / "unpacked").mkdir()
    subprocess.run(["tar", "cf", "../a.tar", "cat/0.bmp", "cat", "café", "café"], cwd=folder, check=True)
    (folder / "cat/0.bmp").unlink()
    shutil.copy(folder / "cat/2.bmp", folder / "cat/0.bmp")
    subprocess.run(["tar", "rf", "../a.tar", "cat/0.bmp"], cwd=folder, check=True)
    subprocess.run(["tar", "xf", "../a.tar"], cwd=unpacked, check=True)
    assert_identical(seen(images(tmp_path / "a.tar")), seen(images(unpacked)))


class Opening:
    def __init__(self, root):
        self.root = root

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return stoker.Image.open(f"{self.root}/cat/{2 * index}.bmp")


@pytest.mark.parametrize("mode", ["threads", "processes"])
def test_an_archive_that_only_workers_opened_is_never_read_by_its_old_index(folder, tmp_path, mode):
    archive = pack(folder, tmp_path / "a.zip")
    loader = stoker.Loader(Opening(archive), batch_size=2, num_workers=1, mode=mode)
    list(loader)
    pack(photographs(folder, seed=1), archive)
    loader.set_epoch(5)  # which no worker has begun
    try:
        assert_identical(list(loader), list(stoker.Loader(Opening(folder), batch_size=2, num_workers=0)))
    except StorageError as error:
        assert "a.zip was changed" in str(error)
    loader.close()
