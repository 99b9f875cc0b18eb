"""Clips from OpenCV's `VideoCapture`, and from torchcodec with approximate seeking."""

import importlib
import logging
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset

from benchmarks.specialists.crops import Crop
from benchmarks.workload import Peer

log = logging.getLogger(__name__)


@dataclass
class _Clips(Dataset[tuple[torch.Tensor, int]]):
    paths: Sequence[str]
    frames: int
    stride: int
    side: int
    choose_crop: Callable[[int, int], Crop]

    def __len__(self) -> int:
        return len(self.paths)

    def start(self, available: int) -> int:
        return random.randint(0, max(available - (self.frames - 1) * self.stride - 1, 0))


class OpenCvClips(_Clips):
    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        capture = cv2.VideoCapture(self.paths[index], cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
        height, width = int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT)), int(capture.get(cv2.CAP_PROP_FRAME_WIDTH))
        capture.set(cv2.CAP_PROP_POS_FRAMES, self.start(int(capture.get(cv2.CAP_PROP_FRAME_COUNT))))
        crop, frame = self.choose_crop(height, width), np.empty((height, width, 3), np.uint8)
        clip = np.empty((self.frames, self.side, self.side, 3), np.uint8)
        for position, out in enumerate(clip):
            for _ in range(self.stride - 1 if position else 0):
                capture.grab()
            capture.read(frame)  # where the header overstated the length, the last frame stays
            crop.write(frame, out)
            cv2.cvtColor(out, cv2.COLOR_BGR2RGB, out)
        capture.release()
        return torch.from_numpy(clip), index % 2


class TorchcodecClips(_Clips):
    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        from torchcodec.decoders import VideoDecoder

        decoder = VideoDecoder(self.paths[index], seek_mode="approximate", num_ffmpeg_threads=1, dimension_order="NHWC")
        available = len(decoder) - 2  # its last frames may not exist
        start, crop = self.start(available), self.choose_crop(decoder.metadata.height, decoder.metadata.width)
        clip = np.empty((self.frames, self.side, self.side, 3), np.uint8)
        for position, out in enumerate(clip):  # one at a time, so that each is resized while it is in the CPU's cache
            crop.write(decoder[min(start + position * self.stride, available - 1)].numpy(), out)
        return torch.from_numpy(clip), index % 2


def peers(*arguments: Any) -> dict[str, Peer]:
    return {"OpenCV": Peer(partial(OpenCvClips, *arguments)), **torchcodec_peer(partial(TorchcodecClips, *arguments))}


def torchcodec_peer(dataset: Callable[[], Dataset[Any]]) -> dict[str, Peer]:
    try:
        importlib.import_module("torchcodec.decoders")
    except (ImportError, OSError, RuntimeError):
        log.warning("torchcodec is left out: it needs the benchmarks extra and a system FFmpeg.")
        return {}
    return {"torchcodec": Peer(dataset, imports=["torchcodec.decoders"])}
