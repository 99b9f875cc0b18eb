import multiprocessing
import os

import numpy as np
import pytest

import stoker
from stoker.media.video import file as video_file
from stoker.media.video import proxy as video_proxy
from tests.batches import assert_identical
from tests.media.video_kinds import COUNT, KINDS
from tests.storage.epochs import FRAMES, entries, epoch
from tests.videos import numbers_shown, write_video

FORK = multiprocessing.get_context("fork")


def proxies(folder, **options):
    return stoker.Cache(folder, keeps_media=True, keeps_proxies=True, **options)


def resized(path, cache, size):
    video = stoker.Video.open(path, cache)
    return video.warp(stoker.Window.resize(video.size, size, fixed=True))


def decibels(one, other):
    return 10 * np.log10(255**2 / (one.double() - other.double()).square().mean().clamp(1e-9).item())


def room_taken(cache_folder):
    return sum(path.stat().st_size for path in cache_folder.glob("media/??/*"))


def test_a_batch_is_the_same_cold_and_warm_and_differs_from_the_exact_one_in_pixels_alone(videos, monkeypatch):
    exact, cold = epoch(videos), epoch(videos, cache="proxy")
    assert len(entries(videos)) == 4
    monkeypatch.delattr(video_file, "decode")
    assert_identical(epoch(videos, cache="proxy"), cold)
    assert cold[0]["frames"].equal(exact[0]["frames"])
    assert not cold[0]["video"].equal(exact[0]["video"])
    assert decibels(cold[0]["video"], exact[0]["video"]) > 30


@pytest.mark.parametrize("kind", ["packed.avi", "empty_picture.avi", "edit_list.mp4", "open_gop.ts", "odd_size.avi"])
def test_frame_numbers_are_the_originals_with_and_without_room(tmp_path, kind):
    path = KINDS[kind](tmp_path / kind)
    kept, unkept = (stoker.Video.open(path, proxies(tmp_path / str(gb), max_gb=gb)) for gb in (1, 0))
    assert numbers_shown(kept.read()) == list(range(COUNT))
    for frames in ([59], [31, 32], [3, 30, 57], [58, 59, 0, 1, 58]):
        clip = kept.select(np.array(frames)).read()
        assert numbers_shown(clip) == frames
        assert unkept.select(np.array(frames)).read().equal(clip)
    assert room_taken(tmp_path / "0") == 0


@pytest.mark.parametrize("size", [(1, 1), (3, 90), (33, 17)])
def test_any_size_has_a_proxy(tmp_path, size):
    path = write_video(tmp_path / "video.avi", 9)
    assert decibels(resized(path, proxies(tmp_path), size).read(), resized(path, None, size).read()) > 20


def test_a_frame_past_the_codecs_limit_is_refused(tmp_path):
    with pytest.raises(stoker.DataError, match="too large for a proxy"):
        resized(write_video(tmp_path / "video.avi", 2), proxies(tmp_path), (2, 9000)).read()


@pytest.mark.full("takes several seconds")
def test_real_proxies_are_close_and_small(real, tmp_path):
    cache, raw = proxies(tmp_path), 0
    for path in [*sorted(real.glob("ucf101/UCF-101/*/*.avi"))[::5], *real.glob("video/rotation/*")]:
        exact = resized(path, None, (128, 171)).read()
        assert decibels(resized(path, cache, (128, 171)).read(), exact) > 35, path
        raw += exact.numel()
    assert room_taken(tmp_path) < raw / 10


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize("mode", ["threads", "processes"])
def test_a_lack_of_room_is_announced_and_changes_no_batch(videos, tmp_path, mode, caplog):
    roomy = epoch(videos, cache="proxy", batch_size=1)
    limit = 0.6 * room_taken(tmp_path / "cache")
    for path in [*entries(videos), tmp_path / "cache/media/used"]:
        path.unlink()
    options = {"cache": "proxy", "cache_max_gb": limit / 1e9, "batch_size": 1}
    assert_identical(epoch(videos, **options, mode=mode, num_workers=2), roomy)
    assert_identical(epoch(videos, **options, num_workers=0), roomy)
    assert 0 < room_taken(tmp_path / "cache") == int((tmp_path / "cache/media/used").read_text()) <= limit
    assert "is made again for each clip" in caplog.text


@pytest.mark.full("takes several seconds")
def test_proxies_and_exact_frames_share_a_folder_and_are_never_taken_for_each_other(videos):
    exact, close = epoch(videos, cache=True), epoch(videos, cache="proxy")
    assert len(entries(videos)) == 8
    assert_identical(epoch(videos, cache=True), exact)
    assert_identical(epoch(videos, cache="proxy"), close)
    assert not close[0]["video"].equal(exact[0]["video"])


@pytest.mark.full("takes several seconds")
def test_a_changed_file_replaces_its_proxy_even_with_its_old_time(videos):
    old, changed = epoch(videos, cache="proxy"), videos / "0/0.avi"
    before = changed.stat()
    write_video(changed, FRAMES, options={"qmin": "25"})
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    new = epoch(videos, cache="proxy")
    assert len(entries(videos)) == 4
    assert not new[0]["video"].equal(old[0]["video"])
    for path in entries(videos):
        path.unlink()
    assert_identical(epoch(videos, cache="proxy"), new)


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[:-1],
        lambda b: b[:24] + b"\xff" * 8 + b[32:],
        lambda b: b[:2000] + bytes([b[2000] ^ 1]) + b[2001:],
    ],
    ids=["empty", "cut", "absurd place", "one bit of a picture"],
)
def test_a_damaged_proxy_is_made_again(tmp_path, damage):
    video = stoker.Video.open(write_video(tmp_path / "video.avi", FRAMES), proxies(tmp_path))
    whole = video.read()
    (entry,) = tmp_path.glob("media/??/*")
    content = entry.read_bytes()
    entry.write_bytes(damage(content))
    assert video.read().equal(whole)
    assert entry.read_bytes() == content


def test_a_job_gets_the_same_pixels_while_another_fills_and_after_that_one_is_killed(tmp_path):
    path, is_filling = write_video(tmp_path / "video.avi", FRAMES), FORK.Event()
    video = stoker.Video.open(path, proxies(tmp_path / "cache"))

    def stall_in_mid_write():
        video_proxy.Proxy._packets = lambda *_: (is_filling.set(), FORK.Event().wait())
        video.read()

    writer = FORK.Process(target=stall_in_mid_write)
    writer.start()
    try:
        assert is_filling.wait(60)
        meanwhile = video.read()
    finally:
        writer.kill()
        writer.join()
    assert room_taken(tmp_path / "cache") == 0
    assert video.read().equal(meanwhile)
    assert room_taken(tmp_path / "cache") > 0


def test_the_log_says_that_pixels_are_approximate(videos, caplog):
    with caplog.at_level("INFO"):
        epoch(videos, cache="proxy")
    assert "close to the originals" in caplog.text


def test_the_override_gives_proxies(videos, tmp_path):
    given = f"dataset.root={videos}", "dataset.val_fraction=0", f"cache.dir={tmp_path / 'cache'}"
    data = stoker.load("ucf101", "dataset.cache=proxy", *given)
    data.batch("train", [0])
    assert 0 < room_taken(tmp_path / "cache") < FRAMES * 3 * 128 * 171 / 10
