"""Restarts by torchrun, ranks that fail, and what a scheduler's variables mean. `test_slurm.py` has a real SLURM."""

import os
import signal
import subprocess
import sys
import time

import pytest

from stoker.base import jobs
from tests.app.test_slurm import PAUSING, runs_in, starts_of
from tests.commands import REPOSITORY
from tests.lightning.test_ranks import launch, start_ranks
from tests.lightning.test_resume import assert_same_training
from tests.toy import ARGUMENTS


@pytest.mark.full("starts six interpreters")
def test_torchrun_restarts_a_killed_rank_in_the_same_run(cli, tmp_path):
    (tmp_path / "pause 3").touch()
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--max-restarts=1", "-m", "stoker"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, *PAUSING, "trainer.devices=2"]
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as agent:
        while not (tmp_path / "paused 3").exists():
            assert agent.poll() is None
            time.sleep(0.1)
        os.kill(int((tmp_path / "paused 3").read_text()), signal.SIGKILL)
        assert agent.wait(400) == 0
    (run,) = runs_in(tmp_path)
    assert starts_of(run) == [0, 2]
    assert_same_training(run, launch(cli, 2, *PAUSING))


def test_a_rank_gives_up_on_one_that_hangs_and_says_so(cli, tmp_path):
    (tmp_path / "pause 1").touch()
    first, _ = start_ranks(cli, 2, *PAUSING, "trainer.rank_timeout=8")
    assert first.wait() == 1
    assert "Another rank has not answered for 8 s" in first.output
    assert "Traceback" not in first.output


def test_nodes_need_not_share_a_cache(cli, tmp_path):
    arguments = "dataset=sequential", "trainer.max_steps=2", "trainer.limit_val_batches=1"
    apart = start_ranks(cli, 2, *arguments, f"cache.dir={tmp_path}/cache${{oc.env:NODE_RANK}}")
    assert [node.wait() for node in apart] == [0, 0], apart[0].output
    assert len(list(tmp_path.glob("cache*"))) == 2
    assert apart[0].metrics["val/loss"] == launch(cli, 2, *arguments).metrics["val/loss"]


@pytest.mark.parametrize(
    ("tasks", "setting", "remedy"),
    [
        ("2", "trainer.devices=1", "set trainer.devices=2 trainer.num_nodes=1"),
        ("2", "trainer.devices=4", "--ntasks-per-node=4"),
        ("1", "trainer.num_nodes=2", "srun --nodes=2"),
    ],
)
def test_tasks_that_are_not_the_ranks_are_refused_with_the_line_to_change(cli, tasks, setting, remedy):
    job = {"SLURM_JOB_ID": "7", "SLURM_NNODES": "1", "SLURM_NTASKS": tasks, "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
    job["SLURM_NODEID"] = "0"
    assert remedy in cli.error(*ARGUMENTS, setting, environment=job)


@pytest.mark.parametrize(
    ("variables", "usable", "share"),
    [
        ({}, 32, 8),
        ({"SLURM_NTASKS": 4, "SLURM_CPUS_PER_TASK": 6}, 64, 6),
        ({"SLURM_NTASKS": 4, "SLURM_CPUS_ON_NODE": 24}, 6, 6),
        ({"SLURM_NTASKS": 4, "SLURM_CPUS_ON_NODE": 24}, 64, 6),
        ({"SLURM_NTASKS": 1, "SLURM_CPUS_PER_TASK": 24}, 64, 6),
        ({"SLURM_NTASKS": 2, "SLURM_CPUS_PER_TASK": 24, "TORCHELASTIC_RUN_ID": "a"}, 24, 6),
    ],
)
def test_four_ranks_share_the_cpus_that_their_job_was_given(monkeypatch, variables, usable, share):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    assert jobs.cpus_of_rank(usable, 4) == share
