import gzip
import io
import pickle
import shutil
import stat
import tarfile
import zipfile

import pytest

import stoker
from stoker import storage
from stoker.base.errors import StorageError
from stoker.storage import member
from tests.batches import assert_identical
from tests.commands import DATASETS
from tests.lightning.test_resume import last
from tests.storage.forms import SMALL, contents, images, load, pack, photographs, seen, shard


def with_member(archive, name, content=b"", **fields):
    member = tarfile.TarInfo(name)
    for field, value in {"size": len(content), **fields}.items():
        setattr(member, field, value)
    with tarfile.open(archive, "a") as tar:
        tar.addfile(member, io.BytesIO(content))
    return archive


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize("dataset", DATASETS)
def test_every_data_set_reads_a_zip_and_shards_as_it_reads_the_folder(dataset, tmp_path):
    data = load(dataset, None)
    expected = seen(data)
    for root in (pack(data.root, tmp_path / "all.zip", "kit/2007/"), shard(data.root, tmp_path / "shards")):
        assert_identical(seen(load(dataset, root)), expected)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
def test_each_kind_of_archive_is_indexed_once(opened, folder, tmp_path, name, caplog):
    archive = pack(folder, tmp_path / name, "./top/", zipfile.ZIP_DEFLATED)
    with caplog.at_level("INFO"):
        for root in (archive, archive / "top", f"file://{archive}"):
            assert contents(opened(root)) == contents(folder)
    assert caplog.text.count(", once.") == 1


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_large_members_are_read_by_range_or_from_a_copy(unpacked, folder, tmp_path, monkeypatch, compression):
    monkeypatch.setattr(member, "MOST_READ_WHOLE", 100)
    archive = pack(folder, tmp_path / "a.zip", "", compression)
    assert_identical(seen(images(archive)), unpacked)
    assert stoker.local_file(archive / "cat/0.bmp").read_bytes() == (folder / "cat/0.bmp").read_bytes()


@pytest.mark.parametrize("workers", ["threads", "fork", pytest.param("forkserver", marks=pytest.mark.full("slow"))])
def test_any_workers_read_an_archive(unpacked, folder, tmp_path, workers):
    data = images(pack(folder, tmp_path / "a.tar.gz"), f"cache.dir={tmp_path}/cache")
    data.configure(
        num_workers=2, **({"mode": workers} if workers == "threads" else {"mode": "processes", "start_method": workers})
    )
    assert_identical(seen(data), unpacked)
    assert pickle.loads(pickle.dumps(data.root)).is_dir()


@pytest.mark.full("takes several seconds")
def test_a_manifest_may_lead_into_archives_or_lie_in_one(folder, tmp_path):
    def table(path, start):
        rows = [f"{start}{file.relative_to(folder)},{file.parent.name}\n" for file in sorted(folder.glob("*/*"))]
        path.write_text("path,label\n" + "".join(rows))
        return f"dataset.manifest={path}"

    expected = seen(images(None, table(folder / "list.csv", "")))[0]
    archive, shards = pack(folder, tmp_path / "a.zip", "top/"), shard(folder, tmp_path / "shards")
    cases = [
        (archive, "dataset.manifest=list.csv"),
        (None, f"dataset.manifest={archive}/top/list.csv"),
        (archive, table(tmp_path / "wrapped.csv", "top/")),
        (None, table(tmp_path / "through.csv", "a.zip/top/")),
        (None, table(tmp_path / "absolute.csv", f"{archive}/top/")),
        (None, table(shards / "beside.csv", "")),
        (shards, "dataset.manifest=beside.csv"),
    ]
    for root, manifest in cases:
        assert_identical(seen(images(root, manifest))[0], expected)


@pytest.mark.full("trains three times")
def test_a_run_resumes_after_its_data_was_packed(cli, folder, tmp_path):
    arguments = "dataset=images", *SMALL["images"], f"dataset.root={folder}", "loader.batch_size=2"
    unbroken, first = cli(*arguments, "trainer.max_steps=4"), cli(*arguments, "trainer.max_steps=2")
    root = pack(folder, tmp_path / "a.zip", "top/")
    resumed = cli(f"resume={first.folder}", f"dataset.root={root}", "trainer.max_steps=4")
    assert_identical(last(resumed)["state_dict"], last(unbroken)["state_dict"])


