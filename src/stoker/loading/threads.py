"""A pool of worker threads."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import torch

from stoker.base import activity
from stoker.loading.fetch import Fetched, Fetcher, Job


class ThreadPool:
    def __init__(self, fetcher: Fetcher, count: int) -> None:
        self._fetcher = fetcher
        self._executor = single_threaded_torch_executor(count)
        self._running: dict[activity.Activity, Job] = {}

    def submit(self, job: Job, finish: bool) -> Future[Fetched]:
        return self._executor.submit(self._run, job, finish)

    def wait(self, future: Future[Fetched], seconds: float) -> None:
        with suppress(TimeoutError):
            future.exception(seconds)  # unlike `wait`, it sets up no waiter

    def running(self) -> Iterator[tuple[activity.Activity, Job]]:
        return iter(self._running.copy().items())

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _run(self, job: Job, finish: bool) -> Fetched:
        activity.begin("read")
        self._running[activity.current()] = job
        try:
            return self._fetcher(job, finish)
        finally:
            del self._running[activity.current()]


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
