import csv
import signal
import warnings

import pytest
import pytorch_lightning as pl
import torch

import stoker
from tests.batches import assert_identical
from tests.toy import ARGUMENTS, QUIET, Noise, Toy, ToyModel

TOY = (*ARGUMENTS, "loader.num_workers=0", "trainer.log_every_n_steps=1")
MANY_RUNS = pytest.mark.full("resumes from every checkpoint")
STEPS = 12  # three epochs of four batches


def last(run):
    return torch.load(run.folder / "checkpoints/last.ckpt", weights_only=True)


def best(run):
    return torch.load(run.folder / "checkpoints/best.ckpt", weights_only=True)


def callback(name, arguments):
    return f"+trainer.callbacks=[{{_target_:pytorch_lightning.callbacks.{name},{arguments}}}]"


def curves(run):
    rows = csv.DictReader((run.folder / "logs/metrics.csv").read_text().splitlines())
    return [(row["step"], name, row[name]) for row in rows for name in ("train/loss", "val/loss") if row[name]]


def assert_same_training(resumed, unbroken):
    for key in ("global_step", "state_dict", "optimizer_states", "lr_schedulers"):
        assert_identical(last(resumed)[key], last(unbroken)[key])
    assert resumed.metrics["val/loss"] == unbroken.metrics["val/loss"]


@MANY_RUNS
@pytest.mark.parametrize("cuts", [(4, 5), range(2, STEPS)], ids=str)
def test_a_run_cut_by_max_steps_goes_on_exactly(cli, trained, cuts):
    run = cli.copy(trained(*TOY, "trainer.max_steps=2"))
    for steps in cuts:
        run = cli(f"resume={run.folder}", f"trainer.max_steps={steps}", f"loader.num_workers={steps % 2}")
        assert last(run)["global_step"] == steps
    assert_same_training(cli(f"resume={run.folder}", "trainer.max_steps=-1"), trained(*TOY))


def test_a_finished_run_is_resumed_to_no_effect(cli, trained):
    assert_same_training(again := cli(f"resume={cli.copy(trained(*TOY)).folder}"), trained(*TOY))
    assert "Nothing was left to train" in again.output


ACCUMULATES = "trainer.accumulate_grad_batches=2"


@pytest.mark.full("runs whole commands")
@pytest.mark.parametrize(
    ("options", "signalled"),
    [
        ([ACCUMULATES], (1, 2)),
        *(pytest.param(own, (1, 2, 1, 3), marks=MANY_RUNS) for own in ([], ["trainer.limit_train_batches=3"])),
    ],
    ids=str,
)
def test_sigterm_saves_and_the_run_goes_on_exactly(cli, trained, options, signalled):
    arguments = *TOY, *options
    for batch in signalled:
        run = cli.start(*arguments, environment={"TOY_SIGNAL": f"SIGTERM {batch}"})
        assert run.wait() == 128 + signal.SIGTERM, run.output
        arguments = [f"resume={run.folder}"]
        assert arguments[0] in run.output
    assert_same_training(cli(*arguments), trained(*TOY, *options))


@pytest.mark.parametrize("killed_in", [7, *(pytest.param(batch, marks=MANY_RUNS) for batch in (1, 4, 5))])
def test_after_kill_9_the_run_goes_on_from_its_last_periodic_checkpoint(cli, trained, killed_in):
    run = cli.start(*TOY, "task.checkpoint_every_n_steps=3", environment={"TOY_SIGNAL": f"SIGKILL {killed_in}"})
    assert run.wait() == -signal.SIGKILL
    resumed = cli(f"resume={run.folder}", "loader.mode=threads", "loader.num_workers=1")
    assert f"from step { {1: 0, 4: 3, 5: 4, 7: 6}[killed_in] }," in resumed.output
    assert_same_training(resumed, trained(*TOY))
    assert curves(run) == curves(trained(*TOY))


PLATEAU = [
    "~model.scheduler",
    "+model.scheduler={_target_:torch.optim.lr_scheduler.ReduceLROnPlateau,patience:0,threshold:0.9,factor:0.5}",
]


def test_a_plateau_scheduler_steps_once_for_each_scheduled_validation_in_the_monitors_direction():
    class Rises(ToyModel):
        monitor, monitor_mode = "val/step", "max"

        def score(self, rows):
            return {"step": min(self.global_step, 6)}

    def fit(**limits):
        model = Rises(scheduler={"_target_": "torch.optim.lr_scheduler.ReduceLROnPlateau", "patience": 0})
        trainer = pl.Trainer(enable_checkpointing=False, **limits, **QUIET)
        trainer.fit(model, datamodule=Toy(batch_size=6, num_workers=0))
        return trainer.lr_scheduler_configs[0].scheduler

    scheduler = fit(max_epochs=3)
    assert (scheduler.last_epoch, scheduler.get_last_lr()) == (3, [pytest.approx(1e-4)])
    assert fit(max_epochs=4, check_val_every_n_epoch=2).last_epoch == 2
    with pytest.raises(stoker.ConfigError, match="ReduceLROnPlateau needs validation"):
        fit(limit_val_batches=0)


