"""Using a trained model: `load_run`, `task=export` and `task=report`."""

import base64
import csv
import io
import json
import re
import shutil
import subprocess
import sys

import h5py
import numpy as np
import PIL.Image
import pytest
import torch

import stoker
from tests.commands import Cli, contents

SHORT = ("trainer.max_steps=2", "trainer.limit_val_batches=1", "trainer.log_every_n_steps=1", "loader.num_workers=0")
ODD_CLASS = "=<script>window.hit=1<"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Gives a short run on a data set's demo data."""
    commands, runs = Cli(tmp_path_factory.mktemp("trained")), {}

    def run_of(name):
        if name not in runs:
            runs[name] = commands(f"dataset={name}", *SHORT)
        return runs[name]

    return run_of


def write_photographs(root, classes, each):
    rng = np.random.default_rng(0)
    for name in classes:
        (root / name).mkdir(parents=True)
        for number in range(each):
            PIL.Image.fromarray(rng.integers(256, size=(20, 24, 3), dtype=np.uint8)).save(root / name / f"{number}.png")
    return f"dataset.root={root}", "dataset.transforms.train.random_resized_crop.size=16"


def table_of(run):
    return list(csv.DictReader((run.folder / "predictions.csv").read_text().splitlines()))


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_a_loaded_run_needs_no_data_and_predicts_what_the_task_does(cli, tmp_path, precision):
    options = write_photographs(tmp_path / "photos", ["cat", "dog"], 5)
    run = cli("dataset=images", *options, *SHORT, f"trainer.precision={precision}")
    (tmp_path / "photos/cat").rename(tmp_path / "new")
    shutil.rmtree(tmp_path / "photos")
    rows = table_of(cli(f"resume={run.folder}", "task=predict", f"dataset.root={tmp_path / 'new'}"))
    model, files = stoker.load_run(run.folder), [tmp_path / "new" / row["file"] for row in rows]
    answers = model.predict(files)
    assert model.classes == ["cat", "dog"]
    assert [(own["class"], str(round(own["confidence"], 6))) for own in answers] == [
        (row["class"], row["confidence"]) for row in rows
    ]
    image = PIL.Image.open(files[0])
    for same in (str(files[0]), image, np.asarray(image), torch.tensor(np.asarray(image)).permute(2, 0, 1)):
        assert model.predict(same) == model.predict(files[0])
    image.convert("L").save(tmp_path / "grey.png")
    assert model.predict(np.asarray(image.convert("L"))) == model.predict(tmp_path / "grey.png")
    with pytest.raises(stoker.ConfigError, match="a list of those"):
        model.predict(np.stack([image, image]))
    with pytest.raises(stoker.ConfigError, match="uint8"):
        model.predict(np.asarray(image) / 255)
    assert model.predict(iter(files)) == answers
    files[0].write_text("no picture")
    with pytest.raises(stoker.DataError, match="not an image") as error:
        model.predict(files[0])
    assert "on_error" not in str(error.value)


def test_a_loaded_run_predicts_videos_masks_and_sequences_as_the_task_does(cli, trained):
    def both(name):
        predicted = cli(f"resume={trained(name).folder}", "task=predict", "trainer.limit_predict_batches=1")
        return predicted, stoker.load_run(trained(name).folder), stoker.load(name).source("test")

    run, model, source = both("ucf101")
    assert model.predict(source.file(0))["confidence"] == pytest.approx(
        float(table_of(run)[0]["probability"]), abs=1e-5
    )
    run, model, source = both("siftflow")
    written = np.asarray(PIL.Image.open(run.folder / f"predictions/{source.name(0)}.png"))
    np.testing.assert_array_equal(model.predict(source.file(0))["labels"], written)
    run, model, source = both("sequential")
    with h5py.File(run.folder / "predictions.h5") as file:
        answer = model.predict(source[0]["data"].read())
        np.testing.assert_allclose(answer["probabilities"][0], file["probabilities"][0], atol=1e-6)


