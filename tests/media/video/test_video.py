import os
import struct
import weakref

import av
import numpy as np
import pytest

import stoker
from stoker.media.video import index as video_index
from stoker.media.video.container import plane_bytes
from stoker.media.video.decode import decode, seeks_exactly
from tests.media.video_kinds import COUNT, KINDS, pack_b_frames
from tests.videos import numbers_shown, plain_frames, plain_rgb, write_video


@pytest.fixture(scope="module", params=KINDS)
def video_file(request, tmp_path_factory):
    return KINDS[request.param](tmp_path_factory.mktemp("video") / request.param)


def luma(frame):
    return plane_bytes(frame.planes[0]).tobytes()


def assert_seeks_are_exact(path, starts, length=3):
    """On the fast path alone: the fallback to a plain decode must not be what makes it right."""
    truth = [luma(frame) for frame in plain_frames(path)]
    index = video_index.build(str(path))
    assert len(index.times) == len(truth)
    for start in range(len(truth))[starts]:
        numbers = range(start, min(start + length, len(truth)))
        assert [luma(frame) for frame in index.table.decode(str(path), numbers)] == truth[start:][:length], start


def test_every_start_gives_the_frames_of_a_plain_decode(video_file):
    assert_seeks_are_exact(video_file, slice(None))


def test_frames_show_their_own_numbers_at_any_stride(video_file, caplog):
    video = stoker.Video.open(video_file)
    assert video.length == COUNT
    for frames in ([0], [59], [5, 6, 7], [1, 4, 7, 10, 13], [3, 30, 57], [58, 59, 0, 1, 58]):
        assert numbers_shown(video.select(np.array(frames)).read()) == frames
    assert not caplog.text


def test_colours_match_ffmpeg(video_file):
    error = np.abs(stoker.Video.open(video_file).read().numpy().astype(int) - plain_rgb(video_file))
    assert error.mean() < 3


def assert_crops_are_those_of_the_whole(video, rng):
    for _ in range(8):
        size = tuple(rng.integers(1, 90, 2).tolist())
        resized = video.warp(stoker.Window.resize(video.size, size, fixed=True))
        (top, bottom), (left, right) = (sorted(rng.choice(side + 1, 2, replace=False).tolist()) for side in size)
        crop = stoker.Window.crop(size, top, left, bottom - top, right - left)
        expected = (whole := resized.read())[..., top:bottom, left:right]
        assert resized.warp(crop).read().equal(expected)
        for axis in (-1, -2):
            flip = stoker.Window.flip(crop.size, vertical=axis == -2)
            assert resized.warp(crop).warp(flip).read().equal(expected.flip(axis))
    stretch = stoker.Window.crop(size, top, left, bottom - top, right - left, to=(13, 17))
    assert resized.warp(stretch).read().equal(resized.holding(whole).warp(stretch).read())


def test_cropping_before_the_colours_are_converted_changes_no_bit(video_file):
    video = stoker.Video.open(video_file).select(np.arange(3, 14))
    assert_crops_are_those_of_the_whole(video, np.random.default_rng(0))


def test_real_crops_are_those_of_the_whole_frames(real):
    rng = np.random.default_rng(0)
    for path in sorted(real.glob("ucf101/UCF-101/*/*.avi"))[::4]:
        assert_crops_are_those_of_the_whole(stoker.Video.open(path).select(np.arange(11)), rng)


def test_the_generated_packed_video_really_is_packed(tmp_path):
    times = [frame.pts for frame in plain_frames(pack_b_frames(tmp_path / "packed.avi"))]
    assert times != sorted(times)


