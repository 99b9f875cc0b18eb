"""Plugins as users add them. The command line searches its own folder too, so a package there counts as installed."""

import copy
import textwrap

import pytest

import stoker
from stoker.config import discovery
from stoker.datamodules.ucf101 import UCF101
from stoker.pipeline import registry
from stoker.plugins.geometry import HorizontalFlip
from tests import toy

pytestmark = pytest.mark.usefixtures("without_workers")

STEP = '''
import stoker

@stoker.register("{name}")
class Step(stoker.Transform):
    """Add an amount."""

    def __init__(self, amount: float = 1):
        self.amount = amount

    def __call__(self, sample, rng):
        sample["x"] = sample["x"] + self.amount
        return sample
'''
QUICK = (*toy.ARGUMENTS, "trainer.max_epochs=1")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))


def install(folder, module, code):
    write(folder / module / "__init__.py", code)
    metadata = folder / f"{module}_kit-1.0.dist-info"
    write(metadata / "METADATA", f"Metadata-Version: 2.1\nName: {module}-kit\nVersion: 1.0\n")
    write(metadata / "entry_points.txt", f"[stoker.plugins]\n{module} = {module}\n")


@pytest.mark.full("runs whole commands")
def test_a_broken_plugin_is_reported_and_stops_only_the_runs_that_use_it(cli, tmp_path):
    install(tmp_path, "broken", STEP.format(name="toy_noise") + "import a_missing_library\n")
    write(tmp_path / "broken/conf/dataset/theirs.yaml", "name: theirs\n_target_: broken.Data\n")
    reports = [
        cli(*QUICK).output,  # with a step whose name the plugin took before it failed
        cli.error(*QUICK, "+dataset.transforms.train.their_step={}"),
        cli.error("dataset=theirs"),
    ]
    for report in reports:
        assert "broken-kit" in report and "No module named 'a_missing_library'" in report
        assert "__init__.py, line 14" in report


def test_stoker_s_step_does_not_stand_in_for_that_of_a_broken_plugin(cli, tmp_path):
    install(tmp_path, "broken", "import a_missing_library\n" + STEP.format(name="hflip"))
    check = "dataset=images", "task=preview", "task.samples=1"
    report = cli.error(*check)
    assert "replaces 'hflip'" in report and "No module named 'a_missing_library'" in report
    remedy = "+dataset.transforms.train.hflip._target_=stoker.plugins.geometry.HorizontalFlip"
    assert remedy in report and "hflip" in cli(*check, remedy).output


@pytest.mark.full("runs whole commands")
def test_a_name_clash_names_both_owners_and_stops_only_the_runs_that_use_the_name(cli, tmp_path):
    for module in ("first", "second"):
        install(tmp_path, module, STEP.format(name="shift"))
        write(tmp_path / module / "conf/dataset/same.yaml", "name: same\n")
    for report in (cli.error(*QUICK, "+dataset.transforms.train.shift={}"), cli.error("dataset=same")):
        assert "first-kit" in report and "second-kit" in report
    cli(*QUICK, "+dataset.transforms.train.shift={_target_:second.Step}")


@pytest.mark.full("spawns workers")
def test_a_file_works_in_spawned_workers_and_when_its_run_is_resumed_elsewhere(cli, tmp_path):
    write(tmp_path / "my steps/neighbour.py", "NAME = 'shift'\n")
    write(tmp_path / "my steps/é.v2.py", "import neighbour\n" + STEP.replace('"{name}"', "neighbour.NAME"))
    write(tmp_path / "my steps/conf/task/on_val.yaml", "defaults: [test, _self_]\nsplit: val\n")
    shifted = (*QUICK, "plugins=[tests.toy,my steps/é.v2.py]", "+dataset.transforms.train.shift={amount:5}")
    spawned = cli(
        *shifted,
        "loader.mode=processes",
        "loader.start_method=spawn",
        "loader.num_workers=1",
        "trainer.limit_val_batches=0",
    )
    in_threads, unshifted = cli(*shifted).metrics, cli(*QUICK).metrics
    (tmp_path / "elsewhere").mkdir()
    cli.cwd = tmp_path / "elsewhere"
    tested = cli(
        f"resume={spawned.folder}",
        "task=on_val",
        "trust=true",
        "loader.num_workers=0",
        "trainer.limit_val_batches=null",
    )
    assert tested.metrics["val/loss"] == in_threads["val/loss"] != unshifted["val/loss"]


