"""Videos come out in their shown shape, and damage costs only the frames that it touches."""

from fractions import Fraction

import av
import numpy as np
import pytest

import stoker
from stoker.base import doubts
from stoker.media import video_index
from tests.media.video_kinds import NO_SCENE_CUTS, remux
from tests.videos import numbers_shown, write_video

X264 = {"x264-params": "keyint=12:min-keyint=12:scenecut=0:bframes=2:b-adapt=0"}
X265 = {"x265-params": "keyint=12:min-keyint=12:scenecut=0:open-gop=0:pools=none:frame-threads=1:log-level=none"}
CODECS = {
    "h264.mp4": ("libx264", X264),
    "h264.mkv": ("libx264", X264),
    "hevc.mp4": ("libx265", X265),
    "mpeg4.avi": ("mpeg4", {"g": "12", **NO_SCENE_CUTS}),
    "vp9.webm": ("libvpx-vp9", {"g": "12", "keyint_min": "12", "deadline": "realtime", "cpu-used": "8"}),
}


@pytest.fixture(autouse=True)
def _unwarned():
    doubts.forget()


@pytest.mark.parametrize("aspect", [Fraction(2), Fraction(1, 2)])
@pytest.mark.parametrize(("name", "degrees"), [("a.mp4", 0), ("a.mp4", 90), ("a.mkv", 0), ("a.avi", 0), ("a.ts", 0)])
def test_a_circle_is_round_whatever_the_shape_of_the_pixels(tmp_path, caplog, name, degrees, aspect):
    y, x = np.mgrid[:64, :96]
    pixels = np.uint8(255) * (np.hypot(y - 31.5, (x - 47.5) * float(aspect)) < 18)
    with av.open(str(tmp_path / name), "w") as container:
        stream = container.add_stream("mpeg4" if name == "a.avi" else "libx264", rate=25)
        stream.height, stream.width, stream.codec_context.sample_aspect_ratio = 64, 96, aspect
        if degrees:
            stream.set_display_rotation(degrees)
        for _ in range(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="gray")))
        container.mux(stream.encode(None))
    video = stoker.Video.open(tmp_path / name)
    assert video.size == (64, 96 * aspect)[:: -1 if degrees else 1]
    circle = video.read()[0, 0] > 127
    np.testing.assert_allclose([circle.any(0).sum(), circle.any(1).sum()], 36, atol=2)
    assert not caplog.text


