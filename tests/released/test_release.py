"""Programs and run folders of a release keep working. `record.py` wrote each release's folder, with that release."""

import json
import shutil
from pathlib import Path

import hydra.utils
import pytest
import torch

import stoker
from stoker.app import run_folder
from stoker.app.sweep.folder import SweepFolder
from stoker.config import composition
from tests.batches import assert_identical
from tests.commands import REPOSITORY, SHORT_RUN
from tests.marks import sampled
from tests.released import cases

HERE, RELEASES = Path(__file__).parent, ("891069d", "590a566")
RECORDED = HERE / RELEASES[0]
IN_PROCESS = "loader.num_workers=0"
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


RUNS = [*(f"891069d/{name}" for name in cases.RUNS), "590a566/shapes"]


@pytest.mark.parametrize("path", sampled(RUNS, "891069d/shapes", "590a566/shapes"))
def test_a_run_folder_tests_and_resumes_as_it_did(path, cli, tmp_path):
    release, name = path.split("/")
    then = torch.load(HERE / release / "runs.pt", weights_only=True)[name]
    run = shutil.copytree(HERE / path, tmp_path / "run")
    history = (run / "logs/metrics.csv").read_text().splitlines()
    tested = cli(f"resume={run}", "task=test", "ckpt=best", IN_PROCESS)
    called = "val" if name == "shapes" else "test"  # there, the held-out samples picked an earlier checkpoint
    assert tested.result["samples"] == {called: then["samples"]["test"]}
    assert tested.metrics == pytest.approx(
        {key.replace("test", called): own for key, own in then["metrics"].items()}, 1e-4
    )
    warnings = cli(f"resume={run}", f"trainer.max_steps={cases.RESUMED_TO - 2}", IN_PROCESS).result["warnings"]
    assert any("need not end bit for bit" in warning for warning in warnings) == (release == "891069d")
    cli(f"resume={run}", f"trainer.max_steps={cases.RESUMED_TO}", IN_PROCESS)  # from a checkpoint of today's
    weights = torch.load(run / "checkpoints/last.ckpt", weights_only=True)["state_dict"]
    torch.testing.assert_close(dict(weights), then["weights"], rtol=1e-4, atol=1e-5)
    assert (run / "logs/metrics.csv").read_text().splitlines()[1].startswith(history[1].rstrip(","))
    assert cli(f"resume={run}", "task=test", IN_PROCESS).result["samples"] == then["samples"]


@pytest.mark.full("runs whole commands")
def test_a_run_on_the_siftflow_demo_resumes_though_its_files_held_the_time_of_writing(cli, trained):
    run = cli.copy(trained("dataset=siftflow", *SHORT_RUN))
    checkpoint = torch.load(path := run.folder / "checkpoints/last.ckpt", weights_only=True)
    for state in (checkpoint["stoker"], checkpoint["SiftFlow"]):
        state["order"]["the training data's fingerprint"] = "0" * 16
        del state["samples"]
    torch.save(checkpoint, path)
    assert cli(f"resume={run.folder}", "task=test", "ckpt=last", "trainer.limit_test_batches=1").metrics
    assert cli(f"resume={run.folder}", "trainer.max_steps=3").result["steps"] == 3


@pytest.mark.full("runs whole commands")
def test_run_folders_are_reported_with_their_scores_and_curves(cli, tmp_path):
    for name in cases.RUNS:
        shutil.copytree(RECORDED / name, tmp_path / "runs" / name)
    report = cli("task=report", "task.runs=runs", "task.mistakes=1", "task.max_samples=4")
    page = (report.folder / "report.html").read_text()
    assert report.metrics["runs"] == page.count('<td class="done">') == len(cases.RUNS)
    assert "Its best checkpoint, on 4 of" in page
    assert "<figcaption>val/loss</figcaption>" in page


