import errno
import fcntl
import multiprocessing

import pytest

import stoker
from stoker.storage import locked

FORK = multiprocessing.get_context("fork")


def test_a_lock_excludes_others_and_leaves_its_file_as_it_was(tmp_path):
    (file := tmp_path / "run.log").write_text("earlier")
    with locked(file), pytest.raises(BlockingIOError), locked(file, wait_s=0):
        pass
    with locked(file, wait_s=0):
        assert file.read_text() == "earlier"


def test_a_process_that_was_forked_meanwhile_does_not_keep_the_lock(tmp_path):
    done = FORK.Event()
    with locked(tmp_path / "lock"):
        (child := FORK.Process(target=done.wait, daemon=True)).start()
    with locked(tmp_path / "lock", wait_s=0) as descriptor:
        assert descriptor is not None
    done.set()
    child.join()


def test_without_locks_two_that_fill_a_folder_together_both_get_a_whole_one(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "no locks")

    def fill(folder, meanwhile=True):
        (folder / "a").touch()
        if meanwhile:
            cache.folder("index", "key", lambda other: fill(other, False))
        (folder / "b").touch()

    monkeypatch.setattr(fcntl, "flock", unsupported)
    cache = stoker.Cache(tmp_path)
    assert [file.name for file in stoker.visible_entries(cache.folder("index", "key", fill))] == ["a", "b"]
