import numpy as np
import pytest
import torch

import stoker
from stoker.datamodules.sequential import statistics
from stoker.plugins.sequences import Pad, ShiftLabels, Window
from tests.batches import assert_identical
from tests.datamodules.sequential.files import LENGTHS, fields, module, whole, write

STANDARDIZE = {"pad": {}, "standardize": {}}


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "train.h5")


@pytest.mark.parametrize(("length", "width"), [("batch", 3), ("dataset", 6), (8, 8)])
@pytest.mark.parametrize("side", ["left", "right"])
def test_pad_fills_either_side_to_each_length(root, side, length, width):
    batch = module(root, [Pad(side, length)]).batch("train", [3, 0])
    padding = [0] * (width - 2)
    expected = [*padding, 11, 12] if side == "left" else [11, 12, *padding]
    assert batch["data"][0, :, 0].tolist() == expected
    assert batch["mask"][0].tolist() == [value > 0 for value in expected]
    assert torch.equal(batch["labels"][..., 0] > 0, batch["mask"])


def test_pad_never_cuts_a_sequence(root):
    with pytest.raises(stoker.ConfigError, match="has 6 frames, more than length=4"):
        whole(module(root, [Pad(length=4)]))


def test_pad_says_that_the_sequences_are_already_stacked(root):
    with pytest.raises(stoker.ConfigError, match=r"'data' is already stacked.*\n.*pad"):
        whole(module(root, [Pad(), Pad()]))


def test_a_step_says_that_it_needs_pad(root):
    with pytest.raises(stoker.ConfigError, match=r"needs 'mask', which the pad step adds.*\n.*time_mask"):
        module(root, {"time_mask": {}}).batch("train", [0])


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ({"window": {"length": 2, "keys": []}}, "keys"),
        ({"pad": {"keys": []}}, "keys"),
        ({"window": {"length": 2, "keys": ["length"]}}, "a row for each frame"),
        ({"window": {"length": 2, "keys": ["frames"]}}, "needs 'frames'; it was given .*data"),
        ({"min_box_size": {}}, "needs 'rois'"),
        ({"pad": {}, "views": {}}, "needs 'image'"),
        ({"pad": {}, "zero_padding": {}}, "needs 'views', which the views step adds"),
        ({"pad": {}, "pad_to_largest": {}}, "needs images or masks"),
        ({"clip": {}}, "needs a video"),
        ({"start_end": {}}, "need a data set with a vocabulary"),
        ({"window": {"length": 2, "keys": ["data"]}, "pad": {}}, "data and labels differ in length"),
    ],
)
def test_a_step_without_its_keys_says_so(root, steps, cause):
    with pytest.raises(stoker.ConfigError, match=cause):
        module(root, steps).batch("train", [0])


def test_the_last_window_ends_on_the_last_frame(root):
    batch = whole(module(root, [Window(2, "last"), Pad()]))
    assert batch["data"][..., 0].tolist() == [[2, 3], [0, 4], [9, 10], [11, 12], [16, 17]]
    assert (batch["length"].tolist(), batch["first_row"].tolist()) == ([2, 1, 2, 2, 2], [1, 3, 8, 10, 15])


def test_random_windows_reach_every_start_and_keep_labels_with_their_frames(tmp_path):
    data = module(write(tmp_path / "train.h5", labels=np.arange(1, 18)), [Window(3), Pad()])
    batches = [data.batch("train", [2], epoch) for epoch in range(40)]
    assert {batch["data"][0, 0, 0].item() for batch in batches} == {5, 6, 7, 8}
    assert all(batch["data"][..., :1].tolist() == batch["labels"].tolist() for batch in batches)


def test_a_window_is_the_same_on_frames_that_a_step_has_read(root):
    class Read(stoker.Transform):
        def __call__(self, sample, rng):
            sample["data"] = sample["data"] * 1
            return sample

    assert_identical(whole(module(root, [Read(), Window(2), Pad()])), whole(module(root, [Window(2), Pad()])))


@pytest.mark.parametrize("by", [2, -2, 0.5])
def test_any_shift_moves_real_steps_only(root, by):
    plain, shifted = whole(module(root)), whole(module(root, [ShiftLabels(by), Pad()]))
    assert torch.equal(shifted["labels"], plain["labels"] + by * plain["mask"][..., None])
    assert shifted["label_shift"].tolist() == [by] * len(LENGTHS)


