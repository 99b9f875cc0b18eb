"""`task=report`."""

import base64
import csv
import html
import io
import json
import re
import shlex
import shutil

import av
import numpy as np
import pytest

from stoker.tasks.report.records import read_records
from tests.commands import REPOSITORY, SHORT_RUN, contents

pytestmark = pytest.mark.usefixtures("without_workers")


def page_of(report):
    """Without its scripts, in which almost any word is found."""
    return (report.folder / "report.html").read_text().partition("<script>")[0]


@pytest.mark.full("runs whole commands")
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
    mistakes = page_of(report).partition("The worst mistakes")[2]
    kind = "video" if name == "ucf101" else "image"
    drawn = [re.findall(f'src="data:{kind}/\\w+;base64,([^"]+)', one) for one in mistakes.split("<figure")[1:]]
    assert len(drawn) == 2
    for first, *_ in drawn:
        with av.open(io.BytesIO(base64.b64decode(first))) as file:
            assert (len(list(file.decode())) > 1) == (kind == "video")
    assert caption in mistakes
    assert contents(folder) == before


@pytest.mark.full("runs whole commands")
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
    page = page_of(report)
    assert "/empty has no train.h5" in page and "best.ckpt is damaged" in page
    assert "there is no run in" in cli.error("task=report", "task.runs=nothing")


def test_the_best_score_is_that_of_the_best_checkpoint_and_the_last_one_is_called_last(cli, demo_run):
    run = cli.copy(demo_run("sequential"))
    result = json.loads((run.folder / "result.json").read_text())
    name, best = result["monitor"]["name"], result["monitor"]["best"]
    result["monitor"]["best"] = result["metrics"][name] = best + 1
    (run.folder / "result.json").write_text(json.dumps(result))
    (record,) = read_records([run.folder])
    assert (record.scores[f"best {name}"], record.scores[name]) == (best, best + 1)
    (run.folder / "checkpoints/best.ckpt").unlink()
    assert "Its last checkpoint, on" in page_of(cli("task=report", f"task.runs={run.folder}", "task.mistakes=0"))


def test_a_finished_run_that_trains_on_is_unfinished_and_shows_its_latest_scores(cli, demo_run):
    folder = cli.copy(demo_run("sequential")).folder
    with (folder / "run.log").open("a") as log:
        log.write(next(line for line in (folder / "run.log").read_text().splitlines() if "Training from step" in line))
    (folder / "logs/metrics.csv").write_text("step,val/accuracy\n9,0.125\n")
    (record,) = read_records([folder])
    assert (record.status, record.scores["val/accuracy"]) == ("unfinished", 0.125)


@pytest.mark.full("runs whole commands")
def test_a_report_is_no_run_to_report(cli, demo_run):
    report = cli("task=report", f"task.runs={demo_run('sequential').folder}", "task.details=0")
    assert "holds only reports" in cli.error("task=report", f"task.runs={report.folder}")


def test_a_run_without_details_has_the_command_that_shows_them(cli, demo_run, tmp_path):
    folder = shutil.copytree(demo_run("sequential").folder, tmp_path / "lr=0.1, (a)")
    page = page_of(cli("task=report", f"task.runs='{folder}'", "task.details=0"))
    assert "The worst mistakes" not in page
    command = html.unescape(re.search("<code>stoker (.*)</code>", page)[1])
    assert "The worst mistakes" in page_of(cli(*shlex.split(command), "task.mistakes=1"))


def test_a_tensorboard_run_has_its_curves_also_where_metrics_csv_is_missing_or_begins_late(cli):
    run = cli("dataset=sequential", "logger=tensorboard", *SHORT_RUN)
    table = run.folder / "logs/metrics.csv"
    header, _, *later = table.read_text().splitlines(keepends=True)
    whole = read_records([run.folder])[0].curves
    assert [step for step, _ in whole["train/loss"]] == [0, 1]
    for change in (lambda: table.write_text("".join([header, *later])), table.unlink):
        change()
        curves = read_records([run.folder])[0].curves
        assert {name: np.array(own) for name, own in curves.items()} == {
            name: pytest.approx(np.array(own)) for name, own in whole.items()
        }


@pytest.mark.parametrize("release", ["891069d", "590a566"])
def test_the_runs_of_earlier_releases_are_reported(cli, release):
    folder = REPOSITORY / "tests/released" / release
    report = cli("task=report", f"task.runs={folder}", "task.details=0")
    rows = {row["run"]: row for row in csv.DictReader((report.folder / "runs.csv").read_text().splitlines())}
    monitor = json.loads((folder / "shapes/result.json").read_text())["monitor"]
    assert float(rows["shapes"]["best val/loss"]) == pytest.approx(monitor["best"])
    assert "<figcaption>val/loss</figcaption>" in page_of(report)
