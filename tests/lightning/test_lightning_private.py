"""These fail when an upgrade of Lightning changes a private name that Stoker uses."""

import re
from datetime import timedelta

import pytest
import pytorch_lightning as pl
from lightning_fabric.plugins.environments import SLURMEnvironment

from stoker.lightning import lightning_private as private
from tests.commands import REPOSITORY
from tests.toy import QUIET, Toy, ToyModel


def test_no_other_file_uses_a_private_name_of_lightning():
    used = re.compile(r"fit_loop|_connector|(trainer|strategy|averaging|callback)\._[a-z]")
    files = [file.name for file in (REPOSITORY / "src/stoker").rglob("*.py") if used.search(file.read_text())]
    # The loader's layer cannot import it, and tests/loader/test_stream.py notices an upgrade there.
    assert sorted(files) == ["lightning_private.py", "stream.py"]


def test_slurm_may_be_given_a_number_of_tasks(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "2")
    with pytest.raises(RuntimeError, match="ntasks"):
        SLURMEnvironment()
    private.SlurmWithAnyTasks()


def test_the_timeout_is_kept_where_a_strategy_keeps_its_own():
    strategy = pl.Trainer(strategy="ddp", **QUIET).strategy
    private.set_timeout(strategy, timedelta(seconds=7))
    assert strategy._timeout == pl.strategies.DDPStrategy(timeout=timedelta(seconds=7))._timeout


def test_weight_averaging_keeps_a_loaded_scheduler_until_an_epoch_starts():
    averaging = pl.callbacks.StochasticWeightAveraging(0.1)
    assert not private.awaits_its_scheduler(averaging)
    averaging.load_state_dict(averaging.state_dict() | {"scheduler_state": {}})
    assert private.awaits_its_scheduler(averaging)


def test_the_loops_counters_say_where_training_stands(tmp_path):
    seen = []

    class Watches(pl.Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop = trainer.global_step in (2, 6)
            soon, cut = private.validates_soon(trainer), private.is_cut_short(trainer)
            seen.append((private.next_batch(trainer), soon, cut))

        def on_validation_end(self, trainer, *_):
            seen.append(private.is_scheduled_validation(trainer))

    def fit(start):
        trainer = pl.Trainer(callbacks=Watches(), num_sanity_val_steps=0, enable_checkpointing=False, **QUIET)
        assert not private.has_taken_a_batch(trainer)
        trainer.fit(ToyModel(), datamodule=Toy(batch_size=4, num_workers=0), ckpt_path=start)
        assert private.has_taken_a_batch(trainer) and private.steps_per_epoch(trainer) == 6
        trainer.save_checkpoint(tmp_path / "cut.ckpt")

    fit(None)
    assert seen == [(1, False, False), (2, False, True), False]
    seen.clear()
    fit(tmp_path / "cut.ckpt")  # without `settle_progress`, Lightning would begin the next epoch
    assert seen == [(3, True, False), (4, True, False), (5, True, False), (6, False, False), True]
