import numpy as np
import pytest

import stoker
from stoker.datamodules.classification.stretches import overlapping
from stoker.datamodules.ucf101 import UCF101
from stoker.plugins.clips import Clip
from tests.videos import numbers_shown, plain_frames, write_video


def clips(folder, text, steps=(), **options):
    (folder / "clips.csv").write_text(text)
    return UCF101(manifest=folder / "clips.csv", transforms={"train": steps, "eval": steps}, num_workers=0, **options)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4"), ("a.h264", "libx264")]
)
def test_a_stretch_has_the_frames_from_its_start_up_to_its_end(tmp_path, name, codec):
    write_video(tmp_path / name, 100, codec, {"g": "12", "bf": "2"})
    spans = {"0,28;1,16": (7, 29), ";0.2": (0, 5), "0:03.01;": (76, 100), "3.96;4.5": (99, 100)}
    text = "path;label;start;end\n" + "".join(f"{name};{len(span)};{span}\n" for span in spans)
    data = clips(tmp_path, text, val_fraction=0)
    for index, span in enumerate(spans.values()):
        batch = data.batch("train", [index])
        assert numbers_shown(batch["video"][0]) == batch["frames"][0].tolist() == list(range(*span))
    assert [data.source("train").name(index) for index in (0, 2)] == [f"{name}#t=0.28,1.16", f"{name}#t=3.01"]


def test_clips_stay_within_their_stretch_at_an_uneven_rate(tmp_path):
    write_video(tmp_path / "a.mp4", 60, "libx264", times=[*range(30), *range(30, 120, 3)])
    data = clips(tmp_path, "path,label,start,end\na.mp4,x,2.4,3\na.mp4,y,0,1", [Clip(8)], val_fraction=0)
    batch = data.batch("train", [0])
    assert numbers_shown(batch["video"][0]) == batch["frames"][0].tolist() == [40, 41, 42, 43, 44, 40, 41, 42]


def test_times_rounded_to_milliseconds_find_their_frames_in_a_real_video(real, tmp_path):
    video = real / "video/kinetics/SOX5yA1l24A.mp4"
    times = np.array([frame.time for frame in plain_frames(video)])
    rows = (f"{video},{n % 2},{times[n] - times[0]:.3f},{times[n + 1] - times[0]:.3f}\n" for n in range(300))
    source = clips(tmp_path, "path,label,start,end\n" + "".join(rows), val_fraction=0).source("train")
    assert [source[n]["frames"].tolist() for n in range(300)] == [[n] for n in range(300)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,0.5,train", "row 3 starts at 1 s and ends at 0.5 s"),
        ("soon,2,train", "row 3 has the start 'soon'"),
        ('"1,250",2000,train', "row 3 has the start '1,250'"),
        ("0.5,1.5,test", "row 3 gives the path a.avi the split 'test', but row 2 gives it 'train'"),
        ("2,3,train", "row 3 asks for 2 s to 3 s of a video of 2 s, which holds no frame"),
        ("1,50,train", "row 3 .* goes past the end"),
    ],
)
def test_a_wrong_stretch_is_named_with_its_row(tmp_path, row, message):
    write_video(tmp_path / "a.avi", 50)
    with pytest.raises(stoker.DataError, match=message):
        text = f"path,label,start,end,split\na.avi,x,0,1,train\na.avi,y,{row}"
        clips(tmp_path, text, val_fraction=0).batch("train", [1])


@pytest.mark.parametrize(("videos", "are_parted"), [(10, False), (1, True)])
def test_stretches_of_a_video_are_held_out_together_unless_videos_are_few(tmp_path, videos, are_parted):
    for number in range(videos):
        (tmp_path / f"{number}.mp4").touch()
    rows = (f"{n}.mp4,{s % 2},{s},{s + 1}\n" for n in range(videos) for s in range(10))
    data = clips(tmp_path, "path,label,start,end\n" + "".join(rows))
    train, val = ({source.file(n) for n in range(len(source))} for source in map(data.source, ("train", "val")))
    assert bool(train & val) == are_parted and len(data.source("val")) == 2 * videos


def test_stretches_that_overlap_directly_or_through_others_share_the_earliest():
    rng = np.random.default_rng(0)
    files, starts = rng.integers(3, size=60), rng.integers(60, size=60)
    seconds = np.column_stack([starts, np.where(starts > 55, np.inf, starts + rng.integers(1, 5, 60))])
    touch = (files == files[:, None]) & (starts < seconds[:, 1:]) & (starts[:, None] < seconds[:, 1])
    for _ in range(6):
        touch = touch @ touch
    leaders = overlapping(files, seconds)
    assert np.array_equal(leaders == leaders[:, None], touch) and 3 < len(set(leaders)) < 50
    assert starts[leaders].tolist() == [starts[row].min() for row in touch]


def test_the_check_takes_stretches_of_one_file_for_different_data(cli, tmp_path):
    write_video(tmp_path / "a.avi", 50)
    write_video(tmp_path / "b.avi", 50, size=(48, 80))
    rows = "a.avi,x,0,1,train\nb.avi,y,0,1,train\na.avi,x,1,2,test\nb.avi,y,1,2,test"
    (tmp_path / "clips.csv").write_text(f"path,label,start,end,split\n{rows}")
    checked = cli("dataset=ucf101", "dataset.manifest=clips.csv", "task=check", "loader.num_workers=0")
    assert checked.metrics["leaks"] == 0


def test_stretches_that_the_table_puts_in_two_splits_share_neither_a_name_nor_a_group(tmp_path):
    for number in range(6):
        (tmp_path / f"{number}.mp4").touch()
    rows = "".join(f"{n}.mp4,{n % 2},1,2,train\n" for n in range(6))
    train, test = map(clips(tmp_path, f"path,label,start,end,split\n{rows}0.mp4,0,2,3,test").open, ("train", "test"))
    assert test.file(0) == train.file(0) and test.name(0) != train.name(0) and test.groups()[0] not in train.groups()
