import stoker
from stoker.tasks.cache import CacheReport


def test_the_cache_can_be_seen_and_cleared_without_touching_other_files(cli, tmp_path):
    cache = tmp_path / "cache"
    (cache / "media/ab").mkdir(parents=True)
    (cache / "media/ab/mine.txt").write_text("not Stoker's")
    data = stoker.load("siftflow", f"dataset.root={stoker.load('siftflow').root}", f"cache.dir={cache}")
    data.batch("train", [0])
    assert "decoded media: 0.0 MB" not in cli("task=cache", f"cache.dir={cache}").output
    cli("task=cache", f"cache.dir={cache}", "task.clear=all")
    assert [path.name for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock"] == ["mine.txt"]


def test_an_unwritable_cache_is_explained(cli, tmp_path):
    (tmp_path / "file").touch()
    assert "cache.dir=PATH" in cli.error("dataset=ucf101", f"cache.dir={tmp_path / 'file/cache'}")


def test_a_file_that_a_running_job_renames_meanwhile_counts_as_empty(cli, tmp_path):
    (partial := tmp_path / "cache/media/partial").mkdir(parents=True)
    (partial / ".clip.partial").symlink_to("renamed")  # it is listed, and gone when it is looked at
    assert "decoded media: 0.0 MB" in cli("task=cache", f"cache.dir={tmp_path / 'cache'}").output


def test_a_cache_that_does_not_exist_is_not_made(tmp_path):
    assert "There is no cache in" in CacheReport("all").report({"cache": {"dir": tmp_path / "none"}})
    assert not list(tmp_path.iterdir())
