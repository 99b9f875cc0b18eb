"""Which samples each rank gets in a process group, bare and under Lightning."""

import json
import os

import pytest
import pytorch_lightning as pl
import torch
from torch.utils import data as torch_data

import stoker
from tests.loader.two_ranks import on_two_ranks

ALL = list(range(21))


def flat(loader):
    return torch.cat(list(loader)).tolist()


class Recorder(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.trained, self.validated = torch.nn.Parameter(torch.ones(())), [], []

    def training_step(self, batch):
        self.trained += batch.tolist()
        return self.weight * 1

    def validation_step(self, batch):
        self.validated += batch.tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def fit(train, val=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "num_sanity_val_steps": 0}
    pl.Trainer(accelerator="cpu", devices=2, max_epochs=1, **quiet, **options).fit(model := Recorder(), train, val)
    return model.trained + model.validated


def on_one_rank(rank, port, folder):
    names = "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_RANK", "TORCHELASTIC_RUN_ID"
    os.environ.update(zip(names, map(str, (rank, rank, 2, 2, 0, "test")), strict=True))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    torch.manual_seed(rank)
    early = stoker.Loader(ALL, batch_size=2, shuffle=True, shard=True)
    torch.distributed.init_process_group("gloo")
    if rank == 0:
        next(iter(early))
        early.set_epoch(0)
    own = torch_data.Subset(ALL, range(rank * 10, rank * 10 + 10))
    seen = {
        "shard": flat(early),
        "whole": flat(stoker.Loader(ALL, batch_size=2, shard=False)),
        "sampler": flat(stoker.Loader(ALL, batch_size=2, sampler=range(rank, 9))),
        "distributed sampler": flat(stoker.Loader(ALL, sampler=torch_data.DistributedSampler(range(20)))),
        "lightning": fit(stoker.Loader(range(20), batch_size=2, shuffle=True), stoker.Loader(range(20, 25))),
        "lightning, sampler": fit(stoker.Loader(ALL, batch_size=2, sampler=torch_data.RandomSampler(range(20)))),
        "lightning, told not to": fit(stoker.Loader(own, batch_size=2), use_distributed_sampler=False),
        "lightning, shard=False": fit(stoker.Loader(own, batch_size=2, shard=False)),
        "lightning, shard=True": fit(stoker.Loader(range(20), batch_size=2, shuffle=True, shard=True)),
    }
    try:
        flat(stoker.Loader(own))
    except stoker.ConfigError as error:
        seen["untold"] = str(error)
    peeked = stoker.Loader(range(30), batch_size=2, shuffle=True, shard=True)
    if rank == 0:
        stoker.Loader(range(31), shuffle=True, shard=True)
        next(iter(peeked))
    batches, seen["peeked"] = iter(peeked), ""
    next(batches)
    torch.distributed.barrier()  # as a step of training would
    try:
        list(batches)
    except stoker.ConfigError as error:
        seen["peeked"] = str(error)
    (folder / f"{rank}.json").write_text(json.dumps(seen))
    torch.distributed.barrier()


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return on_two_ranks(on_one_rank, tmp_path_factory.mktemp("ranks"))


def test_a_loader_that_was_not_told_its_share_stops_and_names_both_spellings(seen):
    assert all("shard=True" in message and "shard=False" in message for message in seen["untold"])


def test_a_rank_whose_epoch_the_other_has_left_stops(seen):
    assert "set_epoch" in seen["peeked"][1]


def test_ranks_with_different_seeds_divide_one_order(seen):
    first, second = seen["shard"]
    assert len(first) == len(second) == 11 and set(first + second) == set(ALL)


def test_an_unsharded_loader_or_a_sampler_gives_all_that_it_has(seen):
    assert seen["whole"] == (ALL, ALL)
    assert seen["sampler"] == (ALL[:9], ALL[1:9])


@pytest.mark.parametrize(
    ("case", "count"),
    [
        ("distributed sampler", 20),
        ("lightning", 25),
        *((f"lightning, {how}", 20) for how in ("sampler", "told not to", "shard=False", "shard=True")),
    ],
)
def test_each_sample_comes_once(seen, case, count):
    first, second = seen[case]
    assert sorted(first + second) == list(range(count)) and abs(len(first) - len(second)) <= 1
