"""`stoker.Loader` under Accelerate's `prepare`, on two ranks that have seeded torch differently."""

import itertools
import json
import multiprocessing
import os

import numpy as np
import PIL.Image
import pytest
import torch
import torchvision
from torch.utils import data as torch_data
from torchvision import transforms

import stoker
from stoker.plugins.geometry import RandomResizedCrop
from stoker.plugins.normalize import Normalize
from tests.loader.two_ranks import on_two_ranks

SIZE = 21


class Noisy(torch_data.Dataset):
    offset = 0

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return index, torch.randint(1000, ()) + self.offset


class Stream(torch_data.IterableDataset):
    def __iter__(self):
        return ((index, index) for index in range(20))


def add_offset(_):
    torch_data.get_worker_info().dataset.offset = 1000


def rows(batches):
    return [row for batch in batches for row in torch.stack(list(batch), 1).tolist()]


def on_one_rank(rank, port, folder):
    names = "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"
    os.environ.update(zip(names, map(str, (rank, rank, 2, 2)), strict=True))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    multiprocessing.set_start_method("fork", force=True)
    import accelerate

    torch.manual_seed(rank)
    accelerator = accelerate.Accelerator(cpu=True)

    def prepared(data=None, num_workers=0, **options):
        options = options if "batch_sampler" in options else {"batch_size": 2} | options
        return accelerator.prepare(stoker.Loader(data or Noisy(), num_workers=num_workers, **options))

    def gathered(loader):
        return rows(map(accelerator.gather_for_metrics, loader))

    drawn, seeded = prepared(shuffle=True), prepared(shuffle=True, seed=5, num_workers=2)
    seen = {"drawn": [gathered(drawn) for _ in range(2)], "seeded": [gathered(seeded) for _ in range(2)]}
    seen["broken off"] = [rows(itertools.islice(seeded, 2)) for _ in range(2)] + [rows(seeded)[:4]]
    resumed = prepared(shuffle=True, seed=5)
    resumed.set_epoch(1)
    seen["resumed"] = gathered(accelerator.skip_first_batches(resumed, 2))
    resumed.set_epoch(0)
    seen["repeated"] = gathered(resumed)
    own = torch_data.RandomSampler(range(SIZE), generator=torch.Generator().manual_seed(rank))
    seen["once"] = {
        "in order": gathered(prepared()),
        "shard=True": gathered(prepared(shuffle=True, shard=True)),
        "sampler": gathered(prepared(sampler=torch_data.RandomSampler(range(SIZE)))),
        "generator": gathered(prepared(sampler=own)),
        "batch_sampler": gathered(prepared(batch_sampler=torch_data.BatchSampler(own, 3, False))),
    }
    seen["even"] = rows(prepared(torch_data.Subset(Noisy(), range(20)), shuffle=True))
    seen["dropped"] = rows(prepared(shuffle=True, drop_last=True))
    seen["stream"] = rows(prepared(Stream()))
    seen["initialised"] = rows(prepared(num_workers=1, worker_init_fn=add_offset))
    seen["refused"] = []
    for options in ({"shard": False}, {"on_error": "skip"}, {"sampler": torch_data.DistributedSampler(Noisy())}):
        with pytest.raises(stoker.ConfigError) as error:
            prepared(**options)
        seen["refused"].append(str(error.value))
    (folder / f"{rank}.json").write_text(json.dumps(seen))
    accelerator.wait_for_everyone()


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return on_two_ranks(on_one_rank, tmp_path_factory.mktemp("ranks"))


def indices(found):
    return [index for index, _ in found]


def test_each_sample_comes_once(seen):
    for case, found in seen["once"][0].items():
        assert sorted(indices(found)) == list(range(SIZE)), case
    for case in ("even", "stream"):
        assert sorted(indices(seen[case][0] + seen[case][1])) == list(range(20)), case
    assert len(set(indices(seen["dropped"][0] + seen["dropped"][1]))) == 20


def test_the_ranks_agree_on_a_new_order_for_each_epoch(seen):
    first, second = map(indices, seen["drawn"][0])
    assert sorted(first) == sorted(second) == list(range(SIZE)) and first != second


def test_a_pass_that_was_broken_off_is_followed_by_a_new_epoch(seen):
    assert len({tuple(indices(found)) for found in seen["broken off"][0]}) == 3


def test_order_and_draws_are_those_of_one_loader_also_after_a_resume(seen):
    alone = stoker.Loader(Noisy(), batch_size=4, shuffle=True, seed=5, num_workers=0)
    epochs = [rows(alone), rows(alone)]
    assert seen["seeded"][0] == epochs
    assert seen["resumed"][0] == epochs[1][8:] and seen["repeated"][0] == epochs[0]


def test_worker_init_fn_sees_the_user_s_data_set(seen):
    assert all(value >= 1000 for _, value in seen["initialised"][0])


def test_what_prepare_would_undo_is_refused(seen):
    assert len(seen["refused"][0]) == 3 and all("shard=True" in message for message in seen["refused"][0])


@pytest.mark.parametrize("uses_steps", [False, True])
def test_fusing_and_steps_are_kept(uses_steps, tmp_path):
    from accelerate.data_loader import prepare_data_loader

    (tmp_path / "a").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(4, 48, 64, 3), dtype=np.uint8)):
        PIL.Image.fromarray(pixels).save(tmp_path / f"a/{number}.jpg")
    transform = transforms.Compose([transforms.RandomResizedCrop(16), transforms.ToTensor()])
    data = torchvision.datasets.ImageFolder(tmp_path, None if uses_steps else transform)
    steps = [RandomResizedCrop(16), Normalize(mean=128, std=64)] * uses_steps
    loader = stoker.Loader(data, steps, batch_size=2, shuffle=True, seed=1, num_workers=1)
    prepared = prepare_data_loader(loader, num_processes=2, process_index=1)
    assert loader.dataset is data and prepared.dataset.classes == ["a"] and len(prepared.dataset) == 4
    torch.testing.assert_close(list(prepared), list(loader)[1:], rtol=0, atol=0)


def test_a_plain_data_loader_of_its_parts_does_not_drop_the_steps():
    loader = stoker.Loader(range(4), [lambda sample: sample])
    with pytest.raises(stoker.ConfigError, match="leave out its steps"):
        list(torch_data.DataLoader(loader.dataset, batch_sampler=loader.batch_sampler, collate_fn=loader.collate_fn))
