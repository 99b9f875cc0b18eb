"""An ordered, bounded map over a pool of threads, each of which fetches itself or through a process."""

import itertools
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import cv2
import torch

from stoker import activity
from stoker.errors import StokerError
from stoker.loading.fetch import Fetched, Fetcher, Job
from stoker.loading.processes import WorkerProcess

Result = TypeVar("Result")

_SPARE_BATCHES = 2
_SPAWN_GRACE_S = 300  # a spawned worker imports torch before its first sample


def usable_cpus() -> int:
    """The CPUs that this process may use: its affinity, within its container's quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cpus = min(cpus, max(int(quota) // int(period), 1))
    return cpus


@dataclass
class _Worker:
    fetch: Callable[[Job, bool], Fetched]
    activity: activity.Activity
    job: Job | None = None


class Workers:
    """`count` workers that persist between epochs.

    With a count of 0, nothing is fetched ahead. The work is still done on a thread, while the caller waits,
    so that a hang is noticed and torch computes with one thread, as it does in any other worker.
    """

    def __init__(self, fetcher: Fetcher, count: int, processes: bool, start_method: str | None, timeout: float) -> None:
        cv2.setNumThreads(0)  # OpenCV's own pool would fight the workers for the same cores
        self.count = count
        logged: set[str] = set()
        self.processes = [WorkerProcess(fetcher, start_method, logged) for _ in range(count if processes else 0)]
        self._fetcher = fetcher
        self._timeout = timeout
        self._workers = [_Worker(process, process.activity) for process in self.processes] or [
            _Worker(fetcher, activity.Activity()) for _ in range(max(count, 1))
        ]
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._pool = _single_threaded_torch_pool(len(self._workers))
        self._owner: int | None = os.getpid()

    @property
    def closed(self) -> bool:
        """Also in a forked copy, which has none of the threads."""
        return self._owner != os.getpid()

    def map(
        self, jobs: Iterable[Job], then: Callable[[Fetched], Result], finish: bool = False
    ) -> Generator[Result, None, None]:
        """Fetch each job and pass it through `then`, on the workers' threads. Results come in order."""
        submitted = (self._pool.submit(self._run, job, then, finish) for job in jobs)
        pending = deque(itertools.islice(submitted, self.count + _SPARE_BATCHES if self.count else 0))
        try:
            while True:
                if self.closed:
                    raise StokerError("The workers were closed during this epoch. Ask for its batches again.")
                if not self.count:
                    pending.extend(itertools.islice(submitted, 1))
                if not pending:
                    return
                self._await(pending[0])
                if self.count:
                    pending.extend(itertools.islice(submitted, 1))
                yield pending.popleft().result()
        except (Exception, KeyboardInterrupt):
            self.close()
            raise
        finally:
            for future in pending:
                future.cancel()

    def close(self) -> None:
        if self.closed:
            return
        self._owner = None
        self._pool.shutdown(wait=False, cancel_futures=True)
        for process in self.processes:
            process.close()

    def _run(self, job: Job, then: Callable[[Fetched], Result], finish: bool) -> Result:
        worker = self._idle.get()
        try:
            activity.report_to(worker.activity)
            worker.activity.since = time.monotonic()
            worker.job = job
            return then(worker.fetch(job, finish))
        finally:
            worker.job = None
            self._idle.put(worker)

    def _await(self, future: Future[Result]) -> None:
        tick, waited = min(self._timeout, 1), 0.0  # counted in ticks, since the clock runs on under Ctrl-Z
        while not _is_done(future, tick):
            waited += tick
            for worker in self._workers:
                now, job = worker.activity, worker.job
                limit = self._timeout if now.step else max(self._timeout, _SPAWN_GRACE_S)
                if job and job.indices and min(waited, time.monotonic() - now.since) > limit:
                    raise StokerError(
                        f"A worker has been stuck for over {limit:g} s {self._fetcher.doing(job, now)}. "
                        "Check the file and its disk, or raise loader.timeout."
                        + " If a library cannot bear a fork, set loader.start_method=spawn."
                        * bool(self.processes)
                    )


def _is_done(future: Future[Result], within_s: float) -> bool:
    with suppress(TimeoutError):
        future.exception(within_s)  # unlike `wait`, it sets up no waiter
    return future.done()


def _single_threaded_torch_pool(count: int) -> ThreadPoolExecutor:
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
