import h5py
import numpy as np
import pytest
import torch

import stoker
from stoker.models.sequential import LSTM
from stoker.plugins.sequences import Pad, ShiftLabels
from tests.datamodules.sequential.files import LENGTHS, fields, module, whole, write

pytestmark = pytest.mark.usefixtures("without_workers")

QUIET = ("trainer.enable_progress_bar=false", "loader.num_workers=0")


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "data" / "train.h5")


def model_of(data, **options):
    torch.manual_seed(0)
    return LSTM(data.info, hidden_size=8, **options).eval()


@pytest.mark.parametrize("steps", ["last", "every"])
@pytest.mark.parametrize("target", ["classes", "values"])
def test_more_padding_changes_no_output_and_no_loss(root, steps, target):
    data = module(root, target=target)
    model, batch = model_of(data, steps=steps, layers=2), whole(data)
    outputs = model(batch["data"], batch["mask"])
    assert len(outputs) == (len(LENGTHS) if steps == "last" else sum(LENGTHS))
    for side in ("left", "right"):
        padded = whole(module(root, [Pad(side, 20)], target=target))
        padded["data"][~padded["mask"]] = torch.nan
        assert torch.equal(model(padded["data"], padded["mask"]), outputs)
        assert torch.equal(model.loss(padded), model.loss(batch))
    alone = [data.batch("train", [index]) for index in range(len(LENGTHS))]
    torch.testing.assert_close(torch.cat([model(one["data"], one["mask"]) for one in alone]), outputs)


def test_a_real_frame_of_zeros_is_not_padding(root):
    model, frames = model_of(module(root)), torch.tensor([[[0.0, 0.0], [1.0, 1.0]]])
    assert not torch.allclose(model(frames, torch.tensor([[True, True]])), model(frames, torch.tensor([[False, True]])))


@pytest.mark.parametrize("target", ["classes", "values"])
def test_shifted_labels_give_the_same_loss(root, target):
    data, shifted = module(root, target=target), module(root, [ShiftLabels(-7), Pad()], target=target)
    assert model_of(data).loss(whole(shifted)) == model_of(data).loss(whole(data))


@pytest.mark.parametrize(("steps", "counts"), [("last", [2, 2, 1]), ("every", [5, 6, 6])])
@pytest.mark.parametrize("balance", ["complement", 1])
def test_the_weighted_loss_uses_the_frequencies_of_the_steps_it_sees(root, steps, counts, balance):
    data = module(root)
    model, batch = model_of(data, steps=steps, class_balance=balance), whole(data)
    labels = batch["labels"][:, -1] if steps == "last" else batch["labels"][batch["mask"]]
    shares = torch.tensor(counts) / sum(counts)
    weights = 1 - shares if balance == "complement" else 1 / shares
    logits = model(batch["data"], batch["mask"])[:, 0]
    expected = torch.nn.functional.cross_entropy(logits, labels[:, 0].long() - 1, weights)
    torch.testing.assert_close(model.loss(batch), expected)


def test_accuracy_and_auc_match_a_case_worked_on_paper(root):
    # Class 1 wins 2 and ties 1 of its 4 pairs, as does class 2. Class 3 is absent, so it has no curve.
    probabilities = torch.tensor([[0.8, 0.1, 0.1], [0.3, 0.6, 0.1], [0.3, 0.6, 0.1], [0.4, 0.5, 0.1]])
    rows = {"outputs": [probabilities.log()[:, None]], "labels": [torch.tensor([[1], [1], [2], [2]])]}
    scores = model_of(module(root)).score(rows)
    assert (scores["accuracy"], scores["auc"]) == (0.75, 2.5 / 4)


def test_a_label_that_training_never_saw_stops_unless_it_may_count_as_wrong(root):
    rows = {"outputs": [torch.tensor([[[0.0, 0, 9]], [[0, 0, 9]]])], "labels": [torch.tensor([[3], [7]])]}
    with pytest.raises(stoker.ConfigError, match=r"labels \[7\] do not occur.*allow_unseen_labels"):
        model_of(module(root)).score(rows)
    scores = model_of(module(root), allow_unseen_labels=True).score(rows)
    assert scores["accuracy"] == 0.5 and scores["loss"] < 0.01


def test_regression_errors_are_in_the_labels_own_units(root):
    rows = {"outputs": [torch.tensor([[1.0], [5.0]])], "labels": [torch.tensor([[2.0], [2.0]])]}
    scores = model_of(module(root, target="values")).score(rows)
    assert (scores["mse"], scores["mae"]) == (5, 2)


@pytest.mark.parametrize("steps", ["last", "every"])
def test_a_regression_is_reviewed_by_the_true_and_predicted_values_of_its_last_frame(tmp_path, steps):
    data = module(write(tmp_path / "train.h5", labels=np.arange(34).reshape(17, 2)), target="values")
    model, batch = model_of(data, steps=steps), data.batch("train", [0])
    review, said = model.review(batch), model(batch["data"], batch["mask"])[-1].tolist()
    assert list(review["values"][0].values()) == [[4, said[0]], [5, said[1]]]
    assert review["badness"] == [model.loss(batch)] and "truth" not in review


