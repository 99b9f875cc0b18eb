"""Viewing tensors as NumPy arrays. In a sample, an array is read-only: it is copied before a step can change it."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

_NUMPY_TYPES = frozenset(torch.from_numpy(np.empty(0, code)).dtype for code in "?bBhHiIlLefdFD")


class TensorView(np.ndarray[Any, Any]):
    """An array that a data set gave as a tensor."""


def fits_numpy(tensor: torch.Tensor) -> bool:
    """Not so for bfloat16, sparse tensors or those on a device."""
    return tensor.dtype in _NUMPY_TYPES and tensor.is_cpu and tensor.layout == torch.strided


def borrowed(tensor: torch.Tensor) -> NDArray[Any] | torch.Tensor:
    """Something through which `tensor` is never changed: an array over it, or else a copy."""
    return tensor.numpy(force=True).view(TensorView) if fits_numpy(tensor) else tensor.detach().clone()


def as_array(tensor: torch.Tensor) -> NDArray[Any]:
    """The values, as float32 where NumPy lacks their type."""
    return (tensor if tensor.dtype in _NUMPY_TYPES else tensor.float()).numpy(force=True)
