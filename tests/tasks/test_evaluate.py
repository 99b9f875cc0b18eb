"""`task=test`, and what test data may not choose."""

import shutil

import pytest
import torch

from tests.batches import assert_identical
from tests.commands import SHORT_RUN, contents
from tests.lightning.test_resume import PLATEAU, TOY, best, callback, last

pytestmark = pytest.mark.usefixtures("without_workers")

WORSENS = (*TOY, "model._target_=tests.toy.BestAtSix")  # an epoch has four steps, or three if unsplit
VAL_IS_TEST = (*WORSENS, "dataset.splits=[train,test]")
UNSPLIT = (*WORSENS, "dataset.splits=[train]", "+dataset.val_fraction=0.2")
STOPPING = callback("EarlyStopping", "monitor:val/loss,patience:1")

MINE = """
import stoker, torch
from tests.toy import ToyModel

class Mute(ToyModel):
    predict = stoker.Model.predict

    def forward(self, features):
        return self.network(features)

def make(**_):
    return torch.nn.Identity()
"""


def scored(cli, run, *arguments):
    """The checkpoint that was scored, and what its scores are called."""
    result = cli(f"resume={run.folder}", "task=test", *arguments).result
    return result["checkpoint"].rpartition("/")[2], *result["samples"]


def as_released(path, **changes):
    checkpoint = torch.load(path, weights_only=True) | changes
    for state in (checkpoint["stoker"], checkpoint["Toy"]):
        state.pop("samples"), state.pop("is_last", None)
    torch.save(checkpoint, path)


def test_the_first_of_equal_scores_is_best(cli):
    assert best(cli(*WORSENS, "trainer.max_epochs=2"))["global_step"] == 4


@pytest.mark.full("runs whole commands")
def test_a_val_split_picks_the_checkpoint_that_is_tested(cli, trained):
    run = trained(*TOY, "+model.optimizer.maximize=true")  # so each epoch is worse than the one before
    assert (best(run)["global_step"], last(run)["global_step"]) == (4, 12)
    before = contents(run.folder)
    assert cli(f"resume={run.folder}", "task=test").metrics["test/loss"] == run.result["monitor"]["best"]
    by_path = cli(*TOY, "task=test", f"ckpt={run.folder}/checkpoints/last.ckpt")
    assert by_path.metrics["test/loss"] == run.metrics["val/loss"] > run.result["monitor"]["best"]
    assert contents(run.folder) == before


def test_testing_needs_a_checkpoint(cli):
    assert "give resume=RUN or ckpt=PATH" in cli.error(*TOY, "task=test")


@pytest.mark.full("runs whole commands")
@pytest.mark.parametrize(
    ("task", "override", "message"),
    [
        ("predict", "trainer.limit_predict_batches=0", "No sample of the test split was predicted"),
        ("predict", "model._target_=mine.Mute", "Mute cannot predict"),
        ("export", "model._target_=mine.Mute", "Mute cannot be exported: its forward takes features"),
        ("test", "model._target_=mine.make", "Identity must subclass stoker.Model"),
    ],
)
def test_a_model_that_cannot_serve_a_task_says_why(cli, trained, task, override, message):
    (cli.cwd / "mine.py").write_text(MINE)
    assert message in cli.error(f"resume={trained(*TOY).folder}", f"task={task}", override)


def test_where_val_is_the_test_split_best_is_the_last_weights(cli, trained):
    run = trained(*VAL_IS_TEST)
    assert best(run)["global_step"] == 12
    assert_identical(best(run)["state_dict"], last(run)["state_dict"])
    assert run.result["monitor"] == {"name": "val/loss", "mode": "min", "best": None, "val_is_test": True}
    copied = shutil.copy(run.folder / "checkpoints/best.ckpt", cli.cwd / "copied.ckpt")
    assert scored(cli, run, f"ckpt={copied}") == ("copied.ckpt", "test")


