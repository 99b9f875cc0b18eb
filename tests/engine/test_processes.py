import logging
import multiprocessing
import os
import resource
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import psutil
import pytest
import torch
from rich.console import Console
from rich.live import Live

import stoker
from stoker.base.buffers import SMALLEST
from stoker.engine import processes, shared_memory
from tests.batches import assert_identical
from tests.commands import REPOSITORY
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
        batch["transposed"] = torch.from_numpy(rng.random((100, 200))).T
        batch["odd"] = [torch.tensor(3), torch.empty(0, 4), torch.ones(2).bfloat16(), torch.eye(2).to_sparse()]
        batch["views"] = [torch.ones(3, requires_grad=True), torch.tensor([1j, 2]).conj(), torch.ones(1).expand(2, 3)]
        batch["narrow"] = [torch.ones(shape).to(torch.float8_e4m3fn) for shape in ((), (0, 2), (3, 2))]
        batch["lone"] = torch.arange(6.0).bfloat16().reshape(1, 6)[:, 2]
        batch["channels_last"] = torch.arange(24.0).reshape(1, 2, 3, 4).contiguous(memory_format=torch.channels_last)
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
    process.join(120)
    assert process.exitcode == 0
    return receiver.recv()


@pytest.mark.parametrize("start_method", ["fork", "forkserver"])  # as when spawned, all is pickled
def test_batches_that_are_kept_stay_whole_while_others_come_and_go_and_after_the_workers_end(start_method):
    data = toy(Bulky(), mode="processes", start_method=start_method)
    kept = epochs(data, 2)
    for batch in data.batches("train", 2):
        batch["own"].zero_()
    data.close()
    assert_identical(kept, epochs(toy(Bulky(), num_workers=0), 2))
    assert kept[0]["channels_last"].is_contiguous(memory_format=torch.channels_last)


def test_a_view_keeps_its_part_of_a_batch():
    data = toy(Bulky(), mode="processes")
    views = [batch["own"][-3:] for batch in data.batches()]
    epochs(data, 2)
    assert_identical(views, [batch["own"][-3:] for batch in toy(Bulky(), num_workers=0).batches()])


def test_shared_memory_is_used_again_and_given_back(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)  # as in conda's Python
    before, data = shared_megabytes(), toy(Bulky(8 * MEGABYTE), mode="processes")
    for epoch in range(6):
        for batch in data.batches("train", epoch):
            batch["own"].max()
    assert 8 <= shared_megabytes() - before < 8 * 16  # of 66 batches
    data.close()
    assert shared_megabytes() - before < 9
    assert batch["own"].unique().numel() == 1


def test_shared_memory_is_used_again_when_a_batch_has_very_many_arrays(monkeypatch):
    class Tiles(stoker.Transform):
        stage = "batch"

        def __call__(self, batch, rng):
            return {**batch, "tiles": [torch.ones(SMALLEST, dtype=torch.uint8) for _ in range(150)]}

    monkeypatch.setattr(processes, "_MOST_NUMBERS_AHEAD", 50)  # a third of a batch's arrays
    before, data = shared_megabytes(), toy(Tiles(), size=48, num_workers=1, mode="processes")
    for batch in data.batches():
        assert all(tile.all() for tile in batch["tiles"])
    assert shared_megabytes() - before < 8 * 150 * SMALLEST / MEGABYTE  # of 24 batches


def test_batches_arrive_whole_when_the_shared_memory_is_full():
    def same_with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 * MEGABYTE, 3 * MEGABYTE))
        assert_identical(epochs(toy(Bulky(), mode="processes")), epochs(toy(Bulky(), num_workers=0)))
        return True

    assert in_a_process(same_with_little_room)


def test_batches_arrive_whole_where_the_system_has_no_shared_memory(monkeypatch):
    monkeypatch.setattr(shared_memory, "_create", lambda: -1)
    assert_identical(epochs(toy(Bulky(), mode="processes")), epochs(toy(Bulky(), num_workers=0)))


def test_auto_forks_two_workers_unless_it_may_have_no_children():
    def in_processes(workers=2, draws=False):
        data = toy(Bulky(), num_workers=workers, start_method="fork")
        data.source("train").draws = draws
        return next(data.batches())["pid"] != os.getpid()

    assert in_processes()
    assert not in_processes(workers=1)
    assert in_processes(workers=1, draws=True)
    assert not in_a_process(in_processes, daemon=True)


def test_what_every_worker_logs_is_shown_once(caplog):
    epochs(toy(Warns(), mode="processes"))
    assert [record.getMessage() for record in caplog.records if record.name == "stoker.toy"] == ["100% odd"]