@pytest.mark.full("takes several seconds")
def test_proposals_are_found_beside_an_archive_and_other_downloads_are_left_alone(tmp_path):
    data = load("detection", None)
    root = shutil.copytree(data.root, tmp_path / "kit")
    beside = [file.rename(tmp_path / file.name) for file in root.glob("*.mat")]
    assert beside
    (tmp_path / "other.tar.gz").write_bytes(b"not even whole")
    archive = pack(root, tmp_path / "VOC.tar", "VOCdevkit/VOC2007/")
    for overrides in ([], [f"dataset.proposals={tmp_path}/*.mat"]):
        assert_identical(seen(load("detection", archive, *overrides)), seen(data))


def test_a_folder_stays_a_folder_beside_its_download_or_under_its_name(unpacked, folder, tmp_path):
    (folder / "left.tar").write_bytes(b"not even whole")
    assert_identical(seen(images(folder.rename(tmp_path / "unpacked.zip"))), unpacked)


def test_a_plugin_that_reads_archives_itself_gets_the_plain_path(folder, tmp_path):
    class Own(stoker.DataModule):
        def open(self, split):
            raise NotImplementedError

    archive, shards = pack(folder, tmp_path / "a.zip", "top/"), shard(folder, tmp_path / "shards")
    assert Own(archive, batch_size=1).root.is_file()
    assert len(list(Own(shards, batch_size=1).root.glob("*.tar"))) == 3


@pytest.mark.full("takes several seconds")
def test_a_replaced_archive_is_never_read_by_its_old_index(folder, tmp_path):
    archive = pack(folder, tmp_path / "a.tar")
    data = images(archive, "dataset.cache=true", "loader.num_workers=1", "loader.mode=processes")
    list(data.batches())
    pack(other := photographs(tmp_path / "other", seed=1), archive)
    assert_identical(list(data.batches("train", 1)), list(images(other).batches("train", 1)))
    data.close()
    batches = images(archive, "loader.batch_size=2", "loader.on_error=skip").batches()
    next(batches)
    pack(folder, archive, "top/")
    with pytest.raises(StorageError, match=r"a\.tar was changed"):
        next(batches)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
@pytest.mark.parametrize("kept", [0, 100, 3072, 3300, 5000])
def test_a_truncated_archive_is_named(opened, folder, tmp_path, name, kept):
    archive = pack(folder, tmp_path / name)
    archive.write_bytes(archive.read_bytes()[:kept])
    with pytest.raises(stoker.DataError, match=f"{name}: is truncated"):
        opened(archive)


def test_a_damaged_member_of_a_zip_is_named(folder, tmp_path):
    content = bytearray((archive := pack(folder, tmp_path / "a.zip")).read_bytes())
    content[500] ^= 1
    archive.write_bytes(content)
    with pytest.raises(stoker.DataError, match=r"a\.zip/cat/6\.bmp: is damaged"):
        seen(images(archive))


def test_names_and_links_lead_nowhere_outside_the_archive(folder, tmp_path):
    archive = with_member(pack(folder, tmp_path / "a.tar"), f"{tmp_path}/absolute", b"x")
    with_member(archive, "out", type=tarfile.SYMTYPE, linkname=str(folder / "cat/0.bmp"))
    with_member(archive, "cat/soft", type=tarfile.SYMTYPE, linkname="../hard")
    with_member(archive, "hard", type=tarfile.LNKTYPE, linkname="cat/0.bmp")
    (packed := tmp_path / "a.tgz").write_bytes(gzip.compress(archive.read_bytes()))
    root = stoker.as_path(packed)
    assert (root / "cat/soft").read_bytes() == (folder / "cat/0.bmp").read_bytes()
    assert (root / str(tmp_path)[1:] / "absolute").read_bytes() == b"x"
    assert not (tmp_path / "absolute").exists()
    with pytest.raises(stoker.DataError, match="a link to no file of its archive"):
        stoker.Image.open(root / "out")
    with pytest.raises(stoker.DataError, match="whose name leads out of it"):
        seen(images(with_member(archive, "cat/../../up", b"x")))


def test_an_archive_that_would_unpack_past_a_limit_is_refused_by_its_headers(folder, tmp_path):
    member = tarfile.TarInfo("zeros")
    member.size = 1 << 32
    (tmp_path / "bomb.tar.gz").write_bytes(gzip.compress(member.tobuf() + bytes(4096)))
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(100))
        archive.filelist[0].file_size = 1 << 30
    for name in ("bomb.tar.gz", "bomb.zip"):
        with pytest.raises(stoker.DataError, match="the limit is 200 times its size"):
            seen(images(tmp_path / name))
    with pytest.raises(stoker.StokerError, match=r"the limit is cache\.max_gb"):
        seen(images(pack(folder, tmp_path / "a.tar.gz"), "cache.max_gb=0.000001"))


