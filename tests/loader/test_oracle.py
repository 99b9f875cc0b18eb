"""`Loader` and `DataLoader` side by side, in programs that swap the one for the other."""

import contextlib
import itertools
import multiprocessing
import random
import resource
import sqlite3
import types
import weakref

import numpy as np
import psutil
import pytest
import torch
from torch.utils import data as torch_data

import stoker
from tests.batches import assert_identical
from tests.engine.test_processes import in_a_process
from tests.loader.test_loader import described

BOTH = pytest.mark.parametrize("kind", [torch_data.DataLoader, stoker.Loader], ids=["torch", "stoker"])


class Items(torch_data.Dataset):
    def __init__(self, read, size=8):
        self.read, self.size = read, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.read(index)


def flat(batches):
    return torch.cat(list(batches)).tolist()


def test_random_choices_of_arguments_give_the_same_batches():
    rng = random.Random(0)
    tensors = torch_data.TensorDataset(torch.arange(22.0).view(11, 2), torch.arange(11))
    datasets = [tensors, torch_data.Subset(tensors, [-1, 3, 3, 0]), tensors + tensors, Items(lambda i: {"x": [i, "a"]})]
    for _ in range(60):
        dataset = rng.choice(datasets)
        indices = rng.choices(range(len(dataset)), k=rng.randrange(9))
        batching = {"batch_size": rng.choice([1, 3, 20]), "drop_last": rng.random() < 0.5}
        options = rng.choice(
            [
                batching,
                batching | {"sampler": indices},
                {"batch_sampler": [indices or [0], [1]]},
                {"batch_size": None, "sampler": indices},
            ]
        )
        options = options | rng.choice([{}, {"collate_fn": repr}])
        options |= rng.choice([{}] * 6 + [{"num_workers": 2, "persistent_workers": rng.random() < 0.5}])
        ours = stoker.Loader(dataset, **{"num_workers": 0} | options)
        theirs = torch_data.DataLoader(dataset, **options | {"num_workers": 0, "persistent_workers": False})
        assert len(ours) == len(theirs), options
        for _ in range(2):
            assert_identical(described(list(ours)), described(list(theirs)))


@pytest.mark.parametrize("workers", [0, 1])
def test_large_tensors_are_stacked_as_torch_stacks_them(workers):
    shared = torch.ones(100, 100)

    def item(index):
        large = torch.arange(10_000.0).view(100, 100) + index
        views = [large, large.T, shared, large.bfloat16().repeat(2, 1), large[:2]]
        entries = {"views": views, "mixed": large.double() if index % 3 == 1 else large, "name": str(index)}
        return dict(sorted(entries.items(), reverse=index % 2 == 0)), index

    batches = list(stoker.Loader(Items(item), batch_size=3, num_workers=workers))
    assert_identical(described(batches), described(list(torch_data.DataLoader(Items(item), batch_size=3))))
    batches[0][0]["views"][2].zero_()
    assert shared.all() and batches[1][0]["views"][2].all()


@BOTH
def test_a_batch_keeps_the_gradient_of_any_item(kind):
    [batch] = kind(Items(lambda i: torch.ones(100, 100, requires_grad=i == 1)), batch_size=8, num_workers=0)
    assert batch.requires_grad


def test_a_batch_never_holds_all_of_its_large_items_at_once():
    alive = weakref.WeakSet()

    def item(_):
        alive.add(large := torch.zeros(10_000))
        return [large], len(alive)

    [(_, counts)] = stoker.Loader(Items(item), batch_size=8, num_workers=0)
    assert counts.tolist() == [1] * 8


@BOTH
@pytest.mark.parametrize("shuffle", [True, 1, np.True_])
def test_the_batch_size_and_shuffling_can_be_given_by_position(kind, shuffle):
    batches = list(kind(range(40), 8, shuffle))
    assert len(batches) == 5 and sorted(flat(batches)) == list(range(40)) != flat(batches)
    for no_shuffle in ((), (0,), (False,), (None,)):
        assert flat(kind(range(40), 8, *no_shuffle)) == list(range(40))


