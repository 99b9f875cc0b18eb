"""`Engine`: jobs go to the workers, and their batches to the device."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import torch

from stoker.base import ranks
from stoker.engine.delivery import Delivery
from stoker.engine.fetch import Fetched, Fetcher
from stoker.engine.sampler import Job
from stoker.engine.settings import LoaderSettings
from stoker.engine.skips import SkipLog
from stoker.engine.threads import one_torch_thread
from stoker.engine.workers import Workers
from stoker.storage import Snapshot, refresh


@dataclass
class Engine:
    fetcher: Fetcher
    settings: LoaderSettings
    skips: SkipLog
    keeps_workers: bool = True
    """Otherwise each run starts its own, which see the source as it is then."""
    is_inline: bool = False
    """Whether to fetch on the caller's thread, where a hang cannot be noticed."""
    prefetch_factor: int | None = None
    ranks_on_node: int | None = None
    _workers: Workers | None = field(default=None, init=False)
    _started_with: object = field(default=None, init=False)

    @property
    def workers(self) -> Workers:
        """The workers that stay between runs."""
        now = self.fetcher.seed, Snapshot()
        if self._workers is None or self._workers.closed or now != self._started_with:
            on_node = self.ranks_on_node or ranks.on_this_node()
            self._workers = self.settings.start_workers(self.fetcher, on_node, self.prefetch_factor)
            self._started_with = now
        return self._workers

    def run(self, jobs: Iterable[Job], device: torch.device | str, then: Iterable[Job] = ()) -> Iterator[Fetched]:
        """The batch of each job, in order. The workers begin `then`, the likely next run, as they run out of `jobs`."""
        refresh()
        fetcher, delivery = self.fetcher, Delivery(self.fetcher, device)
        fetcher.source.check_unchanged()
        for sent in delivery.sent_ahead(self._fetch(jobs, delivery, then)):
            if sent.fetched.skipped:
                self.skips.add(fetcher.split, len(fetcher.source), sent.fetched.skipped)
            yield sent.fetched._replace(batch=delivery.receive(sent))

    def expect(self, jobs: Iterable[Job], device: torch.device | str) -> None:
        """Begin the first of `jobs` now."""
        self.workers.begin(jobs, Delivery(self.fetcher, device).finishes_in_worker)

    def close(self) -> None:
        if self._workers:
            self._workers.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_workers": None}

    def _fetch(self, jobs: Iterable[Job], delivery: Delivery, then: Iterable[Job]) -> Iterator[Fetched]:
        if self.is_inline:
            for job in jobs:
                with one_torch_thread():
                    fetched = self.fetcher(job, delivery.finishes_in_worker)
                yield fetched
            return
        if not self.keeps_workers:
            self._workers = None
        workers = self.workers
        workers.lock_with(delivery.locker)
        if self.keeps_workers:
            yield from workers.map(jobs, delivery.finishes_in_worker, then)
        else:
            with closing(workers):
                yield from workers.map(jobs, delivery.finishes_in_worker)
