import csv

import pytest

import stoker
from stoker.datamodules.ucf101 import UCF101
from tests.batches import assert_identical
from tests.datamodules.ucf101.conftest import TEST, TRAIN
from tests.videos import numbers_shown, write_video


def windows(root, **options):
    """Each one's video, start, end and frames."""
    data = UCF101(root, transforms={"eval": []}, batch_size=1, num_workers=0, **options)
    source, batches = data.source("test"), list(data.batches("test"))
    frames = [batch["frames"][0].tolist() for batch in batches]
    assert frames == [numbers_shown(batch["video"][0]) for batch in batches]
    return list(zip(map(source.name, range(len(source))), *source.extra_columns.values(), frames, strict=True))


def test_windows_cover_each_video_to_its_end_and_leave_training_alone(download):
    assert windows(download, window=1.6, hop=0.2) == [
        (TEST[0], 0, 1.6, list(range(40))),
        (TEST[0], 0.2, 1.8, list(range(5, 45))),
        (TEST[0], 0.4, 2, list(range(10, 50))),
        (TEST[1], 0, 1.48, list(range(37))),
    ]
    assert [start for name, start, *_ in windows(download, window=0.8) if name == TEST[1]] == [0, 0.4, 0.68]
    assert len(UCF101(download, window=1).source("train")) == len(TRAIN)


def test_the_windows_of_a_stretch_count_from_the_start_of_its_file_and_a_pause_shows_the_frame_before(tmp_path):
    write_video(tmp_path / "a.mkv", 20, "libx264", times=[*range(10), *range(30, 40)])
    for name in "bc":
        write_video(tmp_path / f"{name}.avi", 3)
    (tmp_path / "a.csv").write_text("path,label,split,start\na.mkv,x,test,0.2\nb.avi,x,train,\nc.avi,y,train,")
    found = windows(tmp_path, manifest=tmp_path / "a.csv", window=0.4, hop=0.4)
    assert [(start, frames) for _, start, _, frames in found[:3]] == [
        (0.2, [5, 6, 7, 8, 9]),
        (0.6, [9]),
        (1, [10, 11, 12, 13, 14]),
    ]


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize("options", [{"mode": "processes"}, {"mode": "threads"}, {"cache": True}])
def test_windows_do_not_depend_on_the_workers_or_the_cache(download, options):
    steps = {"clip": {"length": 4, "stride": 2, "start": "center"}, "center_crop": {"size": 32}}
    shared = {"window": 0.4, "hop": 0.12, "batch_size": 3, "transforms": {"eval": steps}}
    data, plain = UCF101(download, num_workers=2, **shared, **options), UCF101(download, num_workers=0, **shared)
    batches = list(data.batches("test"))
    data.close()
    assert_identical(batches, [plain.batch("test", batch["index"].tolist()) for batch in batches[::-1]][::-1])


def test_a_bad_video_is_named_or_skipped(download):
    (download / "UCF-101" / TEST[0]).write_text("not a video")
    with pytest.raises(stoker.DataError, match=f"{TEST[0]}: cannot be decoded"):
        windows(download, window=1)
    data = UCF101(download, window=1, on_error="skip", max_bad_fraction=1, num_workers=0)
    assert [batch["index"].tolist() for batch in data.batches("test")] == [[1, 2]]


@pytest.mark.parametrize(("override", "message"), [("hop=1", "hop needs dataset.window"), ("window=0", "window: got")])
def test_wrong_windows_are_refused_before_any_file_is_read(override, message):
    with pytest.raises(stoker.ConfigError, match=f"dataset.{message}"):
        stoker.load("videos", "dataset.root=nowhere", f"dataset.{override}")


def test_one_command_predicts_a_row_for_each_window(cli, demo_run, without_workers, tmp_path):
    write_video(tmp_path / "long/match.mp4", 100, "libx264")
    run = cli("task=predict", f"resume={demo_run('ucf101').folder}", "dataset.root=long", "dataset.window=2")
    with (run.folder / "predictions.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header == ["index", "video", "start", "end", "label", "prediction", "probability"]
    assert [row[:5] for row in rows] == [[f"{n}", "match.mp4", f"{n}.0", f"{n + 2}.0", ""] for n in range(3)]
