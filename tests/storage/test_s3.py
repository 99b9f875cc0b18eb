import zipfile

import pytest

import stoker
from benchmarks.s3 import KEY, SECRET
from stoker.base.errors import StorageError
from stoker.sources.source import fingerprint
from stoker.storage import blob, member
from stoker.storage.remote import client
from tests.batches import assert_identical
from tests.commands import DATASETS
from tests.lightning.test_resume import last
from tests.storage.forms import SMALL, images, load, pack, photographs, seen, shard
from tests.storage.test_mapped import sequences

pytestmark = pytest.mark.full("needs an S3 server")


@pytest.fixture
def s3(s3_server):
    yield s3_server
    for control in ("delay_ms", "failures", "most_waiting"):
        s3_server.relay[control] = 0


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
def test_worker_processes_read_objects_shards_and_compressed_tars(unpacked, s3, folder, url, tmp_path, start_method):
    packed = shard(folder, tmp_path / "shards"), pack(folder, tmp_path / "a.tar.gz")
    workers = "loader.num_workers=1", "loader.mode=processes", f"loader.start_method={start_method}"
    for root in (url, *(s3.upload(path, f"{tmp_path.name}/{path.name}") for path in packed)):
        assert_identical(seen(images(root, *workers)), unpacked)


def test_large_videos_are_read_in_blocks(s3, monkeypatch):
    monkeypatch.setattr(member, "MOST_READ_WHOLE", 100)
    monkeypatch.setattr(blob, "BLOCK", 10_000)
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
    assert len(data.source("train")) == 1100 and fingerprint(data.source("train"))
    assert s3.relay["requests"] - before == 2
    s3.relay["delay_ms"] = 500
    data.batch("train", range(8))
    assert s3.relay["most_waiting"] == 8


@pytest.mark.parametrize("mode", ["threads", "processes"])
def test_a_worker_asks_for_its_next_batch_before_it_has_this_one(s3, folder, url, mode):
    data = images(url, "loader.num_workers=1", f"loader.mode={mode}", "loader.batch_size=1")
    s3.relay["delay_ms"] = 300
    assert_identical(list(data.batches()), list(images(folder, "loader.batch_size=1").batches()))
    assert s3.relay["most_waiting"] > 1


def test_a_change_on_any_page_of_a_long_listing_is_seen_by_the_next_epoch(s3, tmp_path):
    folder = photographs(tmp_path / "many", 1100)
    data = images(root := s3.upload(folder, "pages"), "cache.remote=true")
    last = [len(data.source("train")) - 1]
    data.batch("train", last)
    before = int(s3.relay["requests"])
    next(data.stream("train", 0, "cpu"))
    assert s3.relay["requests"] - before == 2 + 8
    name = data.source("train").file(last[0]).removeprefix(f"{root}/")
    (folder / name).write_bytes((folder / "cat/0.bmp").read_bytes())
    s3.upload(folder / name, f"pages/{name}")
    next(data.stream("train", 1, "cpu"))
    assert_identical(data.batch("train", last), images(folder).batch("train", last))


@pytest.mark.parametrize("caching", ["cache.remote=true", "cache.remote=false"])
def test_a_manifest_s_objects_are_never_stale_whatever_its_first_row(s3, folder, url, tmp_path, caching):
    def table(name, start):
        rows = [f"{start}/{file.relative_to(folder)},{file.parent.name}\n" for file in sorted(folder.glob("*/*"))]
        (tmp_path / name).write_text(f"path,label\n{tmp_path}/first.bmp,cat\n" + "".join(rows))
        return f"dataset.manifest={tmp_path / name}"

    (tmp_path / "first.bmp").write_bytes((folder / "cat/0.bmp").read_bytes())
    data = images(None, table("urls.csv", url), caching)
    list(data.batches())
    for seed in (1, 2):
        expected = list(images(None, table("own.csv", photographs(folder, seed=seed))).batches("train", 1))
        s3.upload(folder, url.removeprefix("s3://data/"))
        assert_identical(list(data.batches("train", 1)), expected)
        data = images(None, table("urls.csv", url), caching)


def test_a_folder_for_each_file_costs_no_request_for_each(s3, folder, tmp_path):
    s3.direct.pipe({f"data/cases/{case}/a.bmp": (folder / "cat/0.bmp").read_bytes() for case in range(200)})
    rows = "".join(f"s3://data/cases/{case}/a.bmp,{case % 2}\n" for case in range(200))
    (tmp_path / "cases.csv").write_text(f"path,label\n{rows}")
    images("s3://data/cases/0").root.exists()  # forgets the bucket's earlier listings
    before, data = int(s3.relay["requests"]), images(None, f"dataset.manifest={tmp_path}/cases.csv")
    assert len(data.source("train")) == 200 and fingerprint(data.source("train"))
    assert s3.relay["requests"] - before < 12
    assert data.batch("train", [0, 199])["label"].tolist() == [0, 1]


def test_a_long_object_comes_in_several_blocks_at_once(s3, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(blob, "BLOCK", 1000)
    root = s3.upload(pack(folder, tmp_path / "a.tar.gz"), f"{tmp_path.name}/a.tar.gz")
    s3.relay["delay_ms"] = 100
    assert len(images(root).source("train")) == 8
    assert s3.relay["most_waiting"] > 2


def test_a_listing_gives_awkward_names_as_they_are(s3, tmp_path):
    names = ["a b", "a+b", "a%20b", "a&<b>", "é", "x y/+z"]
    s3.direct.pipe({f"data/na mes+/{name}": name.encode() for name in names})
    top = stoker.as_path("s3://data/na mes+")
    assert {entry.name for entry in stoker.scan_folder(top)} == {name.partition("/")[0] for name in names}
    assert [(top / name).read_text() for name in names] == names
    assert all(client.seems_unchanged(page) for deep in (True, False) for _, page in client.listing(str(top), deep))


def test_an_hdf5_file_is_fetched_once_and_never_served_stale(s3, tmp_path):
    url = s3.upload(sequences(tmp_path / "data"), tmp_path.name)
    data = load("sequential", url, "loader.batch_size=2")
    list(data.batches())
    before = int(s3.relay["requests"])
    list(data.batches("train", 1))
    assert s3.relay["requests"] - before == 1  # the listing
    s3.upload(sequences(tmp_path / "data", chunks=(7, 3)), tmp_path.name)
    with pytest.raises(stoker.StokerError, match="changed while it was in use"):
        list(data.batches("train", 2))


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
    monkeypatch.setattr(member, "MOST_READ_WHOLE", 100)
    data = load("ucf101", s3.upload(load("ucf101", None).root, "outage"))
    file = data.source("train").file(0)
    s3.relay["failures"] = 10**6
    with pytest.raises(StorageError):
        stoker.Video.open(file)


def test_kept_objects_are_not_fetched_again_and_stay_within_the_limit(s3, folder, url, tmp_path):
    expected = list(images(folder).batches("train", 1))
    for limit, fetched in ((1, 0), (0.000005, 5)):
        data = images(url, "cache.remote=true", f"cache.dir={tmp_path}/{limit}", f"cache.max_gb={limit}")
        list(data.batches())
        before = int(s3.relay["requests"])
        assert_identical(list(data.batches("train", 1)), expected)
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
    with pytest.raises(StorageError, match="was changed"):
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
