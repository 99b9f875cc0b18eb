import csv

import pytest

from stoker import CsvLogger

SAVED = {
    "excel": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "german": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t").replace("step", "Step").rstrip("\n"),
    "blank rows": lambda text: ",,\n" + text.replace("\n", "\n\n,,\n"),
    "sorted": lambda text: "".join([text.splitlines(True)[0], *text.splitlines(True)[:0:-1]]),
    "cut by a kill": lambda text: text + "2,0",
}


def logged(folder, steps):
    logger = CsvLogger(str(folder))
    for step in steps:
        logger.log_metrics({"loss": step - 1.5, "epoch": 0}, step)
    return folder / "logs/metrics.csv"


@pytest.mark.parametrize("saved", SAVED)
def test_the_history_goes_on_after_a_spreadsheet_saved_it(tmp_path, saved):
    file = logged(tmp_path / "cut", range(3))
    file.write_bytes(SAVED[saved](file.read_text()).encode())
    assert logged(tmp_path / "cut", [3, 4]).read_bytes() == logged(tmp_path / "whole", range(5)).read_bytes()


def test_notes_in_the_history_stay_and_an_unreadable_one_is_kept_aside(tmp_path):
    file = logged(tmp_path, [0])
    file.write_text("step,loss,note\n0,1.5,too high\n")
    assert next(csv.DictReader(logged(tmp_path, [1]).read_text().splitlines()))["note"] == "too high"
    file.write_bytes(content := "step,loss\n0,1\n".encode("utf-16"))
    assert len(logged(tmp_path, [2]).read_text().splitlines()) == 2
    assert file.with_name("metrics_1.csv").read_bytes() == content


def test_a_history_whose_steps_were_deleted_is_kept_aside(tmp_path):
    (file := logged(tmp_path, [0])).write_text("loss\n1.5\n")
    logged(tmp_path, [1])
    assert file.with_name("metrics_1.csv").read_text() == "loss\n1.5\n"
