"""The room that entries and unpacked archives may take in the cache.

Nothing is evicted: under a shuffled epoch that would only trade one miss for another.
"""

import functools
import logging
import shutil
import time
from contextlib import suppress
from pathlib import Path

from stoker.base.errors import StokerError
from stoker.storage.cache.folders import Cache
from stoker.storage.output import locked

log = logging.getLogger(__name__)

DISK_RESERVE = 2 * 10**9  # left free for checkpoints and everybody else
_ABANDONED_AFTER_S = 3600
_WRITTEN_AFTER_S = 60


class NoRoomError(StokerError):
    pass


def size_on_disk(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


class Budget:
    """The cache's room, given what is unpacked in it now.

    The bytes of the entries are counted in a ledger that all processes share, and are reserved before they are written.
    """

    def __init__(self, cache: Cache) -> None:
        self._cache, self._ledger = cache, cache.root / "media/used"
        self.scratch = cache.root / "media/partial"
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

    def reserve(self, size: int) -> bool:
        """Take `size` bytes for an entry, if they are there. A negative size gives room back."""
        with locked(self._ledger.with_suffix(".lock")):
            try:
                used = int(self._ledger.read_text())
                is_settled = time.time() - self._ledger.stat().st_mtime > _WRITTEN_AFTER_S
            except (OSError, ValueError):
                used, is_settled = self._audit(), False
            # Killed writers and deleted files leave the ledger too high, so it is checked before it refuses.
            if used + size > self._limit and is_settled and not self._audited:
                used = self._audit()
            if size > 0 and used + size > self._limit:
                return self._refuse(f"has reached cache.max_gb={self._cache.max_gb:g}")
            if size > 0 and not self._disk_has_room(size):
                return self._refuse(f"leaves the last {DISK_RESERVE / 1e9:g} GB of its disk free")
            self._ledger.write_text(str(max(used + size, 0)))
        return True

    def _disk_has_room(self, size: int) -> bool:
        return shutil.disk_usage(self._cache.root).free - size >= DISK_RESERVE

    def _audit(self) -> int:
        self._audited = True
        for partial in self.scratch.iterdir():
            with suppress(OSError):
                if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER_S:
                    partial.unlink()
        return sum(size_on_disk(path) for path in self._ledger.parent.glob("*/*"))

    def _refuse(self, reason: str) -> bool:
        if not self._warned:
            otherwise = "made again for each clip, which is slow" if self._cache.keeps_proxies else "read as usual"
            message = "The cache in %s %s. What does not fit is %s. `task=cache task.clear=media` empties it."
            log.warning(message, self._cache.root, reason, otherwise)
        self._warned = True
        return False


budget_of = functools.cache(Budget)
