"""A worker process, as a function that one thread of the loader calls.

A batch's large arrays stay where the worker wrote them, in its arena. The rest comes through a pipe.
"""

import concurrent.futures.thread  # noqa: F401 (its exit hook must be the older one, so that it runs after ours)
import gc
import io
import logging
import multiprocessing
import multiprocessing.reduction
import multiprocessing.util
import os
import pickle
import signal
import threading
import traceback
import weakref
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cv2
import numpy as np
import torch

from stoker import activity, discovery
from stoker.errors import ConfigError, StokerError
from stoker.loading import arena, forks
from stoker.loading.fetch import Fetched, Fetcher, Job


class WorkerProcess:
    def __init__(self, fetcher: Fetcher, start_method: str | None, logged: set[str]) -> None:
        """`logged` is shared by a pool, so that what each of its workers finds is logged once."""
        context: Any = multiprocessing.get_context(start_method)
        self.activity: activity.Activity = context.RawValue(activity.SharedActivity)
        self._fetcher = fetcher
        self._logged = logged
        self._link, theirs = context.Pipe()
        self._turn = threading.Lock()
        payload = fetcher if context.get_start_method() == "fork" else _pickled(fetcher)
        arguments = theirs, self.activity, discovery.imported, payload
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        theirs.close()
        self._arena = _share_arena(self._link, self._process.pid)
        parts = self._process, self._link, self._arena, self._turn
        self.close = multiprocessing.util.Finalize(self, _stop, parts, exitpriority=0)
        _running.add(self)

    def __call__(self, job: Job, finish: bool = False) -> Fetched:
        with self._turn:
            try:
                self._link.send_bytes(pickle.dumps((*job, finish, self._arena.returned() if self._arena else [])))
                body, loans, records = self._link.recv()
            except (EOFError, OSError):
                raise self._obituary(job) from None
            views = list(map(self._arena.view, loans)) if self._arena else []
        for name, level, message in records:
            if message not in self._logged:
                self._logged.add(message)
                logging.getLogger(name).log(level, "%s", message)
        reply: Fetched | Exception = pickle.loads(body, buffers=views)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _obituary(self, job: Job) -> StokerError:
        self._process.join(5)
        code = self._process.exitcode
        cause = f"by {signal.Signals(-code).name}" if code and code < 0 else f"with exit code {code}"
        where = self._fetcher.doing(job, self.activity) if self.activity.step else "while starting"
        advice = " If memory ran out, lower loader.num_workers." if code == -signal.SIGKILL else ""
        return StokerError(f"A worker process died {cause} {where}.{advice}")


_running: weakref.WeakSet[WorkerProcess] = weakref.WeakSet()


def _close_all() -> None:
    for process in list(_running):
        process.close()


# `atexit` would come too late: Python first waits for the threads, and they wait for a worker that hangs.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]


def _share_arena(link: Connection, pid: int) -> arena.Borrower | None:
    """Without one, on another system or under a tight `ulimit -v`, whole batches come through the pipe."""
    descriptor, borrower = arena.create(), None
    with suppress(OSError):
        borrower = None if descriptor is None else arena.Borrower(descriptor)
    link.send(borrower is not None)
    if descriptor is not None:
        if borrower:
            multiprocessing.reduction.send_handle(link, descriptor, pid)
        os.close(descriptor)
    return borrower


def _stop(
    process: multiprocessing.Process, link: Connection, memory: arena.Borrower | None, turn: threading.Lock
) -> None:
    process.kill()
    process.join()
    # A reply that is being unpacked still needs its memory. Its thread never waits long for a dead worker.
    if turn.acquire(timeout=1):
        link.close()
        if memory:
            memory.shrink()
        turn.release()


def _pickled(fetcher: Fetcher) -> bytes:
    try:
        return pickle.dumps(fetcher)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise ConfigError(
            f"Spawned workers need a source and steps that can be pickled: {error}. "
            "Define them at the top of a module, or use loader.mode=threads."
        ) from error


def _serve(link: Connection, record: activity.Activity, plugins: list[str], payload: Fetcher | bytes) -> None:
    # The parent decides what a signal means: it may want one more batch and a checkpoint.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    forks.part_from_parent()
    gc.freeze()  # or each full collection would copy the pages that a fork shares
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    if isinstance(payload, bytes):
        discovery.import_plugins(list(plugins))
    fetcher = pickle.loads(payload) if isinstance(payload, bytes) else payload
    activity.report_to(record)
    relay = _LogRelay()
    lender = None
    with suppress(OSError):
        lender = arena.Lender(multiprocessing.reduction.recv_handle(link)) if link.recv() else None
    while True:
        try:
            epoch, indices, finish, returned = link.recv()
        except EOFError:
            return
        if lender:
            lender.take_back(returned)
        try:
            reply = _packed(fetcher(Job(epoch, indices), finish), lender)
        except Exception as error:
            reply = _packed(_portable(error), None)
        link.send_bytes(pickle.dumps((*reply, relay.take())))


class _LogRelay(logging.Handler):
    """Keeps Stoker's log records for the parent, whose handlers a spawned worker would lack."""

    def __init__(self) -> None:
        super().__init__()
        self._records: list[tuple[str, int, str]] = []
        logger = logging.getLogger("stoker")
        logger.handlers, logger.propagate = [self], False

    def emit(self, record: logging.LogRecord) -> None:
        self._records.append((record.name, record.levelno, record.getMessage()))

    def take(self) -> list[tuple[str, int, str]]:
        records, self._records = self._records, []
        return records


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(0)


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, in a form that survives pickling."""
    if isinstance(error, StokerError):
        return error
    trace = "".join(traceback.format_exception(error))
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(f"In a worker process:\n{trace}")
    return copy


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or value.layout != torch.strided:
            return NotImplemented
        if not value.is_contiguous():  # a layout such as channels last decides which kernels the model uses
            order = value.dim_order()
            return torch.permute, (value.permute(order).contiguous(), tuple(map(order.index, range(len(order)))))
        try:
            array: Any = value.numpy(force=True)
        except TypeError:  # NumPy lacks the type
            return NotImplemented
        return _tensor, (array.shape, array.dtype.str, pickle.PickleBuffer(array))


def _tensor(shape: tuple[int, ...], dtype: str, content: Any) -> torch.Tensor:
    return torch.from_numpy(np.ndarray(shape, dtype, content))


def _packed(reply: Fetched | Exception, lender: arena.Lender | None) -> tuple[bytes, list[arena.Loan]]:
    body, loans = io.BytesIO(), list[arena.Loan]()

    def stays_in_pickle(content: pickle.PickleBuffer) -> bool:
        if loan := lender and lender.lend(content):
            loans.append(loan)
        return not loan

    _Pickler(body, protocol=5, buffer_callback=stays_in_pickle).dump(reply)
    return body.getvalue(), loans
