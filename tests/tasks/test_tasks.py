import csv
import os
import signal
import time

import psutil
import pytest
import torch

import stoker
from tests.toy import ARGUMENTS


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_training_leaves_its_config_log_checkpoints_and_result(cli):
    run = cli(*ARGUMENTS)
    assert {"config.yaml", "run.log", "result.json"} <= {path.name for path in run.folder.iterdir()}
    assert "val/loss" in next(run.folder.glob("logs/metrics.csv")).read_text()
    assert "sample: toy_noise" in (run.folder / "run.log").read_text()
    assert "Warning" not in run.output
    result = run.result
    assert (result["task"], result["dataset"], result["samples"], result["skipped"]) == (
        "train",
        "toy",
        {"val": 11},
        [],
    )
    assert result["metrics"]["val/mean_index"] == 5
    assert 0 < result["metrics"]["train/wait_share"] < 1
    assert result["versions"]["torch"] == torch.__version__.partition("+")[0]


def test_best_is_the_best_score_and_last_the_last_step(cli):
    run = cli(*ARGUMENTS, "+model.optimizer.maximize=true")  # so each epoch is worse than the one before
    steps = [torch.load(run.folder / f"checkpoints/{name}.ckpt")["global_step"] for name in ("best", "last")]
    assert steps == [4, 12]
    before = snapshot(run.folder)
    best, last = cli("task=test", f"resume={run.folder}"), cli("task=test", f"resume={run.folder}", "ckpt=last")
    assert best.metrics["test/loss"] == run.result["monitor"]["best"]
    assert last.metrics["test/loss"] == run.metrics["val/loss"] > best.metrics["test/loss"]
    by_path = cli(*ARGUMENTS, "task=test", f"ckpt={run.folder}/checkpoints/last.ckpt")
    assert by_path.metrics == last.metrics
    assert "mislead" not in by_path.output and "last.ckpt, of step 12" in by_path.output
    noisy = "+dataset.transforms.eval.toy_noise={}"
    other_steps = cli(*ARGUMENTS, "task=test", f"ckpt={run.folder}/checkpoints/last.ckpt", noisy)
    assert "mislead: toy_noise was absent and is {}" in other_steps.output
    assert snapshot(run.folder) == before


def test_testing_a_checkpoint_with_its_steps_in_another_order_gets_a_warning(cli):
    steps = "+dataset.transforms.eval.toy_noise={}", "+dataset.transforms.eval.toy_row_noise={}"
    best = cli(*ARGUMENTS, *steps, "trainer.max_epochs=1").folder / "checkpoints/best.ckpt"
    assert "the order was toy_noise, toy_row_noise" in cli(*ARGUMENTS, *steps[::-1], "task=test", f"ckpt={best}").output


def test_a_monitor_needs_its_direction_and_a_score_of_its_name(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from tests.toy import ToyModel\n"
        "class Undirected(ToyModel): monitor = 'val/mean_index'\n"
        "class Misdirected(Undirected): monitor_mode = 'maximize'\n"
        "class Misspelt(ToyModel): monitor, monitor_mode = 'mean_index', 'max'\n"
    )
    for name in ("Undirected", "Misdirected"):
        assert 'monitor_mode = "max" or "min"' in cli.error(*ARGUMENTS, f"model._target_=mine.{name}")
    assert cli(*ARGUMENTS, "model._target_=mine.Misspelt").output.count("There will be no best.ckpt") == 1


def test_testing_needs_a_checkpoint(cli):
    assert "give resume=RUN or ckpt=PATH" in cli.error(*ARGUMENTS, "task=test")


@pytest.mark.parametrize("mistake", ["limit_train_batches=0.01", "val_check_interval=100", "precision=7"])
def test_a_mistake_that_lightning_finds_has_no_traceback(cli, mistake):
    assert "Error: trainer" in cli.error(*ARGUMENTS, f"trainer.{mistake}")


