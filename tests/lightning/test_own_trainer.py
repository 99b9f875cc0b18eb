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


def test_without_a_trainer_the_train_loader_goes_to_a_chosen_epoch_or_on_from_a_first_release_s_state():
    data = Toy(transforms={"train": [Noise()]}, batch_size=11, num_workers=0)
    loader = data.train_dataloader()
    loader.set_epoch(3)
    assert_identical([*loader, *loader], [*data.batches(epoch=3), *data.batches(epoch=4)])
    for last_begun in (-1, 6):
        loader.load_state_dict({"epoch": last_begun})
        assert_identical(list(loader), list(data.batches(epoch=last_begun + 1)))


class Needs(Noise):
    needs = ("mean",)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Toy(val_fraction=1), "val_fraction: got 1"),
        (lambda: Toy(transforms={"val": []}), "has train and eval; got val"),
        (lambda: Toy(transforms={"train": [Needs()]}).pipeline("train"), "needs the data's 'mean', which Toy cannot"),
        (lambda: Toy().sample_of("a.jpg"), "Toy makes no sample of a str"),
        (lambda: Toy(size=3, batch_size=4, last_batch="drop").train_dataloader(), "3 samples are fewer than one"),
        (lambda: type("Bare", (stoker.DataModule,), {"open": None})().root, "Bare has no demo data"),
        (lambda: type("Bare", (stoker.DataModule,), {"open": None})("").root, "an empty path"),
    ],
)
def test_a_datamodule_says_what_it_cannot_do(mistake, message):
    with pytest.raises(stoker.ConfigError, match=message):
        mistake()


def test_a_datamodule_may_annotate_with_names_that_only_type_checkers_import():
    class Typed(Toy):
        def __init__(self, table: "pandas.DataFrame"):  # noqa: F821
            super().__init__(size=len(table))

    assert len(Typed([1, 2]).source("train")) == 2


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize("tuned", ["batch_size", "lr"])
def test_training_after_the_tuner_is_the_same_as_with_what_it_found(tmp_path, tuned):
    def parts(batch_size):
        torch.manual_seed(0)
        data = Toy(size=40, transforms={"train": [Noise()]}, batch_size=batch_size, num_workers=0)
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
        trainer.fit(model, datamodule=Toy(batch_size=6, num_workers=0))
    assert [len(batch) for batch in model.seen] == [6, 6, 6, 4] + ([3] * 7 + [1] if reloads else [3] * 3)


def test_a_trainer_of_the_lightning_package_trains_and_resumes(tmp_path):
    other = pytest.importorskip("lightning.pytorch")

    class Model(other.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.network = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 1), torch.nn.Dropout())

        def training_step(self, batch):
            return self.network(batch["image"]).square().mean()

        def validation_step(self, batch):
            self.log("size", float(len(batch["index"])), batch_size=1)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-3)

    def fit(steps, start=None):
        limits = {"max_steps": steps, "limit_train_batches": 3, "limit_val_batches": 1}
        trainer, model = other.Trainer(enable_checkpointing=False, **limits, **QUIET), Model()
        trainer.fit(
            model, datamodule=stoker.load("siftflow", "loader.batch_size=2", "loader.num_workers=0"), ckpt_path=start
        )
        trainer.save_checkpoint(tmp_path / f"{steps}.ckpt")
        assert trainer.callback_metrics["size"] == 2
        return model.state_dict()

    cut_short, unbroken = fit(4), fit(7)
    assert_identical(fit(7, tmp_path / "4.ckpt"), unbroken)
    assert not torch.equal(cut_short["network.0.weight"], unbroken["network.0.weight"])


def test_the_test_split_chooses_no_checkpoint(tmp_path):
    def fit(monitor, **options):
        saver = pl.callbacks.ModelCheckpoint(tmp_path, monitor=monitor)
        data = Toy(splits=["train", "test"], num_workers=0, **options)
        pl.Trainer(max_epochs=1, callbacks=saver, **QUIET).fit(ToyModel(), datamodule=data)
        return saver.best_model_path

    with pytest.raises(stoker.ConfigError, match="ModelCheckpoint follows val/loss, but val is the test split"):
        fit("val/loss")
    assert not list(tmp_path.iterdir())
    assert fit("val/loss", val_fraction=0.2) and fit("step")


def test_a_datamodule_leaves_the_transfer_hooks_to_the_model():
    class Doubles(ToyModel):
        def on_after_batch_transfer(self, batch, _):
            return batch | {"index": batch["index"] * 2}

    model = Doubles()
    pl.Trainer(max_steps=1, enable_checkpointing=False, **QUIET).fit(model, datamodule=Toy(batch_size=2, order="file"))
    assert model.seen == [[0, 2]]
