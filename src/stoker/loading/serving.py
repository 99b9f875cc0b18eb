"""What a worker process runs: it answers each job on its link, in order."""

import gc
import logging
import multiprocessing
import multiprocessing.reduction
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cv2
import torch

from stoker.base import activity, plugins
from stoker.base.errors import StokerError
from stoker.loading import arena, forks
from stoker.loading.fetch import Fetcher
from stoker.loading.packing import packed
from stoker.loading.sampler import Job
from stoker.storage import mounts
from stoker.storage.fetching import Requests

IDLE = "idle"

Start = Callable[[Fetcher], None]
"""What a worker runs before its first job."""

Payload = tuple[Fetcher, Start | None]
_Order = tuple[Job, bool, Any, Requests]
_Record = tuple[str, int, str, str]


def serve(
    link: Connection, record: activity.Activity, modules: list[str], environ: dict[str, str], payload: Payload | bytes
) -> None:
    os.environ.update(environ)  # a fork server has that of its own start, without any credentials set since
    # The parent decides what a signal means: it may want one more batch and a checkpoint.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    forks.part_from_parent()
    gc.freeze()  # or each full collection would copy the pages that a fork shares
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    if isinstance(payload, bytes):
        plugins.import_plugins(list(modules))
    fetcher, start = pickle.loads(payload) if isinstance(payload, bytes) else payload
    activity.report_to(record)
    relay = _LogRelay()
    lender = None
    with suppress(OSError):
        lender = arena.Lender(multiprocessing.reduction.recv_handle(link)) if link.recv() else None
    orders = _orders(link, fetcher)
    for job, finish, returned, requests in _in_background(orders) if mounts.has_remote() else orders:
        if lender:
            lender.take_back(returned)
        try:
            if start is not None:
                activity.begin("worker_init_fn")
                start(fetcher)
                start = None
            with requests:
                reply = packed(fetcher(job, finish), lender)
        except Exception as error:
            reply = packed(_portable(error), None)
        activity.begin(IDLE)
        link.send_bytes(pickle.dumps((*reply, relay.take(), mounts.news())))


def _orders(link: Connection, fetcher: Fetcher) -> Iterator[_Order]:
    while True:
        try:
            *numbers, finish, returned = link.recv()
        except (EOFError, OSError):
            return
        yield (job := Job(*numbers)), finish, returned, fetcher.ask_ahead(job)


def _in_background(orders: Iterator[_Order]) -> Iterator[_Order]:
    """So that the next job's files travel while this job's are decoded."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, orders, None)
        while order := coming.result():
            coming = thread.submit(next, orders, None)
            yield order


class _LogRelay(logging.Handler):
    """Keeps Stoker's log records for the parent, whose handlers a spawned worker would lack."""

    def __init__(self) -> None:
        super().__init__()
        self._records: list[_Record] = []
        logger = logging.getLogger("stoker")
        logger.handlers, logger.propagate = [self], False

    def emit(self, record: logging.LogRecord) -> None:
        self._records.append((record.name, record.levelno, record.getMessage(), getattr(record, "once", "")))

    def take(self) -> list[_Record]:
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
