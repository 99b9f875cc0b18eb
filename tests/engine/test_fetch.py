import operator
import random

import numpy as np
import psutil
import pytest
import torch

import stoker
from stoker.engine.delivery import _one_early
from tests.batches import assert_identical
from tests.toy import Noise, RowNoise, Toy, Trouble


def toy(*steps, **options):
    return Toy(transforms={"train": steps, "eval": steps}, **{"batch_size": 4, "num_workers": 2, **options})


def by_index(batches, key):
    return {int(i): row.tolist() for batch in batches for i, row in zip(batch["index"], batch[key], strict=True)}


class GlobalDraws(stoker.Transform):
    uses_global_rng = True

    def __call__(self, sample, rng):
        sample["draws"] = torch.tensor([torch.rand(()), np.random.rand(), random.random()])
        return sample


def test_draws_differ_between_samples_epochs_and_seeds():
    runs = [(0, 0), (0, 1), (1, 0)]
    draws = [by_index(toy(Noise("a"), seed=seed).batches("train", epoch), "a") for seed, epoch in runs]
    assert len({value for run in draws for value in run.values()}) == 3 * 22


def test_adding_a_step_leaves_the_others_draws_alone():
    alone = Toy(transforms={"train": {"a": Noise("a")}})
    after = Toy(transforms={"train": {"b": Noise("b"), "a": Noise("a")}})
    assert by_index(alone.batches(), "a") == by_index(after.batches(), "a") != by_index(after.batches(), "b")


def test_a_row_draws_the_same_in_any_batch():
    small, large = (toy(RowNoise(), batch_size=size).batches("train", 3) for size in (3, 7))
    assert by_index(small, "row_noise") == by_index(large, "row_noise")


def test_any_chosen_samples_come_as_in_their_epoch():
    data = toy(Noise())
    second = list(data.batches("train", 2))[1]
    assert_identical(data.batch("train", second["index"], epoch=np.int64(2)), second)
    with pytest.raises(IndexError, match="0 to 21; got -1"):
        data.batch("train", [-1])


def test_a_step_that_says_it_draws_nothing_cannot_draw():
    class Sly(Noise):
        draws = False

    with pytest.raises(TypeError, match=r"draws = False used rng\.normal"):
        next(toy(Sly()).batches())


def test_a_step_that_works_in_place_cannot_change_the_source():
    data = toy(Noise())
    assert_identical(list(data.batches()), list(data.batches()))


def test_global_generators_are_seeded_by_key_and_left_as_they_were():
    torch.manual_seed(1)
    before = torch.get_rng_state()
    inline = list(toy(GlobalDraws(), num_workers=0).batches())
    assert torch.equal(torch.get_rng_state(), before)
    assert_identical(inline, list(toy(GlobalDraws()).batches()))
    assert torch.cat([batch["draws"] for batch in inline]).unique().numel() == 3 * 22


def test_threads_refuse_a_step_that_needs_a_global_generator():
    with pytest.raises(stoker.ConfigError, match="threads cannot run GlobalDraws"):
        next(toy(GlobalDraws(), mode="threads").batches())


def test_workers_persist_until_closed():
    data = toy(mode="processes")
    strangers = set(psutil.Process().children())
    next(data.batches("train", 0))
    workers = set(psutil.Process().children()) - strangers
    list(data.batches("train", 1))
    assert len(workers) == 2
    assert set(psutil.Process().children()) - strangers == workers
    data.close()
    assert not any(worker.is_running() for worker in workers)


def test_two_epochs_can_be_read_side_by_side():
    data = toy(Noise(), mode="processes")
    pairs = list(zip(data.batches("train", 0), data.batches("train", 1), strict=True))
    assert_identical([second for _, second in pairs], list(data.batches("train", 1)))


def test_a_buffer_is_reused_only_when_no_view_of_it_is_left():
    first = stoker.empty((7, 1 << 20), np.uint8)
    address, view = first.ctypes.data, torch.from_numpy(first[3:])[1]
    del first
    second = stoker.empty((7, 1 << 20), np.uint8)
    assert second.ctypes.data != address
    del view
    assert stoker.empty((6, 1 << 20), np.uint8).ctypes.data == address


def test_a_dataloader_without_a_trainer_moves_on_each_epoch():
    data = toy(Noise())
    loader = data.train_dataloader()
    assert_identical([list(loader), list(loader)], [list(data.batches("train", epoch)) for epoch in (0, 1)])


@pytest.mark.parametrize("mode", ["threads", "processes"])
class TestFaults:
    def test_raise_names_the_sample_the_file_and_the_step(self, mode):
        with pytest.raises(stoker.DataError, match=r"(?s)number7.dat: is damaged.*'read' on sample 7.*=skip"):
            list(toy(bad=[7], mode=mode).batches())

    def test_skip_replaces_a_training_sample_repeatably(self, mode, caplog):
        data = toy(Noise(), bad=[7], on_error="skip", mode=mode)
        batches = list(data.batches())
        list(data.batches("train", 1))
        assert caplog.text.count("Skipping number7.dat") == 1
        assert data.skips.report() == [{"file": "number7.dat", "reason": "is damaged"}]
        indices = torch.cat([batch["index"] for batch in batches]).tolist()
        assert len(indices) == 22
        assert set(indices) == set(range(22)) - {7}
        assert_identical(batches, list(toy(Noise(), bad=[7], on_error="skip", num_workers=0).batches()))

    def test_skip_leaves_an_evaluation_sample_out(self, mode):
        data = toy(bad=[3], on_error="skip", max_bad_fraction=0.1, batch_size=1, mode=mode)
        assert [batch["index"].item() for batch in data.batches("test")] == [0, 1, 2, *range(4, 11)]

    def test_skip_stops_when_too_much_is_bad(self, mode):
        with pytest.raises(stoker.StokerError, match=r"2 of the 22 samples.*max_bad_fraction=0\.05"):
            list(toy(bad=[1, 2], on_error="skip", mode=mode, batch_size=1, order="file").batches())

    def test_a_bug_in_a_step_is_never_skipped(self, mode):
        with pytest.raises(ZeroDivisionError, match="in step 'toy_trouble' on sample 5"):
            list(toy(Trouble("raise"), on_error="skip", mode=mode).batches())


def test_a_worker_that_dies_is_reported_with_its_sample():
    with pytest.raises(stoker.StokerError, match=r"died by SIGKILL in step 'toy_trouble' on sample 5 \(number5"):
        list(toy(Trouble("die"), mode="processes").batches())


def test_samples_of_different_shapes_get_advice():
    class Ragged(stoker.Transform):
        def __call__(self, sample, rng):
            return {**sample, "x": sample["x"][: 1 + sample["index"] % 3]}

    with pytest.raises(stoker.ConfigError, match=r"Cannot stack 'x'.*resizes, crops or pads"):
        list(toy(Ragged()).batches())


def test_the_search_for_a_stand_in_ends_where_all_samples_are_bad():
    with pytest.raises(stoker.StokerError, match=r"samples in a row failed\. The last was number\d+\.dat: is damaged"):
        list(toy(bad=range(22), on_error="skip", max_bad_fraction=1, num_workers=0).batches())


def test_sending_one_batch_early_loses_none_and_raises_an_error_in_its_turn():
    assert list(_one_early(range(3))) == [0, 1, 2]
    divisors = iter([1, 2, 0, 3])
    batches = _one_early(6 // divisor for divisor in divisors)
    assert (next(batches), operator.length_hint(divisors), next(batches)) == (6, 2, 3)
    with pytest.raises(ZeroDivisionError):
        next(batches)
