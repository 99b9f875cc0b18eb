"""A pool of worker threads."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import torch

from stoker.base import activity
from stoker.engine.fetch import Fetched, Fetcher
from stoker.engine.sampler import Job

Result = TypeVar("Result")


class ThreadPool:
    advice_if_stuck = ""

    def __init__(self, fetcher: Fetcher, count: int) -> None:
        self.fetcher = fetcher
        self._executor = single_threaded_torch_executor(max(count, 1))
        self._running: dict[activity.Activity, Job] = {}

    def submit(self, job: Job, finish: bool) -> Future[Fetched]:
        fetcher, requests = self.fetcher, self.fetcher.prefetch(job)

        def fetch(job: Job) -> Fetched:
            with requests:
                return fetcher(job, finish)

        return self._executor.submit(self._watched, job, fetch)

    def draws_globally(self, job: Job) -> Future[bool]:
        return self._executor.submit(self._watched, job, self.fetcher.draws_globally)

    def wait(self, future: Future[Any], seconds: float) -> None:
        with suppress(TimeoutError):
            future.exception(seconds)  # unlike `wait`, it sets up no waiter

    def running(self) -> list[tuple[activity.Activity, Job]]:
        return list(self._running.copy().items())

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _watched(self, job: Job, work: Callable[[Job], Result]) -> Result:
        activity.begin("read")
        self._running[activity.current()] = job
        try:
            return work(job)
        finally:
            del self._running[activity.current()]


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """As in any worker, so that sums come in the same order."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


def single_threaded_torch_executor(count: int) -> ThreadPoolExecutor:
    """A pool in which torch starts no threads of its own: they would crowd the cores and reorder sums."""
    pool = ThreadPoolExecutor(count, "stoker-worker")
    everyone = threading.Barrier(count)

    def confine(_: int) -> None:
        torch.get_num_threads()  # a thread copies the process's setting on its first call
        torch.set_num_threads(1)
        everyone.wait()

    own = torch.get_num_threads()
    list(pool.map(confine, range(count)))
    torch.set_num_threads(own)
    return pool
