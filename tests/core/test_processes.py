import logging
import multiprocessing
import os
import resource
from dataclasses import dataclass

import numpy as np
import psutil
import pytest
import torch

import stoker
from tests.batches import assert_identical
from tests.toy import Toy

MEGABYTE = 1 << 20


@dataclass
class Bulky(stoker.Transform):
    """Adds large values, from Stoker's buffers and from elsewhere, and small ones of awkward kinds."""

    size: int = MEGABYTE
    stage = "batch"

    def __call__(self, batch, rng):
        own = stoker.empty((self.size,), np.uint8)
        own[:] = rng.integers(256)
        batch["own"], batch["part"] = torch.from_numpy(own), torch.from_numpy(own[5000:])
        batch["foreign"] = torch.from_numpy(rng.random((100, 200))).T
        batch["odd"] = [torch.tensor(3), torch.empty(0, 4), torch.ones(2).bfloat16(), torch.ones(3).bool()]
        batch["pid"] = os.getpid()
        return batch


class Warns(stoker.Transform):
    def __call__(self, sample, rng):
        logging.getLogger("stoker.toy").warning("100%s odd", "%")
        return sample


def toy(step, **options):
    return Toy(transforms={"train": [step]}, **{"batch_size": 2, "num_workers": 2, **options})


def epochs(data, count=1):
    return [batch | {"pid": 0} for epoch in range(count) for batch in data.batches("train", epoch)]


def shared_megabytes():
    maps = psutil.Process().memory_maps(grouped=False)
    return sum(part.rss for part in maps if "stoker-batches" in part.path) / MEGABYTE


def in_a_process(function, daemon=False):
    receiver, sender = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=lambda: sender.send(function()), daemon=daemon)
    process.start()
    process.join()
    assert process.exitcode == 0
    return receiver.recv()


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_batches_that_are_kept_stay_whole_while_others_come_and_go_and_after_the_workers_end(start_method):
    data = toy(Bulky(), mode="processes", start_method=start_method)
    kept = epochs(data, 2)
    for batch in data.batches("train", 2):
        batch["own"].zero_()
    data.close()
    assert_identical(kept, epochs(toy(Bulky(), num_workers=0), 2))


def test_a_view_keeps_its_part_of_a_batch():
    data = toy(Bulky(), mode="processes")
    views = [batch["own"][-3:] for batch in data.batches()]
    epochs(data, 2)
    assert_identical(views, [batch["own"][-3:] for batch in toy(Bulky(), num_workers=0).batches()])


def test_shared_memory_is_used_again_and_given_back():
    before, data = shared_megabytes(), toy(Bulky(8 * MEGABYTE), mode="processes")
    for epoch in range(6):
        for batch in data.batches("train", epoch):
            batch["own"].max()
    assert 8 <= shared_megabytes() - before < 8 * 16  # of 66 batches
    data.close()
    assert shared_megabytes() - before < 9
    assert batch["own"].unique().numel() == 1


def test_batches_arrive_whole_when_the_shared_memory_is_full():
    def same_with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 * MEGABYTE, 3 * MEGABYTE))
        assert_identical(epochs(toy(Bulky(), mode="processes")), epochs(toy(Bulky(), num_workers=0)))
        return True

    assert in_a_process(same_with_little_room)


def test_auto_forks_two_workers_unless_it_may_have_no_children():
    def in_processes(workers=2):
        return next(toy(Bulky(), num_workers=workers, start_method="fork").batches())["pid"] != os.getpid()

    assert in_processes()
    assert not in_processes(workers=1)
    assert not in_a_process(in_processes, daemon=True)


def test_what_every_worker_logs_is_shown_once(caplog):
    epochs(toy(Warns(), mode="processes"))
    assert [record.getMessage() for record in caplog.records if record.name == "stoker.toy"] == ["100% odd"]