def test_a_data_set_in_a_file_needs_no_cache_or_steps_in_its_yaml(tmp_path):
    write(tmp_path / "tones.py", "from tests.toy import Toy\nclass Tones(Toy): name = 'tones'\n")
    dataset = "dataset: {name: tones, _target_: tones.Tones}"
    write(tmp_path / "conf/dataset/tones.yaml", f"# @package _global_\n{dataset}\nloader: {{batch_size: 2}}")
    data = stoker.load("tones", f"plugins=[{tmp_path / 'tones.py'}]")
    assert data.batch("train", [0, 1])["x"].shape == (2, 4)


@pytest.mark.full("runs whole commands")
def test_a_wrong_file_names_its_cause(cli, tmp_path):
    write(tmp_path / "typo.py", "import stoker\nstoker.regster\n")
    write(tmp_path / "random.py", "")
    assert "has no attribute 'regster'" in cli.error(*QUICK, "plugins=[typo.py]")
    assert "Rename the file" in cli.error(*QUICK, "plugins=[random.py]")
    assert "there is no file" in cli.error(*QUICK, "plugins=[missing.py]")
    assert "there is no module" in cli.error(*QUICK, "plugins=[missing]")


@pytest.mark.full("runs whole commands")
def test_a_users_own_choice_wins_over_stokers_but_replaces_no_default_unasked(cli, tmp_path):
    write(tmp_path / "conf/config.yaml", "theirs: true\n")
    write(tmp_path / "conf/dataset/ucf101.yaml", "name: mine\n")
    shown = cli("--config-dir=conf", "dataset=ucf101", "--cfg", "job").output
    assert "name: mine" in shown and "in place of Stoker's own" in shown and "theirs" not in shown
    write(tmp_path / "conf/trainer/default.yaml", "max_epochs: 99\n")
    assert "ask for it with trainer=default" in cli.error("--config-dir=conf", "--cfg", "job")
    assert "max_epochs: 99" in cli("--config-dir=conf", "trainer=default", "--cfg", "job").output


@pytest.mark.full("runs whole commands")
def test_list_shows_arguments_summaries_and_origins_and_leaves_no_folder(cli, tmp_path):
    install(tmp_path, "extra", STEP.format(name="shift"))
    install(tmp_path, "broken", "raise SystemExit('no licence')")
    write(tmp_path / "broken/conf/model/theirs.yaml", "_target_: extra.Missing\n")
    listed = cli("task=list")
    text = " ".join(listed.output.split())
    assert "shift (sample step, from extra-kit) Add an amount. amount=1" in text
    assert f"ucf101 (from stoker) {UCF101.__doc__.split()[0]}" in text and "fold=1" in text
    assert "r2plus1d (from stoker)" in text and "theirs (from broken-kit) Unusable" in text
    assert "SystemExit: no licence" in text and "head=contrastive (or wsddn)" in text
    assert not listed.folder.exists()


@pytest.mark.full("runs a whole command")
def test_list_as_markdown_has_a_row_for_each_choice_and_ends_with_what_failed_to_load(cli, tmp_path):
    write(tmp_path / "typo.py", "import stoker\nstoker.regster\n")
    write(tmp_path / "conf/task/aimless.yaml", "name: aimless\n")
    write(tmp_path / "conf/task/cut.yaml", "name: [cut\n")
    listed = cli("task=list", "task.only=tasks", "task.format=markdown", "plugins=[typo.py]")
    title, _, table, fault = listed.output.split("\n\n")
    rows = {name: rest for name, *rest in (line[2:-2].split(" | ") for line in table.splitlines())}
    assert title == "# Tasks" and rows["Name"] == ["Arguments", "Summary", "From"]
    assert {len(row) for row in rows.values()} == {3}
    assert rows["`test`"][::2] == ["`split=test` (or val)", "stoker"]
    assert "sets no task._target_" in rows["`aimless`"][1] and "line 1, column 7" in rows["`cut`"][1]
    assert "typo.py failed to load" in fault


def test_a_lone_module_brings_no_config_from_the_folder_that_it_shares(tmp_path, monkeypatch):
    write(tmp_path / "lone.py", "")
    (tmp_path / "conf").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    assert discovery.config_folders(["lone"]) == discovery.config_folders()


def test_a_step_of_stoker_s_gives_way_to_a_plugin_s(monkeypatch):
    registry.registered()
    monkeypatch.setattr(registry, "_transforms", copy.deepcopy(registry._transforms))
    theirs = stoker.register("rand_augment")(type("Theirs", (HorizontalFlip,), {"__module__": __name__}))
    assert registry.lookup("rand_augment", "here") is theirs