@pytest.mark.full("exporting is slow")
def test_an_exported_model_takes_bytes_of_any_batch_size_without_stoker(cli, trained):
    export = cli(f"resume={trained('images').folder}", "task=export")
    description, model = (
        json.loads((export.folder / "model.json").read_text()),
        stoker.load_run(trained("images").folder),
    )
    assert description["classes"] == model.classes
    assert description["inputs"] == [{"name": "image", "dtype": "uint8", "shape": ["batch", 3, 224, 224]}]
    program = """
import sys, torch
sys.modules["stoker"] = None
pixels = torch.arange(5 * 3 * 224 * 224).reshape(5, 3, 224, 224).div(3000).byte()
print(torch.export.load("model.pt2").module()(pixels).softmax(1).amax(1).tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=export.folder, text=True)
    pixels = torch.arange(5 * 3 * 224 * 224).reshape(5, 3, 224, 224).div(3000).byte()
    assert json.loads(printed) == pytest.approx([own["confidence"] for own in model.predict(list(pixels))], abs=1e-4)


@pytest.mark.full("exporting is slow")
@pytest.mark.parametrize(("name", "onnx"), [("ucf101", False), ("siftflow", False), ("images", True)])
def test_other_models_and_onnx_are_exported(cli, trained, name, onnx):
    export = cli(f"resume={trained(name).folder}", "task=export", f"task.onnx={onnx}")
    assert max(export.metrics.values()) < 1e-3
    assert (export.folder / "model.onnx").exists() == onnx


@pytest.mark.parametrize("name", ["sequential", "visdial", "detection"])
def test_a_model_that_cannot_be_exported_says_why_and_leaves_no_file(cli, trained, tmp_path, name):
    output = cli.error(f"resume={trained(name).folder}", "task=export")
    assert "cannot be exported" in output.splitlines()[-1]
    assert len(output) < 2000 and "SymNode" not in output
    assert not list(tmp_path.rglob("model.*"))


@pytest.mark.parametrize(
    ("name", "caption"),
    [
        ("ucf101", "taken for"),
        ("siftflow", "labelled pixels are wrong"),
        ("sequential", "ends as"),
        ("visdial", "The true answer has rank"),
        ("detection", "loss"),
    ],
)
def test_a_report_draws_each_data_sets_mistakes_and_leaves_the_run_alone(cli, trained, name, caption):
    folder = trained(name).folder
    before = contents(folder)
    report = cli(f"resume={folder}", "task=report", "task.mistakes=2", "task.max_samples=8")
    mistakes = (report.folder / "report.html").read_text().partition("The worst mistakes")[2]
    pictures = re.findall(r'src="data:image/\w+;base64,([^"]+)', mistakes)
    opened = [PIL.Image.open(io.BytesIO(base64.b64decode(picture))) for picture in pictures]
    assert len(opened) == 2
    assert any(getattr(picture, "is_animated", False) for picture in opened) == (name == "ucf101")  # one class is still
    assert caption in mistakes
    assert contents(folder) == before


def test_a_report_shows_failed_unfinished_and_damaged_runs_with_what_they_have(cli, trained, tmp_path):
    for name in ("done", "unfinished", "damaged"):
        shutil.copytree(trained("sequential").folder, tmp_path / "many" / name)
    (tmp_path / "many/unfinished/result.json").unlink()
    for file in ("config.yaml", "logs/metrics.csv", "result.json", "checkpoints/best.ckpt"):
        (tmp_path / "many/damaged" / file).write_bytes(b"\xff[")
    (tmp_path / "many/failed").mkdir()
    (tmp_path / "empty").mkdir()
    cli.error("dataset=sequential", "dataset.root=empty", "hydra.run.dir=many/failed")
    report = cli("task=report", "task.runs=[many]", "task.mistakes=0")
    rows = {row["run"]: row for row in csv.DictReader((report.folder / "runs.csv").read_text().splitlines())}
    assert {name: row["status"] for name, row in rows.items()} == {
        "damaged": "unfinished",
        "done": "done",
        "failed": "failed",
        "unfinished": "unfinished",
    }
    assert float(rows["unfinished"]["val/accuracy"]) == pytest.approx(float(rows["done"]["val/accuracy"]))
    assert "dataset.root" in rows["done"] and "seed" not in rows["done"]
    page = (report.folder / "report.html").read_text()
    assert "/empty has no train.h5" in page and "best.ckpt is damaged" in page
    assert "there is no run in" in cli.error("task=report", "task.runs=nothing")


@pytest.mark.full("needs a browser")
def test_a_report_of_100_runs_and_101_classes_works_in_a_browser(cli, tmp_path):
    from playwright.sync_api import sync_playwright

    classes = [ODD_CLASS, *(f"class {number}" for number in range(100))]
    run = cli("dataset=images", *write_photographs(tmp_path / "photos", classes, 5), *SHORT)
    steps = np.arange(5000)
    for number in range(100):
        copy = shutil.copytree(run.folder, tmp_path / "many" / f"{ODD_CLASS}{number}")
        config = (copy / "config.yaml").read_text()
        (copy / "config.yaml").write_text(config.replace("seed: 0", f"seed: {number * 37 % 100}\nnote: '<b>{number}'"))
        noise = np.random.default_rng(number).random((5000, 4))
        np.savetxt(copy / "logs/metrics.csv", np.c_[steps, noise], "%g", ",", header="step,a,b,c,<i>d", comments="")
    report = cli("task=report", "task.runs=many")
    assert (report.folder / "report.html").stat().st_size < 20e6
    assert f"\n'{ODD_CLASS}0," in (report.folder / "runs.csv").read_text()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((report.folder / "report.html").as_uri())
        seeds = page.locator("#runs th").all_inner_texts().index("seed") + 1
        for order in (range(100), range(99, -1, -1)):
            page.get_by_role("button", name="seed").click()
            assert page.locator(f"#runs td:nth-child({seeds})").all_inner_texts() == list(map(str, order))
        assert page.locator(".matrix").first.locator("tbody th").all_text_contents() == sorted(classes)
        for width in (1400, 380):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert (page.evaluate("window.hit"), page.locator("#runs b, figcaption i").count()) == (None, 0)
        assert (len([url for url in requests if not url.startswith("data:")]), errors) == (1, [])
