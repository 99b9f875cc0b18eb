"""Lightning's built-in callbacks in a run that is resumed."""

import signal

import pytest

from tests.batches import assert_identical
from tests.lightning.test_resume import MANY_RUNS, TOY, assert_same_training, best, callback, last

NORMED = "model._target_=tests.toy.NormedModel"
SWA = callback("StochasticWeightAveraging", "swa_lrs:0.05,swa_epoch_start:2,annealing_epochs:3")
CALLBACKS = {
    "accumulation": ["+trainer.callbacks=[{_target_:tests.toy.Accumulates}]"],
    "averaging": [SWA],
    "averaging with statistics": [SWA, NORMED],
    "moving average": [callback("EMAWeightAveraging", "decay:0.9")],
    "finetuning": [callback("BackboneFinetuning", "unfreeze_backbone_at_epoch:1"), NORMED, "~model.scheduler"],
    "spike detection": [callback("SpikeDetection", "warmup:1,atol:100")],
    "batch size finder": [callback("BatchSizeFinder", "max_trials:2,steps_per_trial:1")],
    "early stopping": [
        callback("EarlyStopping", "monitor:val/loss,patience:2"),
        "model._target_=tests.toy.HookedModel",
    ],
}


@pytest.mark.full("runs whole commands")
@pytest.mark.parametrize("name", ["accumulation", "averaging", "finetuning", "spike detection", "batch size finder"])
def test_what_a_callback_loses_is_restored(cli, trained, name):
    options = *TOY, *CALLBACKS[name], "trainer.max_epochs=4"
    run = cli(*options, "trainer.max_steps=5")
    assert_same_training(cli(f"resume={run.folder}", "trainer.max_steps=-1"), trained(*options))


@pytest.mark.full("runs whole commands")
@MANY_RUNS
@pytest.mark.parametrize("name", CALLBACKS)
def test_a_run_with_a_callback_ends_the_same_however_it_is_cut(cli, trained, name):
    options = *TOY, *CALLBACKS[name], "trainer.max_epochs=4"
    unbroken, run = trained(*options), cli(*options, "trainer.max_steps=2")
    cli(f"resume={run.folder}", "trainer.max_steps=5")
    for batches in (3, 1):
        stopped = cli.start(
            f"resume={run.folder}", "trainer.max_steps=-1", environment={"TOY_SIGNAL": f"SIGTERM {batches}"}
        )
        assert stopped.wait() == 128 + signal.SIGTERM, stopped.output
    assert_same_training(cli(f"resume={run.folder}"), unbroken)
    assert_identical(best(run)["state_dict"], best(unbroken)["state_dict"])


def test_the_last_checkpoint_has_the_average_that_a_callback_leaves_in_the_model(cli, trained):
    run = trained(*TOY, SWA, "trainer.max_epochs=4")
    (average,) = (state["average_model_state"] for name, state in last(run)["callbacks"].items() if "Aver" in name)
    assert_identical(last(run)["state_dict"], average)
    assert cli(f"resume={run.folder}", "task=test", "ckpt=last").metrics["test/loss"] == run.metrics["val/loss"]


def test_a_callback_that_cannot_resume_is_refused(cli):
    run = cli(*TOY, callback("ModelPruning", "pruning_fn:l1_unstructured,amount:0.5"), "trainer.max_epochs=1")
    assert "Cannot resume with ModelPruning" in cli.error(f"resume={run.folder}", "trainer.max_epochs=2")