def test_a_file_that_was_opened_before_the_fork_has_a_position_for_each_worker(tmp_path):
    (tmp_path / "bytes").write_bytes(bytes(range(22)))

    class Seeks(stoker.Transform):
        def __call__(self, sample, rng):
            file.seek(sample["index"])
            time.sleep(0.01)
            return {**sample, "byte": file.read(1)[0]}

    with (tmp_path / "bytes").open("rb", buffering=0) as file:
        batches = epochs(toy(Seeks(), mode="processes"))
    assert_identical([batch["byte"] for batch in batches], [batch["index"] for batch in batches])


def test_a_forked_child_keeps_its_batch_while_the_parent_goes_on():
    data, context = toy(Bulky(), mode="processes"), multiprocessing.get_context("fork")
    held, gone_on = [next(data.batches())["own"].numpy()], context.Event()
    value = int(held[0][0])
    child = context.Process(target=lambda: os._exit(int(not (gone_on.wait(120) and (held[0] == value).all()))))
    child.start()
    held.clear()
    epochs(data, 3)
    data.close()
    gone_on.set()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("mode", ["threads", "processes"])
def test_a_forked_child_starts_workers_of_its_own(mode):
    data = toy(Bulky(), mode=mode)
    indices = [batch["index"].tolist() for batch in data.batches()]
    assert in_a_process(lambda: [batch["index"].tolist() for batch in data.batches()]) == indices
    assert len(epochs(data)) == 11


def test_a_step_can_print_when_the_fork_came_while_a_progress_bar_was_drawn():
    drawing, done = threading.Event(), threading.Event()

    class SlowBar:
        def __rich__(self):
            drawing.set()
            done.wait()
            return ""

    class Prints(stoker.Transform):
        def __call__(self, sample, rng):
            print("sample", file=sys.stderr)
            return sample

    with Live(console=Console(force_terminal=True), auto_refresh=False) as live:
        live.update(SlowBar())
        threading.Thread(target=live.refresh).start()
        drawing.wait()
        try:
            assert len(epochs(toy(Prints(), mode="processes", timeout=10))) == 11
        finally:
            done.set()


@pytest.mark.full("starts an interpreter")
def test_a_program_can_end_while_a_worker_hangs():
    program = (
        "from tests.toy import *; steps = {'train': [Trouble('hang')]}\n"
        "batches = Toy(transforms=steps, batch_size=4, order='file', num_workers=2, mode='processes').batches()\n"
        "next(batches)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=REPOSITORY, timeout=200).returncode == 0


def test_jobs_and_replies_larger_than_a_socket_holds_do_not_block_each_other():
    class Indices(stoker.ColumnSource):
        def __len__(self):
            return 1_200_000

        def gather(self, indices):
            return {"listed": indices.tolist()}

    class Huge(Toy):
        def open(self, split):
            return Indices()

    def delivers_all():
        batches = Huge(batch_size=200_000, num_workers=2, mode="processes").batches()
        return sum(len(batch["listed"]) for batch in batches)

    assert in_a_process(delivers_all) == 1_200_000


def test_threads_of_the_users_can_share_a_data_set():
    data = toy(Bulky(), mode="processes")
    expected = epochs(data)
    with ThreadPoolExecutor(3) as pool:
        for batches in pool.map(epochs, [data] * 6):
            assert_identical(batches, expected)


class ReadsEnvironment(stoker.Transform):
    def __call__(self, sample, rng):
        sample["note"] = os.environ["TOY_NOTE"]
        return sample


def test_a_fork_servers_workers_get_the_present_environment(monkeypatch):
    for note in ("first", "second"):
        monkeypatch.setenv("TOY_NOTE", note)
        options = {"num_workers": 1, "mode": "processes", "start_method": "forkserver"}
        with stoker.Loader([{"x": 0}], [ReadsEnvironment()], **options) as loader:
            assert next(iter(loader))["note"] == [note]


def test_a_worker_that_was_killed_between_epochs_is_reported_and_then_replaced():
    strangers, data = set(psutil.Process().children()), toy(Bulky(), mode="processes")
    expected = [batch | {"pid": 0} for batch in data.stream("train", 0, "cpu", last=True)]
    victim, *_ = set(psutil.Process().children()) - strangers
    victim.kill()
    with pytest.raises(stoker.StokerError, match="died by SIGKILL between batches"):
        epochs(data)
    assert_identical(epochs(data), expected)


def test_an_epoch_whose_workers_were_closed_says_so():
    data = toy(Bulky())
    batches = data.batches()
    next(batches)
    data.close()
    with pytest.raises(stoker.StokerError, match="closed during this epoch"):
        next(batches)
