"""`stoker.load_run`."""

import csv
import shutil

import h5py
import numpy as np
import PIL.Image
import pytest
import torch

import stoker
from tests.commands import SHORT_RUN

pytestmark = pytest.mark.usefixtures("without_workers")


def write_photographs(root, classes, each):
    rng = np.random.default_rng(0)
    for name in classes:
        (root / name).mkdir(parents=True)
        for number in range(each):
            PIL.Image.fromarray(rng.integers(256, size=(20, 24, 3), dtype=np.uint8)).save(root / name / f"{number}.png")
    return f"dataset.root={root}", "dataset.transforms.train.random_resized_crop.size=16"


def table_of(run):
    return list(csv.DictReader((run.folder / "predictions.csv").read_text().splitlines()))


@pytest.mark.full("runs whole commands")
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_a_loaded_run_needs_no_data_and_predicts_what_the_task_does(cli, tmp_path, precision):
    options = write_photographs(tmp_path / "photos", ["cat", "dog"], 5)
    run = cli("dataset=images", *options, *SHORT_RUN, f"trainer.precision={precision}")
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


@pytest.mark.full("runs whole commands")
def test_a_loaded_run_predicts_videos_masks_and_sequences_as_the_task_does(cli, demo_run):
    def both(name):
        predicted = cli(f"resume={demo_run(name).folder}", "task=predict", "trainer.limit_predict_batches=1")
        return predicted, stoker.load_run(demo_run(name).folder), stoker.load(name).source("test")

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
