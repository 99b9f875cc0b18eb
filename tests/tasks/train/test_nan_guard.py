import pytest
import pytorch_lightning as pl
import torch

from stoker.tasks.train.nan_guard import NanGuard
from tests.lightning.test_resume import TOY, assert_same_training, last
from tests.toy import QUIET, Spoils, Toy, ToyModel


@pytest.mark.parametrize(("what", "step"), [("loss", 6), ("weights", 8)])
def test_a_run_that_goes_non_finite_stops_and_keeps_its_last_sound_checkpoint(cli, trained, what, step):
    run = cli.start(*TOY, f"+trainer.callbacks=[{{_target_:tests.toy.Spoils,what:{what},step:{step}}}]")
    assert run.wait() == 1
    assert f"The {what} became NaN or infinite at step {step}." in run.output
    assert last(run)["global_step"] == 4
    assert_same_training(cli(f"resume={run.folder}", "~trainer.callbacks"), trained(*TOY))


def test_masks_placeholders_and_lazy_or_sparse_tensors_are_no_fault(cli):
    assert cli(*TOY, "model._target_=tests.toy.OddModel").result["steps"] == 12


def test_a_step_that_the_gradient_scaler_skips_is_no_fault():
    class Watches(pl.Callback):
        def on_train_batch_end(self, trainer, model, outputs, *_):
            losses.append(outputs["loss"])
            guard.note(trainer, outputs, trainer.global_step)
            guard.check()

    guard, losses = NanGuard(), []
    scaled = pl.plugins.MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    options = {"callbacks": [Spoils("loss", 2), Watches()], "plugins": scaled, "enable_checkpointing": False}
    pl.Trainer(max_epochs=1, **options, **QUIET).fit(ToyModel(), datamodule=Toy(batch_size=6, num_workers=0))
    assert [bool(loss.isnan()) for loss in losses] == [False, True, False, False]
