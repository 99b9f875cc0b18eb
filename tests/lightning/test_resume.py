import csv
import signal

import pytest
import pytorch_lightning as pl
import torch

from tests.batches import assert_identical
from tests.toy import ARGUMENTS, QUIET, Noise, Toy, ToyModel

STEPS = 12  # three epochs of four batches


def last(run):
    return torch.load(run.folder / "checkpoints/last.ckpt", weights_only=True)


def curves(run):
    rows = csv.DictReader((run.folder / "logs/metrics.csv").read_text().splitlines())
    return [(row["step"], name, row[name]) for row in rows for name in ("train/loss", "val/loss") if row[name]]


def assert_same_training(resumed, unbroken):
    for key in ("global_step", "state_dict", "optimizer_states", "lr_schedulers"):
        assert_identical(last(resumed)[key], last(unbroken)[key])
    assert resumed.metrics["val/loss"] == unbroken.metrics["val/loss"]


def test_a_run_cut_by_max_steps_goes_on_exactly_from_every_step(cli):
    unbroken = cli(*ARGUMENTS)
    run = cli(*ARGUMENTS, "trainer.max_steps=1")
    for steps in range(2, STEPS):
        run = cli(f"resume={run.folder}", f"trainer.max_steps={steps}", f"loader.num_workers={steps % 3}")
        assert last(run)["global_step"] == steps
    assert_same_training(cli(f"resume={run.folder}", "trainer.max_steps=-1"), unbroken)


def test_a_finished_run_can_be_extended_and_resumed_again_to_no_effect(cli):
    unbroken = cli(*ARGUMENTS)
    run = cli(*ARGUMENTS, "trainer.max_epochs=1")
    assert_same_training(cli(f"resume={run.folder}", "trainer.max_epochs=3"), unbroken)
    assert_same_training(again := cli(f"resume={run.folder}"), unbroken)
    assert "Nothing was left to train" in again.output


@pytest.mark.parametrize("options", [[], ["trainer.accumulate_grad_batches=2"], ["trainer.limit_train_batches=3"]])
def test_sigterm_saves_and_the_run_goes_on_exactly(cli, options):
    unbroken = cli(*ARGUMENTS, *options)
    run = cli.start(*ARGUMENTS, *options, environment={"TOY_SIGNAL": "SIGTERM 1"})
    for batches in (2, 1, 3):
        assert run.wait() == 128 + signal.SIGTERM, run.output
        assert f"resume={run.folder}" in run.output
        run = cli.start(f"resume={run.folder}", environment={"TOY_SIGNAL": f"SIGTERM {batches}"})
    run.wait()
    assert_same_training(cli(f"resume={run.folder}"), unbroken)


@pytest.mark.parametrize("killed_in", [1, 4, 5, 7])
def test_after_kill_9_the_run_goes_on_from_its_last_periodic_checkpoint(cli, killed_in):
    options = *ARGUMENTS, "task.checkpoint_every_n_steps=3", "trainer.log_every_n_steps=1"
    unbroken = cli(*options)
    run = cli.start(*options, environment={"TOY_SIGNAL": f"SIGKILL {killed_in}"})
    assert run.wait() == -signal.SIGKILL
    assert_same_training(cli(f"resume={run.folder}", "loader.mode=threads"), unbroken)
    assert curves(run) == curves(unbroken)


PLATEAU = [
    "~model.scheduler",
    "+model.scheduler={_target_:torch.optim.lr_scheduler.ReduceLROnPlateau,patience:0,threshold:0.9,factor:0.5}",
]


def test_a_plateau_scheduler_steps_once_for_each_scheduled_validation_in_the_monitors_direction(cli):
    run = cli(*ARGUMENTS, *PLATEAU, "trainer.max_epochs=6", "trainer.check_val_every_n_epoch=2")
    assert last(run)["optimizer_states"][0]["param_groups"][0]["lr"] == 0.01 / 4
    run = cli(*ARGUMENTS, *PLATEAU, "trainer.val_check_interval=3", "trainer.max_steps=9")
    assert last(run)["lr_schedulers"][0]["last_epoch"] == 2
    run = cli("dataset=sequential", "trainer.max_steps=1", "trainer.limit_val_batches=1", f"+{PLATEAU[1]}")
    assert last(run)["lr_schedulers"][0]["mode"] == "max"


MANY_RUNS = pytest.mark.full("resumes from every checkpoint")


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(PLATEAU, marks=MANY_RUNS),
        pytest.param([f"trainer.max_steps={STEPS}"], marks=MANY_RUNS),
        ["trainer.val_check_interval=2"],
    ],
)
def test_a_run_killed_after_every_checkpoint_ends_like_an_unbroken_one(cli, options):
    """Each run is killed in its second batch or its first validation, so most start from a resumed run's file."""
    options = [*options, "trainer.log_every_n_steps=1"]
    unbroken = cli(*ARGUMENTS, *options)
    kills = {"TOY_SIGNAL": "SIGKILL 2", "TOY_DIES_VALIDATING": "1"}
    run = cli.start(*ARGUMENTS, *options, "task.checkpoint_every_n_steps=1", environment=kills)
    for step in range(1, STEPS):
        assert run.wait() == -signal.SIGKILL, run.output
        assert last(run)["global_step"] == step
        run = cli.start(f"resume={run.folder}", environment=kills)
    run.wait()
    run = cli(f"resume={run.folder}")
    assert_same_training(run, unbroken)
    assert run.result["monitor"] == unbroken.result["monitor"]
    assert curves(run) == curves(unbroken)


