"""What a forked process must not share with its parent."""

import fcntl
import os
import stat
import sys
import threading
import weakref
from contextlib import suppress
from pathlib import Path

_leases: dict[int, object] = {}
_forking = threading.local()


def part_from_parent() -> None:
    """In a new worker: stop sharing the terminal's locks, and the positions in open files."""
    for number, name in enumerate(("stdout", "stderr"), 1):
        # A progress bar's thread may have held their lock at the fork, and is not here to release it.
        if hasattr(stream := getattr(sys, name), "rich_proxied_file") or stream is getattr(sys, f"__{name}__"):
            with suppress(OSError):
                setattr(sys, name, open(number, "w", 1, errors="backslashreplace", closefd=False))  # noqa: SIM115
    for link in Path("/proc/self/fd").glob("*"):
        with suppress(OSError):
            _reopen(link, int(link.name))


def _reopen(link: Path, descriptor: int) -> None:
    """Workers that seek in one archive which their source had opened would read each other's bytes."""
    is_read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    if is_read_only and stat.S_ISREG(os.fstat(descriptor).st_mode):
        with link.open("rb", buffering=0) as own:
            own.seek(os.lseek(descriptor, 0, os.SEEK_CUR))
            os.dup2(own.fileno(), descriptor, os.get_inheritable(descriptor))


class Lease:
    """Lives as long as `view` does, in this process or in a child that was forked meanwhile.

    Such a child sees the same shared memory, which must not be used again while it might look.
    """

    def __init__(self, view: object) -> None:
        _leases[id(self)] = self
        weakref.finalize(view, _leases.pop, id(self)).atexit = False


def _before_fork() -> None:
    leases = list(_leases.values())
    _forking.watch = (leases, *os.pipe()) if leases else None


def _after_fork() -> None:
    if watch := _forking.__dict__.pop("watch", None):
        leases, reader, writer = watch
        os.close(writer)
        threading.Thread(target=_outlive_child, args=(leases, reader), daemon=True).start()


def _outlive_child(leases: list[object], reader: int) -> None:
    os.read(reader, 1)  # it returns when the child's end of the pipe closes
    os.close(reader)


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork)