def test_settings_that_do_not_suit_the_data_are_refused(root):
    with pytest.raises(stoker.ConfigError, match=r"model\.class_balance weighs classes"):
        model_of(module(root, target="values"), class_balance=1)
    unpadded = module(root, {"window": {"length": 1}})
    with pytest.raises(stoker.ConfigError, match="Put the pad step back"):
        model_of(unpadded).loss(whole(unpadded))


@pytest.mark.parametrize("target", ["classes", "values"])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_several_label_columns_train_under_bf16(tmp_path, target, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    data = module(write(tmp_path / "train.h5", labels=np.arange(34).reshape(17, 2) % 3), target=target)
    model, batch = model_of(data, steps="every").train().to(device), data.batch("train", range(5), device=device)
    with torch.autocast(device, torch.bfloat16):
        loss, rows = model.loss(batch), model.evaluate(batch)
    loss.backward()
    assert model.lstm.weight_ih_l0.grad.abs().sum() > 0
    assert all(torch.isfinite(value) for value in model.score(rows).values())


@pytest.mark.full("runs whole commands")
def test_the_demo_is_learnt_and_its_predictions_agree_with_the_score(cli):
    run = cli("dataset=sequential", "trainer.max_epochs=4", *QUIET)
    assert run.metrics["val/accuracy"] >= 0.9 and run.metrics["val/auc"] >= 0.95
    accuracy = cli("task=test", f"resume={run.folder}").metrics["test/accuracy"]
    with h5py.File(cli("task=predict", f"resume={run.folder}").folder / "predictions.h5") as file:
        assert file["index"][()].tolist() == list(range(256))
        assert file["id"].asstr()[:2].tolist() == ["1", "2"]
        assert np.mean(file["predictions"][()] == file["labels"][()]) == pytest.approx(accuracy)
        assert np.trace(file["confusion"]) / 256 == pytest.approx(accuracy)


@pytest.mark.full("runs whole commands")
def test_a_regression_predicts_each_row_of_new_data_with_the_checkpoint_alone(cli, tmp_path):
    write(tmp_path / "old.h5", **{**fields([4] * 10), "labels": np.arange(40) / 7})
    new = write(tmp_path / "new" / "test.h5", labels=np.arange(17) / 7)
    options = ("dataset.target=values", "model.steps=every", "trainer.max_epochs=1", *QUIET)
    run = cli("experiment=sequential_lstm", f"dataset.root={tmp_path / 'old.h5'}", *options)
    assert run.metrics.keys() >= {"val/mse", "val/mae"}
    assert cli(f"resume={run.folder}", "trainer.max_epochs=2").result["steps"] == 2
    (tmp_path / "old.h5").unlink()
    window = "+dataset.transforms.eval.window={length:2,position:last}"
    predicted = cli("task=predict", f"resume={run.folder}", f"dataset.root={new}", window)
    with h5py.File(predicted.folder / "predictions.h5") as file:
        assert file["row"][()].tolist() == [1, 2, 3, 8, 9, 10, 11, 15, 16]
        assert file["index"][()].tolist() == [0, 0, 1, 2, 2, 3, 3, 4, 4]
        np.testing.assert_array_equal(file["labels"][:, 0], file["row"][()] / 7)
        assert file["predictions"].shape == (9, 1)


@pytest.mark.full("runs whole commands")
def test_an_unlabelled_file_gets_the_predictions_that_it_would_with_labels(cli, tmp_path):
    old, new = write(tmp_path / "old" / "train.h5"), write(tmp_path / "new" / "all.h5", labels=None) / "all.h5"
    write(old / "test.h5")
    steps = "+dataset.transforms.eval.window={length:2,position:last}", "+dataset.transforms.eval.shift_labels={}"
    run = cli("dataset=sequential", f"dataset.root={old}", "trainer.max_steps=1", *steps, *QUIET)
    runs = [cli("task=predict", f"resume={run.folder}", f"dataset.root={root}") for root in (old, new)]
    with h5py.File(runs[0].folder / "predictions.h5") as known, h5py.File(runs[1].folder / "predictions.h5") as file:
        assert set(known) - set(file) == {"labels", "confusion"}
        assert all(np.array_equal(file[name], known[name]) for name in file)
    assert "has no labels" in cli.error("task=test", f"resume={run.folder}", f"dataset.root={new}")


def test_the_original_toy_file_trains_as_a_regression(cli, real):
    path = real / "sequential" / "toydata.h5"
    run = cli("dataset=sequential", f"dataset.root={path}", "dataset.fields.seq=seq", "dataset.target=values", *QUIET)
    assert run.result["samples"] == {"val": 8} and np.isfinite(run.metrics["val/mse"])


def test_check_finds_no_leak_between_files_or_within_one(cli, root):
    write(root / "val.h5", outputs=-fields()["outputs"])
    for path in (root, root / "train.h5"):
        assert cli("dataset=sequential", "task=check", f"dataset.root={path}", *QUIET).metrics["leaks"] == 0


def test_a_truncated_file_ends_in_a_message(cli, root):
    path = root / "train.h5"
    path.write_bytes(path.read_bytes()[:-50])
    assert "train.h5: cannot be read as HDF5: it is truncated" in cli.error(
        "dataset=sequential", f"dataset.root={root}"
    )