def test_what_is_unpacked_counts_together_towards_the_limit(folder, tmp_path):
    cache = f"cache.dir={tmp_path}/cache", "cache.max_gb=0.00002"  # for one archive of 12 kB
    seen(images(pack(folder, tmp_path / "a.tar.gz"), *cache))
    with pytest.raises(stoker.StokerError, match=r"Earlier ones take 11,952 bytes"):
        seen(images(pack(folder, tmp_path / "b.tar.gz"), *cache))


def test_a_zip_may_mark_its_folders_by_their_mode_alone(unpacked, folder, tmp_path):
    with zipfile.ZipFile(pack(folder, tmp_path / "a.zip", "top/"), "a") as archive:
        (entry := zipfile.ZipInfo("top")).external_attr = 0o40755 << 16
        archive.writestr(entry, b"")
    assert_identical(seen(images(tmp_path / "a.zip")), unpacked)


def test_a_link_in_a_zip_reads_as_its_file(opened, folder, tmp_path):
    link = zipfile.ZipInfo("cat/link.bmp")
    link.external_attr = stat.S_IFLNK << 16
    with zipfile.ZipFile(archive := pack(folder, tmp_path / "a.zip"), "a") as zipped:
        zipped.writestr(link, "../café/1.bmp")
    assert (opened(archive) / "cat/link.bmp").read_bytes() == (folder / "café/1.bmp").read_bytes()


def encrypted(folder, place):
    content = bytearray(pack(folder, place / "a.zip").read_bytes())
    content[content.index(b"PK\1\2") + 8] |= 1  # the first flag in the central directory
    (place / "a.zip").write_bytes(content)
    return place / "a.zip"


def joined(folder, place):
    (place / "two.tar").write_bytes(pack(folder, place / "a.tar").read_bytes() * 2)
    return place / "two.tar"


def empty(folder, place):
    zipfile.ZipFile(place / "a.zip", "w").close()
    return place / "a.zip"


def tar_with(name, **fields):
    return lambda folder, place: with_member(pack(folder, place / "a.tar"), name, **fields)


UNREADABLE = {
    "is encrypted": encrypted,
    "in another way than Deflate": lambda folder, place: pack(folder, place / "a.zip", "", zipfile.ZIP_BZIP2),
    "more follows its end": joined,
    "an archive with nothing in it": empty,
    "holes is sparse": tar_with("holes", pax_headers={"GNU.sparse.map": "0,0", "GNU.sparse.size": "9"}),
    "dog is a link to a folder": tar_with("dog", type=tarfile.SYMTYPE, linkname="cat"),
    "a header declares": tar_with("noted", pax_headers={"comment": "x" * (1 << 21)}),
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_an_archive_that_would_be_misread_is_refused_with_the_cause(opened, folder, tmp_path, cause):
    with pytest.raises(stoker.DataError, match=cause):
        opened(UNREADABLE[cause](folder, tmp_path))


def test_shards_that_share_a_name_are_refused(folder, tmp_path):
    pack(folder, shard(folder, tmp_path / "shards") / "whole.tar")
    with pytest.raises(stoker.DataError, match="Shards must share no name"):
        seen(images(tmp_path / "shards"))


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_damaged_large_member_is_not_copied(opened, folder, tmp_path, monkeypatch, compression):
    monkeypatch.setattr(member, "MOST_READ_WHOLE", 100)
    content = bytearray((archive := pack(folder, tmp_path / "a.zip", "", compression)).read_bytes())
    content[500] ^= 1
    archive.write_bytes(content)
    for _ in range(2):
        with pytest.raises(stoker.DataError, match=r"cat/6\.bmp: is damaged"):
            stoker.local_file(opened(archive) / "cat/6.bmp")


def test_a_rar_gets_the_command_that_unpacks_it(tmp_path):
    (tmp_path / "UCF101.rar").write_bytes(b"Rar!\x1a\x07\x00" + bytes(100))
    with pytest.raises(stoker.ConfigError, match=f"unrar x {tmp_path}/UCF101.rar"):
        seen(load("ucf101", tmp_path / "UCF101.rar"))


def test_any_fsspec_url_is_a_root(unpacked, folder):
    import fsspec

    fsspec.filesystem("memory").put(str(folder), "/bucket/pets", recursive=True)
    assert_identical(seen(images("memory://bucket/pets")), unpacked)


def test_a_first_pass_finds_no_change_when_only_earlier_data_changed(opened, folder, tmp_path):
    opened(pack(folder, tmp_path / "a.zip"))
    pack(folder, tmp_path / "a.zip", "top/")
    opened(folder)
    assert storage.Snapshot() == storage.refresh()
