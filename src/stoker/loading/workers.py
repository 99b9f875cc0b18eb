"""An ordered, bounded map from jobs to batches, over threads or processes."""

import itertools
import os
import time
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

import cv2

from stoker.base.errors import StokerError
from stoker.loading.fetch import Fetched, Fetcher, Job
from stoker.loading.processes import ProcessPool
from stoker.loading.threads import ThreadPool

_SPARE_BATCHES = 2
_SPAWN_GRACE_S = 300  # a spawned worker imports torch before its first sample


def usable_cpus() -> int:
    """The CPUs that this process may use: its affinity, within its container's quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cpus = min(cpus, max(int(quota) // int(period), 1))
    return cpus


class Workers:
    """`count` workers that persist between epochs.

    With a count of 0, nothing is fetched ahead. The work is still done on a thread, while the caller waits,
    so that a hang is noticed and torch computes with one thread, as it does in any other worker.
    """

    def __init__(self, fetcher: Fetcher, count: int, processes: bool, start_method: str | None, timeout: float) -> None:
        cv2.setNumThreads(0)  # OpenCV's own pool would fight the workers for the same cores
        self.count = count
        self._fetcher = fetcher
        self._timeout = timeout
        self._pool = ProcessPool(fetcher, count, start_method) if processes else ThreadPool(fetcher, max(count, 1))
        self._owner: int | None = os.getpid()

    @property
    def closed(self) -> bool:
        """Also in a forked copy, which has no workers of its own."""
        return self._owner != os.getpid()

    def map(self, jobs: Iterable[Job], finish: bool = False) -> Generator[Fetched, None, None]:
        """Fetch each job. Results come in order."""
        submitted = (self._pool.submit(job, finish) for job in jobs)
        pending = deque[Future[Fetched]]()
        try:
            while True:
                if self.closed:
                    raise StokerError("The workers were closed during this epoch. Ask for its batches again.")
                if not pending:
                    pending.extend(itertools.islice(submitted, self.count + _SPARE_BATCHES if self.count else 1))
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
        if not self.closed:
            self._owner = None
            self._pool.close()

    def _await(self, future: Future[Fetched]) -> None:
        tick, waited = min(self._timeout, 1), 0.0  # counted in ticks, since the clock runs on under Ctrl-Z
        self._pool.wait(future, tick)
        while not future.done():
            waited += tick
            for now, job in self._pool.running():
                limit = self._timeout if now.step else max(self._timeout, _SPAWN_GRACE_S)
                if job.indices and min(waited, time.monotonic() - now.since) > limit:
                    raise StokerError(
                        f"A worker has been stuck for over {limit:g} s {self._fetcher.doing(job, now)}. "
                        "Check the file and its disk, or raise loader.timeout."
                        + " If a library cannot bear a fork, set loader.start_method=spawn."
                        * isinstance(self._pool, ProcessPool)
                    )
            self._pool.wait(future, tick)
