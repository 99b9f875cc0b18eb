"""Skipped without a GPU. `make gpu` runs these, and then the GPU benchmark."""

import itertools
import math
import time

import pytest
import torch

import stoker
from stoker.base.stopwatch import Stopwatch
from stoker.engine.delivery import Delivery
from stoker.engine.sampler import Job
from tests.commands import DATASETS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def tensors(value):
    if isinstance(value, dict | list):
        return [tensor for part in (value.values() if isinstance(value, dict) else value) for tensor in tensors(part)]
    return [value] if isinstance(value, torch.Tensor) else []


@pytest.mark.parametrize("mode", ["threads", "processes"])
@pytest.mark.parametrize("dataset", DATASETS)
def test_device_batches_equal_the_cpus(dataset, mode):
    data = stoker.load(dataset, f"loader.mode={mode}", "loader.num_workers=2")
    on_cpu, on_gpu = (tensors(list(itertools.islice(data.batches("train", 0, d), 6))) for d in ("cpu", "cuda"))
    assert all(tensor.is_cuda for tensor in on_gpu)
    torch.testing.assert_close(on_gpu, on_cpu, check_device=False, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("dataset", DATASETS)
def test_each_data_set_trains_in_bfloat16(cli, dataset):
    run = cli(f"dataset={dataset}", "trainer.precision=bf16-mixed", "trainer.max_steps=5")
    assert "cuda device" in run.output
    assert math.isfinite(run.metrics[run.result["monitor"]["name"]])


def test_copies_do_not_wait_for_the_models_kernels():
    data = stoker.load("ucf101", "loader.num_workers=0")
    fetcher = data.fetcher("train")
    delivery, fetched = Delivery(fetcher, "cuda"), fetcher(Job(0, (0,)))
    pinned = delivery.send(fetched)
    delivery.start_copy(pinned).copied.synchronize()  # so that the next copy allocates nothing
    torch.cuda._sleep(5_000_000_000)  # seconds of work on the model's stream
    delivery.start_copy(pinned).copied.synchronize()
    assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()


def test_the_gpu_copies_from_where_the_workers_wrote_and_no_batch_is_overwritten_before():
    rows = [torch.full((1 << 20,), float(index)) for index in range(200)]
    with stoker.Loader(rows, batch_size=4, num_workers=2, persistent_workers=True, seed=0, device="cuda") as loader:
        for _ in range(2):
            assert torch.cat([batch.mean(1) for batch in loader]).tolist() == list(range(200))
        fetched = next(loader.epochs.engine.workers.map([Job(0, (0, 1))]))
        assert [tensor.is_pinned() for _, tensor in fetched.batch.raw_items() if tensor.numel() > 2] == [True]


def test_no_step_makes_the_host_wait_for_the_device():
    jitter = "+dataset.transforms.train.color_jitter={brightness:0.4,contrast:0.4,saturation:0.4,hue:0.1,_stage_:device"
    data = stoker.load("siftflow", jitter + ",_before_:normalize}", "+dataset.transforms.train.batch_standardize={}")
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert data.batch("train", range(8), device="cuda")["image"].is_cuda
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_a_wait_that_the_device_spends_working_does_not_count():
    waiting = Stopwatch()
    torch.cuda._sleep(2_000_000_000)
    waiting.start(torch.device("cuda"))
    time.sleep(0.2)
    waiting.stop()
    assert waiting.seconds < 0.1
