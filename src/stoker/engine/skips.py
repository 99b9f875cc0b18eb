"""The bad samples that `loader.on_error=skip` went on without."""

import logging
from collections.abc import Iterable

from stoker.base import advice, ranks
from stoker.base.errors import StokerError
from stoker.engine.fetch import Skip, title

log = logging.getLogger(__name__)


class SkipLog:
    def __init__(self, max_bad_fraction: float) -> None:
        advice.forget()  # there is one of these for each data set
        self.max_bad_fraction = max_bad_fraction
        self._warned: set[str] = set()
        self._sizes: dict[str, int] = {}
        self.by_split: dict[str, dict[int, Skip]] = {}

    def add(self, split: str, size: int, skips: Iterable[Skip], warn: bool = True) -> None:
        """Note `skips`, and stop if they make too much of a split of `size` samples bad."""
        self._sizes[split] = size
        bad = self.by_split.setdefault(split, {})
        for skip in skips:
            bad[skip.sample] = skip
            if warn and skip.file not in self._warned:
                log.warning("Skipping %s: %s", skip.file, skip.reason)
            self._warned.add(skip.file)
        if len(bad) > self.max_bad_fraction * size:
            first = "".join(f"\n  {skip.file}: {skip.reason}" for skip in list(bad.values())[:3])
            raise StokerError(
                f"{len(bad)} of the {size} samples of {title(split)} are bad, which is more than "
                f"loader.max_bad_fraction={self.max_bad_fraction:g}. Mend them, or raise that share. "
                f"{'task=check lists them all. ' * bool(split)}The first:{first}"
            )

    def share(self) -> None:
        """Pool what the ranks found, so that the limit holds for the whole split. All ranks must call it."""
        own = [(split, self._sizes[split], list(bad.values())) for split, bad in self.by_split.items()]
        for found in ranks.gather(own):
            for split, size, skips in found:
                self.add(split, size, skips, warn=False)

    def report(self) -> list[dict[str, str]]:
        faults = {(skip.file, skip.reason) for bad in self.by_split.values() for skip in bad.values()}
        return [{"file": file, "reason": reason} for file, reason in sorted(faults)]
