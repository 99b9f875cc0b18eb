"""What `iter(loader)` returns."""

from collections.abc import Iterator
from typing import Any

import torch

from stoker.engine.delivery import pinned
from stoker.loader.epochs import Epochs
from stoker.pipeline.sample import map_tensors


class PassIterator(Iterator[Any]):
    """Like torch's, it has a length, and goes on with the next batch if the caller has caught an error."""

    def __init__(self, epochs: Epochs, device: torch.device, pin_memory: bool) -> None:
        self._epochs, self._device = epochs, device
        self._pins = pin_memory and device.type == "cpu" and torch.cuda.is_available()
        self._batches: Iterator[Any] | None = None
        self._has_failed = False

    def __len__(self) -> int:
        return self._epochs.length()

    def __next__(self) -> Any:
        if self._has_failed:
            self._batches, self._has_failed = None if self._epochs.pass_over_failed_batch() else iter(()), False
        try:
            if self._batches is None:  # Lightning makes the iterator before it restores the state and sets the epoch
                self._batches = self._epochs.next_pass(self._device)
            batch = next(self._batches)
        except Exception as error:
            self._has_failed = not isinstance(error, StopIteration)
            raise
        return map_tensors(batch, pinned) if self._pins else batch
