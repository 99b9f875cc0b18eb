"""What users of Lightning do with a datamodule in their own code."""

import contextlib

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.tuner import Tuner

import stoker
from tests.batches import assert_identical
from tests.toy import QUIET, Noise, Toy, ToyModel


def test_printing_a_datamodule_touches_no_data():
    assert str(stoker.load("siftflow", "dataset.root=/nowhere")) == "SiftFlow(/nowhere, batch_size=16)"


def test_printing_media_reads_nothing():
    assert repr(stoker.Image.open(__file__)) == "Image(unread)"
    on_a_device = torch.empty(3, 4, 5, dtype=torch.bfloat16, device="meta")
    assert repr(stoker.Image(on_a_device)) == "Image(torch.bfloat16, [3, 4, 5])"


def test_setting_the_batch_size_changes_the_batches():
    data = Toy(batch_size=6)
    assert len(next(data.batches())["index"]) == 6
    data.batch_size = 4
    assert len(next(data.batches())["index"]) == 4
    with pytest.raises(stoker.ConfigError, match="batch_size"):
        data.batch_size = 0


@pytest.mark.parametrize("tuned", ["batch_size", "lr"])
def test_training_after_the_tuner_is_the_same_as_with_what_it_found(tmp_path, tuned):
    def parts(batch_size):
        torch.manual_seed(0)
        data = Toy(size=100, transforms={"train": [Noise()]}, batch_size=batch_size)
        return (
            ToyModel(),
            data,
            pl.Trainer(default_root_dir=tmp_path, max_epochs=3, enable_checkpointing=False, **QUIET),
        )

    model, data, trainer = parts(6)
    if tuned == "batch_size":
        assert Tuner(trainer).scale_batch_size(model, datamodule=data, max_trials=3) == data.batch_size > 6
    else:
        Tuner(trainer).lr_find(model, datamodule=data, num_training=25, update_attr=False)
    trainer.fit(model, datamodule=data)
    plain_model, plain_data, plain_trainer = parts(data.batch_size)
    plain_trainer.fit(plain_model, datamodule=plain_data)
    assert trainer.global_step == plain_trainer.global_step
    assert_identical(model.state_dict(), plain_model.state_dict())


@pytest.mark.parametrize("reloads", [0, 1])
def test_a_batch_size_that_is_lowered_between_epochs_loses_no_samples(tmp_path, reloads):
    class Halves(pl.Callback):
        def on_train_epoch_end(self, trainer, _):
            trainer.datamodule.batch_size = 3

    model, options = ToyModel(), {"callbacks": [Halves()], "reload_dataloaders_every_n_epochs": reloads, **QUIET}
    trainer = pl.Trainer(default_root_dir=tmp_path, max_epochs=2, **options)
    with contextlib.nullcontext() if reloads else pytest.raises(stoker.ConfigError, match="reload_dataloaders"):
        trainer.fit(model, datamodule=Toy(batch_size=6))
    assert [len(batch) for batch in model.seen] == [6, 6, 6, 4] + ([3] * 7 + [1] if reloads else [3] * 3)