def test_a_batch_size_by_position_is_no_obstacle_to_the_batch_sampler_that_lightning_adds():
    batches = torch_data.BatchSampler(range(4), 2, False)
    assert flat(stoker.Loader(range(4), 2, batch_sampler=batches, batch_size=1, shuffle=False)) == [0, 1, 2, 3]


@BOTH
def test_a_sampler_may_give_any_key(kind):
    assert flat(kind({"a": 1, "b": 2}, sampler=["b", "a", "b"], batch_size=2, num_workers=1)) == [2, 1, 2]
    assert flat(kind(Items(sum), batch_sampler=[[(1, 10), (2, 20)]], num_workers=0)) == [11, 22]


@BOTH
def test_torchs_seed_decides_the_order_and_the_draws(kind):
    def epoch(seed=None, **options):
        loader = kind(Items(lambda i: i + torch.rand(()), 30), batch_size=10, shuffle=True, num_workers=0, **options)
        if seed is not None:
            torch.manual_seed(seed)
        return flat(loader)

    assert epoch(1) == epoch(1) != epoch(2)
    assert len({tuple(map(int, epoch())) for _ in range(3)}) == 3
    first, again = (
        [list(map(int, epoch(generator=own))) for _ in "ab"] for own in (torch.Generator(), torch.Generator())
    )
    assert first == again and first[0] != first[1]


@BOTH
def test_passes_that_are_broken_off_reach_every_sample(kind):
    torch.manual_seed(0)
    long = kind(range(200), batch_size=16, shuffle=True)
    seen = {index for _ in range(20) for _, batch in zip(range(4), long, strict=False) for index in batch.tolist()}
    assert len(seen) > 195


@BOTH
def test_each_pass_sees_the_data_set_as_it_is_then(kind):
    nested, shared = types.SimpleNamespace(deep=types.SimpleNamespace(value=0)), multiprocessing.Value("i")
    loader = kind(Items(lambda _: nested.deep.value + shared.value), batch_size=2, num_workers=2)
    for epoch in range(3):
        nested.deep.value, shared.value = epoch, 10 * epoch
        assert flat(loader) == [11 * epoch] * 8


@BOTH
def test_persistent_workers_fetch_nothing_across_the_start_of_a_pass(kind):
    shared = multiprocessing.Value("i")
    loader = kind(Items(lambda _: shared.value), batch_size=2, shuffle=True, num_workers=2, persistent_workers=True)
    for shared.value in range(3):
        assert flat(loader) == [shared.value] * 8


def test_two_loaders_whose_last_batches_stay_alive_leak_no_descriptors():
    def descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        pictures = Items(lambda _: torch.zeros(3, 128, 128, dtype=torch.uint8), 4)
        loaders = [stoker.Loader(pictures, batch_size=2, num_workers=1) for _ in range(2)]
        counts, last = [], {}
        for pictures.epoch in range(12):
            for number, loader in enumerate(loaders):
                for last[number] in loader:
                    pass
            counts.append(psutil.Process().num_fds())
        return counts

    counts = in_a_process(descriptors)
    assert min(counts[-3:]) <= min(counts[1:4]) + 1


@BOTH
def test_a_worker_knows_its_number_its_seed_and_its_data_set(kind):
    def read(_):
        info = torch_data.get_worker_info()
        return torch.tensor([info.id, info.num_workers, info.dataset is dataset, info.seed - info.id])

    dataset = Items(read)
    loader = kind(dataset, batch_size=2, num_workers=2)
    first, second = flat(loader), flat(loader)
    assert [row[:3] for row in first] == [[turn % 2, 2, 1] for turn in range(4) for _ in range(2)]
    assert len({row[3] for row in first}) == 1 and first[0][3] != second[0][3]
    assert flat(kind(Items(lambda _: torch_data.get_worker_info() is None), num_workers=0)) == [True] * 8