def test_bt709_video_is_not_read_as_bt601(tmp_path):
    colour = np.array([200, 40, 90], np.uint8)
    with av.open(str(tmp_path / "hd.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"x264-params": "colormatrix=bt709"})
        stream.codec_context.height = stream.codec_context.width = 32
        frame = av.VideoFrame.from_ndarray(np.tile(colour, (32, 32, 1)), format="rgb24")
        container.mux(stream.encode(frame.reformat(format="yuv420p", dst_colorspace="itu709")))
        container.mux(stream.encode(None))
    np.testing.assert_allclose(stoker.Video.open(tmp_path / "hd.mp4").read()[:, 0, 16, 16], colour, atol=3)


def test_tags_that_are_not_utf_8_do_no_harm(tmp_path):
    path = write_video(tmp_path / "tagged.avi", 5)
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xe9v\xff"))
    assert numbers_shown(stoker.Video.open(path).read()) == list(range(5))


def test_a_seek_that_goes_wrong_falls_back_to_a_plain_decode(tmp_path):
    path = str(KINDS["one_keyframe.avi"](tmp_path / "video.avi"))
    index = video_index.scan(path)
    frames = index.table.frames.copy()
    frames["is_start"] = True  # as if every frame claimed to be a keyframe
    lying = index._replace(table=index.table._replace(frames=frames))
    assert len(list(lying.table.decode(path, [30, 31]))) < 2
    assert seeks_exactly(path, index) and not seeks_exactly(path, lying)
    assert [luma(frame) for frame in decode(path, lying, [30, 31])] == [luma(f) for f in plain_frames(path)[30:32]]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_rotation_and_mirroring_metadata_are_applied(tmp_path, turns, mirrored):
    path = write_video(tmp_path / "upright.mp4", 3, "libx264")
    upright = stoker.Video.open(path).read().numpy()
    content = bytearray(path.read_bytes())
    cos, sin = [(1, 0), (0, 1), (-1, 0), (0, -1)][turns]  # the track's matrix turns clockwise
    side = -1 if mirrored else 1
    matrix = [value << 16 for value in (side * cos, side * sin, 0, -sin, cos)]
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, *matrix)
    (tmp_path / "turned.mp4").write_bytes(content)
    turned = stoker.Video.open(tmp_path / "turned.mp4")
    np.testing.assert_array_equal(turned.read(), np.rot90(upright[..., ::side], -turns, (2, 3)))
    assert turned.warp(stoker.Window.resize(turned.size, (20, 30), fixed=True)).read().shape == (3, 3, 20, 30)
    assert_crops_are_those_of_the_whole(turned, np.random.default_rng(turns))


def test_several_clips_get_a_leading_axis(tmp_path):
    video = stoker.Video.open(write_video(tmp_path / "video.avi", 20))
    frames = np.array([[0, 1, 2], [1, 2, 3]])
    for source in (video, video.holding(video.read())):
        assert [numbers_shown(clip) for clip in source.select(frames).read()] == frames.tolist()


@pytest.mark.parametrize("content", [b"", b"not a video" * 100, b"ffconcat version 1.0\nfile other.avi\n"])
def test_an_undecodable_file_is_named(tmp_path, content):
    write_video(tmp_path / "other.avi", 3)
    (tmp_path / "bad.avi").write_bytes(content)
    with pytest.raises(stoker.DataError, match=r"bad\.avi: cannot be decoded"):
        stoker.Video.open(tmp_path / "bad.avi")


def test_a_video_that_was_cut_off_is_refused(tmp_path):
    path = write_video(tmp_path / "cut.avi", COUNT)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(stoker.DataError, match="is truncated"):
        stoker.Video.open(path)


def test_joined_transport_streams_are_one_video(tmp_path, caplog):
    path = write_video(tmp_path / "joined.ts", 20, "libx264", {"g": "5"})
    path.write_bytes(path.read_bytes() * 2)
    assert numbers_shown(stoker.Video.open(path).select(np.array([18, 21, 38])).read()) == [18, 1, 18]
    assert not caplog.text


def test_a_frame_has_the_same_colours_whether_or_not_earlier_recordings_were_decoded(tmp_path):
    path, tags = tmp_path / "joined.ts", ({}, {"colorspace": 1, "color_primaries": 1, "color_trc": 1}, {})
    path.write_bytes(b"".join(write_video(path, 20, "libx264", {"g": "5"}, **own).read_bytes() for own in tags))
    index = stoker.Video.open(path).file.index
    (sought,) = decode(str(path), index, [55])
    assert sought.colorspace == plain_frames(path)[55].colorspace


def test_the_index_is_kept_and_rebuilt_when_damaged_or_stale(tmp_path):
    cache, path = stoker.Cache(tmp_path / "cache"), write_video(tmp_path / "video.avi", 10)
    assert stoker.Video.open(path, cache).length == 10
    (entry,) = (tmp_path / "cache").glob("indexes/*/*")
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-5])
    video_index._load.cache_clear()
    assert stoker.Video.open(path, cache).length == 10
    assert entry.read_bytes() == whole
    assert stoker.Video.open(write_video(path, 14), cache).length == 14


