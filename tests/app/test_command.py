import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import stoker
from tests import toy

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from stoker.app.cli import main; main()"


def shown(folder, *arguments):
    command = [sys.executable, "-c", WITHOUT_TORCH, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_help_and_cfg_need_no_torch_and_leave_no_folder(tmp_path):
    helped = shown(tmp_path, "--help")
    assert helped.returncode == 0 and "ucf101" in helped.stdout and len(helped.stdout.splitlines()) < 45
    printed = shown(tmp_path, "~dataset.transforms.train.hflip", "--cfg", "job", "dataset=ucf101", "+note=é")
    settings = yaml.safe_load(printed.stdout)
    assert settings["note"] == "é" and "hflip" not in settings["dataset"]["transforms"]["train"]
    assert "Choose a data set" in shown(tmp_path, "task=bench").stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("typo", "message"),
    [
        ("loader.mode=thread", "expected 'auto', 'threads'"),
        ("trainer.max_epochs=two", "trainer.max_epochs: got 'two'; expected a valid integer"),
        ("+dataset.transforms.train.hflop={}", "Did you mean hflip"),
        ("+loader.bach_size=4", "no such setting. Did you mean batch_size"),
        ("+loader.seed=1", "loader.seed: there is no such setting"),
        ("dataset.root=fotos", "fotos does not exist"),
        ("dataset.root=fotos.zip/train", "fotos.zip/train does not exist"),
        ("dataset.root=fotos/*.tar", "fotos/*.tar does not exist"),
    ],
)
def test_a_mistyped_value_step_or_root_is_refused_and_leaves_no_folder(cli, tmp_path, typo, message):
    assert message in cli.error("dataset=images", typo)
    assert not any(map(Path.is_dir, tmp_path.iterdir()))


@pytest.mark.full("runs whole commands")
def test_hydra_s_flags_work(cli):
    clip = "dataset.transforms.eval.clip.length"
    assert cli("dataset=ucf101", "-c", "job", "-p", clip, "--resolve").output == "32\n"
    assert "n_jobs: 2" in cli("-m", "seed=0,1", "launcher=joblib", "--cfg", "hydra").output
    assert "model/ucf101" in cli("dataset=ucf101", "--info", "defaults").output
    assert stoker.__version__ in cli("--version").output
    assert "Did you mean loader" in cli.error("--cfg", "job", "--package", "loder")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--frobnicate"], "unrecognized arguments"),
        (["--dataset", "images"], "Settings have no dashes"),
        ([*toy.ARGUMENTS, "+lr=0.1"], "Nothing uses the key lr. Did you mean model.optimizer.lr?"),
        (["experiment=images_finetune"], "give dataset.root=PATH"),
        (["-m", "experiment=images_finetune", "seed=0,1"], "Error: This experiment needs your data"),
        (["task=export"], "resume=RUN"),
        (["task=export", "task.runs=first"], "resume=FOLDER"),
        (["dataset=images", "model=resnet18"], "model.backbone=NAME"),
        (["dataset=images", "model.optimizer.lr=1e-3x"], "model.optimizer.lr: got '1e-3x'; expected a valid number"),
        ([*toy.ARGUMENTS, "trainer.max_epochs=2.5"], "trainer.max_epochs: got 2.5"),
        (["--config-dir", "nowhere"], "there is no folder"),
        (["--config-name", "nothing"], "nothing"),
        ([*toy.ARGUMENTS, "dataset.sise=3"], "Did you mean dataset.size"),
        ([*toy.ARGUMENTS, "+trainer.max_epoch=3"], "Did you mean max_epochs"),
        ([*toy.ARGUMENTS, "+dataset.transforms.train.hflip={p:2}"], "train.hflip.p: got 2; expected less than or"),
        ([*toy.ARGUMENTS, "+task.every=3"], "task.every: Train has no such argument"),
        ([*toy.ARGUMENTS, "model._target_=tests.toy.Nothing"], "cannot import tests.toy.Nothing"),
        *(
            pytest.param(*row, marks=pytest.mark.full("runs a whole command"))
            for row in [
                ([*toy.ARGUMENTS, "dataset=toy_data"], "names no model. Choose one with model=NAME"),
                ([*toy.ARGUMENTS, "model.optimizer=adam"], "model.optimizer must be a mapping with a _target_"),
                ([*toy.ARGUMENTS, "dataset.splits={a:1}"], "dataset.splits={a:1}: Cannot merge"),
                ([*toy.ARGUMENTS, "ckpt=best"], "ckpt=best needs resume=RUN"),
                (["-m", "dataset=images", "seed=range(0,0)"], "The sweep has no jobs"),
                (["-m", "dataset=images", "hydra.job.name=a,b"], "cannot be swept"),
            ]
        ),
    ],
)
def test_a_mistake_ends_in_one_message(cli, arguments, message):
    assert message in cli.error(*arguments)


@pytest.mark.full("runs whole commands")
def test_a_plugin_s_exit_shows_its_message_and_a_mistake_its_traceback_on_request(cli, tmp_path):
    (tmp_path / "mine.py").write_text("import sys\ndef task(**_): sys.exit('no licence')\n")
    assert cli.error(*toy.ARGUMENTS, "task._target_=mine.task") == "no licence\n"
    full = cli.start("dataset=imagse", environment={"HYDRA_FULL_ERROR": "1"})
    assert full.wait() == 1 and full.output.startswith("Error: There is no dataset") and "Traceback" in full.output


def test_a_run_with_awkward_paths_can_be_tested_from_another_folder(cli, tmp_path):
    home = {"HOME": str(tmp_path)}
    (tmp_path / "2007").mkdir()
    cli(*toy.ARGUMENTS, "+dataset.root=2007", "cache.dir=~/cache", "hydra.run.dir=~/é a,b=c", environment=home)
    saved = yaml.safe_load((tmp_path / "é a,b=c/config.yaml").read_text())
    assert (saved["dataset"]["root"], saved["cache"]["dir"]) == (str(tmp_path / "2007"), str(tmp_path / "cache"))
    cli.cwd = tmp_path / "2007"
    assert cli("task=test", "resume=~/é a,b=c", environment=home).result["samples"] == {"test": 11}
    assert json.loads((tmp_path / "é a,b=c/result.json").read_text())["task"] == "train"


def test_a_run_that_fails_on_its_config_leaves_no_folder(cli, tmp_path):
    late = {"+dataset.transforms.train.nothing={}": "no step called", "model.hidden_size=-1": "model.hidden_size: got"}
    for mistake, message in late.items():  # both are found after the folder was made
        assert message in cli.error("dataset=sequential", mistake, "hydra.run.dir=outputs/new/run")
        assert not (tmp_path / "outputs").exists()
