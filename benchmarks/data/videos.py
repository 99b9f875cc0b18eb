"""Clips like UCF101's, and longer ones at 720p."""

import itertools
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import av
import cv2
import numpy as np

import stoker
from benchmarks.data import files
from stoker.media.video import container, decode, index

_GENERATED = 22
_LONG_VIDEOS, _LONG_FRAMES = 6, 600


def ucf101(scratch: Path, data: Path | None, most: int) -> list[Path]:
    if data is None:
        return files.kept(scratch, [], _write_generated)
    module = stoker.load("ucf101", f"dataset.root={data}")
    sources = [module.source(split) for split in module.distinct_splits()]
    return files.spread(sorted(Path(own.file(index) or "") for own in sources for index in range(len(own))), most)


def _write_generated(folder: Path) -> None:
    """Like UCF101's: MPEG-4 at 320x240, half of them with one keyframe and B-frames."""
    rng = np.random.default_rng(0)
    for number in range(_GENERATED):
        coarse = rng.integers(256, size=(30, 40, 3), dtype=np.uint8)
        texture = cv2.resize(coarse, (320, 240), None, 0, 0, cv2.INTER_CUBIC)
        options = {"g": "12"} if number % 2 else {"g": "600", "bf": "2", "sc_threshold": "1000000000"}
        with av.open(str(folder / f"{number}.avi"), "w") as container:
            stream = container.add_stream("mpeg4", rate=25, options={"b": "450k", **options})
            stream.codec_context.height, stream.codec_context.width = 240, 320
            for time in range(rng.integers(80, 260)):
                moved = np.roll(texture, (time // 2, time), (0, 1)).astype(np.uint8)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(moved, format="rgb24")))
            container.mux(stream.encode(None))


def joined_at_720p(scratch: Path, clips: Sequence[Path]) -> list[Path]:
    """The clips one after another, enlarged and cut into videos of 600 frames, with x264's usual keyframes."""

    def join(folder: Path) -> None:
        frames = _endless(clips)
        for number in range(_LONG_VIDEOS):
            with av.open(str(folder / f"{number}.mp4"), "w") as container:
                stream = container.add_stream("libx264", rate=25, options={"preset": "veryfast"})
                codec = stream.codec_context
                codec.height, codec.width, codec.thread_type = 720, 1280, "FRAME"  # slices would change the stream
                for frame in itertools.islice(frames, _LONG_FRAMES):
                    planes = frame.reformat(1280, 720, "yuv420p", interpolation="BICUBIC").to_ndarray()
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")))
                container.mux(stream.encode(None))

    return files.kept(scratch, clips, join)


def _endless(clips: Sequence[Path]) -> Iterator[av.VideoFrame]:
    for path in itertools.cycle(clips):
        yield from container.plain_decode(str(path))


def decode_only(paths: Sequence[str], frames: int, stride: int) -> int:
    """Stoker's own seeking and decoding, with no pixel resized or converted."""
    rng = random.Random(0)
    for path in paths:
        found = index.load(stoker.file_identity(path), None)
        start = rng.randint(0, max(len(found.times) - frames * stride, 0))
        for _ in decode.decode(path, found, range(start, len(found.times), stride)[:frames]):
            pass
    return len(paths)