def test_a_plateau_scheduler_skips_the_validation_of_a_stop(cli):
    run = cli(*TOY, *PLATEAU, "trainer.val_check_interval=3", "trainer.max_steps=5")
    assert last(run)["lr_schedulers"][0]["last_epoch"] == 1


@pytest.mark.full("runs whole commands")
@pytest.mark.parametrize(
    ("options", "kill_count"),
    [
        (["trainer.val_check_interval=2"], 3),
        *(
            pytest.param(options, STEPS - 1, marks=MANY_RUNS)
            for options in (PLATEAU, [f"trainer.max_steps={STEPS}"], ["trainer.val_check_interval=2"])
        ),
    ],
    ids=str,
)
def test_a_run_killed_after_every_checkpoint_ends_like_an_unbroken_one(cli, options, kill_count):
    """Each run is killed in its second batch or its first validation, so most start from a resumed run's file."""
    unbroken = cli(*TOY, *options)
    kills = {"TOY_SIGNAL": "SIGKILL 2", "TOY_DIES_VALIDATING": "1"}
    arguments = *TOY, *options, "task.checkpoint_every_n_steps=1"
    for step in range(1, kill_count + 1):
        run = cli.start(*arguments, environment=kills)
        assert run.wait() == -signal.SIGKILL, run.output
        assert last(run)["global_step"] == step
        arguments = [f"resume={run.folder}"]
    run = cli(*arguments)
    assert_same_training(run, unbroken)
    assert run.result["monitor"] == unbroken.result["monitor"]
    assert curves(run) == curves(unbroken)


@pytest.mark.full("runs whole commands")
def test_checkpoints_hold_what_the_models_own_hooks_and_early_stopping_did(cli):
    stopping = callback("EarlyStopping", "monitor:val/loss,patience:2")
    options = "model._target_=tests.toy.HookedModel", stopping, "trainer.max_epochs=9"
    unbroken = cli(*TOY, *options)
    assert last(unbroken)["global_step"] == STEPS
    run = cli.start(*TOY, *options, environment={"TOY_SIGNAL": "SIGTERM 2"})
    run.wait()
    cli.start(f"resume={run.folder}", environment={"TOY_SIGNAL": "SIGKILL 7"}).wait()
    assert last(run)["global_step"] == 8
    assert_same_training(cli(f"resume={run.folder}"), unbroken)
    assert_same_training(cli(f"resume={run.folder}"), unbroken)


@pytest.mark.full("runs whole commands")
def test_a_stop_between_accumulated_batches_waits_for_the_step(cli, trained):
    options = *TOY, ACCUMULATES
    run = cli(*options, "+trainer.callbacks=[{_target_:tests.toy.StopsInFirstBatch}]")
    assert last(run)["global_step"] == 1
    assert_same_training(cli(f"resume={run.folder}"), trained(*options))


def test_sigterm_before_training_is_no_success(cli):
    run = cli.start(*TOY, "trainer.num_sanity_val_steps=2", environment={"TOY_SIGNAL": "SIGTERM 0"})
    assert run.wait() == 128 + signal.SIGTERM, run.output


@pytest.mark.full("runs whole commands")
def test_a_fine_tune_that_stopped_before_its_first_checkpoint_keeps_its_starting_weights(cli, trained):
    start = f"ckpt={trained(*TOY).folder}/checkpoints/last.ckpt"
    run = cli.start(*TOY, start, environment={"TOY_SIGNAL": "SIGKILL 1"})
    run.wait()
    assert_same_training(cli(f"resume={run.folder}"), cli(*TOY, start))


def test_resuming_reads_no_earlier_sample(cli, tmp_path):
    run = cli(*TOY, "trainer.max_steps=2", "loader.order=file")
    cli(f"resume={run.folder}", "trainer.max_steps=4", f"dataset.reads={tmp_path / 'reads'}")
    assert sorted(map(int, (tmp_path / "reads").read_text().split())) == list(range(12, 22))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"batch_size": 4}, "loader.batch_size times the ranks was 6 and is now 4"),
        ({"order": "file"}, "loader.order was shuffle"),
        ({"last_batch": "drop"}, "loader.last_batch was keep"),
        ({"size": 23}, "number of training samples was 22 and is now 23; the training data's fingerprint was"),
    ],
)
def test_another_order_or_other_data_is_refused(trained, change, reason):
    checkpoint = trained(*TOY, "trainer.max_steps=2").folder / "checkpoints/last.ckpt"
    with pytest.raises(stoker.ConfigError, match=reason), warnings.catch_warnings(action="ignore"):
        pl.Trainer(**QUIET).fit(ToyModel(), datamodule=Toy(**{"batch_size": 6} | change), ckpt_path=checkpoint)


