"""An index from the packets says what a plain decode says, or is not made."""

import dataclasses
from contextlib import suppress

import numpy as np
import pytest

import stoker
from stoker.media import video_decode, video_index
from stoker.media.bitstreams.syntax import UnsureError
from stoker.media.video_index import plane_bytes
from tests.media.video_kinds import COUNT, KINDS, PYRAMID, remux, with_an_empty_picture
from tests.videos import plain_frames, write_video

NEED_A_DECODE = {
    *("open_gop.mp4", "open_gop.mkv", "open_gop.ts", "false_times.mp4"),
    *("variable_rate.webm", "full_range.avi", "ten_bits.mkv"),
}


def pixels(frames):
    return [(frame.colorspace, frame.color_range, [plane_bytes(p).tobytes() for p in frame.planes]) for frame in frames]


def assert_the_packets_tell_the_truth(path, rng):
    listed, scanned, truth = video_index.from_packets(path), video_index.scan(path), pixels(plain_frames(path))
    listed = video_index.VideoIndex.from_bytes(listed.to_bytes())
    assert listed.frames["packet"].tolist() == scanned.frames["packet"].tolist()
    assert (listed.size, listed.orientation) == (scanned.size, scanned.orientation)
    np.testing.assert_array_equal(listed.times(), scanned.times())
    for count in (len(truth), 1, 2, 3, 5, 8, 13):
        numbers = sorted(set(rng.permutation(len(truth))[:count].tolist()))
        assert pixels(video_decode.decode_by_seeking(path, listed, numbers)) == [truth[n] for n in numbers], numbers


@pytest.mark.parametrize("kind", KINDS)
def test_usual_videos_are_indexed_from_their_packets_and_the_others_are_decoded(tmp_path, kind):
    path = str(KINDS[kind](tmp_path / kind))
    assert (video_index.build(path).pictures is None) == (kind in NEED_A_DECODE)
    if kind not in NEED_A_DECODE:
        assert_the_packets_tell_the_truth(path, np.random.default_rng(0))


def test_every_real_video_is_indexed_from_its_packets(real):
    paths = sorted([*real.glob("ucf101/UCF-101/*/*.avi"), *real.glob("video/*/*")])
    assert len(paths) == 29
    for number, path in enumerate(paths):
        assert_the_packets_tell_the_truth(str(path), np.random.default_rng(number))


@pytest.mark.parametrize(
    "options",
    ["keyint=300:bframes=16:b-adapt=0", "cqm=jvt:slices=3", "keyint=1", "aud=1:repeat-headers=1:keyint=20"],
)
def test_other_settings_of_x264_are_followed(tmp_path, options):
    path = write_video(tmp_path / "video.mp4", 150, "libx264", {"x264-params": options}, colorspace=1, color_range=2)
    assert_the_packets_tell_the_truth(str(path), np.random.default_rng(0))


def without(number):
    return lambda packets: packets[:number] + packets[number + 1 :]


ODD = {
    "interlaced.mp4": lambda path: write_video(path, 20, "libx264", {"x264-params": "interlaced=1"}),
    "refreshed.mp4": lambda path: write_video(path, 40, "libx264", {"x264-params": "intra-refresh=1:keyint=10"}),
    "ends_empty.avi": lambda path: with_an_empty_picture(path, COUNT),
    "headless.avi": lambda path: remux(KINDS["b_frames.avi"](path.with_name("whole.avi")), path, without(0)),
    "headless.mkv": lambda path: remux(write_video(path.with_name("a.mp4"), 40, "libx264", PYRAMID), path, without(0)),
    "holed.mkv": lambda path: remux(write_video(path.with_name("a.mp4"), 40, "libx264", PYRAMID), path, without(5)),
}


@pytest.mark.parametrize("kind", ODD)
def test_what_the_packets_cannot_tell_comes_from_a_decode(tmp_path, kind):
    path = str(ODD[kind](tmp_path / kind))
    with pytest.raises(UnsureError):
        video_index.from_packets(path)
    index, truth = video_index.build(path), pixels(plain_frames(path))
    assert len(index.frames) == len(truth)
    assert pixels(video_decode.decode(path, index, range(3, len(truth), 4))) == truth[3::4]


@pytest.mark.parametrize("kind", ["b_frames.avi", "packed.avi", "pyramid.mp4", "hevc.mp4"])
def test_a_damaged_header_gives_the_count_of_a_plain_decode_or_fails_the_check(tmp_path, kind):
    whole = KINDS[kind](tmp_path / kind)
    content, rng, passed = whole.read_bytes(), np.random.default_rng(0), []
    for turn, position in enumerate(rng.choice(video_index.scan(str(whole)).packets["position"], 25)):
        damaged = bytearray(content)
        damaged[position + rng.integers(10)] ^= 1 << rng.integers(8)
        (path := tmp_path / f"{turn}{whole.suffix}").write_bytes(damaged)
        with suppress(stoker.DataError):
            video = stoker.Video.open(path)
            video.verify()
            passed.append((video.length, path))
    assert passed
    assert passed == [(len(video_index.scan(str(path)).frames), path) for _, path in passed]


def test_damage_that_the_decoder_hides_looks_as_in_a_plain_decode(tmp_path):
    path = KINDS["keyframes.avi"](tmp_path / "video.avi")
    content = bytearray(path.read_bytes())
    position, size, _ = video_index.scan(str(path)).packets[24]
    content[position + size // 2 : position + size] = bytes(size - size // 2)
    path.write_bytes(content)
    index, truth = video_index.from_packets(str(path)), plain_frames(path)
    assert truth[24].is_corrupt
    assert pixels(video_decode.decode(str(path), index, [26, 27])) == pixels(truth[26:28])


def test_the_check_finds_an_index_that_is_wrong(tmp_path, monkeypatch):
    video = stoker.Video.open(KINDS["keyframes.avi"](tmp_path / "video.avi"))
    short = dataclasses.replace(video.file.index, frames=video.file.index.frames[:-1])
    monkeypatch.setattr(video_decode, "load", lambda *_: short)
    with pytest.raises(stoker.DataError, match="frame 59 is not what its packets announce"):
        video.verify()
