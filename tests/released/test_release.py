"""Programs and run folders of a release keep working. `record.py` wrote each release's folder, with that release."""

import json
import shutil
from pathlib import Path

import hydra.utils
import pytest
import torch
import yaml

import stoker
from tests.batches import assert_identical
from tests.released import cases

RECORDED = Path(__file__).with_name("891069d")
NAMES = json.loads((RECORDED / "names.json").read_text())
# Means of many pixels, in the units of each data set's `normalize`: about a grey level. Decoders differ by as much.
PIXEL_TOLERANCE = {"ucf101": 0.02, "siftflow": 1.0, "detection": 1.0}


def assert_as_released(now, then, tolerance, key=""):
    assert type(now) is type(then), key
    if isinstance(then, dict):
        assert now.keys() == then.keys()
        for name in then:
            assert_as_released(now[name], then[name], tolerance, key if name == "means" else name)
    elif isinstance(then, list | tuple):
        for pair in zip(now, then, strict=True):
            assert_as_released(*pair, tolerance, key)
    elif isinstance(then, torch.Tensor) and then.is_floating_point():
        torch.testing.assert_close(now, then, rtol=1e-5, atol=tolerance if key in ("image", "video") else 1e-5)
    else:
        assert_identical(now, then)


def without_repeats(batches):
    """The rows in which an index is drawn for the first time. The release augmented later ones alike, wrongly."""
    seen, rows = set(), []
    for batch in batches:
        for row, index in enumerate(batch["index"].tolist()):
            keys = ("index",) if index in seen else ("index", "draw", "global_draw", "boxes", "mask")
            rows.append({key: batch[key][row] for key in keys})
            seen.add(index)
    return rows


@pytest.mark.parametrize("case", cases.BATCHES)
def test_a_seed_gives_the_same_order_draws_and_structure(case):
    now, then = cases.batches(case), torch.load(RECORDED / "batches.pt", weights_only=True)[case]
    if case in ("replacement", "wrap"):
        now, then = without_repeats(now[:-1]), without_repeats(then[:-1])
    assert_as_released(now, then, PIXEL_TOLERANCE.get(case, 1e-5))


@pytest.mark.parametrize("name", cases.RUNS)
def test_a_run_folder_tests_and_resumes_as_it_did(name, cli, tmp_path):
    then = torch.load(RECORDED / "runs.pt", weights_only=True)[name]
    run = shutil.copytree(RECORDED / name, tmp_path / "run")
    history = (run / "logs/metrics.csv").read_text().splitlines()
    tested = cli(f"resume={run}", "task=test")
    assert tested.result["samples"] == then["samples"]
    assert tested.metrics == pytest.approx(then["metrics"], rel=1e-4)
    for steps in (cases.RESUMED_TO - 2, cases.RESUMED_TO):  # the second goes on from a checkpoint of today's
        cli(f"resume={run}", f"trainer.max_steps={steps}")
    weights = torch.load(run / "checkpoints/last.ckpt", weights_only=True)["state_dict"]
    torch.testing.assert_close(dict(weights), then["weights"], rtol=1e-4, atol=1e-5)
    assert (run / "logs/metrics.csv").read_text().splitlines()[1].startswith(history[1].rstrip(","))
    assert cli(f"resume={run}", "task=test").result["samples"] == then["samples"]


def test_run_folders_are_reported_with_their_scores_and_curves(cli, tmp_path):
    for name in cases.RUNS:
        shutil.copytree(RECORDED / name, tmp_path / "runs" / name)
    report = cli("task=report", "task.runs=runs", "task.mistakes=1", "task.max_samples=4")
    page = (report.folder / "report.html").read_text()
    assert report.metrics["runs"] == page.count('<td class="done">') == len(cases.RUNS)
    assert "Its best checkpoint, on 4 of" in page
    assert "<b>val/loss</b>" in page


def test_public_names_and_their_members_exist():
    assert set(NAMES["public"]) <= set(stoker.__all__)
    owners = {name: getattr(stoker, name) for name in NAMES["members"]} | {"DataModule": stoker.load("siftflow")}
    missing = {name: set(members) - set(dir(owners[name])) for name, members in NAMES["members"].items()}
    assert {name: members for name, members in missing.items() if members} == {}


@pytest.mark.parametrize("path", [*NAMES["paths"], "stoker.testing.check_plugin", "stoker.cli.main"])
def test_an_import_path_leads_to_its_object(path):
    assert hydra.utils.get_object(path).__name__ == path.rpartition(".")[2]


@pytest.mark.parametrize("choice", NAMES["keys"])
def test_config_keys_exist(choice, cli):
    assert set(NAMES["keys"][choice]) <= set(cases.keys_of(yaml.safe_load(cli(choice, "--cfg", "job").output)))


@pytest.mark.parametrize("name", ["folders", "images"])
def test_the_released_example_trains_and_keeps_a_name_that_stoker_has_taken_since(name, cli, tmp_path):
    plugin = shutil.copytree(RECORDED / "stoker_folders", tmp_path / "stoker_folders")
    for file in list(plugin.glob("conf/*/folders.yaml")):
        file.rename(file.with_stem(name)).write_text(
            (RECORDED / file.relative_to(tmp_path)).read_text().replace(": folders", f": {name}")
        )
    run = cli("plugins=[stoker_folders]", f"dataset={name}")
    assert run.result["steps"] == 4 * 9 and run.metrics["val/accuracy"] > 0.9
    assert ("in place of Stoker's own" in run.output) == (name == "images")