def test_a_resumed_datamodule_keeps_its_skipped_files_and_its_record_and_refuses_other_facts(tmp_path, monkeypatch):
    def fit(steps, start=None):
        data = Toy(bad=[0], on_error="skip", order="file", batch_size=6, num_workers=0)
        trainer = pl.Trainer(max_steps=steps, limit_val_batches=0, enable_checkpointing=False, **QUIET)
        trainer.fit(ToyModel(), datamodule=data, ckpt_path=start)
        trainer.save_checkpoint(tmp_path / f"{steps}.ckpt")
        return data

    fit(1)
    monkeypatch.setattr(stoker.Source, "checksum", lambda *_: pytest.fail("an earlier sample was read"))
    assert fit(2, tmp_path / "1.ckpt").skips.report() == [{"file": "number0.dat", "reason": "is damaged"}]
    monkeypatch.setattr(Toy, "describe", lambda _: {"classes": ["a", "b"]})
    with pytest.raises(stoker.ConfigError, match="the data's classes changed"):
        fit(2, tmp_path / "1.ckpt")


def test_a_checkpoint_is_written_once_its_minutes_have_passed(cli):
    run = cli.start(*TOY, "task.checkpoint_every_minutes=1e-9", environment={"TOY_SIGNAL": "SIGKILL 3"})
    assert run.wait() == -signal.SIGKILL and last(run)["global_step"] == 2


def own_fit(folder, checkpoint=None, callbacks=(), **limits):
    torch.manual_seed(0)
    model, data = ToyModel(), Toy(transforms={"train": [Noise()]}, batch_size=6, num_workers=0)
    trainer = pl.Trainer(default_root_dir=folder, callbacks=list(callbacks), **QUIET, **limits)
    trainer.fit(model, datamodule=data, ckpt_path=checkpoint, weights_only=True)
    return model, trainer


class Recorder(pl.Callback):
    """Lists the loop's events, which are the hooks that callbacks save in, and saves at the first few."""

    def __init__(self, folder):
        self.folder, self.events = folder, []

    def note(self, trainer, hook):
        if not trainer.sanity_checking:
            logger_step = trainer.fit_loop.epoch_loop._batches_that_stepped
            self.events.append(f"{hook}-{trainer.current_epoch}-{trainer.global_step}-{logger_step}")
            if len(self.events) <= 4:
                trainer.save_checkpoint(self.folder / self.events[-1])

    def on_train_epoch_start(self, trainer, *_):
        self.note(trainer, "start")

    def on_train_batch_end(self, trainer, *_):
        self.note(trainer, "batch")

    def on_validation_end(self, trainer, *_):
        self.note(trainer, "validated")

    def on_train_epoch_end(self, trainer, *_):
        self.note(trainer, "end")


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize(
    "limits",
    [
        {"max_epochs": 2, "limit_train_batches": 2},
        pytest.param({"max_epochs": 3}, marks=MANY_RUNS),
        pytest.param({"max_steps": STEPS}, marks=MANY_RUNS),
        pytest.param({"max_epochs": 3, "val_check_interval": 2}, marks=MANY_RUNS),
        pytest.param({"max_epochs": 4, "limit_train_batches": 2, "limit_val_batches": 0}, marks=MANY_RUNS),
        pytest.param({"max_epochs": 3, "check_val_every_n_epoch": 2}, marks=MANY_RUNS),
    ],
    ids=str,
)
def test_a_users_own_trainer_resumes_from_any_hook_and_again_from_the_resumed_run(tmp_path, limits):
    whole = Recorder(tmp_path)
    unbroken, _ = own_fit(tmp_path, callbacks=[whole], **limits)
    for stride in (1, 3):  # each run starts from a checkpoint of the run before it
        saved = whole
        for done in range(stride, len(whole.events) - 2, stride):
            checkpoint, rest = saved.folder / whole.events[done - 1], whole.events[done:]
            saved = Recorder(tmp_path / f"{stride}-{done}")
            resumed, _ = own_fit(tmp_path, checkpoint, [saved], **limits)
            assert saved.events == ([checkpoint.name, *rest] if checkpoint.name.startswith("start") else rest)
            assert_identical(resumed.state_dict(), unbroken.state_dict())


@pytest.mark.parametrize("step", [4, 7])
def test_a_users_own_trainer_resumes_from_where_max_steps_stopped(tmp_path, step):
    unbroken, _ = own_fit(tmp_path, max_steps=STEPS)
    _, trainer = own_fit(tmp_path / "cut", max_steps=step)
    trainer.save_checkpoint(tmp_path / "after.ckpt")
    for checkpoint in (tmp_path / "after.ckpt", trainer.checkpoint_callback.best_model_path):
        resumed, _ = own_fit(tmp_path / "again", checkpoint, max_steps=STEPS)
        assert resumed.seen == unbroken.seen[step:]
        assert_identical(resumed.state_dict(), unbroken.state_dict())
