"""No command loses a run's work, and however a run is cut, it ends as an unbroken one does."""

import csv
import signal
import zipfile

import pytest
import pytorch_lightning as pl
import torch

import stoker
from stoker.config import composition
from stoker.lightning.csv_logger import CsvLogger
from stoker.tasks.train.soundness import Soundness
from tests.batches import assert_identical
from tests.commands import contents
from tests.lightning.test_resume import assert_same_training, curves, last
from tests.toy import ARGUMENTS, QUIET, Spoils, Toy, ToyModel

LOGGED = (*ARGUMENTS, "trainer.log_every_n_steps=1")


def best(run):
    return torch.load(run.folder / "checkpoints/best.ckpt", weights_only=True)


def test_resuming_into_another_folder_leaves_the_first_untouched(cli, tmp_path):
    old = cli(*LOGGED, "trainer.max_epochs=1")
    before = contents(old.folder)
    new = cli(f"resume={old.folder}", "trainer.max_epochs=3", "hydra.run.dir=new")
    assert contents(old.folder) == before
    assert_same_training(new, unbroken := cli(*LOGGED))
    assert curves(new) == curves(unbroken)
    assert "holds a trained run" in cli.error(f"resume={old.folder}", "hydra.run.dir=new")
    (tmp_path / "link").symlink_to(old.folder)
    assert_same_training(cli(f"resume={old.folder}", "trainer.max_epochs=3", "hydra.run.dir=link"), unbroken)


def test_without_its_last_checkpoint_a_run_goes_on_from_its_best_and_with_neither_is_refused(cli):
    run = cli(*LOGGED, "trainer.max_epochs=2")
    (run.folder / "checkpoints/last.ckpt").unlink()
    assert "holds a trained run" in cli.error(*LOGGED, f"hydra.run.dir={run.folder}")
    assert "goes on from best.ckpt" in cli(f"resume={run.folder}", "trainer.max_epochs=3").output
    assert_same_training(run, unbroken := cli(*LOGGED))
    assert curves(run) == curves(unbroken)
    for file in (run.folder / "checkpoints").iterdir():
        file.unlink()
    before = contents(run.folder)
    assert "is gone" in cli.error(f"resume={run.folder}")
    assert contents(run.folder) == before


def test_a_second_process_is_refused_and_a_killed_one_leaves_no_lock(cli):
    run = cli(*ARGUMENTS, "trainer.max_epochs=1")
    hang = "+dataset.transforms.train.toy_trouble={how:hang}"
    first = cli.start(f"resume={run.folder}", "trainer.max_epochs=3", hang)
    first.wait_until(lambda: "hanging" in first.output)
    assert "Another process is running" in cli.error(f"resume={run.folder}")
    first.process.kill()
    first.wait()
    assert_same_training(cli(f"resume={run.folder}", "~dataset.transforms.train.toy_trouble"), cli(*ARGUMENTS))


def test_a_refusal_changes_nothing_in_the_folder(cli):
    run = cli(*ARGUMENTS, "trainer.max_epochs=1")
    before = contents(run.folder)
    for change in ("seed=1", "model.optimizer.lr=0.5", "+dataset.transforms.train.nothing={}", "trainer.devices=0"):
        cli.error(f"resume={run.folder}", "trainer.max_epochs=2", change)
        assert contents(run.folder) == before


SAVED = {
    "excel": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "german": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t").replace("step", "Step").rstrip("\n"),
    "blank rows": lambda text: ",,\n" + text.replace("\n", "\n\n,,\n"),
    "sorted": lambda text: "".join([text.splitlines(True)[0], *text.splitlines(True)[:0:-1]]),
    "cut by a kill": lambda text: text + "2,0",
}


def logged(folder, steps):
    logger = CsvLogger(str(folder))
    for step in steps:
        logger.log_metrics({"loss": step - 1.5, "epoch": 0}, step)
    return folder / "logs/metrics.csv"


@pytest.mark.parametrize("saved", SAVED)
def test_the_history_goes_on_after_a_spreadsheet_saved_it(tmp_path, saved):
    file = logged(tmp_path / "cut", range(3))
    file.write_bytes(SAVED[saved](file.read_text()).encode())
    assert logged(tmp_path / "cut", [3, 4]).read_bytes() == logged(tmp_path / "whole", range(5)).read_bytes()


def test_notes_in_the_history_stay_and_an_unreadable_one_is_kept_aside(tmp_path):
    file = logged(tmp_path, [0])
    file.write_text("step,loss,note\n0,1.5,too high\n")
    assert next(csv.DictReader(logged(tmp_path, [1]).read_text().splitlines()))["note"] == "too high"
    file.write_bytes(content := "step,loss\n0,1\n".encode("utf-16"))
    assert len(logged(tmp_path, [2]).read_text().splitlines()) == 2
    assert file.with_name("metrics_1.csv").read_bytes() == content


def test_damage_inside_the_weights_is_found(cli, tmp_path):
    run = cli(*ARGUMENTS, "trainer.max_epochs=1")
    path = run.folder / "checkpoints/last.ckpt"
    with zipfile.ZipFile(path) as archive:
        weights = archive.read(next(name for name in archive.namelist() if name.endswith("data/0")))
    path.write_bytes(path.read_bytes().replace(weights, bytes(len(weights))))
    for task in ("task=train", "task=test"):
        assert "last.ckpt is damaged" in cli.error(f"resume={run.folder}", task, "ckpt=last")
    with pytest.raises(stoker.ConfigError, match="damaged"):
        stoker.read_weights(path)
    path.with_name("best.ckpt").rename(path)
    path.with_name("best.ckpt").write_bytes(path.read_bytes()[:-100])
    assert "or delete it" in cli.error(f"resume={run.folder}", "trainer.max_epochs=2")
    path.with_name("best.ckpt").unlink()
    assert cli(f"resume={run.folder}", "trainer.max_epochs=2").result["steps"] == 8


