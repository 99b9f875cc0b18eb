"""`task=report`."""

import base64
import csv
import io
import re
import shutil

import numpy as np
import PIL.Image
import pytest

from tests.app.test_load_run import write_photographs
from tests.commands import SHORT_RUN, contents

pytestmark = pytest.mark.usefixtures("without_workers")

ODD_CLASS = "=<script>window.hit=1<"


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
def test_a_report_draws_each_data_sets_mistakes_and_leaves_the_run_alone(cli, demo_run, name, caption):
    folder = demo_run(name).folder
    before = contents(folder)
    report = cli(f"resume={folder}", "task=report", "task.mistakes=2", "task.max_samples=8")
    mistakes = (report.folder / "report.html").read_text().partition("The worst mistakes")[2]
    pictures = re.findall(r'src="data:image/\w+;base64,([^"]+)', mistakes)
    opened = [PIL.Image.open(io.BytesIO(base64.b64decode(picture))) for picture in pictures]
    assert len(opened) == 2
    assert any(getattr(picture, "is_animated", False) for picture in opened) == (name == "ucf101")  # one class is still
    assert caption in mistakes
    assert contents(folder) == before


def test_a_report_shows_failed_unfinished_and_damaged_runs_with_what_they_have(cli, demo_run, tmp_path):
    for name in ("done", "unfinished", "damaged"):
        shutil.copytree(demo_run("sequential").folder, tmp_path / "many" / name)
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
    run = cli("dataset=images", *write_photographs(tmp_path / "photos", classes, 5), *SHORT_RUN)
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
