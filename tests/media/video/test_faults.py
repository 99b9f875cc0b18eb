"""Videos come out as a player shows them. One whose frames are probably wrong is refused until that is accepted."""

from fractions import Fraction

import av
import numpy as np
import pytest

import stoker
from stoker.media.video import index as video_index
from stoker.media.video.container import plain_decode
from tests.media.video_kinds import KINDS, NO_SCENE_CUTS, remux
from tests.videos import numbered_frame, numbers_shown, plain_frames, write_video

X264 = {"x264-params": "keyint=12:min-keyint=12:scenecut=0:bframes=2:b-adapt=0"}
X265 = {"x265-params": "keyint=12:min-keyint=12:scenecut=0:open-gop=0:pools=none:frame-threads=1:log-level=none"}
CODECS = {
    "h264.mp4": ("libx264", X264),
    "h264.mkv": ("libx264", X264),
    "hevc.mp4": ("libx265", X265),
    "mpeg4.avi": ("mpeg4", {"g": "12", **NO_SCENE_CUTS}),
    "vp9.webm": ("libvpx-vp9", {"g": "12", "keyint_min": "12", "deadline": "realtime", "cpu-used": "8"}),
}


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


def opened_despite(cause, path, cache=None):
    """The video with `cause` accepted. Without, it must be refused, and the key named."""
    video = stoker.Video.open(path, cache, accept=[cause])
    whole = video.read()
    assert whole.shape == video.shape and len(video.times()) == video.length
    for use in (stoker.Video.read, stoker.Video.verify):
        with pytest.raises(stoker.DataError, match=rf"{path.name}: .*dataset.accept=\[{cause}\]"):
            use(stoker.Video.open(path, cache))
    return video


def damage(path, number, how):
    with av.open(str(path)) as container:
        packet = bytes([packet for packet in container.demux() if packet.size][number])
    content = bytearray(path.read_bytes())
    start, kept = content.index(packet), len(packet) // 2 if how == "tail" else 0
    content[start + kept : start + len(packet)] = (b"\xff" if how == "ones" else b"\0") * (len(packet) - kept)
    path.write_bytes(content)


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
@pytest.mark.parametrize("container", ["ts", "mkv", "avi"])
@pytest.mark.parametrize("later", [(96, 128), (64, 64)])
def test_a_change_of_size_is_followed_and_a_change_of_shape_is_refused(tmp_path, codec, container, later):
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
    shown = (opened_despite("stretch", path) if later == (64, 64) else stoker.Video.open(path)).read()
    assert (
        shown.shape == (3, 12, 48, 64) and numbers_shown(shown[..., 2:, :].repeat_interleave(2, -2)) == [*range(6)] * 2
    )


@pytest.mark.parametrize("kind", CODECS)
def test_a_bad_packet_anywhere_is_refused_and_once_accepted_spoils_only_its_own_part(tmp_path, kind):
    sound = write_video(tmp_path / kind, 48, *CODECS[kind])
    truth = stoker.Video.open(sound).read()
    for number, how in [(0, "zeros"), (1, "ones"), (12, "zeros"), (17, "zeros"), (45, "ones"), (47, "zeros")]:
        (path := tmp_path / f"{number}{sound.suffix}").write_bytes(sound.read_bytes())
        damage(path, number, how)
        video = opened_despite("damage", path)
        whole, before, after = video.read(), number // 12 * 12, 36 - number // 12 * 12
        early = max(before - 2, 0)  # the decoder may give the last two frames before the damage late
        assert whole[:, :early].equal(truth[:, :early]) and video.length == len(list(plain_decode(str(path))))
        assert whole[:, video.length - after :].equal(truth[:, 48 - after :]), (number, how)
        assert video.select(np.arange(1, video.length, 5)).read().equal(whole[:, 1::5]), (number, how)


@pytest.mark.parametrize("kind", ["h264.mp4", "hevc.mp4"])
def test_a_video_that_lacks_a_packet_is_refused_when_opened_or_has_only_true_frames(tmp_path, kind):
    sound, refusals = write_video(tmp_path / kind, 24, *CODECS[kind]), 0
    truth = stoker.Video.open(sound).read()
    for number in range(1, 24):
        path = remux(sound, tmp_path / f"{number}.mp4", lambda own, number=number: own[:number] + own[number + 1 :])
        try:
            video = stoker.Video.open(path)
        except stoker.DataError:
            refusals += 1
            assert opened_despite("damage", path).length == len(plain_frames(path))
        else:  # no other frame refers to it
            assert video.length == 23 and video.read().equal(truth[:, numbers_shown(video.read())]), number
    assert 5 < refusals < 20