def damage(path, number, how):
    with av.open(str(path)) as container:
        packet = bytes([packet for packet in container.demux() if packet.size][number])
    content = bytearray(path.read_bytes())
    start, kept = content.index(packet), {"zeros": 0, "ones": 0, "tail": min(len(packet) // 2, 24)}[how]
    content[start + kept : start + len(packet)] = (b"\xff" if how == "ones" else b"\0") * (len(packet) - kept)
    path.write_bytes(content)


@pytest.mark.parametrize("kind", CODECS)
def test_a_bad_packet_anywhere_leaves_the_other_frames_exact_and_in_their_places(tmp_path, caplog, kind):
    sound = write_video(tmp_path / kind, 48, *CODECS[kind])
    truth = stoker.Video.open(sound).read()
    for number, how in [(0, "zeros"), (1, "ones"), (12, "zeros"), (17, "zeros"), (45, "ones"), (47, "zeros")]:
        (path := tmp_path / f"{number}{sound.suffix}").write_bytes(sound.read_bytes())
        damage(path, number, how)
        caplog.clear()
        video = stoker.Video.open(path)
        whole, clear = video.read(), np.flatnonzero(np.arange(48) // 12 != number // 12)
        assert video.length == 48 and whole[:, clear].equal(truth[:, clear]), (number, how)
        for frames in (clear[::5], np.arange(number // 12 * 12 + 1, 48, 5)):
            assert video.select(frames).read().equal(whole[:, frames]), (number, how)
        video.verify()
        (message,) = caplog.messages
        assert path.name in message and "damaged near frame" in message


@pytest.mark.parametrize("proxies", [False, True])
def test_damage_that_only_decoding_finds_is_named_again_when_the_frames_are_cached(tmp_path, caplog, proxies):
    damage(path := write_video(tmp_path / "a.avi", 48, *CODECS["mpeg4.avi"]), 24, "tail")
    cache = stoker.Cache(tmp_path / "cache", keeps_media=True, keeps_proxies=proxies)
    for runs in (1, 2):
        doubts.forget(), video_index.load.cache_clear()
        assert numbers_shown(stoker.Video.open(path, cache).select(np.arange(3)).read()) == [0, 1, 2]
        assert caplog.text.count("damaged near frame 24") == runs


@pytest.mark.parametrize("proxies", [False, True])
def test_damage_that_stops_a_whole_decode_leaves_clear_clips_the_same_with_and_without_room(tmp_path, proxies):
    sound, rng = write_video(tmp_path / "a.mp4", 48, *CODECS["hevc.mp4"]), np.random.default_rng(0)
    with av.open(str(sound)) as container:
        packets = [(packet.pos, packet.size) for packet in container.demux() if packet.size]
    for trial in range(30):
        (start, size), content = packets[rng.integers(37, 48)], bytearray(sound.read_bytes())
        place = start + rng.integers(8, min(14, size))
        content[place] = rng.integers(256)
        (path := tmp_path / f"{trial}.mp4").write_bytes(content)
        caches = (stoker.Cache(tmp_path / str(gb), gb, keeps_media=True, keeps_proxies=proxies) for gb in (1, 0))
        kept, unkept = (stoker.Video.open(path, cache).select(np.arange(3)).read() for cache in caches)
        assert kept.equal(unkept) and numbers_shown(kept) == [0, 1, 2]


def test_a_video_that_is_mostly_damage_is_refused(tmp_path):
    path = write_video(tmp_path / "a.mp4", 48, *CODECS["h264.mp4"])
    for number in range(47, 11, -1):
        damage(path, number, "ones")
    with pytest.raises(stoker.DataError, match="36 of its 48 frames"):
        stoker.Video.open(path)


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
@pytest.mark.parametrize("container", ["ts", "mkv", "avi"])
@pytest.mark.parametrize("later", [(96, 128), (64, 64)])
def test_a_change_of_size_is_followed_and_a_change_of_shape_is_named(tmp_path, caplog, codec, container, later):
    parts = [write_video(tmp_path / f"{size}.ts", 6, codec, {"bf": "0"}, size=size) for size in ((48, 64), later)]
    with av.open(str(path := tmp_path / f"joined.{container}"), "w") as joined:
        stream, number = None, 0
        for part in parts:
            with av.open(str(part)) as source:
                stream = stream or joined.add_stream_from_template(source.streams.video[0])
                for packet in (packet for packet in source.demux() if packet.size):
                    packet.stream, packet.pts, packet.dts, packet.time_base = stream, number, number, Fraction(1, 25)
                    packet.duration = 1
                    joined.mux(packet)
                    number += 1
    shown = stoker.Video.open(path).read()
    assert (
        shown.shape == (3, 12, 48, 64) and numbers_shown(shown[..., 2:, :].repeat_interleave(2, -2)) == [*range(6)] * 2
    )
    assert ["changes its shape" in message for message in caplog.messages] == [True] * (later == (64, 64))


def test_a_video_that_starts_between_keyframes_is_named(tmp_path, caplog):
    path = remux(write_video(tmp_path / "a.mp4", 24, *CODECS["h264.mkv"]), tmp_path / "b.mkv", lambda own: own[1:])
    assert numbers_shown(stoker.Video.open(path).read()) == list(range(12, 24))
    assert "b.mkv: starts between keyframes" in caplog.text


def test_hdr_is_named(tmp_path, caplog):
    stoker.Video.open(write_video(tmp_path / "a.mp4", 3, "libx264", color_trc=18))
    assert "a.mp4: is HDR" in caplog.text
