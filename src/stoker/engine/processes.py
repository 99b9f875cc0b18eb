"""A pool of worker processes, which the consumer's own thread drives: a thread in between would double the cost.

A batch's large arrays stay where the worker wrote them, in its arena. The rest comes through a socket.
"""

import logging
import math
import multiprocessing
import multiprocessing.reduction
import multiprocessing.util
import os
import pickle
import select
import signal
import threading
import time
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from stoker.base import activity, plugins
from stoker.base.errors import ConfigError, StokerError
from stoker.engine.fetch import Fetched, Fetcher
from stoker.engine.pinning import Locker
from stoker.engine.sampler import Job
from stoker.engine.shared_memory import ParentArena
from stoker.engine.worker_loop import IDLE, Payload, worker_loop
from stoker.storage import Snapshot

# A busy worker's next job must fit in the socket. Or it and the parent could each wait for the other to read.
_MOST_NUMBERS_AHEAD = 512


class _Request(NamedTuple):
    job: Job
    finish: bool
    future: Future[Fetched]


class ProcessPool:
    advice_if_stuck = " If a library cannot bear a fork, set loader.start_method=spawn."

    def __init__(self, fetcher: Fetcher, count: int, start_method: str | None) -> None:
        logged: set[str] = set()
        workers = [_Worker((fetcher, number, count), start_method, logged) for number in range(count)]
        self._workers = {worker.link.fileno(): worker for worker in workers}
        self._replies = select.poll()
        for descriptor in self._workers:
            self._replies.register(descriptor, select.POLLIN)
        self._unsent: deque[_Request] = deque()
        self._turn = threading.RLock()  # several threads may read from one data set

    def submit(self, job: Job, finish: bool) -> Future[Fetched]:
        request = _Request(job, finish, Future())
        with self._turn:
            self._unsent.append(request)
            self._send()
        return request.future

    def wait(self, future: Future[Fetched], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not future.done() and (left := deadline - time.monotonic()) > 0:
            with self._turn:
                if not self._workers:
                    raise StokerError("The workers were closed during this epoch. Ask for its batches again.")
                for descriptor, _ in () if future.done() else self._replies.poll(math.ceil(left * 1000)):
                    self._workers[descriptor].receive()
                self._send()

    def lock_with(self, locker: Locker) -> None:
        with self._turn:
            for worker in self._workers.values():
                worker.arena.locker = worker.arena.locker or locker

    def running(self) -> list[tuple[activity.Activity, Job]]:
        with self._turn:
            return [(worker.activity, worker.requests[0].job) for worker in self._workers.values() if worker.requests]

    def close(self) -> None:
        with self._turn:
            for worker in self._workers.values():
                worker.process.kill()  # all at once, since each takes a while to give back its memory
            while self._workers:
                self._workers.popitem()[1].close()

    def _send(self) -> None:
        """Each request goes to the worker that should be free first. With its next one at hand, it never waits."""
        while self._unsent and self._workers:
            workers, request = list(self._workers.values()), self._unsent[0]
            turn = request.job.worker
            worker = min(workers, key=_Worker.load) if turn is None else workers[turn % len(workers)]
            if not worker.can_take(request.job):
                return
            if self._unsent.popleft().future.set_running_or_notify_cancel():
                worker.send(request)


class _Worker:
    def __init__(self, payload: Payload, start_method: str | None, logged: set[str]) -> None:
        """`logged` is shared by a pool, so that what each of its workers finds is logged once."""
        context: Any = multiprocessing.get_context(start_method)
        self.activity: activity.Activity = context.RawValue(activity.SharedActivity)
        self.requests: deque[_Request] = deque()
        self._fetcher = payload[0]
        self._logged = logged
        self._sent_at = 0.0
        self._returned: list[int] = []
        self.link, theirs = context.Pipe()
        sent = payload if context.get_start_method() == "fork" else _Pickled(payload)
        arguments = theirs, self.activity, plugins.imported, dict(os.environ), sent
        self.process = context.Process(target=worker_loop, args=arguments, daemon=True)
        self.process.start()
        theirs.close()
        self.arena = ParentArena(self.link, self.process.pid)
        self.close = multiprocessing.util.Finalize(self, _stop, (self.process, self.link, self.arena), exitpriority=0)

    def load(self) -> tuple[int, float]:
        return len(self.requests), self._sent_at if self.requests else 0

    def can_take(self, job: Job) -> bool:
        """An idle worker takes any job, and a busy one takes one small job ahead."""
        self._returned += self.arena.returned()
        numbers = max(len(job.indices + job.repeats + job.spares), len(self._returned))
        return not self.requests or (len(self.requests) == 1 and numbers <= _MOST_NUMBERS_AHEAD)

    def send(self, request: _Request) -> None:
        self.requests.append(request)
        with suppress(OSError):  # `receive` says why it died
            self.link.send_bytes(pickle.dumps((*request.job, request.finish, self._returned)))
        self._returned, self._sent_at = [], time.monotonic()

    def receive(self) -> None:
        try:
            body, regions, records = self.link.recv()
        except (EOFError, OSError):
            raise self._death() from None
        for record in records:
            logger = logging.getLogger(record.name)
            if record.msg not in self._logged and logger.isEnabledFor(record.levelno):
                self._logged.add(record.msg)
                logger.handle(record)
        future, views = self.requests.popleft().future, list(map(self.arena.view, regions))
        reply: Fetched | Exception = pickle.loads(body, buffers=views)
        if isinstance(reply, Exception):
            future.set_exception(reply)
        else:
            future.set_result(reply)

    def _death(self) -> StokerError:
        self.process.join(5)
        code = self.process.exitcode
        cause = f"by {signal.Signals(-code).name}" if code and code < 0 else f"with exit code {code}"
        where = "between batches" if self.activity.step else "while starting"
        if self.activity.step not in ("", IDLE) and self.requests:
            where = self._fetcher.doing(self.requests[0].job, self.activity)
        advice = " If memory ran out, lower loader.num_workers." if code == -signal.SIGKILL else ""
        return StokerError(f"A worker process died {cause} {where}.{advice}")


def _stop(process: multiprocessing.Process, link: Connection, arena: ParentArena) -> None:
    process.kill()
    process.join()
    link.close()
    arena.shrink()


class _Pickled:
    """Arrives as bytes, which are loaded after the plugins. Shared values can be pickled only during a spawn."""

    def __init__(self, payload: Payload) -> None:
        self._payload = payload

    def __reduce__(self) -> tuple[Any, ...]:
        try:  # it takes the listings along, so that the worker makes none
            return bytes, (bytes(multiprocessing.reduction.ForkingPickler.dumps((Snapshot(), self._payload))),)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ConfigError(
                f"Spawned workers need a source and steps that can be pickled: {error}. "
                "Define them at the top of a module, or use loader.mode=threads."
            ) from error
