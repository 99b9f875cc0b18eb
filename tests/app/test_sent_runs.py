"""A run that somebody sent is looked at without running its code."""

import shutil
import subprocess
import sys

import pytest
import torch
import yaml
from omegaconf import OmegaConf

import stoker
from stoker.config import composition, stored
from stoker.config.keys import leaves
from tests.commands import SHORT_RUN

pytestmark = pytest.mark.usefixtures("without_workers")

MARKS = "import pathlib; pathlib.Path({mark!r}).touch()\n"
MODEL = "from stoker.models.sequential import LSTM\nclass Theirs(LSTM): pass\n"


@pytest.fixture
def sent(cli, trained, tmp_path):
    """`sent(key, value)` is a copy of a run with that in its config, and a module `theirs` that leaves a mark."""
    folder = cli.copy(trained("dataset=sequential", *SHORT_RUN)).folder
    (folder / "theirs.py").write_text(MARKS.format(mark=str(tmp_path / "ran")) + MODEL)

    def edited(key, value):
        for name in (stored.SAVED_CONFIG, stored.RESOLVED_CONFIG):
            OmegaConf.update(config := OmegaConf.load(folder / name), key, value, merge=False)
            OmegaConf.save(config, folder / name)
        return folder

    return edited


def touching(file):
    return {"_target_": "os.mkdir", "path": str(file)}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("plugins", ["RUN/theirs.py"]),
        ("plugins", ["theirs"]),
        ("plugins", "${oc.create:[theirs]}"),
        ("plugins", ["tests.py"]),
        ("model._target_", "theirs.Theirs"),
        ("model._target_", "${note}"),
        ("model.optimizer._target_", "torch.hub.load"),
        ("model.optimizer._target_", "torch.optim.optimizer.torch.load"),
        ("model.optimizer._target_", "torch.optim.Adam.__init__"),
        ("dataset._target_", "stoker.load"),
        ("dataset._target_", "stoker.models.pretrained.Path"),
        ("dataset._target_", "tests.toy.os.system"),
        ("dataset.transforms.eval.more", {"_name_": "pad", "keys": [touching("ran")]}),
        ("dataset.transforms.eval.more", "${oc.select:absent,{_target_:os.mkdir,path:ran}}"),
        ("trainer.callbacks", [[touching("ran")]]),
        ("dataset.root", "https://localhost/${oc.env:HOME}"),
        ("dataset.root", "${oc.${note}:HOME}"),
        ("dataset.root", "${oc.select:absent,${oc.decode:'1'}}"),
        ("dataset.root", "reference://::file:///references.json"),
    ],
)
def test_a_config_that_names_other_code_is_refused_with_the_key(sent, tmp_path, monkeypatch, key, value):
    monkeypatch.chdir(folder := sent("trust", True))
    monkeypatch.syspath_prepend(folder)
    sent(key, [name.replace("RUN", str(folder)) for name in value] if value == ["RUN/theirs.py"] else value)
    with pytest.raises(stoker.ConfigError, match=f"(?s)its {key}.*add trust=true"):
        stoker.load_run(folder)
    assert not list(tmp_path.rglob("ran"))


@pytest.mark.parametrize(
    "target",
    [
        "torch.optim.RMSprop",
        "torch.optim.lr_scheduler.OneCycleLR",
        "pytorch_lightning.callbacks.EarlyStopping",
        "pytorch_lightning.loggers.CSVLogger",
        "pytorch_lightning.plugins.environments.LightningEnvironment",
        "lightning.pytorch.callbacks.LearningRateMonitor",
        "torchvision.transforms.v2.RandomRotation",
        "torchvision.transforms.Compose",
        "stoker.plugins.geometry.Resize",
        "tests.toy.ToyModel",
    ],
)
def test_ordinary_classes_and_installed_plugins_need_no_trust(target):
    settings = {"plugins": ["tests.toy"], "a": [{"_target_": target}], "b": "${oc.select:a.0,${backbone:size,[1,2]}}"}
    assert stored.refuse_code(leaves(settings), "run", []) is None
    with pytest.raises(stoker.ConfigError, match="trust=true"):
        stored.refuse_code([("c._target_", f"other.{target}")], "run", [])


@pytest.mark.full("runs whole commands")
def test_a_report_shows_such_a_run_and_runs_its_code_only_on_request(cli, sent, tmp_path):
    folder = sent("model._target_", "theirs.Theirs")
    sent("plugins", [str(folder / "theirs.py")])
    for choice in (f"task.runs={folder}", f"resume={folder}"):
        report = cli("task=report", choice)
        assert "add trust=true" in (report.folder / "report.html").read_text()
        assert "add trust=true" in report.result["warnings"][0]
    assert "add trust=true" in cli.error(f"resume={folder}")
    assert "add trust=true" in cli.error(f"resume={folder}", "--cfg", "job", "--resolve")
    assert not (tmp_path / "ran").exists()
    for request in ("trust=true", f"plugins=[{folder}/theirs.py]"):
        report = cli("task=report", f"task.runs={folder}", "task.mistakes=0", "task.max_samples=2", request)
        assert "Its best checkpoint, on 2 of" in (report.folder / "report.html").read_text()
    tested = cli(f"resume={folder}", "task=test", "trust=true")
    assert "add trust=true" in cli.error(f"resume={tested.folder}")  # it is never remembered


def test_a_named_module_is_found_in_the_current_folder(cli, sent):
    cli.cwd = sent("model._target_", "theirs.Theirs")
    assert cli("resume=.", "task=test", "model._target_=theirs.Theirs").metrics


@pytest.mark.full("takes several seconds")
def test_neither_hydra_s_keys_nor_modules_in_the_current_folder_are_used(sent, tmp_path):
    folder = sent("hydra", {"searchpath": ["pkg://theirs"], "job": {"env_set": {"PYTHONPATH": "."}}})
    (folder / "hydra_plugins").mkdir()
    for name in ("hydra_plugins/theirs.py", "argparse.py", "yaml.py"):
        shutil.copy(folder / "theirs.py", folder / name)
    command = [sys.executable, "-m", "stoker", "resume=.", "--cfg", "hydra"]
    shown = yaml.safe_load(subprocess.check_output(command, cwd=folder))["hydra"]
    assert (shown["searchpath"], shown["job"]["env_set"]) == ([], {})
    assert not (tmp_path / "ran").exists()


def test_a_path_that_spells_an_interpolation_stays_text(cli, sent):
    sent("note", "$")
    sent("objective", "{oc.env:HOME}")
    folder = sent("dataset.root", "/nowhere/${note}${objective}")
    assert "/nowhere/${oc.env:HOME} does not exist" in cli.error(f"resume={folder}", "task=test")


def test_a_checkpoint_s_own_config_is_checked_too(cli, sent, tmp_path):
    checkpoint = torch.load(sent("note", None) / stored.LAST)
    checkpoint["stoker"]["eval_steps"]["more"] = touching(tmp_path / "ran")
    checkpoint["stoker"]["eval_steps"]["more._target_"] = "torch.nn.Identity"  # the same key, once flattened
    torch.save(checkpoint, tmp_path / "sent.ckpt")
    assert "add trust=true" in cli.error("dataset=sequential", "task=test", "ckpt=sent.ckpt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "choice", [f"{g}={name}" for g in ("dataset", "experiment") for name in composition.choices(g)]
)
@pytest.mark.full("composes every config")
def test_the_built_in_configs_need_no_trust(choice):
    settings = composition.plain(composition.compose([choice, "dataset.root=null"]), resolve=False)
    assert stored.refuse_code(leaves(settings), "run", []) is None
