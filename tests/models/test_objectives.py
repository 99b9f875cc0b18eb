"""Tags and values, from a table to the predictions."""

import csv
import json

import h5py
import numpy as np
import PIL.Image
import pytest
import torch

import stoker
from stoker.models.images import ImageClassifier
from stoker.models.objectives import Tags, Values
from tests.commands import SHORT_RUN
from tests.videos import write_video

COLOURS = ["red", "green", "blue"]
SMALL = "dataset=images", "dataset.transforms.train.random_resized_crop.size=16", "loader.num_workers=0"


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Plain pictures. Their tags are their bright channels, and `near` and `far` follow the red one."""
    folder, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    rows = ["id,colours,near,far"]
    for number, is_bright in enumerate(rng.random((120, 3)) < 0.5):
        colour = (140 * is_bright + rng.integers(100, size=3)).tolist()
        PIL.Image.new("RGB", (16, 16), tuple(colour)).save(folder / f"{number}.png")
        rows.append(f"{number},{' '.join(np.array(COLOURS)[is_bright])},{colour[0] / 100},{1000 + colour[0] / 100}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


@pytest.fixture
def run_of(trained, pictures):
    table = f"dataset.manifest={pictures}/labels.csv", "dataset.columns.path=id", "loader.batch_size=16"
    # A last batch of two would upset the batch norms, and rounding, which differs by CPU, would decide the scores.
    common = *SMALL, *table, "loader.last_batch=drop"
    return lambda target, label: trained(*common, f"dataset.target={target}", f"dataset.columns.label={label}")


def predictions(command):
    with (command.folder / "predictions.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.full("runs whole commands")
def test_tags_are_learnt_predicted_and_reported(cli, run_of, pictures):
    run = run_of("tags", "colours")
    assert run.metrics["val/map"] > 0.95 and run.result["monitor"]["name"] == "val/map"
    rows = predictions(cli("task=predict", f"resume={run.folder}"))
    assert list(rows[0]) == ["index", "file", "label", "tags", *sorted(COLOURS)]
    assert np.mean([row["tags"] == row["label"] for row in rows]) > 0.8
    answer = stoker.load_run(run.folder)(pictures / rows[0]["file"])
    assert "|".join(answer["tags"]) == rows[0]["tags"]
    assert answer["probabilities"] == pytest.approx({name: float(rows[0][name]) for name in COLOURS}, abs=1e-4)
    page = (cli("task=report", f"task.runs=[{run.folder}]").folder / "report.html").read_text()
    assert "<button>recall</button>" in page and "<div>green</div>" in page


@pytest.mark.full("takes several seconds")
def test_values_around_1000_train_as_well_as_those_around_0(run_of):
    near, far = (run_of("values", label).metrics["val/mae"] for label in ("near", "far"))
    assert near < 0.25 and far == pytest.approx(near, abs=0.02)  # guessing the mean gives 0.7


@pytest.mark.full("runs whole commands")
def test_values_keep_their_unit_in_predictions_the_export_and_the_report(cli, run_of, pictures):
    run = run_of("values", "far")
    rows = predictions(cli("task=predict", f"resume={run.folder}"))
    errors = [abs(float(row["prediction"]) - float(row["label"])) for row in rows]
    assert np.mean(errors) == pytest.approx(run.result["monitor"]["best"], abs=1e-3)
    file, said = pictures / rows[0]["file"], pytest.approx(float(rows[0]["prediction"]), abs=1e-2)
    assert stoker.load_run(run.folder)(file) == {"value": said}
    exported = cli("task=export", f"resume={run.folder}").folder
    pixels = stoker.Image.open(file).read()[None]
    assert torch.export.load(exported / "model.pt2").module()(pixels).item() == said
    assert json.loads((exported / "model.json").read_text())["label_names"] == ["far"]
    assert ", taken for 100" in (cli("task=report", f"task.runs=[{run.folder}]").folder / "report.html").read_text()


@pytest.mark.full("runs whole commands")
@pytest.mark.parametrize(("target", "score"), [("tags", "val/map"), ("values", "val/mae_b")])
def test_videos_have_both_targets_in_every_task(cli, tmp_path, target, score):
    for number in range(6):
        write_video(tmp_path / f"clips/{number}.avi", 4 + number)
    (tmp_path / "a.csv").write_text("id,a,b\n" + "".join(f"{n},1,{n % 2}\n" for n in range(6)))
    data = "dataset=videos", "dataset.manifest=a.csv", "dataset.root=clips", f"dataset.target={target}"
    data += "dataset.columns.path=id", "dataset.columns.label=[a,b]", "dataset.transforms.train.clip.length=2"
    run = cli(*data, "dataset.transforms.eval.clip.count=2", *SHORT_RUN)
    assert np.isfinite(run.metrics[score])
    write_video(tmp_path / "new/x.avi", 4)
    (row,) = predictions(cli("task=predict", f"resume={run.folder}", "dataset.root=new"))
    assert (row["video"], row["label"], list(row)[-2:]) == ("x.avi", "", ["a", "b"])
    assert cli(*data, "task=check", "loader.num_workers=0").metrics["bad_files"] == 0
    assert (cli(*data, "task=preview", "task.count=1").folder / "preview.png").exists()
    assert cli("task=export", f"resume={run.folder}").metrics["largest_difference"] < 1e-3
    cli(
        *data,
        "task=extract",
        "task.out=out",
        "model.backbone=test_resnet",
        "model.weights=null",
        "loader.num_workers=0",
    )
    with h5py.File(tmp_path / "out/train.h5") as file:
        assert file["labels"].shape == (len(file["outputs"]), 2)


def test_map_is_the_mean_average_precision_of_the_tags_that_occur():
    logits = torch.tensor([[30.0, 3, 0], [25, 2, 0], [20, 1, 0]])[:, None]
    objective = Tags(stoker.Info(classes=COLOURS))
    scores = objective.score(objective.evaluate(logits, torch.tensor([[1.0, 0, 0], [0, 0, 0], [1, 1, 0]])))
    assert float(scores["map"]) == pytest.approx(((1 + 2 / 3) / 2 + 1 / 3) / 2)


def test_a_split_without_any_tag_cannot_be_scored():
    objective = Tags(stoker.Info(classes=COLOURS))
    with pytest.raises(stoker.ConfigError, match="No sample of this split has a tag"):
        objective.score(objective.evaluate(torch.zeros(2, 1, 3), torch.zeros(2, 3)))


def test_values_are_not_rounded_by_half_precision_and_a_constant_one_is_no_fault():
    info = stoker.Info(target="values", label_names=["a", "b"], label_mean=[1001.5, 7], label_std=[0.5, 0])
    assert Values(info).outputs(torch.ones(1, 2, dtype=torch.bfloat16)).tolist() == [[1002, 8]]
    batch = {"image": torch.zeros(2, 3, 16, 16), "label": torch.ones(2, 2, dtype=torch.bfloat16)}
    with pytest.raises(stoker.ConfigError, match=r"trainer\.precision"):
        ImageClassifier(info).to(torch.bfloat16).loss(batch)
    with pytest.raises(stoker.ConfigError, match=r"model\.label_smoothing"):
        ImageClassifier(info, label_smoothing=0.1)


def test_mixup_mixes_tags(pictures):
    table = f"dataset.manifest={pictures}/labels.csv", "dataset.columns.path=id", "dataset.columns.label=colours"
    data = stoker.load(
        *SMALL, *table, "dataset.target=tags", "+dataset.transforms.train.mixup_cutmix={mixup:9,cutmix:0}"
    )
    batch = next(data.batches())
    assert ((batch["label"] > 0) & (batch["label"] < 1)).any() and ImageClassifier(data.info).loss(batch).isfinite()


@pytest.mark.parametrize("model", ["siftflow", "sequential"])
def test_tags_with_a_model_for_something_else_stop_before_any_file_is_looked_for(cli, model):
    message = cli.error("dataset=images", "dataset.root=/nowhere", "dataset.target=tags", f"model={model}")
    assert "this data set has tags" in message and "dataset.target" in message
