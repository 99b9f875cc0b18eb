"""Lightning's DDP on CPU ranks. Most tests start each rank as its own launcher, as SLURM and torchrun do."""

import json
import signal
import socket

import pytest
import torch

from tests.lightning.test_resume import TOY, assert_same_training


def start_ranks(cli, ranks, *arguments, environment=None):
    """One launcher for each node of one rank, on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), **(environment or {})}
    return [
        cli.start(*arguments, f"trainer.num_nodes={ranks}", environment={**meeting, "NODE_RANK": str(rank)})
        for rank in range(ranks)
    ]


def launch(cli, ranks, *arguments, environment=None, status=0):
    """Returns the first rank's command, once all have ended."""
    nodes = start_ranks(cli, ranks, *arguments, environment=environment)
    statuses = {node.wait() for node in nodes}
    assert statuses == {status}, [node.output for node in nodes]
    return nodes[0]


@pytest.mark.full("runs whole commands")
@pytest.mark.parametrize(("task", "size", "ranks"), [("test", 11, 2), ("test", 2, 3), ("predict", 5, 3)])
def test_each_sample_is_scored_and_predicted_once_on_any_number_of_ranks(cli, trained, task, size, ranks):
    arguments = f"resume={trained(*TOY).folder}", f"task={task}", f"dataset.test_size={size}", "loader.batch_size=1"
    alone, shared = cli(*arguments), launch(cli, ranks, *arguments)
    assert (shared.metrics, shared.result["samples"]) == (alone.metrics, {"test": size})
    if task == "test":
        assert shared.metrics["test/mean_index"] == (size - 1) / 2
    else:
        table = (shared.folder / "predictions.csv").read_text()
        assert table == (alone.folder / "predictions.csv").read_text()
        assert [row.split(",")[0] for row in table.split()[1:]] == [str(index) for index in range(size)]


@pytest.mark.full("runs whole commands")
def test_three_ranks_resume_exactly_after_one_of_them_gets_sigterm(cli):
    # 19 samples leave one for the last step, and 2 for validation leave one rank with none.
    arguments = (*TOY, "dataset.size=19", "dataset.test_size=2", "loader.batch_size=2")
    unbroken = launch(cli, 3, *arguments)
    stopped = launch(cli, 3, *arguments, environment={"TOY_SIGNAL": "SIGTERM 6"}, status=128 + signal.SIGTERM)
    assert torch.load(stopped.folder / "checkpoints/last.ckpt")["global_step"] == 6
    assert_same_training(launch(cli, 3, f"resume={stopped.folder}"), unbroken)


def test_files_that_any_rank_skipped_are_in_the_result(cli):
    run = launch(cli, 2, *TOY, "dataset.bad=[0,1]", "loader.on_error=skip", "loader.max_bad_fraction=0.2")
    assert [skipped["file"] for skipped in run.result["skipped"]] == ["number0.dat", "number1.dat"]
    assert run.result["samples"] == {"val": 9}


def test_a_bad_file_on_one_rank_ends_all_without_a_traceback(cli):
    launch(cli, 2, *TOY, "dataset.bad=[1]", "loader.order=file", status=1)
    first, second = (node.output for node in cli.started)
    assert "Another rank has stopped" in first
    assert "number1.dat: is damaged" in second
    assert "Traceback" not in first + second


@pytest.mark.full("starts Python again")
def test_trainer_devices_starts_the_other_ranks_itself(cli, tmp_path):
    cli(*TOY, "trainer.devices=2", "hydra.run.dir=répertoire d'essai", "trainer.max_epochs=1")
    result = json.loads((tmp_path / "répertoire d'essai/result.json").read_text())
    assert (result["steps"], result["samples"]) == (2, {"val": 11})
    assert not (tmp_path / "outputs").exists()