def test_real_videos_seek_exactly(real):
    paths = sorted([*real.glob("ucf101/UCF-101/*/*.avi"), *real.glob("video/*/*")])
    assert len(paths) == 29
    for number, path in enumerate(paths):
        assert_seeks_are_exact(path, slice(number % 3, None, 23))


@pytest.mark.parametrize("name", ["BabyCrawling_g19_c01", "Kayaking_g12_c03"])
def test_real_packed_and_overstated_videos_are_exact_from_every_start(real, name):
    assert_seeks_are_exact(next(real.glob(f"ucf101/UCF-101/*/v_{name}.avi")), slice(None))


def test_real_rotated_videos_come_out_upright(real):
    paths = list(real.glob("video/rotation/*.mov"))
    assert len(paths) == 4
    for path in paths:
        turns = round(plain_frames(path)[0].rotation / 90)
        expected = np.rot90(plain_rgb(path), turns, (2, 3))
        assert np.abs(stoker.Video.open(path).read().numpy().astype(int) - expected).mean() < 3


def test_times_follow_the_timestamps_and_the_rate_where_those_start_over(tmp_path):
    ticks = [3, 4, 5, 9, 10, 20, *range(21, 60)]
    uneven = write_video(tmp_path / "uneven.mkv", len(ticks), "libx264", times=ticks)
    np.testing.assert_allclose(stoker.Video.open(uneven).times(), (np.array(ticks) - 3) / 25)
    (tmp_path / "joined.ts").write_bytes(write_video(tmp_path / "part.ts", 40, "libx264").read_bytes() * 2)
    np.testing.assert_allclose(stoker.Video.open(tmp_path / "joined.ts").times(), np.arange(80) / 25)


def test_the_cache_keeps_only_the_parts_of_a_long_video_that_clips_reach(tmp_path, monkeypatch):
    monkeypatch.setattr("stoker.media.video.file._FRAMES_IN_ENTRY", 16)
    path, frames = write_video(tmp_path / "a.avi", COUNT), np.array([14, 15, 16, 59])
    for room in (2.5 * 16 * 3 * 48 * 64 / 1e9, 1, 1):  # for two of the three parts, then for all
        video = stoker.Video.open(path, stoker.Cache(tmp_path / "cache", room, keeps_media=True))
        assert video.select(frames).read().equal(stoker.Video.open(path).read()[:, frames])
        assert len(list(tmp_path.glob("cache/media/??/*"))) == 2 + (room == 1)


def test_nothing_keeps_the_bytes_of_a_video_in_memory(tmp_path):
    file = stoker.MemoryFile.of(write_video(tmp_path / "a.avi", 3).read_bytes())
    for cache in (None, None, stoker.Cache(tmp_path / "cache", keeps_media=True)):
        stoker.Video.open(file, cache).read()
    kept = weakref.ref(file)
    del file
    assert kept() is None


@pytest.mark.parametrize(
    ("change", "message"),
    [(lambda path: write_video(path, 3, "libvpx"), "has no frame 9"), (os.remove, "cannot be read")],
)
def test_a_video_that_is_shortened_or_removed_after_it_was_opened_is_named(tmp_path, change, message):
    video = stoker.Video.open(path := write_video(tmp_path / "a.webm", 10, "libvpx"))
    change(path)
    with pytest.raises(stoker.DataError, match=rf"a\.webm: {message}"):
        video.select(np.array([9])).read()
