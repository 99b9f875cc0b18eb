"""A source in blocks: its order, and how often each block is read."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch

import stoker
from stoker.engine.sampler import TrainSampler, blocks_in_window
from stoker.storage import blocks as window_files


class Logged(stoker.Source):
    """Sample n holds n. Each read of a block is logged, with the number of blocks that the window holds by then."""

    draws = False

    def __init__(self, log, size=3000, rows=10, bad=()):
        self.log, self.rows, self.bad = log, rows, bad
        self._blocks = stoker.Blocks(np.arange(size) // rows, 1 << 25, self.read)
        log.write_text("")

    def __len__(self):
        return len(self._blocks.of_sample)

    def __getitem__(self, index):
        if index in self.bad:
            raise stoker.DataError(str(index), "is bad")
        return {"n": int(self._blocks.cell(*divmod(index, self.rows)))}

    def blocks(self):
        return self._blocks

    def classes(self):
        return (np.arange(len(self)) >= 100).astype(int)

    def read(self, block):
        with self.log.open("a") as file:
            print(block, file=file)
        return [b"%d" % n for n in range(block * self.rows, (block + 1) * self.rows)]

    def reads(self):
        return Counter(map(int, self.log.read_text().split()))


def numbers(batches):
    batches = list(batches)
    assert all(torch.equal(batch["n"], batch["index"]) for batch in batches)
    return torch.cat([batch["n"] for batch in batches]).tolist()


@pytest.mark.parametrize("workers", [{"num_workers": 0}, {"num_workers": 3}, {"num_workers": 3, "mode": "threads"}])
@pytest.mark.parametrize("shuffle", [False, True])
def test_each_block_is_read_once_through_a_small_window(tmp_path, monkeypatch, workers, shuffle):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    source, batches, held = Logged(tmp_path / "log"), [], []
    with stoker.Loader(source, batch_size=8, shuffle=shuffle, **workers) as loader:
        for batch in loader:
            batches.append(batch)
            held.append(len(list(tmp_path.glob("stoker-window-*/*"))))
    assert sorted(numbers(batches)) == list(range(3000))
    assert source.reads() == Counter(range(300))
    assert 0 < max(held) <= 3 * blocks_in_window(source.blocks(), 8)


@pytest.mark.parametrize(
    "order", [{}, {"shuffle": True}, {"order": "balanced"}, {"shuffle": True, "last_batch": "wrap"}]
)
@pytest.mark.parametrize("ranks", [3, 4])
def test_ranks_share_only_the_blocks_at_the_ends_of_their_shares(tmp_path, order, ranks):
    source, shares = Logged(tmp_path / "log", 1003), []
    for rank in range(ranks):
        options = {"batch_size": 12 // ranks, "rank": rank, "world_size": ranks, "num_workers": 0}
        shares.append(numbers(stoker.Loader(source, **options, **order)))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
    assert "order" in order or set(itertools.chain(*shares)) == set(range(1003))
    assert source.reads().total() <= 101 + 2 * ranks


def test_a_resume_reads_only_the_blocks_of_the_samples_that_are_left(tmp_path):
    first, second = (
        stoker.Loader(Logged(tmp_path / log), batch_size=8, shuffle=True, seed=0, num_workers=0) for log in "ab"
    )
    batches = iter(first)
    list(itertools.islice(batches, 300))
    second.load_state_dict(first.state_dict())
    assert (rest := numbers(second)) == numbers(batches)
    assert second.dataset.reads() == Counter({n // 10 for n in rest})
    assert second.dataset.reads().total() < 90


def test_a_skipped_samples_stand_in_costs_no_other_block(tmp_path):
    source = Logged(tmp_path / "log", 1000, bad=range(0, 1000, 50))
    assert len(numbers(stoker.Loader(source, batch_size=8, shuffle=True, on_error="skip", num_workers=0))) == 1000
    assert source.reads() == Counter(range(100))


def test_any_sampler_works(tmp_path):
    order = np.random.default_rng(0).permutation(2000).tolist()
    assert numbers(stoker.Loader(Logged(tmp_path / "log", 2000), batch_size=50, sampler=order, num_workers=2)) == order


def test_a_full_disk_names_the_remedy(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(window_files.os, "pwrite", full)
    with pytest.raises(stoker.StokerError, match=r"No space left on device\. Set TMPDIR"):
        list(stoker.Loader(Logged(tmp_path / "log"), num_workers=0))


@pytest.mark.parametrize("seed", range(40))
def test_the_order_has_each_sample_once_and_the_same_steps_for_any_ranks(seed):
    rng = np.random.default_rng(seed)
    size, ranks, batch_size = (int(rng.integers(1, most)) for most in (400, 6, 9))
    blocks = stoker.Blocks(np.sort(rng.integers(30, size=size)), 10.0 ** rng.integers(10), list)
    whole = [job.indices for job in TrainSampler(size, batch_size * ranks, seed=seed, blocks=blocks).jobs(2)]
    shares = [list(TrainSampler(size, batch_size, rank, ranks, seed, blocks=blocks).jobs(2)) for rank in range(ranks)]
    assert sorted(itertools.chain(*whole)) == list(range(size))
    assert all(job.indices for jobs in shares for job in jobs)
    assert [{n for job in step for n in job.indices} for step in zip(*shares, strict=True)] == list(map(set, whole))


def test_data_that_is_sorted_by_class_gives_batches_nearly_as_mixed_as_a_full_shuffle():
    """A hundred classes of 1,200 photographs, in row groups of 100."""
    blocks = stoker.Blocks(np.arange(120_000) // 100, 11e6, list)
    for batch_size, fewest in [(32, 23), (256, 50)]:
        jobs = TrainSampler(120_000, batch_size, blocks=blocks).jobs(0)
        assert np.mean([len({n // 1200 for n in job.indices}) for job in jobs]) > fewest


def test_a_job_whose_pass_was_broken_off_fetches_nothing(tmp_path):
    source = Logged(tmp_path / "log")
    with window_files.reading_from(str(tmp_path / "gone"), source.blocks(), ()), pytest.raises(stoker.StokerError):
        source[0]
    assert not source.reads()