def test_the_automatic_shift_comes_from_train_and_is_idempotent(root):
    write(root / "val.h5", labels=np.full(17, 3))
    for steps in ([ShiftLabels(), Pad()], [ShiftLabels(), ShiftLabels(), Pad()]):
        assert whole(module(root, steps))["labels"][:, -1, 0].tolist() == [0, 1, 2, 0, 1]
        assert whole(module(root, steps), "val")["labels"][:, -1, 0].tolist() == [2] * 5


@pytest.mark.parametrize(("per", "axes"), [("value", (0,)), ("channel", (0, 2)), ("all", (0, 1, 2))])
def test_standardize_uses_the_training_part_alone_and_leaves_padding_zero(tmp_path, per, axes):
    frames = np.random.default_rng(0).normal(np.arange(6).reshape(2, 3), 3, (17, 2, 3))
    write(tmp_path / "all.h5", outputs=frames)
    plain, data = module(tmp_path / "all.h5"), module(tmp_path / "all.h5", {"pad": {}, "standardize": {"per": per}})
    train = whole(plain)["data"][whole(plain)["mask"]].numpy()
    for split in ("train", "val"):
        raw = whole(plain, split)
        expected = (raw["data"].numpy() - train.mean(axes, keepdims=True)) / train.std(axes, keepdims=True)
        np.testing.assert_allclose(
            whole(data, split)["data"], expected * raw["mask"].numpy()[..., None, None], atol=1e-5
        )


def test_standardize_copes_with_constants_and_large_offsets(tmp_path):
    frames = np.stack([np.full(17, 0.1), np.zeros(17), 2.0**22 + np.arange(17)], 1)
    batch = whole(module(write(tmp_path / "train.h5", outputs=frames), STANDARDIZE))
    np.testing.assert_allclose(batch["data"][batch["mask"]].std(0, correction=0), [0, 0, 1], atol=1e-6)


def test_frame_statistics_are_computed_once_and_only_for_a_step_that_needs_them(root, monkeypatch):
    plain = module(root)
    whole(plain)
    assert "frame_mean" not in plain.info
    first = whole(module(root, STANDARDIZE))
    monkeypatch.delattr(statistics, "frame_moments")
    assert_identical(whole(module(root, STANDARDIZE)), first)


def test_standardize_refuses_to_take_statistics_from_test_data(tmp_path):
    with pytest.raises(stoker.ConfigError, match="statistics of the training frames"):
        whole(module(write(tmp_path / "test.h5"), STANDARDIZE), "test")


def test_time_mask_zeroes_one_span_of_real_frames_wherever_the_row_stands(tmp_path):
    root = write(tmp_path / "train.h5", **fields([6, 1, 9, 2]))
    left, right = (module(root, {"pad": {"side": side}, "time_mask": {"length": 3}}) for side in ("left", "right"))
    spans = set()
    for epoch in range(150):
        alone, together = right.batch("train", [0], epoch), left.batch("train", [2, 0, 1, 3], epoch)
        assert torch.equal(together["data"][1, 3:], alone["data"][0])
        assert together["data"].flatten(1).any(1).all() and alone["mask"].all()
        spans.add(tuple(np.flatnonzero(alone["data"][0, :, 0] == 0)))
    assert spans == {tuple(range(start, start + width)) for width in range(4) for start in range(7 - width)}


def test_time_mask_with_p_zero_changes_nothing(root):
    assert_identical(whole(module(root, {"pad": {}, "time_mask": {"p": 0}})), whole(module(root)))


def test_device_steps_never_read_values_back_from_the_device(root):
    data = module(root, {**STANDARDIZE, "time_mask": {}})
    assert data.batch("train", range(5), device="meta")["data"].shape == whole(data)["data"].shape


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_device_steps_on_cuda_equal_those_on_the_cpu(root):
    data = module(root, {**STANDARDIZE, "time_mask": {}})
    torch.testing.assert_close(data.batch("train", range(5), device="cuda"), whole(data), check_device=False)
