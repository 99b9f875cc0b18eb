import itertools
import multiprocessing
import os
import time

import numpy as np
import pytest

import stoker
from stoker import storage
from stoker.media.video import file as video_file
from stoker.storage.cache.budget import budget_of
from stoker.tasks.cache import CacheReport
from tests.batches import assert_identical
from tests.storage.epochs import FRAMES, SIDE, entries, epoch
from tests.videos import write_video

ENTRY_BYTES = FRAMES * 3 * SIDE * SIDE


def test_batches_are_the_same_uncached_cold_and_warm_and_still_differ_by_epoch(videos):
    plain = [epoch(videos, number) for number in (0, 1)]
    assert not entries(videos)
    assert_identical([epoch(videos, number, cache=True) for number in (0, 1)], plain)
    assert len(entries(videos)) == 4
    assert not plain[0][0]["video"].equal(plain[1][0]["video"])


def test_a_warm_cache_decodes_nothing(videos, monkeypatch):
    cold = epoch(videos, cache=True)
    monkeypatch.delattr(video_file, "decode")
    assert_identical(epoch(videos, cache=True), cold)


def test_the_log_gives_the_expected_size(videos, caplog):
    with caplog.at_level("INFO"):
        epoch(videos, cache=True)
    assert f"takes about {4 * ENTRY_BYTES / 1e9:.3g} GB" in caplog.text


def test_a_changed_file_replaces_its_entry_even_with_its_old_time(videos):
    epoch(videos, cache=True)
    changed = videos / "0/0.avi"
    before = changed.stat()
    write_video(changed, FRAMES, options={"b": "10k"})
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_identical(epoch(videos, cache=True), epoch(videos))
    assert len(entries(videos)) == 4


def test_a_changed_resize_gets_entries_of_its_own(videos):
    epoch(videos, cache=True)
    assert_identical(epoch(videos, side=36, cache=True), epoch(videos, side=36))


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[: len(b) // 9],
        lambda b: b[:300] + bytes(len(b) - 300),
        lambda b: b[:300] + bytes([b[300] ^ 1]) + b[301:],
        lambda b: b[:-8] + b"\xff" * 8,
    ],
    ids=["empty", "cut", "zeroed", "one bit of a frame", "absurd shape"],
)
def test_a_damaged_entry_is_written_again(tmp_path, damage):
    video = stoker.Video.open(write_video(tmp_path / "video.avi", 6), stoker.Cache(tmp_path, keeps_media=True))
    whole = video.read()
    (entry,) = tmp_path.glob("media/??/*")
    content = entry.read_bytes()
    entry.write_bytes(damage(content))
    assert video.read().equal(whole)
    assert entry.read_bytes() == content


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize("mode", ["threads", "processes"])
def test_what_does_not_fit_is_decoded_and_nothing_is_evicted(videos, mode):
    limited = {"cache": True, "cache_max_gb": 2.5 * ENTRY_BYTES / 1e9, "mode": mode, "batch_size": 1, "num_workers": 2}
    epoch(videos, **limited)
    kept = entries(videos)
    assert len(kept) == 2
    assert_identical(epoch(videos, 1, **limited), epoch(videos, 1, batch_size=1))
    assert entries(videos) == kept


def test_a_writer_that_was_killed_leaves_no_entry_and_blocks_nobody(videos):
    def die_in_mid_write():
        frames = video_file.VideoFile._originals
        video_file.VideoFile._originals = lambda *own: itertools.chain(next(frames(*own))[:1], map(os._exit, [9]))
        epoch(videos, cache=True, num_workers=0)

    writer = multiprocessing.get_context("fork").Process(target=die_in_mid_write)
    writer.start()
    writer.join()
    assert (writer.exitcode, entries(videos)) == (9, {})
    assert_identical(epoch(videos, cache=True), epoch(videos))


def test_a_writer_holds_its_room_until_it_is_killed(tmp_path):
    cache, fork = stoker.Cache(tmp_path, max_gb=1500 / 1e9), multiprocessing.get_context("fork")
    first, second = (storage.CacheEntry(cache, name, 1) for name in ("first", "second"))
    is_writing = fork.Event()
    writer = fork.Process(target=first.write, args=(1000, lambda _: (is_writing.set(), time.sleep(600))))
    writer.start()
    try:
        assert is_writing.wait(60)
        assert not first.write(10, pytest.fail)
        assert not second.write(1000, pytest.fail)
    finally:
        writer.kill()
        writer.join()
    assert second.write(1000, lambda _: bytes(1000))
    assert not any((tmp_path / "media/partial").iterdir())


