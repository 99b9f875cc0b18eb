"""This process among the ranks of a distributed job."""

import functools
import os
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed

from stoker.base import jobs

Value = TypeVar("Value")

timeout = timedelta(minutes=15)
"""How long a rank waits for the others: `trainer.rank_timeout`."""


def position() -> tuple[int, int]:
    """This rank and the number of ranks."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def on_this_node() -> int:
    """How many ranks share this machine's cores. torchrun says so; otherwise each GPU is taken to have one."""
    world_size = position()[1]
    guess = 1 if world_size == 1 else min(world_size, torch.cuda.device_count() or world_size)
    return int(os.environ.get("LOCAL_WORLD_SIZE", guess))


def gather(value: Value) -> list[Value]:
    """Every rank's `value`, on every rank. All must call it."""
    values = [value] * position()[1]
    if len(values) > 1:
        with torch.inference_mode(False):  # gloo writes its results in place, from another thread
            torch.distributed.all_gather_object(values, value)
    return values


def any_of(*flags: bool) -> list[bool]:
    """For each flag, whether any rank has it set. All must call it."""
    if position()[1] == 1:
        return list(flags)
    votes = torch.tensor(flags, dtype=torch.int32)
    torch.distributed.all_reduce(votes, group=_cpu_group(torch.distributed.group.WORLD))
    return [bool(count) for count in votes.tolist()]


@functools.lru_cache(maxsize=1)
def _cpu_group(world: Any) -> Any:
    """Voting through NCCL would make the host wait for the GPU at every step."""
    if torch.distributed.get_backend() == "gloo":
        return world
    if interface := jobs.nccl_interface():  # many clusters name their network only for NCCL
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    return torch.distributed.new_group(backend="gloo", timeout=timeout)
