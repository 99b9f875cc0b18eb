"""Photographs against specialists: batch 64; a random resized crop to 224 and a flip, as bytes."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from torchvision.datasets import ImageFolder

import stoker
from benchmarks.data import files, photographs
from benchmarks.specialists.photographs import SIDE, peers
from benchmarks.workload import Workload
from stoker.plugins.geometry import HorizontalFlip, RandomResizedCrop

FILES = 3200


def prepare(scratch: Path, data: Path | None) -> Workload:
    originals = photographs.found(scratch, data, FILES)
    return over(originals, FILES, scratch, f"{'real' if data else 'generated'} photographs")


def over(originals: Sequence[Path], count: int, scratch: Path, what: str) -> Workload:
    paths = files.repeated(originals, count, scratch / "files")
    kilobytes = sum(path.stat().st_size for path in originals) / len(originals) / 1e3
    return Workload(
        dataset="",
        overrides=[],
        batch_size=64,
        peers=peers(paths),
        files=f"{len(originals):,} {what} of {kilobytes:,.0f} kB, repeated to {count:,}",
        floor=partial(photographs.decode_only, paths[: count // 16]),
        loader=partial(_loader, scratch / "files"),
    )


def _loader(root: Path, **settings: Any) -> tuple[Any, int]:
    data = ImageFolder(root, loader=stoker.Image.open)
    steps = [RandomResizedCrop(SIDE), HorizontalFlip()]
    return stoker.Loader(data, steps, shuffle=True, persistent_workers=True, **settings), len(data)
