"""A password or token in a URL is written nowhere."""

import json

import pytest

from tests.commands import SHORT_RUN
from tests.toy import ARGUMENTS

pytestmark = pytest.mark.usefixtures("without_workers")

URL = "https://me:hunter2@localhost:1/x"


def assert_no_secret(folder):
    written = [file for file in folder.rglob("*") if file.is_file() and "mine" not in file.name]
    assert written and [file for file in written if b"hunter2" in file.read_bytes()] == []


def write_experiment(folder, text):
    (folder / "experiment").mkdir()
    (folder / "experiment/mine.yaml").write_text(f"# @package _global_\n{text}\n")
    return f"--config-dir={folder}", "dataset=sequential", "experiment=mine"


@pytest.mark.parametrize(
    ("override", "key"),
    [
        (f"dataset.root={URL}", "dataset.root"),
        (f"+logger.tracking_uri={URL}", "logger.tracking_uri"),
        ("+trainer.callbacks=[{url:${oc.env:ADDRESS}}]", "trainer.callbacks.0.url"),
        ("note=https://localhost/x?token=hunter2", "note"),
        (URL, "An override"),
    ],
)
def test_an_override_or_interpolation_is_refused_by_its_key(cli, tmp_path, override, key):
    assert f"{key}: A URL must" in cli.error("dataset=sequential", override, environment={"ADDRESS": URL})
    assert_no_secret(tmp_path)


def test_a_yaml_file_is_refused_even_where_the_value_is_not_used(cli, tmp_path):
    arguments = write_experiment(tmp_path, f"note: ${{oc.select:seed,'{URL}'}}")
    assert "note: A URL must" in cli.error(*arguments)
    assert_no_secret(tmp_path)


def test_a_sweep_saves_none(cli, tmp_path):
    arguments = write_experiment(tmp_path, f"hydra: {{sweeper: {{params: {{note: 'a,{URL}'}}}}}}")
    assert "hydra.sweeper.params.note: A URL must" in cli.error("-m", *arguments)
    assert_no_secret(tmp_path)


def test_a_warning_or_an_error_that_holds_one_is_logged_without_it(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import logging\n"
        "class Task:\n"
        "    def __call__(self, run):\n"
        f"        logging.getLogger('client').warning('Retrying %s now', {URL!r})\n"
        "        if run.config['seed']:\n"
        f"            raise OSError({URL!r})\n"
    )
    (tmp_path / "conf/task").mkdir(parents=True)
    (tmp_path / "conf/task/mine.yaml").write_text("name: mine\n_target_: mine.Task\n")
    arguments = "--config-dir=conf", "task=mine"
    assert cli(*arguments).result["warnings"] == ["Retrying https://(hidden) now"]
    failed = cli.start(*arguments, "seed=1")
    assert failed.wait() == 1 and "OSError: https://(hidden)" in (failed.folder / "run.log").read_text()
    assert_no_secret(tmp_path)


@pytest.mark.full("runs whole commands")
def test_a_report_hides_what_an_earlier_release_saved(cli, trained, tmp_path):
    for number in range(2):
        folder = cli.copy(trained(*ARGUMENTS, *SHORT_RUN)).folder
        with (folder / "config.yaml").open("a") as config:
            config.write(f"address: ['{URL}', {number}]\n")
        (folder / "status.json").write_text(json.dumps({"status": "failed", "error": f"Cannot reach {URL}"}))
    report = cli("task=report", "task.runs=[copy0,copy1]", "task.details=0")
    assert "Cannot reach https://(hidden)" in (report.folder / "report.html").read_text()
    assert_no_secret(report.folder)