@BOTH
def test_a_generator_that_is_seeded_from_the_workers_seed_never_repeats(kind):
    class Seeded(Items):
        rng = None

        def __getitem__(self, index):
            self.rng = self.rng or np.random.default_rng(torch_data.get_worker_info().seed)
            return self.rng.random()

    def epochs():
        torch.manual_seed(0)
        loader = kind(Seeded(None), batch_size=2, num_workers=2)
        return flat(loader) + flat(loader)

    assert len(set(drawn := epochs())) == 16 and drawn == epochs()


@BOTH
def test_without_workers_the_data_set_is_read_on_the_callers_thread(kind):
    database = sqlite3.connect(":memory:")
    rows = Items(lambda index: database.execute("select ?", (index,)).fetchone()[0])
    assert flat(kind(rows, batch_size=3, num_workers=0)) == list(range(8))


@pytest.mark.parametrize("draw", [random.random, np.random.random, lambda: torch.rand(()).item()])
@pytest.mark.parametrize("drawing", [range(12), [2, 7], [0, 5]])
def test_a_samples_draws_do_not_depend_on_which_others_in_its_batch_draw(draw, drawing):
    dataset = Items(lambda index: draw() if index in drawing else torch.rand(()).item() * (index == 4), 12)
    alone, together = (flat(stoker.Loader(dataset, batch_size=size, num_workers=0, seed=1)) for size in (1, 4))
    assert alone == together and len({alone[index] for index in drawing}) == len(drawing)


def test_shares_that_are_named_by_rank_agree_on_the_order_whatever_torchs_seed():
    shares = []
    for rank in range(2):
        torch.manual_seed(rank)
        shares += flat(stoker.Loader(range(20), batch_size=2, shuffle=True, rank=rank, world_size=2))
    assert sorted(shares) == list(range(20))


@BOTH
def test_a_samplers_epoch_is_the_users_to_set(kind):
    ours, theirs = (torch_data.DistributedSampler(range(20), 2, 0) for _ in range(2))
    loader = kind(range(20), batch_size=5, sampler=ours)
    for epoch, through in [(0, None), (0, None), (7, ours), (7, ours), (3, loader.sampler)]:
        theirs.set_epoch(epoch)
        if through is not None:
            through.set_epoch(epoch)
        assert flat(loader) == list(theirs)


@BOTH
def test_the_loaders_sampler_gives_the_epoch_that_it_was_set_to(kind):
    ours, theirs = (torch_data.DistributedSampler(range(20), 2, 0) for _ in range(2))
    sampler = kind(range(20), batch_size=5, sampler=ours).sampler
    sampler.set_epoch(3)
    theirs.set_epoch(3)
    assert list(sampler) == list(theirs)


@pytest.mark.parametrize(("taken", "chosen", "first"), [(1, 3, 5), (1, None, 5), (2, 4, 0)])
def test_a_resumed_sampler_goes_on_in_its_epoch_or_in_the_later_one_that_it_is_set_to(taken, chosen, first):
    samplers = [torch_data.DistributedSampler(range(20), 2, 0) for _ in range(2)]
    stopped, resumed = (stoker.Loader(range(20), batch_size=5, sampler=sampler) for sampler in samplers)
    samplers[0].set_epoch(3)
    list(itertools.islice(stopped, taken))
    resumed.load_state_dict(stopped.state_dict())
    if chosen:
        for sampler in samplers:
            sampler.set_epoch(chosen)
    assert flat(resumed) == list(samplers[0])[first:]


@BOTH
def test_the_sampler_can_be_given_by_position_and_changed_through_the_loader(kind):
    loader = kind(range(3), 2, False, torch_data.WeightedRandomSampler([0, 1, 0], 4))
    assert flat(loader) == [1] * 4
    loader.sampler.weights = torch.tensor([0.0, 0, 1])
    assert flat(loader) == [2] * 4


