"""UCF101: batch 8; 32 frames, 171x128, a random 112 crop and a flip."""

import logging
import random
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from torch.utils.data import Dataset
from torchvision.transforms import v2

import stoker
from benchmarks.workload import Peer, Workload
from stoker.media import video_decode, video_index

log = logging.getLogger(__name__)

CLIPS, FRAMES, HEIGHT, WIDTH, CROP = 176, 32, 128, 171, 112
MEAN, STD = [110.2, 100.64, 96.0], [58.15, 56.47, 55.33]


class OpenCvClips(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        self.mean, self.std = (torch.tensor(values).view(3, 1, 1, 1) for values in (MEAN, STD))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        capture = cv2.VideoCapture(self.paths[index], cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
        count = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
        capture.set(cv2.CAP_PROP_POS_FRAMES, random.randint(0, max(count - FRAMES, 0)))
        top, left, flip = random.randint(0, HEIGHT - CROP), random.randint(0, WIDTH - CROP), random.random() < 0.5
        clip = np.empty((FRAMES, CROP, CROP, 3), np.uint8)
        for position in range(FRAMES):
            found, frame = capture.read()
            if not found:  # the header overstated the length
                clip[position] = clip[position - 1]
                continue
            crop = cv2.resize(frame, (WIDTH, HEIGHT))[top : top + CROP, left : left + CROP]
            cv2.cvtColor(cv2.flip(crop, 1) if flip else crop, cv2.COLOR_BGR2RGB, clip[position])
        capture.release()
        video = torch.from_numpy(clip).permute(3, 0, 1, 2).contiguous().float()
        return video.sub_(self.mean).div_(self.std), index % 2


class TorchcodecClips(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        self.augment = v2.Compose(
            [v2.Resize((HEIGHT, WIDTH), antialias=False), v2.RandomCrop(CROP), v2.RandomHorizontalFlip()]
        )
        self.mean, self.std = (torch.tensor(values).view(3, 1, 1, 1) for values in (MEAN, STD))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        from torchcodec.decoders import VideoDecoder

        decoder = VideoDecoder(self.paths[index], seek_mode="approximate", num_ffmpeg_threads=1)
        start = random.randint(0, max(len(decoder) - FRAMES - 2, 0))  # its last frames may not exist
        video = self.augment(decoder[start : start + FRAMES]).transpose(0, 1).contiguous().float()
        return video.sub_(self.mean).div_(self.std), index % 2


def prepare(scratch: Path, data: Path | None) -> Workload:
    originals = _videos_of(data) if data else _generated(scratch / "generated")
    paths = []
    for number in range(CLIPS):  # each under a name of its own, so that the cache holds them all
        link = scratch / "clips" / f"class{number % 2}" / f"{number}{originals[number % len(originals)].suffix}"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(originals[number % len(originals)])
        paths.append(str(link))
    peers = {"OpenCV": Peer(partial(OpenCvClips, paths))}
    try:
        import torchcodec.decoders  # noqa: F401

        peers["torchcodec"] = Peer(partial(TorchcodecClips, paths))
    except (ImportError, OSError, RuntimeError):
        log.warning("torchcodec is left out: it needs the benchmarks extra and a system FFmpeg.")
    overrides = [f"dataset.root={scratch / 'clips'}", "dataset.val_fraction=0"]
    files = f"{len(originals)} {'real' if data else 'generated'} clips, repeated to {CLIPS}"
    indexes = {str(path): video_index.scan(str(path)) for path in originals[:32]}
    return Workload("ucf101", overrides, 8, peers, files, partial(_decode_only, indexes))


def _videos_of(root: Path) -> list[Path]:
    data = stoker.load("ucf101", f"dataset.root={root}")
    sources = [data.source(split) for split in data.distinct_splits()]
    paths = sorted(Path(source.file(index) or "") for source in sources for index in range(len(source)))
    return paths[:: max(len(paths) // CLIPS, 1)][:CLIPS]


def _generated(folder: Path) -> list[Path]:
    """Like UCF101's: MPEG-4 at 320x240, half of them with one keyframe and B-frames."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    paths = [folder / f"{number}.avi" for number in range(22)]
    for number, path in enumerate(paths):
        texture = cv2.resize(
            rng.integers(256, size=(30, 40, 3), dtype=np.uint8), (320, 240), None, 0, 0, cv2.INTER_CUBIC
        )
        options = {"g": "12"} if number % 2 else {"g": "600", "bf": "2", "sc_threshold": "1000000000"}
        with av.open(str(path), "w") as container:
            stream = container.add_stream("mpeg4", rate=25, options={"b": "450k", **options})
            stream.codec_context.height, stream.codec_context.width = 240, 320
            for time in range(rng.integers(80, 260)):
                moved = np.roll(texture, (time // 2, time), (0, 1)).astype(np.uint8)
                frame = av.VideoFrame.from_ndarray(moved, format="rgb24")
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
    return paths


def _decode_only(indexes: dict[str, video_index.VideoIndex]) -> int:
    for path, index in [*indexes.items()] * 4:
        start = random.randint(0, max(len(index.frames) - FRAMES, 0))
        for _ in video_decode.decode(path, index, range(start, min(start + FRAMES, len(index.frames)))):
            pass
    return 4 * len(indexes)
