"""The only names of torch that Stoker uses and that have no public spelling. A test notices if they change."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.data._utils import collate, worker


def set_worker_info(number: int, count: int, seed: int, dataset: Any) -> None:
    """What `torch.utils.data.get_worker_info` answers in this process."""
    worker._worker_info = worker.WorkerInfo(id=number, num_workers=count, seed=seed, dataset=dataset)


def default_collate_with(stack: Callable[[Sequence[torch.Tensor]], torch.Tensor], items: Any) -> Any:
    """torch's `default_collate`, with another way to stack tensors."""
    by_type = collate.default_collate_fn_map | {torch.Tensor: lambda rows, **_: stack(rows)}
    return collate.collate(items, collate_fn_map=by_type)
