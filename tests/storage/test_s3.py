import zipfile

import pytest

import stoker
from benchmarks.s3 import KEY, SECRET
from stoker.base.errors import StorageError
from stoker.storage import blobs, members
from tests.batches import assert_identical
from tests.commands import DATASETS
from tests.lightning.test_resume import last
from tests.storage.forms import SMALL, images, load, pack, photographs, seen, shard

pytestmark = pytest.mark.full("needs an S3 server")


@pytest.fixture
def s3(s3_server):
    yield s3_server
    for control in ("delay_ms", "failures", "most_waiting"):
        s3_server.relay[control] = 0


@pytest.fixture
def folder(tmp_path):
    return photographs(tmp_path / "photographs")


@pytest.fixture
def url(s3, folder, tmp_path):
    return s3.upload(folder, f"{tmp_path.name}/pets")


@pytest.mark.parametrize("dataset", DATASETS)
def test_every_data_set_reads_a_bucket_as_it_reads_the_folder(s3, dataset, tmp_path):
    data = load(dataset, None)
    expected = seen(data)
    for path in (data.root, pack(data.root, tmp_path / "all.zip", "top/", zipfile.ZIP_DEFLATED)):
        assert_identical(seen(load(dataset, s3.upload(path, f"{dataset}/{path.name}"))), expected)


@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
def test_worker_processes_read_objects_shards_and_compressed_tars(s3, folder, url, tmp_path, start_method):
    packed = shard(folder, tmp_path / "shards"), pack(folder, tmp_path / "a.tar.gz")
    workers = "loader.num_workers=1", "loader.mode=processes", f"loader.start_method={start_method}"
    for root in (url, *(s3.upload(path, f"{tmp_path.name}/{path.name}") for path in packed)):
        assert_identical(seen(images(root, *workers)), seen(images(folder)))


def test_large_videos_are_read_in_blocks(s3, monkeypatch):
    monkeypatch.setattr(members, "MOST_READ_WHOLE", 100)
    monkeypatch.setattr(blobs, "_BLOCK", 10_000)
    data = load("ucf101", None)
    assert_identical(seen(load("ucf101", s3.upload(data.root, "blocks"), "cache.remote=true")), seen(data))


def test_a_manifest_may_list_urls_or_lie_in_the_bucket(s3, folder, url, tmp_path):
    def table(path, start):
        rows = [f"{start}{file.relative_to(folder)},{file.parent.name}\n" for file in sorted(folder.glob("*/*"))]
        path.write_text("path,label\n" + "".join(rows))
        return path

    expected = seen(images(None, f"dataset.manifest={table(folder / 'list.csv', '')}"))[0]
    remote = s3.upload(folder / "list.csv", f"{tmp_path.name}/pets/list.csv")
    urls = table(tmp_path / "urls.csv", f"{url}/")
    for root, manifest in ((None, urls), (url, urls), (None, remote), (url, "list.csv"), (url, folder / "list.csv")):
        assert_identical(seen(images(root, f"dataset.manifest={manifest}"))[0], expected)


def test_start_up_costs_a_request_a_page_and_a_batch_asks_for_its_files_at_once(s3, tmp_path):
    root = s3.upload(photographs(tmp_path / "many", 1100), "many")
    before, data = int(s3.relay["requests"]), images(root)
    assert data.state_dict()["order"]["the number of training samples"] == 1100
    assert s3.relay["requests"] - before == 2
    s3.relay["delay_ms"] = 500
    data.batch("train", range(8))
    assert s3.relay["most_waiting"] == 8


def test_a_brief_fault_is_retried_and_an_outage_skips_no_sample(s3, folder, url):
    data = images(url, "loader.on_error=skip", "loader.batch_size=4")
    batches, expected = data.batches(), list(images(folder, "loader.batch_size=4").batches())
    s3.relay["failures"] = 2
    assert_identical(next(batches), expected[0])
    s3.relay["failures"] = 10**6
    with pytest.raises(StorageError, match=r"pets/.*\.bmp cannot be read, even after retries"):
        next(batches)
    assert not data.skips.by_split.get("train")


def test_an_outage_while_a_video_is_indexed_is_no_fault_of_the_video(s3, monkeypatch):
    monkeypatch.setattr(members, "MOST_READ_WHOLE", 100)
    data = load("ucf101", s3.upload(load("ucf101", None).root, "outage"))
    file = data.source("train").file(0)
    s3.relay["failures"] = 10**6
    with pytest.raises(StorageError):
        stoker.Video.open(file)


def test_kept_objects_are_not_fetched_again_and_stay_within_the_limit(s3, folder, url, tmp_path):
    for limit, fetched in ((1, 0), (0.000005, 5)):
        data = images(url, "cache.remote=true", f"cache.dir={tmp_path}/{limit}", f"cache.max_gb={limit}")
        list(data.batches())
        before = int(s3.relay["requests"])
        assert_identical(list(data.batches("train", 1)), list(images(folder).batches("train", 1)))
        assert s3.relay["requests"] - before == 1 + fetched  # one is the listing


@pytest.mark.parametrize("caching", ["cache.remote=true", "dataset.cache=true"])
def test_a_changed_object_is_never_served_stale(s3, folder, url, tmp_path, caching):
    data = images(url, caching, "loader.num_workers=1", "loader.mode=processes")
    list(data.batches())
    s3.upload(other := photographs(tmp_path / "other", seed=1), url.removeprefix("s3://data/"))
    expected = list(images(other).batches("train", 1))
    assert_identical(list(data.batches("train", 1)), expected)
    data.close()
    batches = images(url, "loader.batch_size=4", "loader.on_error=skip").batches()
    next(batches)
    s3.upload(folder, url.removeprefix("s3://data/"))
    with pytest.raises(StorageError, match="was changed or removed"):
        next(batches)


def test_a_run_resumes_from_a_bucket_and_keeps_no_credentials(cli, folder, url):
    arguments = "dataset=images", *SMALL["images"], f"dataset.root={folder}", "loader.batch_size=2"
    unbroken, first = cli(*arguments, "trainer.max_steps=4"), cli(*arguments, "trainer.max_steps=2")
    resumed = cli(f"resume={first.folder}", f"dataset.root={url}", "trainer.max_steps=4")
    assert_identical(last(resumed)["state_dict"], last(unbroken)["state_dict"])
    assert url in (resumed.folder / "config.yaml").read_text()
    refused = cli.error("dataset=images", f"dataset.root={url}", environment={"AWS_SECRET_ACCESS_KEY": f"{SECRET}!"})
    assert "Check the client's credentials" in refused
    written = b"".join(file.read_bytes() for file in cli.cwd.rglob("*") if file.is_file())
    assert KEY.encode() not in written and SECRET.encode() not in written


def test_a_wrong_prefix_or_bucket_is_a_mistake_in_the_root(url):
    for root in (f"{url}-not", "s3://no-such-bucket/pets"):
        with pytest.raises(stoker.ConfigError, match=f"dataset.root: {root} does not exist"):
            seen(images(root))
