import shutil

import pytest

from tests.datamodules.ucf101.conftest import TEST, TRAIN, download  # noqa: F401 (a fixture)
from tests.toy import ARGUMENTS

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


@pytest.fixture
def root(request):
    return request.getfixturevalue("download")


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
    output = cli.error("dataset=ucf101", f"dataset.root={root}", "task=check", "task.repeat_samples=2")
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
        "task=check",
        "plugins=[sloppy.py]",
        steps,
        "dataset.transforms.train.clip.length=2",
        "task.repeat_samples=32",
    )
    assert cli.started[-1].result["check"]["unrepeatable_steps"] == ["sloppy_flip", "counting"]


def test_a_wholly_bad_split_is_reported_to_the_end(cli):
    cli.error(*ARGUMENTS, "task=check", "dataset.bad=[0,1,2,3,4,5,6,7,8,9,10]")
    assert cli.started[-1].metrics["bad_files"] == 11
