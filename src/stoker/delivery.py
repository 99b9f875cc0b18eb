"""The last stretch: the transfer to the device, and the device steps.

`send` runs on a worker's thread and does all that can be done ahead of time; `receive` runs on the consumer's.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker import activity, buffers
from stoker.fetch import Fetched, Fetcher
from stoker.media.image import Mask
from stoker.sample import Sample


class Sent(NamedTuple):
    fetched: Fetched
    copied: "torch.cuda.Event | None" = None


class Delivery:
    def __init__(self, fetcher: Fetcher, device: torch.device | str) -> None:
        self._fetcher = fetcher
        self.device = torch.device(device)
        if self.device.type == "cuda" and self.device.index is None:
            self.device = torch.device("cuda", torch.cuda.current_device())
        self._stream = _copy_stream(self.device) if self.device.type == "cuda" else None
        self._finishes_in_worker = self.device.type == "cpu" and not fetcher.pipeline.drawing_globally("device")

    def send(self, fetched: Fetched) -> Sent:
        if self._finishes_in_worker:
            return Sent(fetched._replace(batch=self._finished(fetched.batch, fetched)))
        if self._stream is None:
            return Sent(fetched)
        activity.begin("transfer")
        with torch.cuda.device(self.device):
            return Sent(fetched._replace(batch=fetched.batch.map_tensors(torch.Tensor.pin_memory)))

    def copied_ahead(self, sents: Iterable[Sent]) -> Iterator[Sent]:
        """On CUDA, start each copy one batch early. The rest wait in pinned memory, and leave the GPU's free."""
        if self._stream is None:
            yield from sents
            return
        for sent, _ in itertools.pairwise(itertools.chain(map(self.start_copy, sents), [None])):
            assert sent is not None
            yield sent

    def start_copy(self, sent: Sent) -> Sent:
        assert self._stream is not None
        with torch.cuda.stream(self._stream):
            batch = sent.fetched.batch.map_tensors(lambda tensor: tensor.to(self.device, non_blocking=True))
        return Sent(sent.fetched._replace(batch=batch), self._stream.record_event())

    def receive(self, sent: Sent) -> dict[str, Any]:
        batch = sent.fetched.batch
        if not self._finishes_in_worker:
            activity.begin("transfer")
            if sent.copied is not None:
                torch.cuda.current_stream(self.device).wait_event(sent.copied)
            batch = self._finished(batch.map_tensors(self._claimed), sent.fetched)
        return batch.to_dict()

    def _claimed(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_cuda:  # or the allocator would reuse it as soon as the copy's stream is done with it
            tensor.record_stream(torch.cuda.current_stream(self.device))
        if self.device.type == "mps" and tensor.dtype == torch.float64:
            tensor = tensor.float()
        return tensor.to(self.device)

    def _finished(self, batch: Sample, fetched: Fetched) -> Sample:
        job, fetcher = fetched.job, self._fetcher
        if not job.indices:
            return batch
        with fetcher.blaming(job):
            batch = fetcher.pipeline.run("device", batch, fetcher.seed, job.epoch, job.indices, self.device)
        activity.begin("transfer")
        return batch.map(_widened)


@functools.cache  # the allocator keeps memory for each stream, so a new one in each epoch would grow it
def _copy_stream(device: torch.device) -> "torch.cuda.Stream":
    """A stream of its own lets a copy overlap the model's kernels."""
    return torch.cuda.Stream(device)


def _widened(value: Any) -> Any:
    """Masks travel as bytes, and losses want int64."""
    if not isinstance(value, Mask) or value.tensor is None or value.tensor.is_floating_point():
        return value
    if value.tensor.device.type != "cpu":
        return value.tensor.long()
    return torch.from_numpy(buffers.empty(value.shape, np.int64)).copy_(value.tensor)
