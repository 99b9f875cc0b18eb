"""UCF101: batch 8; 32 frames, 171x128, a random 112 crop and a flip."""

import random
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset
from torchvision.transforms import v2

from benchmarks.data import files, videos
from benchmarks.specialists.videos import torchcodec_peer
from benchmarks.workload import Peer, Workload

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
    originals = videos.ucf101(scratch, data, CLIPS)
    paths = files.repeated(originals, CLIPS, scratch / "clips")
    peers = {"OpenCV": Peer(partial(OpenCvClips, paths)), **torchcodec_peer(partial(TorchcodecClips, paths))}
    return Workload(
        "ucf101",
        [f"dataset.root={scratch / 'clips'}", "dataset.val_fraction=0"],
        8,
        peers,
        f"{len(originals)} {'real' if data else 'generated'} clips, repeated to {CLIPS}",
        partial(videos.decode_only, paths[:32] * 4, FRAMES, 1),
        {"cached": ["dataset.cache=true"]},
    )
