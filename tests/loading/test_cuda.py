"""Skipped without a GPU. `make gpu` runs these, and then the GPU benchmark."""

import itertools
import math

import pytest
import torch

import stoker
from stoker.loading.delivery import Delivery
from stoker.loading.sampler import Job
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
