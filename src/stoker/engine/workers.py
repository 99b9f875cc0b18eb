"""An ordered, bounded map from jobs to batches, over threads or processes."""

import dataclasses
import itertools
import logging
import os
import time
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2

from stoker.base.errors import StokerError
from stoker.engine.fetch import Fetched, Fetcher
from stoker.engine.pinning import Locker
from stoker.engine.processes import ProcessPool
from stoker.engine.sampler import Job
from stoker.engine.threads import ThreadPool
from stoker.engine.values import LoaderValues
from stoker.engine.window import BlockWindow

log = logging.getLogger(__name__)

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
    `depth` is how many batches are fetched ahead.
    """

    def __init__(self, fetcher: Fetcher, settings: LoaderValues, count: int, depth: int, processes: bool) -> None:
        cv2.setNumThreads(0)  # OpenCV's own pool would fight the workers for the same cores
        self.count = count
        self._depth = depth
        self._fetcher = fetcher
        self._timeout = settings.timeout
        self._pool = ProcessPool(fetcher, count, settings.start_method) if processes else ThreadPool(fetcher, count)
        self._has_blocks = bool(fetcher.source.blocks())
        self._is_untried = bool(count and not processes and fetcher.may_draw_globally)
        self._early: dict[tuple[Job, bool], Future[Fetched]] = {}
        self._owner: int | None = os.getpid()

    @property
    def closed(self) -> bool:
        """Also in a forked copy, which has no workers of its own."""
        return self._owner != os.getpid()

    def map(
        self, jobs: Iterable[Job], finish: bool = False, then: Iterable[Job] = ()
    ) -> Generator[Fetched, None, None]:
        """Fetch each job, in order. As the jobs run out, the first of `then` are begun for a later call."""
        early, self._early = self._early, {}
        window = BlockWindow(self._fetcher.source)
        submitted = (self._taken(early, job, finish) for job in window.planned(iter(jobs)))
        expected = iter(then)
        pending = deque[Future[Fetched]]()
        try:
            while True:
                if self.closed:
                    raise StokerError("The workers were closed during this epoch. Ask for its batches again.")
                if not pending:
                    pending.extend(itertools.islice(submitted, 1))
                    pending.extend(itertools.islice(submitted, max(self._depth - 1, 0)))
                if not pending:
                    return
                self._await(pending[0])
                if self._depth:
                    pending.extend(itertools.islice(submitted, 1))
                    room = max(self._depth + 1 - len(pending) - len(self._early), 0)
                    self.begin(itertools.islice(expected, room), finish)
                window.finish_job()
                yield pending.popleft().result()
        except (Exception, KeyboardInterrupt):
            self.close()
            raise
        finally:
            for future in (*pending, *early.values()):
                future.cancel()
            window.close()

    def begin(self, jobs: Iterable[Job], finish: bool) -> None:
        """Start on the first of `jobs`, which the next call of `map` is expected to ask for.

        Blocks are not begun early, since each pass has a window of its own.
        """
        for job in itertools.islice(jobs, 0 if self._is_untried or self._has_blocks else self._depth):
            if (job, finish) not in self._early:
                self._early[job, finish] = self._pool.submit(job, finish)

    def lock_with(self, locker: Locker | None) -> None:
        """Have worker processes write to page-locked memory."""
        if locker and isinstance(self._pool, ProcessPool):
            self._pool.lock_with(locker)

    def close(self) -> None:
        if not self.closed:
            self._owner = None
            self._early.clear()
            self._pool.close()

    def _taken(self, early: dict[tuple[Job, bool], Future[Fetched]], job: Job, finish: bool) -> Future[Fetched]:
        if early and (future := early.pop((job, finish), None)) and not (future.done() and future.exception()):
            return future
        while early:  # a wrong guess
            early.popitem()[1].cancel()
        if self._is_untried and job.indices:
            self._try_threads(job)
        return self._pool.submit(job, finish)

    def _try_threads(self, job: Job) -> None:
        """Threads cannot each seed the global generators. If the data set draws from them, take turns."""
        assert isinstance(self._pool, ThreadPool)
        self._await(draws := self._pool.draws_globally(job))
        self._is_untried = False
        if draws.result():
            log.warning(
                "The data set draws from a global random generator, so threads fetch one batch at a time to keep "
                "it repeatable. loader.mode=processes is faster."
            )
            self._depth = 0
        else:
            self._pool.fetcher = dataclasses.replace(self._fetcher, seeds_globals=False)

    def _await(self, future: Future[Any]) -> None:
        tick, waited = min(self._timeout, 1), 0.0  # counted in ticks, since the clock runs on under Ctrl-Z
        self._pool.wait(future, tick)
        while not future.done():
            waited += tick
            for now, job in self._pool.running():
                limit = self._timeout if now.step else max(self._timeout, _SPAWN_GRACE_S)
                if job.indices and min(waited, time.monotonic() - now.since) > limit:
                    raise StokerError(
                        f"A worker has been stuck for over {limit:g} s {self._fetcher.doing(job, now)}. "
                        f"Check the file and its disk, or raise loader.timeout.{self._pool.advice_if_stuck}"
                    )
            self._pool.wait(future, tick)
