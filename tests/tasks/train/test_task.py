import csv
import os
import signal
import time

import psutil
import pytest
import torch

import stoker
from stoker.config import composition
from tests.lightning.test_resume import TOY
from tests.toy import ARGUMENTS


def test_training_leaves_its_config_log_checkpoints_and_result(trained):
    run = trained(*TOY)
    assert {"config.yaml", "run.log", "result.json"} <= {path.name for path in run.folder.iterdir()}
    assert "val/loss" in next(run.folder.glob("logs/metrics.csv")).read_text()
    assert "sample: toy_noise" in (run.folder / "run.log").read_text()
    assert "Warning" not in run.output
    result = run.result
    assert [result[key] for key in ("task", "dataset", "samples", "skipped")] == ["train", "toy", {"val": 11}, []]
    assert result["metrics"]["val/mean_index"] == 5
    assert 0 < result["metrics"]["train/wait_share"] < 1
    assert result["versions"]["torch"] == torch.__version__.partition("+")[0]


@pytest.mark.full("runs whole commands")
def test_a_monitor_needs_its_direction_and_a_score_of_its_name(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from tests.toy import ToyModel\n"
        "class Undirected(ToyModel): monitor = 'val/mean_index'\n"
        "class Misdirected(Undirected): monitor_mode = 'maximize'\n"
        "class Misspelt(ToyModel): monitor, monitor_mode = 'mean_index', 'max'\n"
        "class Unmonitored(ToyModel): score = lambda self, rows: {'other': 1}\n"
    )
    for name in ("Undirected", "Misdirected"):
        assert 'monitor_mode = "max" or "min"' in cli.error(*TOY, f"model._target_=mine.{name}")
    assert "is mean_index. It must be one of val/loss, val/mean_index" in cli.error(
        *TOY, "model._target_=mine.Misspelt"
    )
    assert cli(*TOY, "model._target_=mine.Unmonitored").result["monitor"]["best"] is None


@pytest.mark.parametrize("mistake", ["limit_train_batches=0.01", "val_check_interval=100", "precision=7"])
def test_a_mistake_that_lightning_finds_has_no_traceback(cli, mistake):
    assert "Error: trainer" in cli.error(*TOY, f"trainer.{mistake}")


def test_tensorboard_is_a_choice(cli):
    assert list(cli(*TOY, "logger=tensorboard", "trainer.max_steps=1").folder.glob("logs/events.*"))


def test_skipped_files_are_listed_in_the_result(cli):
    run = cli(*TOY, "dataset.bad=[3]", "loader.on_error=skip", "loader.max_bad_fraction=0.1")
    assert run.result["skipped"] == [{"file": "number3.dat", "reason": "is damaged"}]
    assert run.result["samples"] == {"val": 10}
    assert run.output.count("Skipping") == 1


def test_a_bug_keeps_its_traceback(cli):
    run = cli.start(*TOY, "+dataset.transforms.train.toy_trouble={how:raise}")
    assert run.wait() == 1
    assert "Traceback" in run.output
    assert "ZeroDivisionError" in run.output


HANG = (*ARGUMENTS, "+dataset.transforms.train.toy_trouble={how:hang}")


@pytest.mark.full("runs whole commands")
@pytest.mark.parametrize("workers", ["loader.mode=threads", "loader.mode=processes", "loader.num_workers=0"])
def test_a_hang_ends_the_run_and_names_the_sample(cli, workers):
    assert "in step 'toy_trouble' on sample 5 (number5.dat)" in cli.error(*HANG, "loader.timeout=1", workers)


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


def test_an_epoch_reports_the_mean_of_its_losses(trained):
    run = trained(*TOY, "trainer.max_epochs=1")
    rows = list(csv.DictReader((run.folder / "logs/metrics.csv").read_text().splitlines()))
    mean = sum(float(row["train/loss"] or 0) for row in rows) / 4
    assert float(rows[-1]["train/mean_loss"]) == pytest.approx(mean)
    assert f"Epoch 0: train/mean_loss {mean:.4g}" in run.output


def test_max_steps_beyond_the_epochs_needs_both_limits_named(cli):
    assert "Add trainer.max_epochs=4, or trainer.max_epochs=3" in cli.error(*TOY, "trainer.max_steps=13")
    assert cli(*TOY, "trainer.max_steps=13", "trainer.max_epochs=1").result["steps"] == 4


@pytest.mark.full("runs whole commands")
@pytest.mark.parametrize(
    ("mistake", "reason", "name"),
    [
        ("dataset.transforms.train.resize.size=64", "random_crop is larger than what resize leaves", "padding"),
        ("+dataset.transforms.train.channel_order={}", "train and .eval differ in channel_order", "encoding"),
    ],
)
def test_a_probable_mistake_in_the_steps_stops_the_run_until_it_is_accepted(cli, mistake, reason, name):
    brief = "dataset=ucf101", "dataset.transforms.train.clip.length=2", "loader.batch_size=2", "loader.num_workers=0"
    brief += "trainer.max_steps=1", "trainer.limit_val_batches=0"
    output = cli.error(*brief, mistake)
    assert reason in output and f"task.accept=[{name}]" in output
    assert cli(*brief, mistake, f"task.accept=[{name}]").result["warnings"] == []


def test_an_encoding_step_that_is_no_dataclass_equals_one_with_its_settings(cli):
    steps = (f"+dataset.transforms.{phase}.code._target_=tests.toy.Encodes" for phase in ("train", "eval"))
    assert cli(*TOY, *steps, "trainer.max_steps=1").result["steps"] == 1


def test_a_last_batch_too_small_for_a_batch_norm_gets_the_remedy(cli):
    assert "Set loader.last_batch=drop" in cli.error(*TOY, "model._target_=tests.toy.NormedModel", "dataset.size=7")


@pytest.mark.full("runs whole commands")
def test_a_setting_in_the_wrong_section_is_sent_to_the_right_one(cli):
    for override in ("batch_size=4", "dataset.batch_size=4", "+dataset.batch_size=4"):
        assert "loader.batch_size" in cli.error(*TOY, override)
    assert "Did you mean trainer.max_epochs?" in cli.error(*TOY, "epochs=3")
    assert cli(*TOY, "+steps=1", "trainer.max_steps=${steps}").result["steps"] == 1


@pytest.mark.parametrize(
    "start", ["# Mine\n# @package _global_", "\ufeff# @package _global_", "---\n# @package _global_", ""]
)
def test_an_experiment_whose_settings_would_be_ignored_is_refused(tmp_path, start):
    (file := tmp_path / "experiment/mine.yaml").parent.mkdir()
    file.write_text(f"{start}\nseed: 7\n")
    with pytest.raises(stoker.ConfigError, match="Make `# @package _global_` its first line"):
        composition.compose(["experiment=mine"], str(tmp_path))
    file.write_text("\r\n# @package _global_\r\n# Mine\r\nseed: 7\r\n")
    assert composition.compose(["experiment=mine"], str(tmp_path)).seed == 7
