"""What each worker is doing now: the sample and the step that an error, a hang or a crash is blamed on."""

import ctypes
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

WHOLE_BATCH = -1


class Activity:
    def __init__(self) -> None:
        self.step = ""
        self.index = WHOLE_BATCH
        self.since = 0.0

    def begin(self, step: str, index: int) -> None:
        self.step, self.index, self.since = step, index, time.monotonic()


class SharedActivity(ctypes.Structure, Activity):
    """A plain struct, so that it can lie in shared memory and outlive a worker process."""

    _fields_ = (("index", ctypes.c_int64), ("since", ctypes.c_double), ("step", ctypes.c_wchar * 64))

    def begin(self, step: str, index: int) -> None:
        self.step, self.index, self.since = step[:63], index, time.monotonic()


class _Local(threading.local):
    def __init__(self) -> None:
        self.activity = Activity()


_local = _Local()


def current() -> Activity:
    return _local.activity


def report_to(activity: Activity) -> None:
    """Make `activity` the record of the calling thread."""
    _local.activity = activity


def begin(step: str, index: int = WHOLE_BATCH) -> None:
    _local.activity.begin(step, index)


@contextmanager
def within(step: str, index: int | None = None) -> Iterator[None]:
    """Interrupt the current step with another. After an error the inner one stays, to take the blame."""
    activity = _local.activity
    outer = activity.step, activity.index
    activity.begin(step, activity.index if index is None else index)
    yield
    activity.begin(*outer)
