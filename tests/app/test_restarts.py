"""Restarts by torchrun, ranks that fail, and what a scheduler's variables mean. `test_slurm.py` has a real SLURM."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest
import torch

from stoker.base import jobs, ranks
from tests.app.test_slurm import PAUSING, runs_in, starts_of
from tests.commands import PYTHONPATH, SHORT_RUN
from tests.lightning.test_ranks import launch, start_ranks
from tests.lightning.test_resume import assert_same_training
from tests.toy import ARGUMENTS


@pytest.mark.full("starts six interpreters")
def test_torchrun_restarts_a_killed_rank_in_the_same_run(cli, tmp_path):
    (tmp_path / "pause 3").touch()
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--max-restarts=1", "-m", "stoker"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, *PAUSING, "trainer.devices=2"]
    environment = os.environ | {"PYTHONPATH": PYTHONPATH}
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as agent:
        while not (tmp_path / "paused 3").exists():
            assert agent.poll() is None
            time.sleep(0.1)
        os.kill(int((tmp_path / "paused 3").read_text()), signal.SIGKILL)
        assert agent.wait(400) == 0
    (run,) = runs_in(tmp_path)
    assert starts_of(run) == [0, 2]
    assert_same_training(run, launch(cli, 2, *PAUSING))


@pytest.mark.full("starts six interpreters")
def test_a_node_that_is_replaced_finds_the_run(cli, tmp_path):
    def node(number, port):
        options = ["--nnodes=2", f"--node-rank={number}", "--master-addr=127.0.0.1", f"--master-port={port}"]
        command = [sys.executable, "-m", "torch.distributed.run", *options, "-m", "stoker", *PAUSING]
        environment = os.environ | {"PYTHONPATH": PYTHONPATH}
        return subprocess.Popen([*command, "trainer.num_nodes=2"], cwd=tmp_path, env=environment)

    def nodes():
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        return node(0, port), node(1, port)

    (tmp_path / "pause 3").touch()
    lost = nodes()
    while not (tmp_path / "paused 3").exists():
        assert all(agent.poll() is None for agent in lost)
        time.sleep(0.1)
    for agent in lost:
        for process in [psutil.Process(agent.pid), *psutil.Process(agent.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        agent.wait()
    assert [agent.wait(400) for agent in nodes()] == [0, 0]
    (run,) = runs_in(tmp_path)
    assert starts_of(run) == [0, 2]
    assert_same_training(run, launch(cli, 2, *PAUSING))
    assert not list(tmp_path.rglob(".restarts/*"))  # so the same command would now start a new run


@pytest.mark.full("runs whole commands")
def test_a_restart_before_any_new_checkpoint_keeps_the_chosen_one(cli, tmp_path):
    run = cli(*ARGUMENTS, "trainer.max_epochs=1").folder
    early = (run / "checkpoints/last.ckpt").read_bytes()
    cli(f"resume={run}", "trainer.max_epochs=2")
    arguments = f"resume={run}", f"ckpt={tmp_path}/early.ckpt", "trainer.max_epochs=3"
    assert "early.ckpt" in cli.error(*arguments, environment=JOB)
    (tmp_path / "early.ckpt").write_bytes(early)
    assert "Training from step 4," in cli(*arguments, environment=JOB | {"SLURM_RESTART_COUNT": "1"}).output
    assert "Training from step 4," not in cli(*arguments, environment=JOB | {"SLURM_RESTART_COUNT": "2"}).output


@pytest.mark.full("waits for a timeout")
def test_a_rank_gives_up_on_one_that_hangs_and_says_so(cli, tmp_path):
    (tmp_path / "pause 1").touch()
    first, _ = start_ranks(cli, 2, *PAUSING, "trainer.rank_timeout=8")
    assert first.wait() == 1
    assert "Another rank has not answered for 8 s" in first.output
    assert "Traceback" not in first.output


@pytest.mark.full("runs whole commands")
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
    monkeypatch.setenv("SLURM_PROCID", "0")
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    assert jobs.cpus_of_rank(usable, 4) == share


JOB = {"SLURM_JOB_ID": "7", "SLURM_NNODES": "1", "SLURM_NTASKS": "1", "SLURM_PROCID": "0", "SLURM_STEP_ID": "0"}


@pytest.mark.parametrize(
    "shell",
    [
        JOB | {"SLURM_JOB_NAME": "bash", "SLURM_PTY_PORT": "1", "SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4"},
        {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "name", "SLURM_NNODES": "1", "SLURM_NTASKS": "4"},
    ],
    ids=["srun --pty", "salloc"],
)
def test_a_command_typed_in_the_shell_of_a_job_with_many_tasks_is_one(cli, shell):
    assert cli(*ARGUMENTS, *SHORT_RUN, environment=shell).result["steps"] == 2


@pytest.mark.full("runs whole commands")
def test_a_job_whose_yaml_was_edited_never_goes_on_with_other_settings(cli, tmp_path):
    def start(rate, environment):
        (tmp_path / "conf/experiment").mkdir(parents=True, exist_ok=True)
        (tmp_path / "conf/experiment/mine.yaml").write_text(f"# @package _global_\nmodel: {{dropout: {rate}}}\n")
        arguments = "--config-dir=conf", "dataset=sequential", "experiment=mine", "hydra.run.dir=run", *SHORT_RUN
        return cli.start(*arguments, "task.checkpoint_every_n_steps=1", "plugins=[dies.py]", environment=environment)

    (tmp_path / "dies.py").write_text("import os, stoker\nstoker.Run.save_result = lambda *_: os._exit(9)\n")
    nodes = {"TORCHELASTIC_RUN_ID": "none", "GROUP_WORLD_SIZE": "2", "RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
    for job, refusal in (
        (nodes, "holds a trained run"),
        (JOB | {"SLURM_RESTART_COUNT": "0"}, "YAML files have changed"),
    ):
        assert start(0.1, job).wait() == 9
        edited = start(0.2, job | {"SLURM_RESTART_COUNT": "1"})
        assert edited.wait() == 1 and refusal in edited.output and f"resume={edited.folder}" in edited.output
        same = start(0.1, job | {"SLURM_RESTART_COUNT": "2"})
        assert same.wait() == 9 and "Nothing was left to train" in same.output
        shutil.rmtree(same.folder)


@pytest.mark.parametrize(
    ("setting", "chosen"),
    [("", None), ("ib", "ib1"), ("=ib,eth0", "eth0"), ("^docker", "eth0"), ("^=docker0,eth0", "ib1"), ("wl", None)],
)
def test_nccl_s_setting_is_read_as_nccl_reads_it(monkeypatch, setting, chosen):
    names, address = ("lo", "docker0", "eth0", "ib0", "ib1"), SimpleNamespace(family=socket.AF_INET)
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: dict.fromkeys(names, (address,)))
    monkeypatch.setattr(psutil, "net_if_stats", lambda: {name: SimpleNamespace(isup=name != "ib0") for name in names})
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", setting)
    assert jobs.nccl_interface() == chosen


@pytest.mark.parametrize("own", [{}, {"GLOO_SOCKET_IFNAME": "mine"}])
def test_the_group_for_votes_uses_nccl_s_interface_unless_gloo_has_its_own(monkeypatch, own):
    monkeypatch.setattr(os, "environ", {"NCCL_SOCKET_IFNAME": "=lo", **own})
    monkeypatch.setattr(torch.distributed, "get_backend", lambda: "nccl")  # which needs a GPU
    monkeypatch.setattr(torch.distributed, "new_group", lambda **_: os.environ["GLOO_SOCKET_IFNAME"])
    assert ranks._cpu_group(object()) == own.get("GLOO_SOCKET_IFNAME", "lo")


def test_a_job_that_cannot_record_its_folder_says_so_and_trains(cli, tmp_path):
    (tmp_path / ".restarts").touch()
    run = cli(*ARGUMENTS, "trainer.max_epochs=1", environment=JOB)
    (warning,) = run.result["warnings"]
    assert "a restarted job needs resume=" in warning and run.output.count(warning) == 1
    assert run.result["steps"] == 4


@pytest.mark.full("runs whole commands")
def test_a_warned_job_that_reaches_no_step_in_time_is_requeued_and_goes_on(cli, tmp_path):
    (tmp_path / "impatient.py").write_text("from stoker.app import restarts\nrestarts._PATIENCE_S = 1\n")
    (tmp_path / "scontrol").write_text('#!/bin/sh\necho "$@" > asked\n')
    (tmp_path / "scontrol").chmod(0o755)
    job = JOB | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    hang = "+dataset.transforms.eval.toy_trouble={how:hang,at:'${oc.decode:${oc.env:AT}}'}"
    arguments = *ARGUMENTS, "plugins=[tests.toy,impatient.py]", hang, "loader.num_workers=0", "hydra.run.dir=run"
    run = cli.start(*arguments, environment=job | {"AT": "10"})
    run.wait_until(lambda: "hanging" in run.output and (run.folder / "checkpoints/last.ckpt").exists())
    os.kill(run.process.pid, signal.SIGUSR1)
    run.wait_until(lambda: "The job is requeued" in run.output)
    assert (tmp_path / "asked").read_text() == "requeue 7\n"
    run.kill_session()
    run.wait()
    again = cli(*arguments, environment=job | {"AT": "-1", "SLURM_RESTART_COUNT": "1"})
    assert starts_of(again) == [0, 4]
    assert_same_training(again, cli(*ARGUMENTS))