def test_the_cache_can_be_seen_and_cleared_without_touching_other_files(cli, tmp_path):
    cache = tmp_path / "cache"
    (cache / "media/ab").mkdir(parents=True)
    (cache / "media/ab/mine.txt").write_text("not Stoker's")
    data = stoker.load("siftflow", f"dataset.root={stoker.load('siftflow').root}", f"cache.dir={cache}")
    data.batch("train", [0])
    assert "decoded media: 0.0 MB" not in cli("task=cache", f"cache.dir={cache}").output
    cli("task=cache", f"cache.dir={cache}", "task.clear=all")
    assert [path.name for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock"] == ["mine.txt"]


def test_tensorboard_is_a_choice(cli):
    assert list(cli(*ARGUMENTS, "logger=tensorboard", "trainer.max_steps=1").folder.glob("logs/events.*"))


def test_skipped_files_are_listed_in_the_result(cli):
    run = cli(*ARGUMENTS, "dataset.bad=[3]", "loader.on_error=skip", "loader.max_bad_fraction=0.1")
    assert run.result["skipped"] == [{"file": "number3.dat", "reason": "is damaged"}]
    assert run.result["samples"] == {"val": 10}
    assert run.output.count("Skipping") == 1


def test_a_bug_keeps_its_traceback(cli):
    run = cli.start(*ARGUMENTS, "+dataset.transforms.train.toy_trouble={how:raise}")
    assert run.wait() == 1
    assert "Traceback" in run.output
    assert "ZeroDivisionError" in run.output


HANG = (*ARGUMENTS, "+dataset.transforms.train.toy_trouble={how:hang}")


@pytest.mark.parametrize("workers", ["loader.mode=threads", "loader.mode=processes", "loader.num_workers=0"])
def test_a_hang_ends_the_run_and_names_the_sample(cli, workers):
    assert "in step 'toy_trouble' on sample 5 (number5.dat)" in cli.error(*HANG, "loader.timeout=2", workers)


@pytest.mark.parametrize(
    ("mode", "sent", "status"),
    [("threads", signal.SIGINT, 130), ("processes", signal.SIGINT, 130), ("processes", signal.SIGKILL, -9)],
)
def test_ctrl_c_or_a_kill_leaves_no_process_even_during_a_hang(cli, mode, sent, status):
    run = cli.start(*HANG, f"loader.mode={mode}", "loader.num_workers=2")
    run.wait_until(lambda: "hanging" in run.output)
    workers = psutil.Process(run.process.pid).children(recursive=True)
    assert len(workers) == (2 if mode == "processes" else 0)
    (os.killpg if sent == signal.SIGINT else os.kill)(run.process.pid, sent)
    assert run.wait(60) == status
    assert "Traceback" not in run.output
    assert_all_end(workers)


def assert_all_end(processes):
    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 60
    while any(map(is_alive, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_full_disk_is_explained_and_keeps_the_last_checkpoint(cli):
    run = cli(*ARGUMENTS, "trainer.max_steps=2")
    before = snapshot(run.folder / "checkpoints")
    limit = {"TEST_FILE_SIZE_LIMIT": "6000"}  # room for the log and the config, but not for a checkpoint
    output = cli.error(f"resume={run.folder}", "trainer.max_steps=4", environment=limit)
    assert "Cannot write" in output
    assert "Free some space" in output
    assert snapshot(run.folder / "checkpoints") == before


def test_an_unwritable_cache_is_explained(cli, tmp_path):
    (tmp_path / "file").touch()
    assert "cache.dir=PATH" in cli.error("dataset=ucf101", f"cache.dir={tmp_path / 'file/cache'}")


def test_an_epoch_reports_the_mean_of_its_losses(cli):
    run = cli(*ARGUMENTS, "trainer.max_epochs=1", "trainer.log_every_n_steps=1")
    rows = list(csv.DictReader((run.folder / "logs/metrics.csv").read_text().splitlines()))
    mean = sum(float(row["train/loss"] or 0) for row in rows) / 4
    assert float(rows[-1]["train/mean_loss"]) == pytest.approx(mean)
    assert f"Epoch 0: train/mean_loss {mean:.4g}" in run.output


def test_a_crop_that_is_larger_than_the_resize_before_it_is_pointed_out(cli):
    brief = (
        "dataset=ucf101",
        "dataset.transforms.train.clip.length=2",
        "trainer.max_steps=1",
        "trainer.limit_val_batches=0",
    )
    warning = "random_crop is larger than what resize leaves"
    assert warning in cli(*brief, "dataset.transforms.train.resize.size=64").output
    assert warning not in cli(*brief).output


def test_a_setting_in_the_wrong_section_is_sent_to_the_right_one(cli):
    for override in ("batch_size=4", "dataset.batch_size=4", "+dataset.batch_size=4"):
        assert "loader.batch_size" in cli.error(*ARGUMENTS, override)
    assert "Did you mean trainer.max_epochs?" in cli.error(*ARGUMENTS, "epochs=3")
    output = cli(*ARGUMENTS, "+lr=0.1", "+steps=1", "trainer.max_steps=${steps}").output
    assert "Nothing uses the key lr. Did you mean model.optimizer.lr?" in output
    assert "the key steps" not in output