@pytest.mark.parametrize("kept", [{}, {"keeps_media": True}, {"keeps_media": True, "keeps_proxies": True}])
def test_damage_that_only_decoding_finds_refuses_the_clips_that_reach_it_whatever_is_cached(tmp_path, kept):
    damage(path := write_video(tmp_path / "a.avi", 72, *CODECS["mpeg4.avi"]), 36, "tail")
    cache = stoker.Cache(tmp_path / "cache", **kept)
    for _ in range(2):
        video_index._load.cache_clear()
        video = stoker.Video.open(path, cache)
        assert numbers_shown(video.select(np.array([0, 1, 70])).read()) == [0, 1, 70]
        with pytest.raises(stoker.DataError, match="near frame 36"):
            video.select(np.array([40])).read()
        assert opened_despite("damage", path, cache).length == 72


@pytest.mark.parametrize(
    "kind", ["pyramid.mkv", "pyramid.mp4", "open_gop.ts", "open_gop.mkv", "hevc.mp4", "variable_rate.webm"]
)
def test_a_video_that_was_cut_without_encoding_starts_at_its_next_keyframe(tmp_path, caplog, kind):
    sound = KINDS[kind](tmp_path / kind)
    truth = stoker.Video.open(sound).read()
    with av.open(str(sound)) as container:
        keyframe = [number for number, packet in enumerate(container.demux()) if packet.is_keyframe][1]
    for start in (3, keyframe):
        path = remux(sound, tmp_path / f"{start}{kind}", lambda own, start=start: own[start:])
        video = stoker.Video.open(path)
        assert video.length >= 35 and video.read().equal(truth[:, -video.length :]) and not caplog.text


def test_hdr_is_refused_until_it_is_accepted(tmp_path):
    path = write_video(tmp_path / "a.mp4", 3, "libx264", color_trc=18)
    assert numbers_shown(opened_despite("hdr", path, stoker.Cache(tmp_path / "cache")).read()) == [0, 1, 2]


def test_a_video_far_shorter_than_it_declares_is_refused_until_that_is_accepted(tmp_path):
    path = write_video(tmp_path / "cut.mkv", 60, "mjpeg", pix_fmt="yuvj420p")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert 20 < opened_despite("short", path).length < 35


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.avi"])
def test_longer_sound_and_a_second_video_stream_are_ordinary(tmp_path, caplog, name):
    with av.open(str(tmp_path / name), "w") as container:
        streams = [container.add_stream("mpeg4", 25, height=48, width=64, bit_rate=300_000) for _ in range(2)]
        sound = container.add_stream("aac", 8000, layout="mono")
        for frame in [*(av.VideoFrame.from_ndarray(numbered_frame(n), format="rgb24") for n in range(10)), None]:
            for stream in streams:
                container.mux(stream.encode(frame))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 24_000), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux(sound.encode(silence) + sound.encode(None))
    assert numbers_shown(stoker.Video.open(tmp_path / name).read()) == list(range(10)) and not caplog.text


def test_a_frame_that_is_shown_before_the_damaged_one_that_it_refers_to_is_refused(tmp_path):
    path = write_video(tmp_path / "a.mp4", 12, *CODECS["h264.mp4"])
    damage(path, 4, "tail")  # frame 6
    video = stoker.Video.open(path)
    assert numbers_shown(video.select(np.array([2, 3])).read()) == [2, 3]
    with pytest.raises(stoker.DataError, match="damaged"):
        video.select(np.array([4])).read()


def test_a_packet_that_has_changed_since_it_was_indexed_is_not_decoded(tmp_path):
    index = video_index.build(str(path := write_video(tmp_path / "a.mp4", 3, *CODECS["hevc.mp4"])))
    assert len(list(index.table.decode(str(path), [0]))) == 1
    damage(path, 0, "tail")  # which HEVC's decoder would not notice
    assert not list(index.table.decode(str(path), [0]))


def test_a_video_past_the_limit_of_frames_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("stoker.media.video.container.MAX_FRAMES", 5)
    assert stoker.Video.open(write_video(tmp_path / "a.avi", 5)).length == 5
    with pytest.raises(stoker.DataError, match="more than 5 frames"):
        stoker.Video.open(write_video(tmp_path / "b.avi", 6))
