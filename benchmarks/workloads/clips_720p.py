"""720p against specialists: batch 4; 16 frames at stride 4, a random resized crop to 224 and a flip, as bytes."""

from functools import partial
from pathlib import Path

from benchmarks.data import files, videos
from benchmarks.specialists import crops
from benchmarks.specialists.videos import peers
from benchmarks.workload import Workload

FILES, FRAMES, STRIDE, SIDE = 32, 16, 4, 224

_TRAIN = "dataset.transforms.train"
_STEPS = (
    f"{_TRAIN}.clip.length={FRAMES}",
    f"{_TRAIN}.clip.stride={STRIDE}",
    *(f"~{_TRAIN}.{step}" for step in ("resize", "random_crop", "normalize")),
    f"+{_TRAIN}.random_resized_crop={{size:{SIDE},_before_:hflip}}",
)


def prepare(scratch: Path, data: Path | None) -> Workload:
    originals = videos.joined_at_720p(scratch, videos.ucf101(scratch, data, FILES))
    paths = files.repeated(originals, FILES, scratch / "files")
    kind = "real" if data else "generated"
    return Workload(
        dataset="ucf101",
        overrides=[f"dataset.root={scratch / 'files'}", "dataset.val_fraction=0", *_STEPS],
        batch_size=4,
        peers=peers(paths, FRAMES, STRIDE, SIDE, crops.random_resized),
        files=f"{len(originals)} videos of 600 frames from {kind} clips, repeated to {FILES}",
        floor=partial(videos.decode_only, paths[:12], FRAMES, STRIDE),
        cached={"proxy": ["dataset.cache=proxy", f"+{_TRAIN}.shrink={{_name_:resize,size:256,_after_:clip}}"]},
    )
