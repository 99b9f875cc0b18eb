"""Generated videos with the oddities of real ones."""

import struct
from fractions import Fraction

import av
import numpy as np

from tests.videos import numbered_frame, write_video

COUNT = 60
START = b"\0\0\1\xb6"  # of an MPEG-4 frame
NO_SCENE_CUTS = {"sc_threshold": "1000000000"}
OPEN_GOP = {"x264-params": "keyint=12:min-keyint=12:scenecut=0:open-gop=1:bframes=3:b-adapt=0:ref=3"}
PYRAMID = {"x264-params": "keyint=25:scenecut=0:bframes=3:b-adapt=0:ref=3"}
HEVC = {"x265-params": "keyint=12:min-keyint=12:bframes=3:b-adapt=0:pools=none:frame-threads=1:log-level=none"}
UNEVEN_TIMES = np.cumsum(np.random.default_rng(0).integers(1, 6, COUNT)).tolist()


def not_coded(packet):
    """A frame with the kind and time of `packet` and no picture."""
    header = f"{int.from_bytes(packet.partition(START)[2][:4]):032b}"
    time = header[2:].partition("01")[2][:5]
    return START + int(f"{header[:2]}01{time}10".ljust(12, "0").ljust(16, "1"), 2).to_bytes(2)


def pack_b_frames(path):
    """Rewrite a video as DivX did: a B-frame rides in the packet before, and a stub takes its place."""
    unpacked = write_video(path.with_name("unpacked.avi"), COUNT, options={"g": "12", "bf": "2", **NO_SCENE_CUTS})
    with av.open(str(unpacked)) as source:
        packets = [bytes(packet) for packet in source.demux() if packet.size]
        packets[0] = source.streams.video[0].codec_context.extradata + packets[0]
    kinds = [packet[packet.index(START) + 4] >> 6 for packet in packets]
    packed, position = [], 0
    while position < len(packets):
        end = position + 1
        while end < len(packets) and kinds[end] == 2:
            end += 1
        group = packets[position:end]
        packed += [group[0] + group[1], *group[2:], not_coded(group[0])] if len(group) > 1 else group
        position = end
    # Each keyframe says that the stream is packed.
    mark = b"\0\0\1\xb2DivX503b1393p"
    is_key = [content[content.index(START) + 4] >> 6 == 0 and len(content) > 6 for content in packed]
    packed = [content.replace(START, mark + START, key) for content, key in zip(packed, is_key, strict=True)]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=25)
        stream.codec_context.height, stream.codec_context.width = 48, 64
        for number, content in enumerate(packed):
            packet = av.Packet(content)
            packet.stream, packet.pts, packet.dts, packet.time_base = stream, number, number, Fraction(1, 25)
            packet.is_keyframe = is_key[number]
            container.mux(packet)
    return path


def overstate_length(path):
    content = bytearray(write_video(path, COUNT, options={"g": "12"}).read_bytes())
    struct.pack_into("<I", content, content.index(b"avih") + 24, COUNT + 9)
    struct.pack_into("<I", content, content.index(b"strh") + 40, COUNT + 9)
    path.write_bytes(content)
    with av.open(str(path)) as container:
        assert container.streams.video[0].frames == COUNT + 9
    return path


def remux(source, path, change):
    """Copy a video, with what `change` makes of the list of its packets."""
    with av.open(str(source)) as original, av.open(str(path), "w") as copy:
        stream = copy.add_stream_from_template(original.streams.video[0])
        for packet in change([packet for packet in original.demux() if packet.size]):
            packet.stream = stream
            copy.mux(packet)
    return path


def with_an_empty_picture(path, at=17):
    def insert(packets):
        packets.insert(at, av.Packet(not_coded(bytes(packets[at - 1]))))
        for number, packet in enumerate(packets):
            packet.pts, packet.dts, packet.time_base = number, number, Fraction(1, 25)
        return packets

    return remux(write_video(path.with_name("whole.avi"), COUNT, options={"g": "12"}), path, insert)


def with_an_edit_list(path):
    """As `ffmpeg -ss 0.2 -c copy` cuts: five frames are decoded and not shown."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"threads": "1", **PYRAMID})
        stream.codec_context.height, stream.codec_context.width = 48, 64
        for number in range(-5, COUNT):
            frame = av.VideoFrame.from_ndarray(numbered_frame(number), format="rgb24")
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    with av.open(str(path)) as container:
        assert sum(packet.is_discard for packet in container.demux()) == 5
    return path


def with_times_in_stored_order(path):
    """As a raw stream gets them when it is put into a container."""

    def renumber(packets):
        for number, packet in enumerate(packets):
            packet.pts, packet.dts, packet.time_base = number, number, Fraction(1, 25)
        return packets

    return remux(write_video(path.with_name("true.mp4"), COUNT, "libx264", PYRAMID), path, renumber)


KINDS = {
    "keyframes.avi": lambda path: write_video(path, COUNT, options={"g": "12"}),
    "one_keyframe.avi": lambda path: write_video(path, COUNT, options={"g": "600", "bf": "2", **NO_SCENE_CUTS}),
    "b_frames.avi": lambda path: write_video(path, COUNT, options={"g": "12", "bf": "2"}),
    "packed.avi": pack_b_frames,
    "overstated.avi": overstate_length,
    "empty_picture.avi": with_an_empty_picture,
    "b_frames.mp4": lambda path: write_video(path, COUNT, options={"g": "12", "bf": "2"}),
    "pyramid.mp4": lambda path: write_video(path, COUNT, "libx264", PYRAMID),
    "pyramid.mkv": lambda path: write_video(path, COUNT, "libx264", PYRAMID),
    "baseline.mp4": lambda path: write_video(path, COUNT, "libx264", {"g": "40", "profile": "baseline"}),
    "edit_list.mp4": with_an_edit_list,
    "false_times.mp4": with_times_in_stored_order,
    "hevc.mp4": lambda path: write_video(path, COUNT, "libx265", HEVC),
    "open_gop.mp4": lambda path: write_video(path, COUNT, "libx264", OPEN_GOP),
    "open_gop.mkv": lambda path: write_video(path, COUNT, "libx264", OPEN_GOP),
    "open_gop.ts": lambda path: write_video(path, COUNT, "libx264", OPEN_GOP),
    "variable_rate.mp4": lambda path: write_video(path, COUNT, "libx264", {"g": "10"}, UNEVEN_TIMES),
    "variable_rate.webm": lambda path: write_video(path, COUNT, "libvpx", {"g": "10"}, UNEVEN_TIMES),
    "full_range.avi": lambda path: write_video(path, COUNT, "mjpeg", pix_fmt="yuvj422p"),
    "ten_bits.mkv": lambda path: write_video(path, COUNT, "ffv1", pix_fmt="yuv420p10le"),
    "odd_size.avi": lambda path: write_video(path, COUNT, options={"g": "12"}, size=(47, 73)),
}
