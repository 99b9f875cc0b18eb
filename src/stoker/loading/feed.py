"""The engine under `Loader`: jobs go to workers, and their batches to the device."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.base import ranks
from stoker.loading.delivery import Delivery
from stoker.loading.fetch import Fetcher
from stoker.loading.sampler import Job
from stoker.loading.settings import LoaderSettings
from stoker.loading.skips import SkipLog
from stoker.loading.workers import Workers
from stoker.sources.dataset import DatasetSource
from stoker.storage import mounts

_WRAPPED = ("dataset", "datasets", "transform", "transforms")
_ENTRIES_WATCHED = 1000


class Delivered(NamedTuple):
    job: Job
    batch: Any


class Feed:
    def __init__(
        self, fetcher: Fetcher, settings: LoaderSettings, skips: SkipLog, init_fn: Callable[[int], None] | None = None
    ) -> None:
        self.fetcher = fetcher
        self.settings = settings
        self.skips = skips
        self.ranks_on_node: int | None = None
        self._init_fn = init_fn
        self._workers: Workers | None = None
        self._started_with: list[Any] = []
        self._passes = Counter[Workers]()  # under way, on these workers or on earlier ones

    @property
    def workers(self) -> Workers:
        """They persist, but hold copies of the data set, the steps and the listings, so a change starts new ones."""
        now = self._attributes()
        if len(now) != len(self._started_with) or not all(map(_is_same, now, self._started_with)):
            self.retire()
        if self._workers is None or self._workers.closed:
            on_node = self.ranks_on_node or ranks.on_this_node()
            self._workers = self.settings.start_workers(self.fetcher, on_node, self._init_fn)
            self._started_with = now
        return self._workers

    def deliver(self, jobs: Iterable[Job], device: torch.device | str, then: Iterable[Job] = ()) -> Iterator[Delivered]:
        """`then` is what will probably be asked for next. The workers begin it as they run out of `jobs`."""
        mounts.refresh()
        fetcher, delivery, workers = self.fetcher, Delivery(self.fetcher, device), self.workers
        fetcher.source.check_unchanged()
        workers.lock_with(delivery.locker)
        self._passes[workers] += 1
        try:
            for sent in delivery.sent_ahead(workers.map(jobs, delivery.finishes_in_worker, then)):
                if sent.fetched.skipped:
                    self.skips.add(fetcher.split, len(fetcher.source), sent.fetched.skipped)
                yield Delivered(sent.fetched.job, delivery.receive(sent))
        finally:
            self._passes[workers] -= 1
            if not self._passes[workers]:
                del self._passes[workers]
                if workers is not self._workers:
                    workers.close()

    def expect(self, jobs: Iterable[Job], device: torch.device | str) -> None:
        """Begin the first of `jobs` now."""
        self.workers.begin(jobs, Delivery(self.fetcher, device).finishes_in_worker)

    def retire(self) -> None:
        """The next pass gets new workers. The present ones stop once no pass is using them."""
        workers, self._workers = self._workers, None
        if workers and not self._passes[workers]:
            workers.close()

    def close(self) -> None:
        for workers in filter(None, [self._workers, *self._passes]):
            workers.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_workers": None, "_started_with": [], "_passes": Counter()}

    def _attributes(self) -> list[Any]:
        source, steps = self.fetcher.source, [step.transform for step in self.fetcher.pipeline.steps]
        dataset = source.dataset if isinstance(source, DatasetSource) else None
        own = [mounts.changes(), len(source), *_entries(dataset), *_attributes(dataset)]
        return own + [value for step in steps for value in _attributes(step, private=False)]


def _attributes(owner: Any, private: bool = True) -> Iterator[Any]:
    """The values of an object's attributes, and of those of the data sets and transforms that it wraps."""
    for name, value in getattr(owner, "__dict__", {}).items():
        if private or not name.startswith("_"):
            yield value
            yield from _entries(value)
            if name in _WRAPPED:
                is_list = isinstance(value, list) and name.endswith("s")
                for inner in value if is_list else [value]:
                    yield from _attributes(inner, private)


def _entries(value: Any) -> list[Any]:
    """Enough of a container to notice that it has grown, or was shuffled in place."""
    if type(value) not in (list, np.ndarray, torch.Tensor):
        return [len(value)] if isinstance(value, list | dict) else []
    if isinstance(value, torch.Tensor):
        return [] if value.is_inference() else [value._version]
    if isinstance(value, np.ndarray):
        return [value.flat[:: value.size // _ENTRIES_WATCHED + 1].tobytes()]
    return [len(value), *value[:: len(value) // _ENTRIES_WATCHED + 1]]


def _is_same(now: Any, then: Any) -> bool:
    return now is then or (type(now) in (int, float, str, bytes) and type(now) is type(then) and now == then)
