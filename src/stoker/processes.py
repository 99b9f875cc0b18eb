"""A worker process, as a function that one thread of the loader calls.

Batches come back over a socket, straight into recycled buffers. That is faster than torch's shared memory,
cannot exhaust `/dev/shm`, and leaves nothing behind after a kill.
"""

import io
import multiprocessing
import multiprocessing.util
import os
import pickle
import signal
import socket
import struct
import threading
import traceback
from typing import Any

import cv2
import numpy as np
import torch

from stoker import activity, buffers, discovery
from stoker.errors import ConfigError, StokerError
from stoker.fetch import Fetched, Fetcher, Job

_COUNT = struct.Struct("<Q")


class WorkerProcess:
    def __init__(self, fetcher: Fetcher, start_method: str | None) -> None:
        context: Any = multiprocessing.get_context(start_method)
        self.activity: activity.Activity = context.RawValue(activity.SharedActivity)
        self._fetcher = fetcher
        self._socket, theirs = socket.socketpair()
        payload = fetcher if context.get_start_method() == "fork" else _pickled(fetcher)
        arguments = theirs, self.activity, discovery.imported, payload
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        theirs.close()
        # Runs at exit too, before multiprocessing sends its children the SIGTERM that this one ignores.
        self.close = multiprocessing.util.Finalize(self, _stop, (self._process, self._socket), exitpriority=0)

    def __call__(self, job: Job) -> Fetched:
        try:
            _send(self._socket, job)
            reply = _receive(self._socket)
        except (EOFError, OSError):
            raise self._obituary(job) from None
        if isinstance(reply, BaseException):
            raise reply
        assert isinstance(reply, Fetched)
        return reply

    def _obituary(self, job: Job) -> StokerError:
        self._process.join(5)
        code = self._process.exitcode
        cause = f"by {signal.Signals(-code).name}" if code and code < 0 else f"with exit code {code}"
        where = self._fetcher.doing(job, self.activity) if self.activity.step else "while starting"
        advice = " If memory ran out, lower loader.num_workers." if code == -signal.SIGKILL else ""
        return StokerError(f"A worker process died {cause} {where}.{advice}")


def _stop(process: multiprocessing.Process, link: socket.socket) -> None:
    process.kill()
    process.join()
    link.close()


def _pickled(fetcher: Fetcher) -> bytes:
    try:
        return pickle.dumps(fetcher)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise ConfigError(
            f"Spawned workers need a source and steps that can be pickled: {error}. "
            "Define them at the top of a module, or use loader.mode=threads."
        ) from error


def _serve(link: socket.socket, record: activity.Activity, plugins: list[str], payload: Fetcher | bytes) -> None:
    # The parent decides what a signal means: it may want one more batch and a checkpoint.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    if isinstance(payload, bytes):
        discovery.import_plugins(list(plugins))
    fetcher = pickle.loads(payload) if isinstance(payload, bytes) else payload
    activity.report_to(record)
    while True:
        try:
            job = _receive(link)
        except EOFError:
            return
        try:
            _send(link, fetcher(job))
        except Exception as error:
            _send(link, _portable(error))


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
        if type(value) is torch.Tensor and value.dtype != torch.bfloat16:
            return torch.from_numpy, (value.contiguous().numpy(),)  # arrays travel outside the pickle
        return NotImplemented


def _send(link: socket.socket, message: object) -> None:
    body, arrays = io.BytesIO(), list[pickle.PickleBuffer]()
    _Pickler(body, protocol=5, buffer_callback=arrays.append).dump(message)
    parts = [body.getbuffer(), *(array.raw() for array in arrays)]
    link.sendall(struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts)))
    for part in parts:
        link.sendall(part)


def _receive(link: socket.socket) -> Any:
    (count,) = _COUNT.unpack(_exactly(link, _COUNT.size))
    body, *arrays = (_exactly(link, size) for (size,) in _COUNT.iter_unpack(_exactly(link, 8 * count)))
    return pickle.loads(body, buffers=arrays)


def _exactly(link: socket.socket, size: int) -> memoryview:
    whole = rest = buffers.empty((size,), np.uint8).data
    while len(rest):
        if not (received := link.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[received:]
    return whole
