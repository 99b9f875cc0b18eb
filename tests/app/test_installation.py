"""Stoker and the example plugin, installed into environments that borrow only their dependencies from this one."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from stoker.media import kernel
from tests.commands import REPOSITORY

PARTS = ("src", "conf", "datamodules", "models", "plugins", "examples")
BUILT = shutil.ignore_patterns("*.egg-info", "*.so")


def run(*command, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ended = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=900)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout + ended.stderr


def environment_with(folder, *requirements):
    """The `stoker` command of a new environment. A path in a .pth file brings no editable install with it."""
    venv.create(folder, symlinks=True)
    next(folder.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ("--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed", "--no-compile")
    run(folder / "bin/python", "-m", "pip", "install", *offline, *requirements)
    return folder / "bin/stoker"


@pytest.fixture
def checkout(tmp_path):
    """A copy, since building leaves files behind."""
    for part in PARTS:
        shutil.copytree(REPOSITORY / part, tmp_path / "checkout" / part, ignore=BUILT)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(REPOSITORY / name, tmp_path / "checkout")
    return tmp_path / "checkout"


@pytest.fixture
def project(tmp_path):
    """A user's folder, whose own packages have the names of Stoker's folders."""
    for name in ("conf", "datamodules", "models", "plugins"):
        (tmp_path / "project" / name).mkdir(parents=True)
        (tmp_path / "project" / name / "__init__.py").write_text("raise ImportError('this belongs to the user')")
    (tmp_path / "project/conf/config.yaml").write_text("theirs: true\n")
    return tmp_path / "project"


@pytest.mark.full("builds and installs a wheel")
def test_the_wheel_trains_and_the_example_works_in_ranks_and_spawned_workers(checkout, project, tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", checkout)  # the sdist, and from it the wheel
    (wheel,) = checkout.glob("dist/*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.partition("/")[0] for name in names if ".dist-info" not in name} == {"stoker"}
    assert {f"stoker/{file.relative_to(checkout)}" for file in checkout.glob("conf/**/*.yaml")} <= set(names)
    assert any(name.endswith(".so") for name in names) == bool(kernel.compiled)

    stoker = environment_with(tmp_path / "env", wheel, checkout / "examples/stoker-digits")
    shutil.rmtree(checkout)
    where = run(stoker.with_name("python"), "-c", "import stoker.conf; print(stoker.conf.__file__)", cwd=project)
    assert where.startswith(str(tmp_path / "env"))
    run(stoker, "dataset=ucf101", "trainer.max_steps=1", "trainer.limit_val_batches=1", cwd=project)
    (result,) = project.glob("outputs/*/result.json")
    assert json.loads(result.read_text())["steps"] == 1

    spawned = ("loader.mode=processes", "loader.start_method=spawn", "loader.num_workers=1")
    short = ("trainer.max_epochs=1", "trainer.limit_val_batches=0", "hydra.run.dir=ranks")
    run(stoker, "dataset=digits", "trainer.devices=2", "trainer.accelerator=cpu", *spawned, *short, cwd=project)
    assert json.loads((project / "ranks/result.json").read_text())["steps"] == 5  # 70 samples, 16 at a time


@pytest.mark.full("installs two packages")
def test_stoker_from_a_git_url_without_a_compiler_trains_the_editable_example(checkout, project, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "no compiler"))
    git = ("git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.com")
    for arguments in (["init"], ["add", "."], ["commit", "--message=Copy"]):
        run(*git, *arguments)
    example = checkout / "examples/stoker-digits"
    stoker = environment_with(tmp_path / "env", f"git+{checkout.as_uri()}", "--editable", example)
    assert not list((tmp_path / "env").rglob("_kernel*.so"))
    settings = example / "stoker_digits/conf/dataset/digits.yaml"
    settings.write_text(settings.read_text().replace("max_epochs: 4", "max_epochs: 5"))
    run(stoker, "dataset=digits", "hydra.run.dir=run", cwd=project)
    result = json.loads((project / "run/result.json").read_text())
    assert result["steps"] == 5 * 9 and result["metrics"]["val/accuracy"] > 0.9
