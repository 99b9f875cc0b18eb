"""The room that media may take in the cache.

Nothing is evicted: under a shuffled epoch that would only trade one miss for another.
"""

import functools
import logging
import shutil
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from stoker.storage.cache import Cache

log = logging.getLogger(__name__)

DISK_RESERVE = 2 * 10**9  # left free for checkpoints and everybody else
_ABANDONED_AFTER_S = 3600


def size_on_disk(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def unpacked_bytes(cache: Cache) -> int:
    """What was unpacked or copied because it cannot be read otherwise. Media get the room that this leaves."""
    files = [*cache.root.glob("archives/*/unpacked"), *cache.root.glob("copies/*/*")]
    return sum(size_on_disk(file) for file in files if file.parent.suffix != ".partial")


class Budget:
    """The bytes in use, in a ledger that all processes share. Room is reserved before it is written."""

    def __init__(self, cache: Cache) -> None:
        self._folder = cache.root / "media"
        self.scratch = self._folder / "partial"
        self._max_gb = cache.max_gb
        self._limit = cache.max_gb * 1e9 - unpacked_bytes(cache)
        self._otherwise = "made again for each clip, which is slow" if cache.keeps_proxies else "read as usual"
        self._warned = False
        self._audited = False

    def reserve(self, size: int) -> bool:
        """Take `size` bytes if they are there. A negative size gives room back."""
        self.scratch.mkdir(parents=True, exist_ok=True)
        ledger = self._folder / "used"
        with FileLock(self._folder / "used.lock", timeout=-1):
            try:
                used = int(ledger.read_text())
            except (OSError, ValueError):
                used = self._audit()
            # Killed writers and deleted files leave the ledger too high, so it is checked before it refuses.
            if used + size > self._limit and not self._audited and self._is_quiet(ledger):
                used = self._audit()
            if size > 0 and used + size > self._limit:
                return self._refuse(f"has reached cache.max_gb={self._max_gb:g}")
            if size > 0 and shutil.disk_usage(self._folder).free - size < DISK_RESERVE:
                return self._refuse(f"leaves the last {DISK_RESERVE / 1e9:g} GB of its disk free")
            ledger.write_text(str(max(used + size, 0)))
        return True

    @staticmethod
    def _is_quiet(ledger: Path) -> bool:
        """Whether every reservation has long been written: an audit would lose those still under way."""
        return time.time() - ledger.stat().st_mtime > 60

    def _audit(self) -> int:
        self._audited = True
        for partial in self.scratch.iterdir():
            with suppress(OSError):
                if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER_S:
                    partial.unlink()
        return sum(size_on_disk(path) for path in self._folder.glob("*/*"))

    def _refuse(self, reason: str) -> bool:
        if not self._warned:
            log.warning("The cache in %s %s. What does not fit is %s.", self._folder, reason, self._otherwise)
        self._warned = True
        return False


of = functools.cache(Budget)
