import numpy as np
import pytest

from stoker.engine.sampler import EvalSampler, TrainSampler

LENGTHS = np.random.default_rng(0).integers(10, 60, 203)


def epoch(number=0, size=203, batch_size=8, **settings):
    sampler = TrainSampler(size, batch_size, lengths=LENGTHS[:size], **settings)
    batches = [list(job.indices) for job in sampler.jobs(number)]
    assert len(batches) == len(sampler)
    return batches


def flat(batches):
    return [index for batch in batches for index in batch]


@pytest.mark.parametrize("order", ["shuffle", "by_length"])
def test_a_shuffled_epoch_holds_each_sample_once_and_differs_from_the_next(order):
    assert sorted(flat(epoch(order=order))) == list(range(203))
    assert epoch(order=order) == epoch(order=order)
    assert not {frozenset(batch) for batch in epoch(order=order)} & {frozenset(b) for b in epoch(1, order=order)}


def test_the_next_seed_does_not_repeat_the_next_epoch():
    assert epoch(1, seed=0) != epoch(0, seed=1)


def test_file_order_is_not_permuted():
    assert flat(epoch(3, order="file")) == list(range(203))


def test_replacement_repeats_some_samples_and_misses_others():
    drawn = flat(epoch(order="replacement"))
    assert len(drawn) == 203 > len(set(drawn))


def test_by_length_cuts_padding():
    def padding(order):
        return sum((LENGTHS[batch].max() - LENGTHS[batch]).sum() for batch in epoch(order=order))

    assert padding("by_length") < padding("shuffle") / 4


@pytest.mark.parametrize(
    ("last_batch", "expected"),
    [("keep", [[0, 1, 2], [3, 4]]), ("drop", [[0, 1, 2]]), ("wrap", [[0, 1, 2], [3, 4, 0]])],
)
def test_the_last_batch(last_batch, expected):
    assert epoch(size=5, batch_size=3, order="file", last_batch=last_batch) == expected


def test_wrap_fills_a_batch_larger_than_the_split():
    assert epoch(size=2, batch_size=5, order="file", last_batch="wrap") == [[0, 1, 0, 1, 0]]


@pytest.mark.parametrize("order", ["shuffle", "file", "replacement", "by_length"])
@pytest.mark.parametrize("last_batch", ["keep", "drop", "wrap"])
@pytest.mark.parametrize("size", [203, 201, 3])
def test_a_global_batch_is_the_same_on_any_number_of_ranks(order, last_batch, size):
    def steps(ranks):
        settings = {"order": order, "last_batch": last_batch, "world_size": ranks}
        shares = [epoch(2, size, 8 // ranks, rank=rank, **settings) for rank in range(ranks)]
        assert all(batch for share in shares for batch in share)
        return [set(flat(step)) for step in zip(*shares, strict=True)]

    assert steps(1) == steps(2) == steps(4)


@pytest.mark.parametrize("size", [11, 2])
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_evaluation_deals_each_sample_once(size, ranks):
    samplers = [EvalSampler(size, 4, rank, ranks) for rank in range(ranks)]
    assert all(len(sampler) == len(list(sampler.jobs(0))) >= 1 for sampler in samplers)
    assert sorted(flat(job.indices for sampler in samplers for job in sampler.jobs(0))) == list(range(size))
