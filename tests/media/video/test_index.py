"""An index from the packets says what a plain decode says, or is not made."""

import itertools
import re
from contextlib import suppress

import av
import numpy as np
import pytest

import stoker
from stoker.media.video import decode as video_decode
from stoker.media.video import index as video_index
from stoker.media.video.bitstreams import hevc
from stoker.media.video.bitstreams.syntax import Bits, MissingPictureError, UnsureError
from stoker.media.video.container import plane_bytes
from stoker.media.video.pictures import PictureTable
from tests.media.video_kinds import COUNT, HEVC, KINDS, PYRAMID, remux, with_an_empty_picture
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
    assert listed.table.of_frames.tolist() == scanned.table.frames["packet"].tolist()
    assert (listed.size, listed.orientation) == (scanned.size, scanned.orientation)
    assert listed.faults == scanned.faults == {}
    np.testing.assert_array_equal(listed.times, scanned.times)
    for count in (len(truth), 1, 2, 3, 5, 8, 13):
        numbers = sorted(set(rng.permutation(len(truth))[:count].tolist()))
        assert pixels(listed.table.decode(path, numbers)) == [truth[n] for n in numbers], numbers


@pytest.mark.parametrize("kind", KINDS)
def test_usual_videos_are_indexed_from_their_packets_and_the_others_are_decoded(tmp_path, kind):
    path = str(KINDS[kind](tmp_path / kind))
    assert isinstance(video_index.build(path).table, PictureTable) == (kind not in NEED_A_DECODE)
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
    assert len(index.times) == len(truth) and list(index.faults) == ["damage"] * (kind in ("headless.avi", "holed.mkv"))
    assert pixels(video_decode.decode(path, index, range(3, len(truth), 4))) == truth[3::4]


@pytest.mark.parametrize("kind", ["b_frames.avi", "packed.avi", "pyramid.mp4", "hevc.mp4"])
def test_a_damaged_header_gives_the_count_of_a_plain_decode_or_fails_the_check(tmp_path, kind):
    whole = KINDS[kind](tmp_path / kind)
    content, rng, passed = whole.read_bytes(), np.random.default_rng(0), []
    for turn, position in enumerate(rng.choice(video_index.scan(str(whole)).table.packets["position"], 25)):
        damaged = bytearray(content)
        damaged[position + rng.integers(10)] ^= 1 << rng.integers(8)
        (path := tmp_path / f"{turn}{whole.suffix}").write_bytes(damaged)
        with suppress(stoker.DataError):
            video = stoker.Video.open(path)
            video.verify()
            passed.append((video.length, path))
    assert passed
    assert passed == [(len(video_index.scan(str(path)).times), path) for _, path in passed]


def test_verifying_finds_an_index_that_is_wrong(tmp_path, monkeypatch):
    path = KINDS["keyframes.avi"](tmp_path / "video.avi")
    index = video_index.from_packets(str(path))
    monkeypatch.setattr(video_index, "from_packets", lambda _: index._replace(times=index.times[:-1]))
    with pytest.raises(stoker.DataError, match="not what its packets announce"):
        stoker.Video.open(path).verify()


@pytest.mark.parametrize(
    "options", ["scaling-list=default", "temporal-layers=3:ref=5", "bframes=0", "weightb=1", "aud=1:repeat-headers=1"]
)
def test_other_settings_of_x265_are_followed(tmp_path, options):
    path = write_video(tmp_path / "a.mp4", 30, "libx265", {"x265-params": f"{HEVC['x265-params']}:{options}"})
    assert_the_packets_tell_the_truth(str(path), np.random.default_rng(0))


def test_lists_of_references_may_lie_in_an_hevc_streams_parameters(tmp_path):
    for turn in ("pass=1:multi-pass-opt-rps=1", "pass=2:multi-pass-opt-rps=1"):
        options = {"x265-params": f"{HEVC['x265-params']}:keyint=40:stats={tmp_path / 'stats'}:{turn}"}
        path = write_video(tmp_path / "a.mp4", 40, "libx265", options)
    assert_the_packets_tell_the_truth(str(path), np.random.default_rng(0))
    with pytest.raises(MissingPictureError):
        video_index.from_packets(str(remux(path, tmp_path / "b.mp4", without(21))))


def test_an_hevc_list_of_references_may_be_derived_from_an_earlier_one():
    """x265 never does so, so these are written out: a shift, then which steps are kept."""
    lists = [[-8, -10, -12, -16]]
    for written in ("1 0 00100 1 1 00 00 1", "1 0 010 1 01 1 1", "1 0 1 1 00 1 1 1", "1 1 010 1 1 1 1 00"):
        bits = Bits(int(written.replace(" ", "").ljust(16, "0"), 2).to_bytes(2))
        lists.append(hevc._read_list(bits, lists, is_in_slice=False))
    assert lists[1:] == [[-4, -6, 4], [-2, -4, 2, 6], [-1, 1, 3, 7], [-1, -3, 1, 5]]


def test_scaling_lists_in_an_hevc_streams_parameters_are_passed_over(tmp_path):
    lines, rng = [], np.random.default_rng(0)
    for side, mode, plane in itertools.product((4, 8, 16, 32), ("INTRA", "INTER"), ("LUMA", "CHROMAU", "CHROMAV")):
        name = f"{mode}{side}X{side}_{plane}"
        steps = rng.integers(8, 40, min(side, 8) ** 2) if plane == "LUMA" else [20] * min(side, 8) ** 2  # V repeats U
        lines += [f"{name} =", ",".join(map(str, steps)), *[f"{name}_DC =", "20"] * (side > 8)]
    (lists := tmp_path / "lists.txt").write_text("\n".join(lines) + "\n")
    path = write_video(
        tmp_path / "a.mp4", 14, "libx265", {"x265-params": f"{HEVC['x265-params']}:scaling-list={lists}"}
    )
    assert_the_packets_tell_the_truth(str(path), rng)


def test_scaling_lists_in_an_h264_streams_parameters_are_passed_over(tmp_path):
    """x264 puts its lists elsewhere, so these are written in: whole, the default, and one that ends early."""
    rising, default, short = "1" + "010" * 16, "1" + "000010001", "1" + "00100" + "011" + "000010011"
    lists = rising + default + short + "000" + "1" + "010011" * 32 + "0"
    plain, path = write_video(tmp_path / "plain.mp4", 14, "libx264", PYRAMID), tmp_path / "a.mp4"
    with av.open(str(plain)) as original, av.open(str(path), "w") as copy:
        context = (stream := copy.add_stream_from_template(original.streams.video[0])).codec_context
        record, size = context.extradata, context.extradata[7]
        bits = Bits(record[12 : 8 + size].replace(b"\0\0\3", b"\0\0")).rest().rstrip("0")
        bits = bits[:7] + "1" + lists + bits[8:]
        body = int(bits + "0" * (-len(bits) % 8), 2).to_bytes((len(bits) + 7) // 8)
        unit = record[8:12] + re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", body)
        context.extradata = record[:7] + bytes([len(unit)]) + unit + record[8 + size :]
        for packet in original.demux():
            packet.stream = stream
            copy.mux([packet] if packet.size else [])
    assert pixels(plain_frames(path)) != pixels(plain_frames(plain))
    assert_the_packets_tell_the_truth(str(path), np.random.default_rng(0))
