import json
import math
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from stoker.app import run_folder
from stoker.app.sweep.folder import SweepFolder
from stoker.config import composition
from tests import toy

PROBES = Path(__file__).with_name("probes") / "probes.py"
SQUARE = (f"plugins=[{PROBES}]", "task=square")
TOY = (
    *toy.ARGUMENTS,
    f"plugins=[tests.toy,{PROBES}]",
    "model._target_=probes.Interrupted",
    "trainer.max_epochs=2",
    "loader.num_workers=0",
)

RETURNS = """
from hydra.experimental.callback import Callback

class Returns(Callback):
    def on_job_end(self, config, job_return, **_):
        with open("returned", "a") as file:
            file.write(f"{job_return.return_value}\\n")
"""


def recording_returns(folder):
    (folder / "returns.py").write_text(RETURNS)
    return "+hydra.callbacks.returns._target_=returns.Returns"


def numbers(path):
    return [float(line) for line in path.read_text().split()]


@pytest.mark.full("runs whole commands")
def test_a_rerun_with_more_and_reordered_values_runs_only_the_new_jobs(sweep, tmp_path):
    sweep(*SQUARE, "task.x=2,-3")
    output = sweep(*SQUARE, "task.x=4,-3,2", "seed=0", "objective=square", recording_returns(tmp_path))
    assert numbers(tmp_path / "calls") == [2, -3, 4]
    assert sweep.rows == [
        {"job": "2", "task.x": "4", "status": "done", "square": "16.0", "error": ""},
        {"job": "1", "task.x": "-3", "status": "done", "square": "9.0", "error": ""},
        {"job": "0", "task.x": "2", "status": "done", "square": "4.0", "error": ""},
    ]
    assert numbers(tmp_path / "returned") == [16, 9, 4]
    assert ["1", "-3", "done", "9"] in [line.split() for line in output.splitlines()]


@pytest.mark.full("runs whole commands")
def test_interpolations_are_filled_in_for_each_job(sweep):
    sweep(*SQUARE, "seed=3,4", "task.x=${seed}", "hydra.sweep.subdir=seed${seed}")
    assert [(row["job"], row["square"]) for row in sweep.rows] == [("seed3", "9.0"), ("seed4", "16.0")]


@pytest.mark.full("runs whole commands")
def test_failed_jobs_neither_stop_nor_hide_the_others_and_run_again(sweep, tmp_path):
    (tmp_path / "block @é").touch()
    arguments = (*SQUARE, "task.note=crash,bug,@é,=1+1", "launcher=joblib", "objective=square")
    output = sweep(*arguments, status=1)
    assert sweep.column("status") == ["failed", "failed", "failed", "done"]
    assert sweep.column("task.note") == ["crash", "bug", "'@é", "'=1+1"]
    assert sweep.column("error") == ["ended by SIGKILL", "ZeroDivisionError: a bug", "'=blocked [bold]", ""]
    assert output.count("3 of 4 jobs did not finish") == 1
    (tmp_path / "block @é").unlink()
    sweep(*SQUARE, "task.note=@é,bug", "objective=square", recording_returns(tmp_path), status=1)
    assert [(row["job"], row["status"]) for row in sweep.rows] == [("2", "done"), ("1", "failed")]
    mended, failed = numbers(tmp_path / "returned")
    assert mended == 0 and failed == math.inf


@pytest.mark.full("runs whole commands")
def test_a_job_whose_config_is_wrong_fails_alone_but_a_shared_mistake_starts_nothing(sweep):
    output = sweep(*SQUARE, "task.y=1,2", status=1)
    assert "There is no key task.y" in output and "Traceback" not in output
    assert not sweep.folder.exists()
    sweep(SQUARE[0], "task=squire,square", "task.x=3", status=1)
    assert sweep.column("square") == ["", "9.0"]
    assert "Did you mean square" in sweep.rows[0]["error"]


