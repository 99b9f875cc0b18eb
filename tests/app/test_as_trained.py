"""`ckpt=PATH` is evaluated as it was trained."""

import shutil

import pytest
import yaml

import stoker
from tests import toy
from tests.commands import SHORT_RUN

pytestmark = pytest.mark.full("runs whole commands")

STEP = "dataset.transforms.train.standardize"
TRAINING = (
    *("experiment=sequential_lstm", "dataset.root=null", "model.hidden_size=4", "model.steps=every"),
    *("dataset.transforms.train.pad.side=right", f"{STEP}.per=all", *SHORT_RUN),
)
TEST = "task=test", "loader.num_workers=0"


@pytest.fixture
def run(trained):
    return trained(*TRAINING)


@pytest.fixture
def scores(trained, run):
    return pytest.approx(trained(f"resume={run.folder}", *TEST).metrics, rel=1e-5)


@pytest.fixture
def copied(run, tmp_path):
    return f"ckpt={shutil.copy(run.folder / 'checkpoints/best.ckpt', tmp_path / 'copied.ckpt')}"


@pytest.fixture
def toy_checkpoint(trained):
    """The arguments that name it, and choose no data set."""
    run = trained(*toy.ARGUMENTS, "dataset.test_size=7", *SHORT_RUN)
    return *toy.ARGUMENTS[:2], f"ckpt={run.folder}/checkpoints/last.ckpt"


def config_of(run):
    return yaml.safe_load((run.folder / "config.yaml").read_text())


@pytest.mark.parametrize("arguments", [[], ["dataset=sequential"], TRAINING])
def test_a_copied_checkpoint_scores_as_its_run_does(cli, run, scores, copied, arguments):
    tested = cli(*arguments, *TEST, copied)
    assert tested.metrics == scores
    assert [config_of(tested)[name] for name in ("dataset", "model")] == [
        config_of(run)["dataset"],
        config_of(run)["model"],
    ]


def test_so_does_a_resumed_run_whose_data_set_is_named_again(cli, run, scores):
    assert cli(f"resume={run.folder}", "dataset=sequential", *TEST).metrics == scores


def test_another_run_s_checkpoint_brings_its_own_settings(cli, trained, scores, copied):
    other = trained("dataset=sequential", *SHORT_RUN).folder
    assert cli(f"resume={other}", copied, *TEST).metrics == scores
    assert stoker.load_run(other, copied).model.steps == "every"


def test_overrides_apply_on_top_and_what_follows_them_follows(cli, scores, copied):
    tested = cli(
        "experiment=sequential_lstm", "dataset.root=null", f"{STEP}.per=value", "model.dropout=0", *TEST, copied
    )
    config = config_of(tested)
    assert config["dataset"]["transforms"]["eval"]["standardize"] == {"per": "value"}
    assert (config["model"]["dropout"], config["model"]["steps"]) == (0, "every")
    assert tested.metrics != scores
    without = cli(
        "experiment=sequential_lstm", "dataset.root=null", "~dataset.transforms.eval.standardize", *TEST, copied
    )
    assert "standardize" not in config_of(without)["dataset"]["transforms"]["eval"]


def test_the_data_is_where_the_command_says(cli, copied, tmp_path):
    shutil.copytree(stoker.load("sequential").root, tmp_path / "moved")
    tested = cli("dataset=sequential", "dataset.root=moved", *TEST, copied)
    assert config_of(tested)["dataset"]["root"] == str(tmp_path / "moved")


def test_a_task_that_took_the_data_too_early_is_stopped(cli, copied, tmp_path):
    (tmp_path / "mine.py").write_text("def task(**_): return lambda run: (run.data, run.trained_model())\n")
    output = cli.error("dataset=sequential", "task=test", "task._target_=mine.task", copied)
    assert "Call run.trained_model() before using run.data" in output


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["dataset=toy_data"], {"name": "toy_data", "test_size": 11}),
        (["dataset=toy", "dataset._target_=mine.Own"], {"_target_": "mine.Own", "test_size": 7}),
        (["+dataset.size=5"], {"name": "toy", "size": 5, "test_size": 7}),
    ],
)
def test_only_another_data_set_replaces_the_checkpoint_s(cli, toy_checkpoint, tmp_path, arguments, expected):
    (tmp_path / "mine.py").write_text("from tests.toy import Toy\nclass Own(Toy): pass\n")
    tested = cli(*toy_checkpoint, *arguments, *TEST)
    assert config_of(tested)["dataset"].items() >= expected.items()
    assert tested.result["samples"] == {"test": expected["test_size"]}


def test_another_model_brings_its_own_settings_and_none_leaves_the_checkpoint_s(cli, toy_checkpoint, tmp_path):
    (tmp_path / "conf/model").mkdir(parents=True)
    (tmp_path / "conf/model/scorer.yaml").write_text("_target_: tests.toy.BestAtSix\n")
    (tmp_path / "mine.py").touch()
    tested = cli(*toy_checkpoint, "plugins=[tests.toy,mine.py]", "dataset=toy_data", "model=scorer", *TEST)
    assert config_of(tested)["model"] == {"_target_": "tests.toy.BestAtSix"}
    tested = cli(*toy_checkpoint, "dataset=toy_data", "model=custom", "~model", *TEST)
    assert config_of(tested)["model"]["_target_"] == "tests.toy.ToyModel"
