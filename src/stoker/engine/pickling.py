"""Pickling a worker's reply, so that its large arrays stay where the worker wrote them."""

import io
import pickle
from typing import Any

import numpy as np
import torch

from stoker.engine import shared_memory


def dumps(reply: object, arena: shared_memory.WorkerArena) -> tuple[bytes, list[shared_memory.Region]]:
    """The pickle, and the parts of the arena that are its `buffers`."""
    body, regions = io.BytesIO(), list[shared_memory.Region]()

    def stays_in_pickle(content: pickle.PickleBuffer) -> bool:
        if region := arena.share(content):
            regions.append(region)
        return not region

    _Pickler(body, protocol=5, buffer_callback=stays_in_pickle).dump(reply)
    return body.getvalue(), regions


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or value.layout != torch.strided or value.is_quantized:
            return NotImplemented
        if not value.is_contiguous():  # a layout such as channels last decides which kernels the model uses
            order = value.dim_order()
            return torch.permute, (value.permute(order).contiguous(), tuple(map(order.index, range(len(order)))))
        try:
            array: Any = value.numpy(force=True)
        except TypeError:  # NumPy lacks the type, as with bfloat16 and float8
            flat = value.detach().as_strided((value.numel(),), (1,))  # a lone element may have any stride
            return _viewed, (flat.view(torch.uint8), value.dtype, tuple(value.shape))
        return _tensor, (array.shape, array.dtype.str, pickle.PickleBuffer(array))


def _tensor(shape: tuple[int, ...], dtype: str, content: Any) -> torch.Tensor:
    return torch.from_numpy(np.ndarray(shape, dtype, content))


def _viewed(content: torch.Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return content.view(dtype).reshape(shape) if len(content) else torch.empty(shape, dtype=dtype)