@pytest.mark.full("runs whole commands")
@pytest.mark.parametrize("release", RELEASES)
def test_a_finished_sweep_is_recognised_unless_a_setting_has_changed(release, cli, tmp_path):
    folder = shutil.copytree(HERE / release / "sweep", tmp_path / "sweep")
    assert cli("-m", *cases.SWEEP, f"hydra.sweep.dir={folder}").output.count("Finished earlier") == 2
    assert sorted(job.name for job in folder.glob("[0-9]*")) == ["0", "1"]

    job = [override.removesuffix(",3") for override in cases.SWEEP]
    own = (REPOSITORY / "conf/dataset/sequential.yaml").read_text()
    (tmp_path / "conf/dataset").mkdir(parents=True)
    edits = ["", "seed: 1", "ckpt: /other.ckpt", "model: {dropout: 0.3}", "model: {optimizer: {weight_decay: 0.1}}"]
    for number, edit in enumerate(edits):
        (tmp_path / "conf/dataset/sequential.yaml").write_text(f"{own}\n{edit}\n")
        claimed = SweepFolder(folder).claim(job, composition.compose(job, str(tmp_path / "conf")), None)
        assert claimed == (str(number + 1) if edit else "0")


@pytest.mark.full("runs whole commands")
@pytest.mark.parametrize("release", RELEASES)
def test_a_checkpoint_is_evaluated_as_it_was_trained_or_asks_for_its_model(release, cli, tmp_path):
    run = HERE / release / "sweep/0"
    scores = {
        key: value for key, value in run_folder.read_json(run / "result.json")["metrics"].items() if "val/" in key
    }
    test = "dataset=sequential", "task=test", "task.split=val", "loader.num_workers=0"
    assert cli(*test, f"ckpt={run}/checkpoints/last.ckpt").metrics == pytest.approx(scores, rel=1e-4)
    copied = f"ckpt={shutil.copy(run / 'checkpoints/last.ckpt', tmp_path)}"
    assert "model=NAME" in cli.error(*test, copied)
    assert cli(*test, copied, "model.hidden_size=2", "model.steps=every").metrics == pytest.approx(scores, rel=1e-4)


def test_keys_that_a_run_was_saved_without_can_be_overridden(cli):
    run = f"resume={RECORDED / 'sequential'}", "task=test", "trainer.limit_test_batches=1", IN_PROCESS
    added = "dataset.accept=[]", "model.allow_unseen_labels=true", "trainer.rank_timeout=9", "cache.remote=true"
    assert cli(*run, *added, "note=old").metrics
    assert "Did you mean hidden_size" in cli.error(*run, "model.hiden_size=3")


def test_public_names_exist():
    assert set(NAMES["public"]) <= set(stoker.__all__)


@pytest.mark.parametrize("path", [*NAMES["paths"], "stoker.testing.check_plugin"])
def test_an_import_path_leads_to_its_object(path):
    assert hydra.utils.get_object(path).__name__ == path.rpartition(".")[2]


@pytest.mark.parametrize("choice", NAMES["keys"])
@pytest.mark.full("composes every config")
def test_config_keys_exist(choice):
    settings = composition.plain(composition.compose([choice]), resolve=False)
    assert set(NAMES["keys"][choice]) <= set(cases.keys_of(settings))


@pytest.mark.full("runs whole commands")
def test_the_released_example_trains_and_keeps_a_name_that_stoker_has_taken_since(cli, tmp_path):
    name = "images"
    plugin = shutil.copytree(RECORDED / "stoker_folders", tmp_path / "stoker_folders")
    for file in list(plugin.glob("conf/*/folders.yaml")):
        file.rename(file.with_stem(name)).write_text(
            (RECORDED / file.relative_to(tmp_path)).read_text().replace(": folders", f": {name}")
        )
    run = cli("plugins=[stoker_folders]", f"dataset={name}")
    assert run.result["steps"] == 4 * 9 and run.metrics["val/accuracy"] > 0.9
    assert "in place of Stoker's own" in (run.folder / "run.log").read_text()