@pytest.mark.parametrize("chooser", [[STOPPING], [callback("ModelCheckpoint", "monitor:val/loss")], PLATEAU], ids=str)
def test_the_test_split_steers_no_training(cli, chooser):
    output = cli.error(*VAL_IS_TEST, *chooser, "trainer.check_val_every_n_epoch=3")
    assert "follows val/loss, but val is the test split" in output and "dataset.val_fraction" in output
    assert "Training from" not in output


@pytest.mark.full("runs whole commands")
def test_a_score_is_called_val_if_its_samples_steered_the_training(cli):
    assert scored(cli, cli(*VAL_IS_TEST, STOPPING, "score_trained=true")) == ("best.ckpt", "val")
    assert scored(cli, cli(*UNSPLIT, *PLATEAU), "ckpt=last") == ("last.ckpt", "val")
    assert scored(cli, cli(*VAL_IS_TEST, callback("EarlyStopping", "monitor:train/loss"))) == ("best.ckpt", "test")


@pytest.mark.full("runs whole commands")
def test_held_out_samples_that_picked_best_test_the_last_weights(cli, trained):
    run = trained(*UNSPLIT)
    assert best(run)["global_step"] == 6 < last(run)["global_step"]
    result = cli(f"resume={run.folder}", "task=test", "model._target_=tests.toy.ToyModel").result
    named = cli(f"resume={run.folder}", "task=test", "model._target_=tests.toy.ToyModel", "ckpt=last").result
    assert result["metrics"] == named["metrics"] and result["samples"] == {"test": 4}
    copied = shutil.copy(run.folder / "checkpoints/best.ckpt", cli.cwd / "copied.ckpt")
    assert scored(cli, run, f"ckpt={copied}") == ("copied.ckpt", "val")


def test_a_best_that_is_the_last_weights_is_tested_wherever_it_lies(cli):
    run = cli(*UNSPLIT, "trainer.max_epochs=2")
    copied = shutil.copy(run.folder / "checkpoints/best.ckpt", cli.cwd / "copied.ckpt")
    assert scored(cli, run, f"ckpt={copied}") == ("copied.ckpt", "test")


def test_an_earlier_releases_best_that_the_test_split_picked_is_not_tested(cli, trained):
    run = cli.copy(trained(*VAL_IS_TEST))
    as_released(run.folder / "checkpoints/best.ckpt", global_step=4)
    as_released(run.folder / "checkpoints/last.ckpt")
    assert scored(cli, run) == ("last.ckpt", "test")
    assert scored(cli, run, "ckpt=best") == ("best.ckpt", "val")


@pytest.mark.full("runs whole commands")
def test_trained_samples_are_predicted_but_scored_only_on_request(cli, trained):
    everything = f"resume={trained(*UNSPLIT).folder}", "dataset.val_fraction=0"
    assert "18 of the 22 samples of the test split are trained on" in cli.error(*everything, "task=test")
    assert cli(*everything, "task=test", "score_trained=true").result["samples"] == {"test": 22}
    assert cli(*everything, "task=predict").result["samples"] == {"test": 22}


@pytest.mark.full("runs whole commands")
def test_another_fold_is_neither_tested_nor_validated_on_after_fine_tuning(cli, trained):
    run, other = trained("dataset=ucf101", *SHORT_RUN), ("dataset.fold=2", *SHORT_RUN)
    assert "test split are trained on" in cli.error(f"resume={run.folder}", "task=test", *other)
    assert "val split are trained on" in cli.error("dataset=ucf101", f"ckpt={run.folder}/checkpoints/last.ckpt", *other)


def test_corloc_is_scored_on_the_training_images_that_a_key_names(cli, trained):
    run = f"resume={trained('dataset=detection', *SHORT_RUN).folder}", "task=test", "trainer.limit_test_batches=1"
    assert "test/corloc" in cli(*run, "dataset.subsets.test=trainval").metrics
