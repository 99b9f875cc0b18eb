"""Epochs over a folder of videos, with the cache beside it."""

from contextlib import closing

from stoker.datamodules.ucf101 import UCF101

FRAMES, SIDE = 40, 40


def epoch(videos, number=0, side=SIDE, **options):
    steps = {
        "clip": {"length": 6, "stride": 2},
        "resize": {"size": [side, side]},
        "random_crop": {"size": 32},
        "hflip": {},
    }
    data = UCF101(videos, transforms={"train": steps}, val_fraction=0, cache_dir=videos.parent / "cache", **options)
    with closing(data):
        return list(data.batches("train", number))


def entries(videos):
    return {path: path.stat().st_mtime_ns for path in videos.parent.glob("cache/media/??/*")}