@pytest.mark.parametrize(("what", "step"), [("loss", 6), ("weights", 8)])
def test_a_run_that_goes_non_finite_stops_and_keeps_its_last_sound_checkpoint(cli, what, step):
    run = cli.start(*ARGUMENTS, f"+trainer.callbacks=[{{_target_:tests.toy.Spoils,what:{what},step:{step}}}]")
    assert run.wait() == 1
    assert f"The {what} became NaN or infinite at step {step}." in run.output
    assert last(run)["global_step"] == 4
    assert_same_training(cli(f"resume={run.folder}", "~trainer.callbacks"), cli(*ARGUMENTS))


def test_masks_placeholders_and_lazy_or_sparse_tensors_are_no_fault(cli):
    assert cli(*ARGUMENTS, "model._target_=tests.toy.OddModel").result["steps"] == 12


def test_a_step_that_the_gradient_scaler_skips_is_no_fault():
    class Watches(pl.Callback):
        def on_train_batch_end(self, trainer, model, outputs, *_):
            losses.append(outputs["loss"])
            soundness.note(trainer, outputs, trainer.global_step)
            soundness.check()

    soundness, losses = Soundness(), []
    scaled = pl.plugins.MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    options = {"callbacks": [Spoils("loss", 2), Watches()], "plugins": scaled, "enable_checkpointing": False}
    pl.Trainer(max_epochs=1, **options, **QUIET).fit(ToyModel(), datamodule=Toy(batch_size=6))
    assert [bool(loss.isnan()) for loss in losses] == [False, True, False, False]


@pytest.mark.parametrize(
    "start", ["# Mine\n# @package _global_", "\ufeff# @package _global_", "---\n# @package _global_", ""]
)
def test_an_experiment_whose_settings_would_be_ignored_is_refused(tmp_path, start):
    (file := tmp_path / "experiment/mine.yaml").parent.mkdir()
    file.write_text(f"{start}\nseed: 7\n")
    with pytest.raises(stoker.ConfigError, match="Make `# @package _global_` its first line"):
        composition.compose(["experiment=mine"], str(tmp_path))
    file.write_text("\r\n# @package _global_\r\n# Mine\r\nseed: 7\r\n")
    assert composition.compose(["experiment=mine"], str(tmp_path)).seed == 7


def callback(name, arguments):
    return f"+trainer.callbacks=[{{_target_:pytorch_lightning.callbacks.{name},{arguments}}}]"


NORMED = "model._target_=tests.toy.NormedModel"
SWA = callback("StochasticWeightAveraging", "swa_lrs:0.05,swa_epoch_start:2,annealing_epochs:3")
STOCK = {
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


@pytest.mark.parametrize("name", STOCK)
def test_a_run_with_a_stock_callback_ends_the_same_however_it_is_cut(cli, name):
    options = *ARGUMENTS, *STOCK[name], "trainer.max_epochs=4"
    unbroken, run = cli(*options), cli(*options, "trainer.max_steps=2")
    cli(f"resume={run.folder}", "trainer.max_steps=5")
    for batches in (3, 1):
        stopped = cli.start(
            f"resume={run.folder}", "trainer.max_steps=-1", environment={"TOY_SIGNAL": f"SIGTERM {batches}"}
        )
        assert stopped.wait() == 128 + signal.SIGTERM, stopped.output
    assert_same_training(cli(f"resume={run.folder}"), unbroken)
    assert_identical(best(run)["state_dict"], best(unbroken)["state_dict"])


def test_the_best_of_a_stop_in_mid_epoch_gives_way_to_the_earlier_best_once_the_run_goes_on(cli):
    options = *ARGUMENTS, "model._target_=tests.toy.BestAtSix"
    run = cli(*options, "trainer.max_steps=6")
    assert best(run)["global_step"] == 6
    cli(f"resume={run.folder}", "trainer.max_steps=-1")
    assert (best(run)["global_step"], run.result["monitor"]["best"]) == (4, 2)
    assert sorted(file.name for file in (run.folder / "checkpoints").iterdir()) == ["best.ckpt", "last.ckpt"]


def test_the_last_checkpoint_has_the_average_that_a_callback_leaves_in_the_model(cli):
    run = cli(*ARGUMENTS, SWA)
    (average,) = (state["average_model_state"] for name, state in last(run)["callbacks"].items() if "Aver" in name)
    assert_identical(last(run)["state_dict"], average)
    assert cli(f"resume={run.folder}", "task=test", "ckpt=last").metrics["test/loss"] == run.metrics["val/loss"]


def test_a_callback_that_cannot_resume_is_refused(cli):
    run = cli(*ARGUMENTS, callback("ModelPruning", "pruning_fn:l1_unstructured,amount:0.5"), "trainer.max_epochs=1")
    assert "Cannot resume with ModelPruning" in cli.error(f"resume={run.folder}", "trainer.max_epochs=2")


def test_a_last_batch_too_small_for_a_batch_norm_gets_the_remedy(cli):
    assert "Set loader.last_batch=drop" in cli.error(*ARGUMENTS, NORMED, "dataset.size=7")


def test_a_run_that_ends_before_the_steps_that_were_asked_for_says_so(cli):
    assert "trainer.max_epochs=3 ended the run before" in cli(*ARGUMENTS, "trainer.max_steps=100").output
