"""A plugin with the least that its author might write: no files, no demo data, and several labels for each sample."""

import csv
import json
import re
import subprocess
import sys

import pytest
import torch

import stoker
from stoker.tasks.report.details import Details
from tests.commands import Cli

PLUGIN = """
import numpy as np, stoker, torch

class Rows(stoker.Source):
    def __len__(self):
        return 8
    def __getitem__(self, index):
        return {"tags": np.float32([index % 2, index < 2, 1])}
    def name(self, index):
        return f"=row{index}"

class Tagged(stoker.DataModule):
    def splits(self):
        return ["train", "val", "test"]
    def open(self, split):
        return Rows()
    def describe(self):
        return {"classes": ["odd", "small", "any"]}

class Tagger(stoker.Model):
    monitor, monitor_mode = "val/step", "min"
    def __init__(self, info, width=3):
        super().__init__(info)
        self.layer = torch.nn.Linear(width, 3)
    def loss(self, batch):
        return self.layer(batch["tags"]).mean()
    def evaluate(self, batch):
        return {"step": torch.full_like(batch["index"], self.global_step)}
    def predict(self, batch):
        return {"tags": batch["tags"], "count": batch["tags"].sum(1)}
    def review(self, batch):
        said = torch.tensor([True, False, True]).expand(len(batch["tags"]), 3)
        return {"truth": batch["tags"], "prediction": said, "badness": (said != batch["tags"]).sum(1)}
"""
CONFIG = """# @package _global_
dataset: {name: tagged, _target_: tagging.Tagged, root: null}
model: {_target_: tagging.Tagger, width: 3}
loader: {batch_size: 8, num_workers: 0}
trainer: {max_epochs: 2}
"""
ARGUMENTS = ("plugins=[tagging.py]", "dataset=tagged")


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "conf/dataset").mkdir(parents=True)
    (folder / "conf/dataset/tagged.yaml").write_text(CONFIG)
    (folder / "tagging.py").write_text(PLUGIN)
    return Cli(folder)


@pytest.fixture(scope="module")
def run(own):
    return own(*ARGUMENTS, "hydra.run.dir=outputs/first")


def table(file):
    return list(csv.DictReader(file.read_text().splitlines()))


def test_a_data_set_that_reads_no_files_needs_no_root(own, run):
    assert not run.result["demo"] and "demo" not in run.output
    assert own(f"resume={run.folder}", ARGUMENTS[0], "task=test").result["samples"] == {"test": 8}


def test_predictions_are_written_as_a_table_by_default(own, run):
    rows = table(own(f"resume={run.folder}", ARGUMENTS[0], "task=predict").folder / "predictions.csv")
    assert len(rows) == 8
    assert rows[3] == {"index": "3", "sample": "'=row3", "tags": json.dumps([1.0, 0.0, 1.0]), "count": "2.0"}


def test_a_report_has_the_best_score_and_scores_several_labels_each_on_its_own(own, run):
    assert "best.ckpt is of an earlier point, with val/step 1." in run.output
    report = own(f"resume={run.folder}", ARGUMENTS[0], "task=report")
    (row,) = table(report.folder / "runs.csv")
    assert (row["best val/step"], row["val/step"]) == ("1.0", "2.0")
    text = " ".join(re.sub("<[^>]*>", " ", (report.folder / "report.html").read_text()).split())
    assert "small 0.00 0.00 2 2 0 odd 0.67 1.00 0.50 4 0 4 any 1.00 1.00 1.00 8 0 0" in text
    assert "The worst class is small , with an F1 of 0.00: 2 of 2 missed" in text
    assert "=row0 missed small; wrongly odd; rightly any" in text and "Confusion" not in text


@pytest.mark.parametrize(("truth", "prediction"), [(1, [0, 1, 0]), ([0.0, 1.0, 1.0], [0.2, 0.9, 0.6]), (1, 0.7)])
def test_a_review_of_scores_is_not_counted_as_classes(truth, prediction):
    with pytest.raises(stoker.ConfigError, match="class numbers"):
        Details("val", 1, "abc").count(torch.tensor(truth), torch.tensor(prediction))


def test_a_bug_in_a_model_is_not_buried_in_lightning_s_calls(own):
    failed = own.start(*ARGUMENTS, "model.width=4")
    assert failed.wait() == 1
    assert all(part in failed.output for part in ("tagging.py", "linear.py", "RuntimeError"))
    assert "pytorch_lightning" not in failed.output
    assert "pytorch_lightning" in (failed.folder / "run.log").read_text()


@pytest.mark.full("starts an interpreter")
def test_load_run_prints_nothing_and_leaves_logging_as_it_was(run):
    loading = f"stoker.load_run({str(run.folder)!r}, 'trust=true')"
    program = f"import logging, stoker; {loading}; assert not logging.root.manager.disable"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "", "")


@pytest.mark.parametrize("path", ["outputs/frist", "outputs", "outputs/first/checkpoints/best.ckpt"])
def test_a_path_that_is_nearly_a_run_s_is_answered_with_the_run(own, run, path):
    with pytest.raises(stoker.ConfigError, match=re.escape(f"Did you mean {run.folder}?")):
        stoker.load_run(own.cwd / path)
    assert "Did you mean outputs/first?" in own.error(f"resume={path}", "task=test")


def test_load_run_refuses_a_run_that_trained_nothing(own, run):
    tested = own(f"resume={run.folder}", ARGUMENTS[0], "task=test")
    with pytest.raises(stoker.ConfigError, match="has no checkpoint"):
        stoker.load_run(tested.folder, "trust=true")


def test_demo_data_is_written_again_when_write_demo_is_edited(tmp_path):
    def root(body):
        exec(
            f"class Own(stoker.DataModule):\n open = None\n def write_demo(self, folder):\n  {body}",
            found := {"stoker": stoker},
        )
        return found["Own"](cache_dir=tmp_path).root

    body = "[(folder / name).write_text('first') for name in {'a', 'b'}]"
    assert root(body) == root(f"# a comment\n  {body}")
    assert (root(body.replace("first", "new")) / "a").read_text() == "new"
