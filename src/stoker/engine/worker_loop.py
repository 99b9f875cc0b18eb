"""What a worker process runs: it answers each job that comes through its pipe, in order."""

import gc
import logging.handlers
import multiprocessing
import os
import pickle
import queue
import signal
import threading
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from multiprocessing.connection import Connection
from typing import Any

import cv2
import numpy as np
import torch

from stoker.base import activity, plugins
from stoker.base.errors import StokerError
from stoker.engine import forks, shared_memory
from stoker.engine.fetch import Fetcher
from stoker.engine.pickling import dumps
from stoker.engine.sampler import Job
from stoker.storage import has_remote, refresh

IDLE = "idle"

Payload = tuple[Fetcher, int, int]
"""What a worker fetches with, its number, and how many there are."""

_Request = tuple[Job, bool, Any, AbstractContextManager[object]]


def worker_loop(
    link: Connection, record: activity.Activity, modules: list[str], environ: dict[str, str], payload: Payload | bytes
) -> None:
    os.environ.update(environ)  # a fork server has that of its own start, without any credentials set since
    # The parent decides what a signal means: it may want one more batch and a checkpoint.
    for kind in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(kind, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    forks.part_from_parent()
    gc.freeze()  # or each full collection would copy the pages that a fork shares
    # Once it has freed a block this large, glibc keeps twice as much, and the next batch's files need no fresh pages.
    np.empty(1 << 24, np.uint8)
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    if isinstance(payload, bytes):
        plugins.import_plugins(list(modules))
    fetcher, number, count = pickle.loads(payload)[1] if isinstance(payload, bytes) else payload
    activity.report_to(record)
    # The parent logs for it, since a spawned worker lacks the parent's handlers.
    logger, logs = logging.getLogger("stoker"), queue.SimpleQueue[logging.LogRecord]()
    logger.handlers, logger.propagate = [logging.handlers.QueueHandler(logs)], False
    arena, epoch = shared_memory.WorkerArena(link), None
    requests = _requests(link, fetcher)
    for job, finish, returned, prefetched in _in_background(requests) if has_remote() else requests:
        arena.take_back(returned)
        try:
            if epoch is None:
                fetcher.start_worker(number, count, job.epoch)
            elif epoch != job.epoch:
                refresh(inherited=False)
            epoch = job.epoch
            with prefetched:
                reply = dumps(fetcher(job, finish), arena)
        except Exception as error:
            reply = dumps(_portable(error), arena)
        activity.begin(IDLE)
        link.send_bytes(pickle.dumps((*reply, [logs.get() for _ in range(logs.qsize())])))


def _requests(link: Connection, fetcher: Fetcher) -> Iterator[_Request]:
    while True:
        try:
            *numbers, finish, returned = link.recv()
        except (EOFError, OSError):
            return
        yield (job := Job(*numbers)), finish, returned, fetcher.prefetch(job)


def _in_background(requests: Iterator[_Request]) -> Iterator[_Request]:
    """So that the next job's files travel while this job's are decoded."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, requests, None)
        while request := coming.result():
            coming = thread.submit(next, requests, None)
            yield request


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