def test_checkpoints_hold_what_the_models_own_hooks_and_early_stopping_did(cli):
    stopping = "{_target_:pytorch_lightning.callbacks.EarlyStopping,monitor:val/loss,patience:2}"
    options = "model._target_=tests.toy.HookedModel", f"+trainer.callbacks=[{stopping}]", "trainer.max_epochs=9"
    unbroken = cli(*ARGUMENTS, *options)
    assert last(unbroken)["global_step"] == STEPS
    run = cli.start(*ARGUMENTS, *options, environment={"TOY_SIGNAL": "SIGTERM 2"})
    run.wait()
    cli.start(f"resume={run.folder}", environment={"TOY_SIGNAL": "SIGKILL 7"}).wait()
    assert last(run)["global_step"] == 8
    assert_same_training(cli(f"resume={run.folder}"), unbroken)
    assert_same_training(cli(f"resume={run.folder}"), unbroken)


def test_a_stop_between_accumulated_batches_waits_for_the_step(cli):
    options = *ARGUMENTS, "trainer.accumulate_grad_batches=2"
    run = cli(*options, "+trainer.callbacks=[{_target_:tests.toy.StopsInFirstBatch}]")
    assert last(run)["global_step"] == 1
    assert_same_training(cli(f"resume={run.folder}"), cli(*options))


def test_sigterm_before_training_is_no_success(cli):
    run = cli.start(*ARGUMENTS, "trainer.num_sanity_val_steps=2", environment={"TOY_SIGNAL": "SIGTERM 0"})
    assert run.wait() == 128 + signal.SIGTERM, run.output


def test_a_fine_tune_that_stopped_before_its_first_checkpoint_keeps_its_starting_weights(cli):
    start = f"ckpt={cli(*ARGUMENTS).folder}/checkpoints/last.ckpt"
    run = cli.start(*ARGUMENTS, start, environment={"TOY_SIGNAL": "SIGKILL 1"})
    run.wait()
    assert_same_training(cli(f"resume={run.folder}"), cli(*ARGUMENTS, start))


def test_resuming_reads_no_earlier_sample(cli, tmp_path):
    run = cli(*ARGUMENTS, "trainer.max_steps=2", "loader.order=file")
    cli(f"resume={run.folder}", "trainer.max_steps=4", f"dataset.reads={tmp_path / 'reads'}")
    assert sorted(map(int, (tmp_path / "reads").read_text().split())) == list(range(12, 22))


def test_another_order_or_other_data_is_refused_and_the_run_stays_whole(cli):
    run = cli(*ARGUMENTS, "trainer.max_steps=2")
    config = (run.folder / "config.yaml").read_text()
    for change, reason in [
        ("seed=1", "seed was 0 and is now 1"),
        ("loader.batch_size=4", "loader.batch_size times the ranks was 6 and is now 4"),
        ("loader.order=file", "loader.order was shuffle"),
        ("model.optimizer.lr=0.5", "another model.optimizer"),
        ("dataset.size=23", "number of training samples was 22"),
    ]:
        assert reason in cli.error(f"resume={run.folder}", "trainer.max_steps=4", change)
    assert (run.folder / "config.yaml").read_text() == config


def test_a_checkpoint_from_a_newer_stoker_or_a_damaged_one_is_refused(cli):
    run = cli(*ARGUMENTS, "trainer.max_steps=2")
    checkpoint, path = last(run), run.folder / "checkpoints/last.ckpt"
    assert checkpoint["stoker"]["format"] == 1
    checkpoint["stoker"]["format"] = 2
    torch.save(checkpoint, path)
    assert "Upgrade Stoker" in cli.error(f"resume={run.folder}")
    path.write_bytes(path.read_bytes()[:500])
    assert "is damaged" in cli.error(f"resume={run.folder}")


def own_fit(folder, checkpoint=None, callbacks=(), **limits):
    torch.manual_seed(0)
    model, data = ToyModel(), Toy(transforms={"train": [Noise()]}, batch_size=6)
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


@pytest.mark.parametrize(
    "limits",
    [
        {"max_epochs": 3},
        pytest.param({"max_steps": STEPS}, marks=MANY_RUNS),
        pytest.param({"max_epochs": 3, "val_check_interval": 2}, marks=MANY_RUNS),
        {"max_epochs": 4, "limit_train_batches": 2, "limit_val_batches": 0},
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


@pytest.mark.parametrize("step", [2, 4, 7])
def test_a_users_own_trainer_resumes_from_where_max_steps_stopped(tmp_path, step):
    unbroken, _ = own_fit(tmp_path, max_steps=STEPS)
    _, trainer = own_fit(tmp_path / "cut", max_steps=step)
    trainer.save_checkpoint(tmp_path / "after.ckpt")
    for checkpoint in (tmp_path / "after.ckpt", trainer.checkpoint_callback.best_model_path):
        resumed, _ = own_fit(tmp_path / "again", checkpoint, max_steps=STEPS)
        assert resumed.seen == unbroken.seen[step:]
        assert_identical(resumed.state_dict(), unbroken.state_dict())