@BOTH
def test_keys_reach_the_data_set_as_the_sampler_or_the_subset_gives_them(kind):
    rows = torch_data.TensorDataset(torch.arange(5))
    batches = kind(rows, batch_size=None, sampler=torch.arange(5).split(2))
    assert [batch[0].tolist() for batch in batches] == [[0, 1], [2, 3], [4]]
    assert flat(kind(torch_data.Subset({"a": 1, "b": 2}, ["b", "a"]), batch_size=2)) == [2, 1]


@BOTH
@pytest.mark.parametrize("workers", [0, 2])
def test_an_iterator_has_a_length_and_goes_on_after_an_error(kind, workers):
    batches, seen = iter(kind(Items(lambda i: i + 0 // (i % 4 - 3)), batch_size=2, num_workers=workers)), []
    for _ in range(len(batches)):
        with contextlib.suppress(ZeroDivisionError):
            seen += next(batches).tolist()
    assert seen == [0, 1, 4, 5] and next(batches, None) is None


@BOTH
@pytest.mark.parametrize(
    ("rng", "draw"),
    [
        (np.random.default_rng(0), lambda rng: rng.random()),
        (np.random.RandomState(0), lambda rng: rng.rand()),
        (random.Random(0), lambda rng: rng.random()),
        (torch.Generator(), lambda rng: torch.rand((), generator=rng)),
    ],
    ids=["numpy", "legacy", "python", "torch"],
)
def test_with_default_workers_a_data_sets_own_generator_never_repeats(kind, rng, draw):
    dataset = Items(lambda _: draw(dataset.transforms[0].rng))
    dataset.transforms = [types.SimpleNamespace(rng=rng)]
    loader = kind(torch_data.Subset(dataset, range(8)), batch_size=2)
    assert len(set(flat(loader) + flat(loader))) == 16


class Shared(Items):
    def __getitem__(self, index):
        return self.read.value


@BOTH
def test_a_shared_value_reaches_workers_that_are_not_forked(kind):
    context = multiprocessing.get_context("forkserver")
    shared = context.Value("i")
    loader = kind(Shared(shared, 2), num_workers=1, multiprocessing_context=context, persistent_workers=True)
    for shared.value in range(2):
        assert flat(loader) == [shared.value] * 2


@BOTH
@pytest.mark.parametrize("workers", [0, 2])
def test_a_stream_that_seeds_the_global_generators_keeps_its_draws(kind, workers):
    class Seeding(torch_data.IterableDataset):
        def __iter__(self):
            info = torch_data.get_worker_info() or types.SimpleNamespace(id=0, num_workers=1)
            random.seed(5)
            return (number for number in range(30) if random.randrange(info.num_workers) == info.id)

    assert sorted(flat(kind(Seeding() + Seeding(), batch_size=2, num_workers=workers))) == sorted([*range(30)] * 2)


def test_a_batch_size_that_is_changed_afterwards_is_refused():
    loader = stoker.Loader(range(8), batch_size=2)
    loader.batch_sampler.batch_size = 4
    with pytest.raises(stoker.ConfigError, match="keeps its batch size"):
        iter(loader)


def test_a_plain_loader_made_from_its_parts_has_a_new_order_in_each_pass():
    loader = stoker.Loader(range(20), batch_size=6, shuffle=True, seed=0)
    rebuilt = torch_data.DataLoader(loader.dataset, batch_sampler=loader.batch_sampler, collate_fn=loader.collate_fn)
    expected = stoker.Loader(range(20), batch_size=6, shuffle=True, seed=0)
    assert len(rebuilt) == 4
    assert flat(itertools.chain(rebuilt, rebuilt)) == flat(itertools.chain(expected, expected))


def test_a_share_has_the_rank_and_the_number_of_replicas_of_a_distributed_sampler():
    sampler = stoker.Loader(range(9), rank=1, world_size=3).sampler
    assert (sampler.rank, sampler.num_replicas) == (1, 3)


@BOTH
def test_an_index_beyond_a_tensor_data_set_does_not_wrap_around(kind):
    with pytest.raises(IndexError):
        list(kind(torch_data.TensorDataset(torch.arange(3)), sampler=[3], num_workers=0))
