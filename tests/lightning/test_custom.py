"""`model=custom`, with the modules of `mine.py`."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch

import stoker
from stoker.lightning import checkpoints
from stoker.lightning.custom import CustomModel
from tests.lightning import mine
from tests.toy import QUIET, Toy

TOY = ("plugins=[tests.toy]", "dataset=toy_data", f"--config-dir={Path(__file__).parents[1] / 'conf'}")


def custom(name, *overrides):
    return (*TOY, "model=custom", f"model._target_=tests.lightning.mine.{name}", "loader.num_workers=0", *overrides)


def weights(run, name="last"):
    return checkpoints.read(run.folder / f"checkpoints/{name}.ckpt")["state_dict"]


def table(run):
    with (run.folder / "predictions.csv").open() as file:
        return list(csv.DictReader(file))


NESTED = "+model.activation={_target_:torch.nn.Tanh}", "+model.optimizer={_target_:torch.optim.SGD,_partial_:true,lr:1}"


@pytest.mark.full("runs whole commands")
@pytest.mark.parametrize("name", ["Net", "OtherNet"])
def test_a_module_of_either_package_trains_resumes_exactly_tests_and_predicts(name, cli):
    arguments = custom(name, "+model.width=4", *NESTED, "trainer.max_epochs=4")
    whole = cli(*arguments)
    assert whole.metrics["val_size"] == whole.metrics["val_count"] == whole.result["samples"]["val"] == 11
    assert whole.metrics["train_loss_epoch"] == pytest.approx(whole.metrics["train/mean_loss"], rel=0.2)
    assert 0 < whole.result["monitor"]["best"] <= whole.metrics["val_loss"]
    assert whole.output.count("train_loss_epoch") == 1  # an epoch's line would show that of the epoch before
    assert "val_loss" in (whole.folder / "logs/metrics.csv").read_text()

    parts = cli(*arguments, "trainer.max_epochs=2")
    cli(f"resume={parts.folder}", "trust=true", "trainer.max_epochs=4", "trainer.max_steps=10")
    cli(f"resume={parts.folder}", "trust=true", "trainer.max_steps=-1")
    torch.testing.assert_close(weights(parts), weights(whole), rtol=0, atol=0)
    saved = checkpoints.read(parts.folder / "checkpoints/last.ckpt")
    assert saved["optimizer_states"][0]["param_groups"][0]["lr"] == pytest.approx(1e-3)

    tested = cli(f"resume={whole.folder}", "trust=true", "task=test")
    assert tested.metrics["test_loss"] == pytest.approx(whole.result["monitor"]["best"])  # the toy's splits are alike
    own = getattr(mine, name)(4, torch.nn.Tanh()).eval()
    own.load_state_dict(weights(whole, "best"))
    samples = stoker.load_run(whole.folder, "trust=true").data.source("test").values
    expected = own(torch.from_numpy(samples)).argmax(1).tolist()
    predicted = cli(f"ckpt={whole.folder / 'checkpoints/best.ckpt'}", *TOY[::2], "trust=true", "task=predict")
    assert [int(row["prediction"]) for row in table(predicted)] == expected
    answers = stoker.load_run(whole.folder, "trust=true").predict([{"x": sample} for sample in samples])
    assert [int(answer["prediction"]) for answer in answers] == expected


@pytest.mark.full("starts two interpreters")
def test_scores_on_two_ranks_are_those_of_one_and_no_batch_is_empty(cli):
    """The last batch has only bad samples."""
    data = "dataset.bad=[6,7,8,9,10]", "loader.on_error=skip", "loader.max_bad_fraction=0.9"
    run = cli(*custom("OtherNet", *data, "trainer.max_epochs=1", "trainer.devices=2"))
    alone = cli(f"resume={run.folder}", "trust=true", "task=test", "task.split=val", "trainer.devices=1")
    for name in ("val_loss", "val_size", "val_count", "val_median"):
        assert run.metrics[name] == alone.metrics[name]
    assert run.metrics["val_size"] == run.result["samples"]["val"] == 6
    predicted = cli(f"resume={run.folder}", "trust=true", "task=predict", "dataset.test_size=1")
    assert [row["index"] for row in table(predicted)] == ["0"]


@pytest.mark.full("runs whole commands")
def test_a_module_that_takes_tuples_makes_its_layers_late_and_never_validates(cli):
    run = cli(*custom("Tuples", "model._batch_=[x,y]", "trainer.max_epochs=1"))
    assert cli(f"resume={run.folder}", "trust=true", "trainer.max_epochs=2").result["steps"] == 8
    sample = torch.ones(4)
    logits = stoker.load_run(run.folder, "trust=true").predict({"x": sample})["logits"]
    torch.testing.assert_close(logits, weights(run)["layer.weight"] @ sample + weights(run)["layer.bias"])
    assert "test_step" in cli.error(f"resume={run.folder}", "trust=true", "task=test")
    assert "does not fit" in cli.error(f"resume={run.folder}", "trust=true", "task=export")
    assert "model._batch_: a batch has no z" in cli.error(*custom("Tuples", "model._batch_=[x,z]"))


def test_each_part_of_a_predicted_tuple_is_a_column_and_must_have_a_row_for_each_sample(tmp_path):
    model = CustomModel({"_target_": "tests.lightning.mine.Pairs"}, stoker.Info(), None)
    data = Toy(test_size=3, batch_size=2, num_workers=0)
    trainer = pl.Trainer(**QUIET)
    trainer.predict(model.module, datamodule=data)
    with model.write_predictions(model.predictions, data.source("test"), tmp_path).open() as file:
        header, *rows = csv.reader(file)
    assert header == ["index", "sample", "prediction_0", "prediction_1"]
    assert [[json.loads(cell) for cell in row[2:]] for row in rows] == [
        [number * 2, {"x": values}] for number, values in enumerate(data.source("test").values.tolist())
    ]
    model.module.predict_step = lambda batch: (batch["x"], batch["x"].mean())
    with pytest.raises(stoker.ConfigError, match="a row for each sample, and its prediction_1 does not"):
        trainer.predict(model.module, datamodule=data)


@pytest.mark.full("runs whole commands")
def test_the_monitor_picks_the_best_checkpoint_unless_val_is_the_test_split(cli):
    monitor = "model._monitor_=val_step", "model._monitor_mode_=min", "trainer.max_epochs=2"
    assert cli(*custom("Unscheduled", *monitor)).result["monitor"]["best"] == 4
    run = cli(*custom("Unscheduled", *monitor, "dataset.splits=[train,test]"))
    torch.testing.assert_close(weights(run, "best"), weights(run), rtol=0, atol=0)
    for name, chooser in (("Net", "ReduceLROnPlateau"), ("OtherNet", "EarlyStopping")):
        assert f"{chooser} follows" in cli.error(*custom(name, "dataset.splits=[train,test]"))
    assert "must be one of" in cli.error(*custom("Net", *monitor, "model._monitor_=val_acc"))


@pytest.mark.full("runs whole commands")
def test_a_file_in_the_current_folder_trains_and_is_imported_again_only_when_named(cli):
    shutil.copy(mine.__file__, cli.cwd / "mine.py")
    run = cli(*custom("Net", "model._target_=mine.Net", "trainer.max_epochs=1"))
    assert "model._target_ is mine.Net" in cli.error(f"resume={run.folder}", "task=test", *TOY[::2])
    assert (
        cli(f"resume={run.folder}", "task=export", "plugins=[tests.toy,mine.py]").metrics["largest_difference"] < 1e-5
    )
    assert cli(f"resume={run.folder}", "task=test", *TOY[::2], "model._target_=mine.Net").metrics["test_size"] == 11
    assert cli("task=report", f"task.runs={run.folder}", "trust=true").metrics["runs"] == 1


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("note=none", "model._target_: LightningModule has no training_step"),
        ("model._target_=torch.nn.Identity", "model._target_: Identity must subclass"),
        ("model._target_=nowhere.Net", "model._target_: cannot import"),
        ("model._target_=tests.lightning.mine.Net model._monitor_=val_acc", "model._monitor_mode_"),
        ("model._target_=tests.lightning.mine.Net +model.widht=4", "model.widht"),
    ],
)
def test_a_mistake_names_its_key_before_any_data_is_read(override, message, cli):
    assert message in cli.error("dataset=images", "dataset.root=missing", "model=custom", *override.split())


def test_a_stoker_model_can_be_named_too(cli):
    assert "val/loss" in cli(*custom("Net", "model._target_=tests.toy.ToyModel", "trainer.max_epochs=1")).metrics
