import stoker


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
