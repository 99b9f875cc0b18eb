"""The last stretch: the transfer to the device, and the device steps.

For the CPU, the workers have run the device steps already.
"""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch

from stoker.base import activity
from stoker.engine.fetch import Fetched, Fetcher
from stoker.engine.pinning import cuda_locker
from stoker.engine.threads import single_threaded_torch_executor
from stoker.pipeline.sample import map_tensors

Item = TypeVar("Item")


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
        self.locker = None if self._stream is None else cuda_locker(self.device.index)
        self.finishes_in_worker = self.device.type == "cpu" and not fetcher.pipeline.drawing_globally("device")

    def __call__(self, fetched: Fetched) -> Any:
        """One batch as the model gets it, with nothing done ahead."""
        return self.receive(self.send(fetched))

    def send(self, fetched: Fetched) -> Sent:
        if self._stream is None:
            return Sent(fetched)
        activity.begin("transfer")
        with torch.cuda.device(self.device):
            return Sent(_moved(fetched, pinned))

    def sent_ahead(self, batches: Iterable[Fetched]) -> Iterator[Sent]:
        """On CUDA, a batch's copy starts one early. Before that, a thread pins whatever is not in locked pages."""
        if self._stream is None:
            yield from map(Sent, batches)
            return
        with single_threaded_torch_executor(1) as pinner:
            pinning = _one_early(pinner.submit(self.send, fetched) for fetched in batches)
            yield from _one_early(self._copying(sent.result() for sent in pinning))

    def _copying(self, batches: Iterable[Sent]) -> Iterator[Sent]:
        """A worker gets its memory back once nothing views it, so each batch is held until it has been copied."""
        held: deque[tuple[Sent, Any]] = deque()
        try:
            for source in batches:
                while held and held[0][1].query():
                    held.popleft()
                sent = self.start_copy(source)
                held.append((source, sent.copied))
                yield sent
        finally:
            if held:
                held[-1][1].synchronize()

    def start_copy(self, sent: Sent) -> Sent:
        assert self._stream is not None
        with torch.cuda.stream(self._stream):
            fetched = _moved(sent.fetched, lambda tensor: tensor.to(self.device, non_blocking=True))
        return Sent(fetched, self._stream.record_event())

    def receive(self, sent: Sent) -> Any:
        job, batch = sent.fetched.job, sent.fetched.batch
        if self.device.type != "cpu":
            activity.begin("transfer")
            if sent.copied is not None:
                torch.cuda.current_stream(self.device).wait_event(sent.copied)
            batch = map_tensors(batch, self._claimed, self.device)
        return self._fetcher.finish(job, batch, self.device)

    def _claimed(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_cuda:  # or the allocator would reuse it as soon as the copy's stream is done with it
            tensor.record_stream(torch.cuda.current_stream(self.device))
        if self.device.type == "mps" and tensor.dtype == torch.float64:
            tensor = tensor.float()
        return tensor.to(self.device)


def pinned(tensor: torch.Tensor) -> torch.Tensor:
    """A data set or a `collate_fn` may have put it on the GPU already, where it cannot be pinned."""
    return tensor.pin_memory() if tensor.is_cpu else tensor


def _one_early(items: Iterable[Item]) -> Iterator[Item]:
    """Each item, once the next has been made. An error comes in its turn, after the items before it."""
    held: list[Item] = []
    try:
        for item in items:
            yield from held
            held = [item]
    except Exception:
        yield from held
        raise
    yield from held


def _moved(fetched: Fetched, move: Callable[[torch.Tensor], torch.Tensor]) -> Fetched:
    return fetched._replace(batch=map_tensors(fetched.batch, move))


@functools.cache  # the allocator keeps memory for each stream, so a new one in each epoch would grow it
def _copy_stream(device: torch.device) -> "torch.cuda.Stream":
    """A stream of its own lets a copy overlap the model's kernels."""
    return torch.cuda.Stream(device)
