"""No command loses a run's work, and however a run is cut, it ends as an unbroken one does."""

import pytest

from tests.commands import contents
from tests.lightning.test_resume import TOY, assert_same_training, best, curves

ONE_EPOCH = (*TOY, "trainer.max_epochs=1")


@pytest.mark.full("runs whole commands")
def test_resuming_into_another_folder_leaves_the_first_untouched(cli, trained, tmp_path):
    old = cli.copy(trained(*ONE_EPOCH))
    before = contents(old.folder)
    new = cli(f"resume={old.folder}", "trainer.max_epochs=3", "hydra.run.dir=new")
    assert contents(old.folder) == before
    assert_same_training(new, trained(*TOY))
    assert curves(new) == curves(trained(*TOY))
    assert "holds a trained run" in cli.error(f"resume={old.folder}", "hydra.run.dir=new")
    (tmp_path / "link").symlink_to(old.folder)
    assert_same_training(cli(f"resume={old.folder}", "trainer.max_epochs=3", "hydra.run.dir=link"), trained(*TOY))


@pytest.mark.full("runs whole commands")
def test_without_its_last_checkpoint_a_run_goes_on_from_its_best_and_with_neither_is_refused(cli, trained):
    run = cli.copy(trained(*ONE_EPOCH))
    (run.folder / "checkpoints/last.ckpt").unlink()
    assert "holds a trained run" in cli.error(*TOY, f"hydra.run.dir={run.folder}")
    assert "goes on from best.ckpt" in cli(f"resume={run.folder}", "trainer.max_epochs=3").output
    assert_same_training(run, trained(*TOY))
    assert curves(run) == curves(trained(*TOY))
    for file in (run.folder / "checkpoints").iterdir():
        file.unlink()
    before = contents(run.folder)
    assert "is gone" in cli.error(f"resume={run.folder}")
    assert contents(run.folder) == before


@pytest.mark.full("runs whole commands")
def test_a_second_process_is_refused_and_a_killed_one_leaves_no_lock(cli, trained):
    resume = f"resume={cli.copy(trained(*ONE_EPOCH)).folder}"
    first = cli.start(resume, "trainer.max_epochs=3", "+dataset.transforms.train.toy_trouble={how:hang}")
    first.wait_until(lambda: "hanging" in first.output)
    assert "Another process is running" in cli.error(resume)
    first.process.kill()
    first.wait()
    assert_same_training(cli(resume, "~dataset.transforms.train.toy_trouble"), trained(*TOY))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("seed=1", "seed was 0"),
        ("model.optimizer.lr=0.5", "another model.optimizer"),
        ("+dataset.transforms.train.nothing={}", "nothing"),
        ("trainer.max_steps=100", "takes 25 epochs, but trainer.max_epochs is 1"),
    ],
)
def test_a_refusal_changes_nothing_in_the_folder(cli, trained, change, reason):
    run = cli.copy(trained(*ONE_EPOCH))
    before = contents(run.folder)
    assert reason in cli.error(f"resume={run.folder}", change)
    assert contents(run.folder) == before


def test_a_damaged_best_checkpoint_is_not_passed_over(cli, trained):
    run = cli.copy(trained(*ONE_EPOCH))
    (path := run.folder / "checkpoints/best.ckpt").write_bytes(path.read_bytes()[:-100])
    assert "best.ckpt is damaged" in cli.error(f"resume={run.folder}", "trainer.max_epochs=2")
    path.unlink()
    assert cli(f"resume={run.folder}", "trainer.max_epochs=2").result["steps"] == 8


def test_a_full_disk_is_explained_and_keeps_the_last_checkpoint(cli, trained):
    run = cli.copy(trained(*TOY, "trainer.max_steps=2"))
    before = contents(run.folder / "checkpoints")
    limit = {"TEST_FILE_SIZE_LIMIT": "6000"}  # room for the log and the config, but not for a checkpoint
    output = cli.error(f"resume={run.folder}", "trainer.max_steps=4", environment=limit)
    assert "Cannot write" in output and "last.ckpt" in output and "Free some space" in output
    assert contents(run.folder / "checkpoints") == before


def test_the_best_of_a_stop_in_mid_epoch_gives_way_to_the_earlier_best_once_the_run_goes_on(cli):
    run = cli(*TOY, "model._target_=tests.toy.BestAtSix", "trainer.max_steps=6")
    assert best(run)["global_step"] == 6
    cli(f"resume={run.folder}", "trainer.max_steps=-1")
    assert (best(run)["global_step"], run.result["monitor"]["best"]) == (4, 2)
    assert sorted(file.name for file in (run.folder / "checkpoints").iterdir()) == ["best.ckpt", "last.ckpt"]
