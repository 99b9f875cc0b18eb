"""Jobs on a real SLURM of two nodes."""

import json
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from tests.commands import REPOSITORY
from tests.lightning.test_ranks import launch
from tests.lightning.test_resume import assert_same_training
from tests.toy import ARGUMENTS

pytestmark = pytest.mark.full("needs a SLURM server")

PAUSING = (*ARGUMENTS, "model._target_=tests.toy.PausingModel", "loader.num_workers=1")
STOKER = "stoker " + " ".join(f"'{argument}'" for argument in PAUSING)


def submit(slurm, folder, script, *options, arguments=()):
    (folder / "job.sh").write_text(script if script.startswith("#!") else f"#!/bin/bash\nset -e\n{script}\n")
    job = slurm(
        "sbatch", "--parsable", "--output=job.log", "--open-mode=append", *options, "job.sh", *arguments, cwd=folder
    )
    assert job.isdecimal(), job
    return job


def runs_in(folder):
    found = sorted(path.parent for path in folder.glob("*/**/run.log"))
    return [SimpleNamespace(folder=run, **json.loads((run / "result.json").read_text())) for run in found]


def starts_of(run):
    return list(map(int, re.findall(r"Training from step (\d+)", (run.folder / "run.log").read_text())))


def test_the_guides_job_ends_as_an_unbroken_one_after_every_kind_of_requeue(slurm, cli, tmp_path):
    def pausing_at(step):
        slurm.wait_until(lambda: (tmp_path / f"paused {step}").exists() or slurm.states(job) & {"FAILED", "COMPLETED"})
        assert slurm.states(job) == {"RUNNING"}, (tmp_path / "job.log").read_text()

    def wait_for_restart(count):
        slurm.wait_until(lambda: f"Restarts={count}" in slurm("scontrol", "show", "job", job))

    arguments = (*PAUSING, "loader.batch_size=3")
    (script,) = re.findall(r"(#!/bin/bash.*?)```", (REPOSITORY / "docs/guides/clusters.md").read_text(), re.DOTALL)
    for step in (1, 4, 6, 9):
        (tmp_path / f"pause {step}").touch()
    job = submit(slurm, tmp_path, script, arguments=arguments)

    pausing_at(1)
    slurm("scancel", "--signal=USR1", job)

    pausing_at(4)
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=2")
    wait_for_restart(2)
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=60")

    pausing_at(6)
    slurm("scontrol", "requeue", job)  # as preemption does

    pausing_at(9)
    (rank := psutil.Process(int((tmp_path / "paused 9").read_text()))).suspend()
    daemon = rank.parent()
    slurm("scontrol", "update", "NodeName=b", "State=DOWN", "Reason=lost")
    rank.kill()  # a lost node saves nothing
    slurm.wait_until(lambda: not daemon.is_running() and slurm.states(job) == {"PENDING"})
    slurm("scontrol", "update", "NodeName=b", "State=RESUME")

    assert slurm.wait_for(job) == {"COMPLETED"}, (tmp_path / "job.log").read_text()
    (run,) = runs_in(tmp_path)
    assert starts_of(run) == [0, 2, 5, 7, 8]
    assert_same_training(run, launch(cli, 2, *arguments))


def test_array_tasks_and_the_steps_of_a_script_each_keep_their_own_folder(slurm, tmp_path):
    line = f"srun {STOKER} trainer.max_epochs=1"
    job = submit(
        slurm,
        tmp_path,
        f"{line}\n[ $SLURM_ARRAY_TASK_ID$SLURM_RESTART_COUNT != 1 ] || touch 'pause 1'\n{line}",
        "--array=1-2%1",
        "--requeue",
    )
    slurm.wait_until((tmp_path / "paused 1").exists)
    slurm("scancel", "--signal=USR1", f"{job}_1")
    assert slurm.wait_for(job) == {"COMPLETED"}, (tmp_path / "job.log").read_text()
    assert sorted(map(starts_of, runs_in(tmp_path))) == [[0], [0], [0], [0, 2]]


def test_a_job_of_one_task_starts_its_ranks_and_goes_on_in_a_named_folder(slurm, tmp_path):
    (tmp_path / "pause 2").touch()
    job = submit(slurm, tmp_path, f"srun {STOKER} trainer.devices=2 hydra.run.dir=mine", "--ntasks=1", "--requeue")
    slurm.wait_until((tmp_path / "paused 2").exists)
    slurm("scancel", "--signal=USR1", job)
    assert slurm.wait_for(job) == {"COMPLETED"}, (tmp_path / "job.log").read_text()
    (run,) = runs_in(tmp_path)
    assert (run.folder.name, run.steps, starts_of(run)) == ("mine", 6, [0, 3])


@pytest.mark.parametrize(
    ("start", "tasks"),
    [("salloc bash", 1), ("srun --pty bash", 1), ("salloc srun --pty bash -l", 1), ("salloc srun bash job.sh", 4)],
)
def test_a_shell_is_one_task_whatever_its_job_is_called(slurm, tmp_path, start, tasks):
    line = f"{sys.executable} -c 'from stoker.base import jobs; print(jobs.slurm_tasks())' >> counted; exit\n"
    (tmp_path / "job.sh").write_text(line)
    program, *rest = start.split()
    command = ["setsid", "--wait", "--ctty", program, "-J", "name", "-n", "4", *rest]
    (terminal, inner), environment = os.openpty(), os.environ | slurm.environment
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdin=inner, stdout=inner) as job:
        # srun discards what was typed before it took the terminal.
        slurm.wait_until(lambda: job.poll() is not None or not os.write(terminal, line.encode()))
    os.close(terminal)
    os.close(inner)
    assert (tmp_path / "counted").read_text().split() == [str(tasks)] * tasks


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_sweeps_job_is_requeued_and_goes_on(slurm, sweep, tmp_path, nodes):
    (tmp_path / "pause 2").write_text("0")
    placed = f"trainer.num_nodes={nodes}", f"trainer.devices={3 - nodes}", f"hydra.launcher.nodes={nodes}"
    arguments = *PAUSING, "launcher=slurm", "hydra.launcher.gpus_per_node=null", "hydra.launcher.max_num_timeout=2"
    process = sweep.start(*arguments, *placed, f"hydra.sweep.dir={sweep.folder}", quick=False, **slurm.environment)
    slurm.wait_until(lambda: (tmp_path / "paused 2").exists() or process.poll() is not None)
    slurm("scancel", "--signal=USR2", slurm("squeue", "--noheader", "--format=%i"))
    slurm.wait_until(lambda: process.poll() is not None)
    assert process.returncode == 0, process.stdout.read()
    (run,) = runs_in(tmp_path)
    assert (run.steps, len(starts_of(run))) == (6, 2)
