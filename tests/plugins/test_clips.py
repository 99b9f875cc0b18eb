import numpy as np
import pytest

import stoker
from stoker.datamodules.ucf101 import UCF101
from stoker.media.video.color import Converter
from stoker.plugins.clips import Clip, Crops
from tests.datamodules.ucf101.conftest import download  # noqa: F401
from tests.videos import numbers_shown, write_video

TRAIN = "dataset.transforms.train"


def blank(length):
    return stoker.Video(np.zeros((3, length, 2, 2), np.uint8))


def frames(step, video, draws=1):
    rng = np.random.default_rng(0)
    return np.stack([step(stoker.Sample({"video": video}), rng)["frames"].numpy() for _ in range(draws)])


@pytest.mark.parametrize(
    ("length", "count", "expected"),
    [
        (40, 1, [5, 15, 25, 35]),
        (4, 1, [0, 1, 2, 3]),
        (2, 1, [0, 0, 1, 1]),
        (40, 2, [[2, 12, 22, 32], [7, 17, 27, 37]]),
    ],
)
def test_spread_evaluates_the_centre_of_each_part(length, count, expected):
    assert frames(Clip(4, 3, "center", count, spread=True), blank(length))[0].tolist() == expected


def test_spread_trains_on_any_frame_of_each_part_whatever_the_others_drew():
    drawn = frames(Clip(3, spread=True), blank(10), 300)
    assert [set(part) for part in drawn.T.tolist()] == [{0, 1, 2}, {3, 4, 5}, {6, 7, 8, 9}]
    assert len(np.unique(drawn, axis=0)) == 3 * 3 * 4


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
@pytest.mark.parametrize(
    ("fps", "expected"),
    [
        (25, [12, 13, 14, 15, 16]),
        (5, [4, 9, 14, 19, 24]),
        (10, [9, 11, 14, 16, 19]),
        (50, [13, 13, 14, 14, 15]),
        (2.5, [0, 10, 20, 0, 10]),
    ],
)
def test_fps_takes_the_nearest_frames_at_that_rate_and_loops(tmp_path, name, fps, expected):
    video = stoker.Video.open(write_video(tmp_path / name, 30))
    sample = Clip(5, 7, "center", fps=fps)(stoker.Sample({"video": video}), None)
    assert sample["frames"].tolist() == numbers_shown(sample["video"]) == expected


def test_fps_follows_the_timestamps_through_a_pause(tmp_path):
    video = stoker.Video.open(write_video(tmp_path / "a.mkv", 12, "libx264", times=[*range(6), *range(20, 26)]))
    assert frames(Clip(6, start="center", fps=5), video).tolist() == [[0, 5, 5, 5, 6, 11]]


def test_a_clip_at_a_rate_starts_anywhere_that_fits_in_its_stretch(tmp_path):
    stretch = stoker.Video.open(write_video(tmp_path / "a.avi", 30)).select(np.arange(10, 24))
    assert np.unique(frames(Clip(3, fps=5), stretch, 50), axis=0).tolist() == [[n, n + 5, n + 10] for n in range(4)]


def test_fps_needs_a_file():
    with pytest.raises(stoker.ConfigError, match=r"clip\.fps needs a video's file"):
        frames(Clip(fps=5), blank(9))


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize("dataset", ["ucf101", "videos"])
def test_evaluation_follows_spread_and_fps_and_both_together_are_refused(download, dataset):  # noqa: F811
    def load(*options):
        root = f"dataset.root={download}", f"{TRAIN}.clip.length=5"
        return stoker.load(dataset, *root, *(f"{TRAIN}.clip.{option}" for option in options))

    assert load("spread=true").batch("test", [0])["frames"].tolist() == [[5, 15, 25, 35, 45]]
    assert load("fps=5").batch("test", [0])["frames"].tolist() == [[14, 19, 24, 29, 34]]
    with pytest.raises(stoker.ConfigError, match=r"train\.clip: spread and fps"):
        load("spread=true", "fps=5").pipeline("train")


def test_three_crops_of_overlapping_clips_convert_each_frame_once(download, monkeypatch):  # noqa: F811
    steps = {"clip": {"length": 30, "start": "center", "count": 2}, "resize": {"size": (36, 51)}}
    whole = UCF101(download, transforms={"eval": steps}).batch("test", [0])
    converted, convert = [], Converter.__call__
    monkeypatch.setattr(Converter, "__call__", lambda *own: (converted.append(own[1].pts), convert(*own)))
    steps["crops"] = {"size": 32, "count": 3}
    batch = UCF101(download, num_workers=0, transforms={"eval": steps}).batch("test", [0])
    assert converted == list(range(50))
    expected = [clip[..., 2:34, left : left + 32] for clip in whole["video"][0] for left in (0, 9, 19)]
    np.testing.assert_array_equal(batch["video"][0], expected)
    assert batch["frames"][0].equal(whole["frames"][0, [0, 0, 0, 1, 1, 1]])


def test_the_crops_of_an_upright_video_run_from_top_to_bottom():
    pixels = np.random.default_rng(0).integers(256, size=(3, 2, 20, 10), dtype=np.uint8)
    cropped = Crops(8)(stoker.Sample({"video": stoker.Video(pixels)}), None)["video"]
    np.testing.assert_array_equal(cropped, [pixels[..., top : top + 8, 1:9] for top in (0, 6, 12)])
