"""The room that entries and unpacked archives may take in the cache.

Nothing is evicted: under a shuffled epoch that would only trade one miss for another.
"""

import functools
import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from stoker.base.errors import StokerError
from stoker.storage.cache.folders import Cache
from stoker.storage.output import locked

log = logging.getLogger(__name__)

DISK_RESERVE = 2 * 10**9  # left free for checkpoints and everybody else


class NoRoomError(StokerError):
    pass


def size_on_disk(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


class Budget:
    """The cache's room, given what is unpacked in it now.

    All processes share a ledger of the bytes in finished entries. An entry that is being written claims its room with
    a locked file of its expected size, so the claim ends with its writer: workers are killed when a loader closes.
    """

    def __init__(self, cache: Cache) -> None:
        self._cache, self._ledger = cache, cache.root / "media/used"
        self._scratch = cache.root / "media/partial"
        unpacked = [*cache.root.glob("archives/*/unpacked"), *cache.root.glob("copies/*/*")]
        self._unpacked = sum(size_on_disk(file) for file in unpacked if file.parent.suffix != ".partial")
        self._limit = cache.max_gb * 1e9 - self._unpacked
        self._warned = self._audited = False

    def require(self, file: str, total: int, still_to_write: int) -> None:
        """Stop unless `file` can be unpacked or copied into the cache. That takes precedence over entries."""
        if total > self._limit or not self._disk_has_room(still_to_write):
            raise NoRoomError(
                f"{file} must be unpacked or copied into {self._cache.root}, where it would take {total:,} bytes or "
                f"more; the limit is cache.max_gb={self._cache.max_gb:g}, and {DISK_RESERVE / 1e9:g} GB of the disk "
                f"stay free. Earlier ones take {self._unpacked:,} bytes, which `task=cache task.clear=all` frees. "
                "Raise the limit, choose another cache.dir, or give a folder with the files."
            )

    @contextmanager
    def replacing(self, entry: Path, estimate: int) -> Iterator[Path]:
        """Yield a file of `estimate` bytes to write over, which then becomes `entry`.

        Raises `NoRoomError`, before or after, if it does not fit, and `BlockingIOError` if another worker writes it.
        """
        partial = self._scratch / f".{entry.name}.{uuid.uuid4().hex[:8]}.partial"
        lock = self._ledger.with_suffix(".lock")
        self._scratch.mkdir(parents=True, exist_ok=True)
        with ExitStack() as claim:
            with locked(lock):
                self._admit(entry, estimate - size_on_disk(entry))
                claim.enter_context(locked(partial))
                claim.callback(partial.unlink, missing_ok=True)
                os.truncate(partial, estimate)
            yield partial
            entry.parent.mkdir(exist_ok=True)
            with locked(lock):
                used = self._used_with(partial.stat().st_size - size_on_disk(entry))
                with self._ledger.open("w") as ledger:  # a kill in here leaves it empty, and then it is counted again
                    partial.replace(entry)
                    ledger.write(str(used))

    def _admit(self, entry: Path, growth: int) -> None:
        claims = list(self._scratch.iterdir())
        if any(_has_writer(claim) for claim in claims if entry.name in claim.name):
            raise BlockingIOError
        used = self._used_with(growth)
        if used + sum(map(size_on_disk, claims)) > self._limit:
            self._used_with(growth + sum(size_on_disk(claim) for claim in claims if _has_writer(claim)))
        if growth > 0 and not self._disk_has_room(growth):
            raise self._refusal(f"leaves the last {DISK_RESERVE / 1e9:g} GB of its disk free")

    def _used_with(self, growth: int) -> int:
        """The bytes that the entries would take with `growth` more, if they may."""
        try:
            used = int(self._ledger.read_text())
        except (OSError, ValueError):
            used = self._audit()
        if used + growth > self._limit and not self._audited:  # entries may have been deleted by hand
            used = self._audit()
        if growth > 0 and used + growth > self._limit:
            raise self._refusal(f"has reached cache.max_gb={self._cache.max_gb:g}")
        return max(used + growth, 0)

    def _disk_has_room(self, size: int) -> bool:
        return shutil.disk_usage(self._cache.root).free - size >= DISK_RESERVE

    def _audit(self) -> int:
        self._audited = True
        used = sum(map(size_on_disk, self._ledger.parent.glob("??/*")))
        self._ledger.write_text(str(used))
        return used

    def _refusal(self, reason: str) -> NoRoomError:
        if not self._warned:
            otherwise = "made again for each clip, which is slow" if self._cache.keeps_proxies else "read as usual"
            message = "The cache in %s %s. What does not fit is %s. `task=cache task.clear=media` empties it."
            log.warning(message, self._cache.root, reason, otherwise)
        self._warned = True
        return NoRoomError()


def _has_writer(claim: Path) -> bool:
    """Whether a live process holds the claim. If none does, it is deleted."""
    with suppress(BlockingIOError, PermissionError), locked(claim, wait_s=0):
        claim.unlink(missing_ok=True)
        return False
    return True


budget_of = functools.cache(Budget)
