"""The trackers, offline and on a local store. `conftest.py` turns their telemetry off."""

import csv
import json
import sys

import pytest

from stoker import ConfigError
from stoker.lightning.loggers import package_of
from tests.toy import ARGUMENTS

TOY = (*ARGUMENTS, "loader.num_workers=0", "trainer.max_epochs=1")


def validated_steps(run):
    with (run.folder / "logs/metrics.csv").open() as file:
        return [int(row["step"]) for row in csv.DictReader(file) if row["val/loss"]]


def resumed(cli, run):
    return cli(f"resume={run.folder}", "trust=true", "trainer.max_epochs=2")


@pytest.mark.parametrize("choice", ["logger=tensorboard", "~logger"])
def test_metrics_csv_is_written_whatever_the_logger(choice, cli):
    assert validated_steps(cli(*TOY, choice)) == [3]


@pytest.mark.full("starts wandb's service twice")
def test_wandb_keeps_one_run_across_a_resume(cli):
    run = cli.start(*TOY, "logger=wandb", "trainer.max_epochs=2", environment={"TOY_SIGNAL": "SIGTERM 5"})
    assert run.wait() == 143, run.output
    resumed(cli, run)
    files = sorted(run.folder.glob("wandb/offline-run-*/*.wandb"))
    assert [file.name for file in files] == [f"run-{(run.folder / 'wandb.id').read_text()}.wandb"] * 2
    assert all(b"val/loss" in file.read_bytes() for file in files) and b"toy_noise" in files[0].read_bytes()
    assert json.dumps(run.metrics["val/loss"])[:8].encode() in files[1].read_bytes()
    assert validated_steps(run) == [3, 7]


@pytest.mark.full("makes MLflow's database")
def test_mlflow_keeps_one_run_across_a_resume(cli):
    from mlflow import MlflowClient

    run = cli(*TOY, "logger=mlflow")
    resumed(cli, run)
    client = MlflowClient(f"sqlite:///{cli.cwd}/mlflow.db")
    (found,) = client.search_runs([client.get_experiment_by_name("stoker").experiment_id])
    history = client.get_metric_history(found.info.run_id, "val/loss")
    assert [point.step for point in history] == validated_steps(run) == [3, 7]
    assert found.info.run_name == run.folder.name and found.data.params["loader/batch_size"] == "6"
    (run.folder / "mlflow.id").write_text("0" * 32)
    assert "mlflow.id" in cli.error(f"resume={run.folder}", "trust=true", "trainer.max_epochs=3")


@pytest.mark.parametrize(("package", "name"), [("wandb", "WandbLogger"), ("mlflow", "MLFlowLogger")])
def test_a_missing_package_is_named_with_its_install_command(package, name, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ConfigError, match=f"pip install {package}"):
        package_of({"_target_": f"pytorch_lightning.loggers.{name}"})
