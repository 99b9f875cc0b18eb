"""UCF101 against specialists: batch 8; 32 frames, 171x128, a random 112 crop and a flip, as bytes."""

from functools import partial
from pathlib import Path

from benchmarks.data import files, videos
from benchmarks.specialists import crops
from benchmarks.specialists.videos import peers
from benchmarks.workload import Workload

FILES, FRAMES, SIDE = 400, 32, 112


def prepare(scratch: Path, data: Path | None) -> Workload:
    originals = videos.ucf101(scratch, data, FILES)
    paths = files.repeated(originals, FILES, scratch / "files")
    return Workload(
        dataset="ucf101",
        overrides=[
            f"dataset.root={scratch / 'files'}",
            "dataset.val_fraction=0",
            "~dataset.transforms.train.normalize",
        ],
        batch_size=8,
        peers=peers(paths, FRAMES, 1, SIDE, crops.ucf101),
        files=f"{len(originals)} {'real' if data else 'generated'} clips, repeated to {FILES}",
        floor=partial(videos.decode_only, paths[:132], FRAMES, 1),
        cached={"cached": ["dataset.cache=true"]},
    )
