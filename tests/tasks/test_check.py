import logging
import random
import shutil

import av
import pytest

import stoker
from stoker.config import composition
from stoker.tasks.check.inspection import contents
from stoker.tasks.check.task import Check
from tests.images import GREY, PIXELS, picture
from tests.toy import ARGUMENTS, Numbers, Toy
from tests.videos import write_video

QUICK = "task=check", "loader.num_workers=0"

SLOPPY = """
import random, stoker

@stoker.register("sloppy_flip")
class SloppyFlip(stoker.Geometric):
    def window(self, size, rng):
        return stoker.Window.flip(size) if random.random() < 0.5 else None

@stoker.register("counting")
class Counting(stoker.Transform):
    stage = "device"
    calls = 0

    def __call__(self, batch, rng):
        self.calls += 1
        batch["calls"] = self.calls
        return batch
"""


TRAIN = [f"{name}/v_{name}_g0{group}_c01.avi" for name in ("Zumba", "Archery") for group in (8, 9)]
TEST = ["Zumba/v_Zumba_g01_c01.avi", "Archery/v_Archery_g01_c01.avi"]


@pytest.fixture
def root(tmp_path):
    for name, length in zip(TRAIN + TEST, (3, 45, 10, 11, 12, 13), strict=True):
        write_video(tmp_path / "data/UCF-101" / name, length)
    (lists := tmp_path / "data/ucfTrainTestlist").mkdir()
    (lists / "classInd.txt").write_text("1 Zumba\n2 Archery\n")
    (lists / "trainlist01.txt").write_text("\n".join(f"{name} {1 + ('Archery' in name)}" for name in TRAIN))
    (lists / "testlist01.txt").write_text("\n".join(TEST))
    return tmp_path / "data"


def test_sound_data_passes_with_counts_shapes_and_balance(cli, root):
    run = cli("dataset=ucf101", f"dataset.root={root}", "task=check", "task.repeat_samples=2")
    assert run.result["samples"] == {"train": 4, "test": 2}
    assert run.result["check"]["splits"]["train"] == {
        "shapes": {"video": "3 x 3..45 x 48 x 64"},
        "class_balance": {"Zumba": 0.5, "Archery": 0.5},
        "videos_that_cannot_seek": [],
    }
    assert "seeking matches a plain decode in 4 of 4" in run.output


def test_every_bad_file_and_leak_is_reported(cli, root):
    videos = root / "UCF-101"
    for name in (TRAIN[1], TRAIN[2]):
        (videos / name).write_text("not a video")
    shutil.copy(videos / TRAIN[3], videos / TEST[0])
    (videos / TEST[1]).rename(videos / "Zumba/v_Zumba_g08_c03.avi")
    (root / "ucfTrainTestlist/testlist01.txt").write_text(f"{TEST[0]}\nZumba/v_Zumba_g08_c03.avi")
    output = cli.error("dataset=ucf101", f"dataset.root={root}", *QUICK, "task.repeat_samples=2")
    result = cli.started[-1].result
    assert sorted(bad["file"] for bad in result["skipped"]) == sorted(str(videos / name) for name in TRAIN[1:3])
    assert [(leak["what"], leak["samples"][1]) for leak in result["check"]["leaks"]] == [
        ("identical data", TEST[0]),
        ("a group", "Zumba/v_Zumba_g08_c03.avi"),
    ]
    assert "found 4 fault(s)" in output


def test_steps_that_are_not_repeatable_are_named_and_no_others(cli, root, tmp_path):
    (tmp_path / "sloppy.py").write_text(SLOPPY)
    added = "sloppy_flip:{_before_:random_crop},counting:{},invert:{_target_:torchvision.transforms.v2.RandomInvert}"
    steps = f"+dataset.transforms.train={{{added}}}"
    cli.error(
        "dataset=ucf101",
        f"dataset.root={root}",
        *QUICK,
        "plugins=[sloppy.py]",
        steps,
        "dataset.transforms.train.clip.length=2",
        "task.repeat_samples=32",
    )
    assert cli.started[-1].result["check"]["unrepeatable_steps"] == ["sloppy_flip", "counting"]


def test_a_wholly_bad_split_is_reported_to_the_end(cli):
    cli.error(*ARGUMENTS, *QUICK, "dataset.bad=[0,1,2,3,4,5,6,7,8,9,10]")
    assert cli.started[-1].metrics["bad_files"] == 11


def test_files_that_would_give_a_wrong_picture_are_listed_as_bad_with_their_keys(cli, tmp_path):
    for name in "ab":
        (tmp_path / "data" / name).mkdir(parents=True)
        picture(PIXELS).save(tmp_path / "data" / name / "sound.jpg", comment=name)
    picture(GREY[..., 0].astype("u2") * 16).save(tmp_path / "data/a/deep.png")
    (tmp_path / "data/b/cut.jpg").write_bytes((tmp_path / "data/b/sound.jpg").read_bytes()[:-60] + b"\xff\xd9")
    cli.error("dataset=images", "dataset.root=data", "dataset.val_fraction=0", *QUICK)
    deep, cut = cli.started[-1].result["skipped"]
    assert deep["file"].endswith("deep.png") and "dataset.bit_depth" in deep["reason"]
    assert cut["file"].endswith("cut.jpg") and "dataset.accept=[damage]" in cut["reason"]


def test_damage_in_a_video_is_found_where_no_clip_reaches(cli, root):
    with av.open(str(path := root / "UCF-101" / TRAIN[1])) as container:
        packet = [packet for packet in container.demux() if packet.size][30]
    with path.open("r+b") as file:
        file.seek(packet.pos + packet.size // 2)
        file.write(bytes(packet.size // 2))
    clip = "dataset.transforms.train.clip={length:2,start:center}"
    assert "damaged" in cli.error("dataset=ucf101", f"dataset.root={root}", clip, *QUICK, "task.repeat_samples=2")
    assert [bad["file"] for bad in cli.started[-1].result["skipped"]] == [str(path)]


def test_a_source_that_is_not_repeatable_and_a_split_that_does_not_open_are_named(tmp_path, caplog):
    class Noisy(Numbers):
        draws = False

        def __getitem__(self, index):
            return {"x": random.random()}

    class Faulty(Toy):
        def open(self, split):
            if split == "val":
                raise stoker.DataError("val.csv", "has no header")
            return Noisy(2)

    run = stoker.Run(composition.compose(["task=check"]), tmp_path)
    run.data = Faulty(num_workers=0)
    with caplog.at_level(logging.INFO):
        assert Check(repeat_samples=2)(run) == {"bad_files": 1, "leaks": 0, "unrepeatable_steps": 1}
    assert run.result["samples"] == {"train": 2, "test": 2} and "val.csv: has no header" in caplog.text
    assert "'read' gives two results for one sample. The source must" in caplog.text


def test_a_long_video_is_compared_by_its_start_also_in_a_nested_sample(tmp_path):
    video = stoker.Video.open(write_video(tmp_path / "long.avi", 70, size=(16, 16)))

    def digest(frames):
        return contents(stoker.Sample({"view": stoker.Sample({"video": video.select(list(frames))})}))

    assert digest(range(70)) == digest(range(65)) != digest(range(1, 70))