def test_an_entry_takes_the_room_of_its_real_size_whatever_was_expected(tmp_path):
    cache = stoker.Cache(tmp_path, max_gb=1500 / 1e9)
    small, large, rest = (storage.CacheEntry(cache, name, 1) for name in ("small", "large", "rest"))
    assert small.write(1400, lambda _: b"small")
    assert not large.write(10, lambda _: bytes(1500))
    assert not large.write(10, pytest.fail)
    assert rest.write(1400, lambda _: bytes(1400))
    assert (small.get(pytest.fail), large.exists(), rest.get(pytest.fail)) == (b"small", False, bytes(1400))


def test_entries_that_were_deleted_by_hand_give_their_room_back(tmp_path):
    def write(name):  # as a new run would
        budget_of.cache_clear()
        return storage.CacheEntry(stoker.Cache(tmp_path, max_gb=1500 / 1e9), name, 1).write(1000, lambda _: bytes(1000))

    assert [write("first"), write("second")] == [True, False]
    next(tmp_path.glob("media/??/*")).unlink()
    assert write("second")


def test_processes_that_ask_together_fill_a_folder_once(tmp_path):
    def fill(folder):
        with (tmp_path / "fills").open("a") as file:
            file.write("x")
        time.sleep(0.2)
        (folder / "content").write_text("whole")

    def ask():
        assert (stoker.Cache(tmp_path / "cache").folder("index", "key", fill) / "content").read_text() == "whole"

    askers = [multiprocessing.get_context("fork").Process(target=ask) for _ in range(3)]
    for asker in askers:
        asker.start()
    for asker in askers:
        asker.join()
    assert ([asker.exitcode for asker in askers], (tmp_path / "fills").read_text()) == ([0, 0, 0], "x")
    next(tmp_path.glob("cache/index/*/content")).write_text("damaged")
    ask()


def test_a_cache_takes_its_folder_as_a_string(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cache = stoker.Cache("a/str")
    assert cache.root == tmp_path / "a/str"
    array = cache.arrays("counts", 1, lambda: {"all": np.arange(3)})["all"]
    assert (array.tolist(), array.flags.writeable) == ([0, 1, 2], False)


@pytest.mark.parametrize("arguments", [[None], [""], ["s3://a/b"], ["a", "50"], ["a", -1], ["a", 1, "proxy"]])
def test_a_cache_refuses_what_its_keys_would(arguments):
    with pytest.raises(stoker.ConfigError, match=f"got {arguments[-1]!r}; expected"):
        stoker.Cache(*arguments)


def test_remembered_bytes_are_made_again_only_when_damaged(tmp_path):
    cache = stoker.Cache(tmp_path)
    assert [stoker.remembered(cache, ("a", 1), made) for made in (lambda: b"first", pytest.fail)] == [b"first"] * 2
    (entry,) = tmp_path.glob("media/??/*")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert stoker.remembered(cache, ("a", 1), lambda: b"second") == b"second"


def test_an_index_is_kept_in_a_full_cache(tmp_path):
    entry = storage.CacheEntry(stoker.Cache(tmp_path, max_gb=0), "a.avi", 1, is_index=True)
    assert [entry.get(made) for made in (lambda: b"index", pytest.fail)] == [b"index"] * 2


def test_clearing_takes_an_unfinished_index_and_leaves_a_users_copy(tmp_path):
    storage.CacheEntry(stoker.Cache(tmp_path), "a.avi", 1, is_index=True).get(lambda: b"index")
    (index,) = tmp_path.glob("indexes/??/*")
    index.with_name(f".{index.name}.0123abcd.partial").touch()
    (copy := index.with_suffix(".bak")).touch()
    CacheReport("all").report({"cache": {"dir": tmp_path, "max_gb": 1}})
    assert list(index.parent.iterdir()) == [copy]


def test_digests_are_those_that_checkpoints_hold():
    assert storage.digest(("cat/1.jpg", 3, [0.5])) == "2ea23225df1a9c67437c8579d983e4cc"