@pytest.mark.full("runs whole commands")
def test_ctrl_c_saves_a_checkpoint_and_a_rerun_goes_on_from_it(sweep, cli, tmp_path):
    process = sweep.start("-m", *TOY, "seed=0,1", f"hydra.sweep.dir={sweep.folder}", PROBE="SIGINT")
    assert any("Ready to be stopped" in line for line in process.stdout)
    os.killpg(process.pid, signal.SIGINT)
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 130 and "Traceback" not in output, output
    assert sweep.column("status") == ["unfinished", "not started"]

    sweep(*TOY, "seed=0", recording_returns(tmp_path))
    assert numbers(tmp_path / "steps") == list(range(8))
    plain = cli(*TOY)
    assert numbers(tmp_path / "returned") == [plain.result["monitor"]["best"]]
    weights = [torch.load(run / run_folder.LAST)["state_dict"] for run in (plain.folder, sweep.folder / "0")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.full("runs whole commands")
def test_jobs_that_resume_one_run_each_go_on_in_a_copy(sweep, trained):
    run = trained(*toy.ARGUMENTS, "trainer.max_epochs=1").folder
    before = (run / run_folder.LAST).read_bytes()
    sweep(toy.ARGUMENTS[0], f"resume={run}", "trainer.max_epochs=2,3")
    steps = [json.loads((sweep.folder / job / "result.json").read_text())["steps"] for job in sweep.column("job")]
    assert steps == [8, 12]
    log = (sweep.folder / "0/run.log").read_text()
    assert "Epoch 1" in log and "Epoch 0" not in log
    assert (run / run_folder.LAST).read_bytes() == before


@pytest.mark.full("starts several interpreters")
def test_a_job_that_submitit_requeues_goes_on_in_its_own_folder(sweep, tmp_path):
    sweep(*TOY, "launcher=submitit", quick=False, PROBE="SIGUSR2")
    assert numbers(tmp_path / "steps") == list(range(8))
    assert [(row["job"], row["status"]) for row in sweep.rows] == [("0", "done")]
    assert "Stopped by SIGTERM at step 3" in (sweep.folder / "0/run.log").read_text()


@pytest.fixture
def search(tmp_path):
    """The overrides that choose a sweeper other than Hydra's own."""
    (tmp_path / "hydra_plugins").mkdir()
    (tmp_path / "hydra_plugins/search.py").write_text(
        "from hydra._internal.core_plugins import basic_sweeper\nclass Search(basic_sweeper.BasicSweeper): pass\n"
    )
    return "hydra.sweeper._target_=hydra_plugins.search.Search", "hydra.sweeper.max_batch_size=1"


@pytest.mark.full("runs whole commands")
def test_a_search_that_had_nothing_to_compare_fails_and_offers_the_metrics(sweep, search):
    output = sweep(*SQUARE, *search, "task.x=1,2", "objective=sqare", status=1)
    assert "No job has a value for objective" in output and "Did you mean square?" in output
    assert "Finished earlier" in sweep(*SQUARE, *search, "task.x=1,2", "objective=square")


@pytest.mark.full("runs whole commands")
def test_a_search_stops_where_test_data_would_choose_its_settings(sweep, search):
    assert "Set dataset.val_fraction" in sweep(*TOY, *search, "dataset.splits=[train,test]", "seed=0,1", status=1)
    assert sweep.column("status") == ["done"]


def test_sweeps_that_claim_at_once_give_each_job_one_folder(tmp_path):
    def claim_all(order):
        folder = SweepFolder(tmp_path)
        return {seed: folder.claim([f"seed={seed}"], None, None) for seed in order}

    (tmp_path / "1").mkdir()
    (tmp_path / "1/notes.txt").touch()
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(claim_all, [range(30), range(29, -1, -1)] * 2)
    assert all(other == first for other in others)
    assert len(set(first.values()) - {"1"}) == 30


def test_a_job_is_known_by_its_config_in_which_only_steps_have_an_order(tmp_path):
    def claim(*overrides):
        return SweepFolder(tmp_path).claim(overrides, composition.compose(["dataset=ucf101", *overrides]), "job")

    first, second = "+dataset.transforms.eval.hflip={}", "+dataset.transforms.eval.color_jitter={}"
    assert claim("+a=1", "+b=2") == claim("+b=2", "+a=1", "seed=0") == "job"
    assert [claim(first, second), claim(second, first)] == ["job_2", "job_3"]


def test_runs_started_in_the_same_second_get_separate_folders(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        folders = list(pool.map(run_folder.create_new, [tmp_path / "2026-01-01_00-00-00"] * 12))
    assert len(set(folders)) == 12 and all(folder.is_dir() for folder in folders)
