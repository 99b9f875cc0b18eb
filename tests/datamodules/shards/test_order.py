"""Epochs over shards: what they give, and what they read. The store is a web server that answers as the Hub does."""

import itertools
import tempfile
from pathlib import Path

import pytest
import torch

import stoker
from tests.batches import assert_identical
from tests.datamodules.shards.files import images, write_set
from tests.storage.conftest import own_mounts, pauses, server  # noqa: F401
from tests.storage.servers import REPOSITORY

FORMS = ["tar", "parquet"]
HUB = f"hf://{REPOSITORY}/set"


def bytes_in(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def epoch(data, split="train", **options):
    order = {"shuffle": True} if split == "train" else {}
    options = {"batch_size": 8, "seed": 1, "num_workers": 0, **order, **options}
    return stoker.Loader(data.source(split), data.pipeline(split), **options)


@pytest.mark.parametrize("form", FORMS)
def test_batches_are_mixed_and_the_same_for_any_workers_and_ranks(tmp_path, form):
    write_set(tmp_path, form, {"train": [40, 37, 5, 40]})
    data = images(tmp_path)
    expected = list(epoch(data))
    assert sorted(torch.cat([batch["index"] for batch in expected]).tolist()) == list(range(122))
    assert sum(len(batch["label"].unique()) for batch in expected[:-1]) > 3 * 15
    for options in ({"mode": "threads"}, {"mode": "processes"}):
        with epoch(data, num_workers=3, **options) as loader:
            assert_identical(list(loader), expected)
    halves = [list(epoch(data, batch_size=4, rank=rank, world_size=2)) for rank in (0, 1)]
    assert_identical([{key: torch.cat([a[key], b[key]]) for key in a} for a, b in zip(*halves, strict=True)], expected)


@pytest.mark.full("starts an interpreter for its worker")
@pytest.mark.parametrize("form", FORMS)
def test_a_spawned_worker_reads_them_too(tmp_path, form):
    write_set(tmp_path, form, {"train": [10, 10]})
    with epoch(data := images(tmp_path), num_workers=1, mode="processes", start_method="spawn") as loader:
        assert_identical(list(loader), list(epoch(data)))


@pytest.mark.parametrize("form", FORMS)
def test_an_epoch_from_a_store_is_the_disks_and_fetches_each_byte_once(tmp_path, server, form):  # noqa: F811
    """With two ranks of two processes each, and the indexing."""
    write_set(tmp_path / "set", form, {"train": [32, 32]}, side=160)
    local, remote = images(tmp_path / "set"), images(HUB, cache_dir=tmp_path / "cache")
    for rank in (0, 1):
        share = {"batch_size": 4, "rank": rank, "world_size": 2}
        with epoch(remote, num_workers=2, mode="processes", **share) as loader:
            assert_identical(list(loader), list(epoch(local, **share)))
    assert 0.9 < server.sent_bytes / bytes_in(tmp_path / "set") < 1.2
    assert [remote.source("train").checksum(n) for n in (0, 63)] == [local.source("train").checksum(n) for n in (0, 63)]


@pytest.mark.full("needs an S3 server")
@pytest.mark.parametrize(("form", "room"), [("tar", 50), ("tar", 0), ("parquet", 0)])
def test_an_epoch_from_a_bucket_fetches_each_byte_once(tmp_path, s3_server, form, room):
    write_set(tmp_path / "set", form, {"train": [48, 48]}, side=256)
    url, before = s3_server.upload(tmp_path / "set", tmp_path.name), int(s3_server.relay["bytes"])
    with epoch(images(url, cache_dir=tmp_path / "cache", cache_max_gb=room), num_workers=2) as loader:
        assert_identical(list(loader), list(epoch(images(tmp_path / "set"))))
    assert 0.9 < (s3_server.relay["bytes"] - before) / bytes_in(tmp_path / "set") < 1.2


def test_a_tar_that_the_cache_has_no_room_for_is_indexed_by_its_headers(tmp_path, server):  # noqa: F811
    write_set(tmp_path / "set", "tar", {"train": [32]}, side=256)
    name, cache = "set/pets-train-0.tar", tmp_path / "cache"
    remote = images(f"{server.url}/{name}", cache_dir=cache, cache_max_gb=0)
    assert_identical(list(epoch(remote)), list(epoch(images(tmp_path / name))))
    assert remote.state_dict()["samples"]
    assert 0.9 < server.sent_bytes / bytes_in(tmp_path / "set") < 1.2
    assert bytes_in(cache) < 0.01 * bytes_in(tmp_path / "set")


def test_a_second_start_fetches_no_index_again(tmp_path, server):  # noqa: F811
    write_set(tmp_path / "set", "parquet", {"train": [8, 8]})
    images(HUB).source("train")
    server.sent_bytes = 0
    assert len(images(HUB).source("train")) == 16 and server.sent_bytes == 0


def test_a_pass_leaves_no_window_behind(tmp_path, monkeypatch):
    write_set(tmp_path / "set", "parquet", {"train": [40]})
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    loader = epoch(images(tmp_path / "set"), num_workers=2, mode="threads")
    for count in (1, None):
        next(batches := iter(loader))
        assert any(Path(scratch).glob("*/*"))
        list(itertools.islice(batches, count))
        del batches
        assert not any(scratch.iterdir())


@pytest.mark.parametrize("form", FORMS)
def test_folds_hold_each_sample_out_once(tmp_path, form):
    write_set(tmp_path, form, {"train": [12, 12]})
    held = []
    for fold in (1, 2, 3):
        data = images(tmp_path, folds=3, fold=fold, val_fraction=None)
        names = {
            split: [data.source(split).name(n) for batch in data.batches(split) for n in batch["index"].tolist()]
            for split in ("train", "val")
        }
        assert len({*names["train"], *names["val"]}) == 24 and len(names["train"]) == 16
        held += names["val"]
    assert len(set(held)) == 24
