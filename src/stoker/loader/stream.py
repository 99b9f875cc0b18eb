"""An `IterableDataset`, read as `DataLoader` reads it: each worker iterates its own copy, and they take turns."""

import copy
import itertools
import operator
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stoker.base import activity, randomness
from stoker.engine.fetch import Fetched
from stoker.engine.sampler import Job
from stoker.engine.settings import LoaderSettings
from stoker.loader.dataset import DatasetSource
from stoker.loader.fetch import DatasetFetcher

_ASSUMED_SIZE = 1000  # what `max_bad_fraction` is a share of, where a stream has no length


ENDED = False
"""The state of a worker whose stream has no more items."""

_Read = tuple[list[Any], Any]
"""A batch's items, and the stream's `state_dict` after them, if it has one."""


class StreamSource(DatasetSource):
    """Its indices are positions in the stream. `saved` has the state from which each worker resumes."""

    def __init__(self, dataset: Any, settings: LoaderSettings, saved: dict[int, Any]) -> None:
        super().__init__(dataset)
        self.batch_size, self.workers = settings.batch_size, settings.worker_count(1) or 1
        self.fewest = self.batch_size if settings.last_batch == "drop" else 1
        """How many items a batch needs."""
        self._saved = saved
        self._reads: Iterator[_Read] | None = None

    def __len__(self) -> int:
        return operator.length_hint(self.dataset, _ASSUMED_SIZE)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_reads": None}

    def file(self, index: int) -> None:
        return None

    def jobs(self, epoch: int, start: int) -> Iterator[Job]:
        """Endless jobs for the workers in turn."""
        for turn in itertools.count(start):
            positions = range(turn * self.batch_size, (turn + 1) * self.batch_size)
            yield Job(epoch, tuple(positions), worker=turn % self.workers)

    def take(self, seed: int, job: Job) -> _Read:
        turns, worker = divmod(job.indices[0] // self.batch_size, self.workers)
        if turns == 0 or self._reads is None:
            self._reads = self._reading((seed, job.epoch, worker), turns, self._saved.get(worker) if turns else None)
        return next(self._reads, ([], ENDED))

    def _reading(self, key: tuple[int, ...], start: int, state: Any) -> Iterator[_Read]:
        """One worker's batches from `start` on. With no `state`, the stream is read again up to where it stood."""
        if state is ENDED:
            return
        stream = self.dataset if state is None else _resumed(self.dataset, state)
        has_state = hasattr(stream, "state_dict")
        randomness.seed_globals_with(randomness.seed_of(*key, "stream"))
        items = iter(stream)
        for turn in itertools.count(0 if state is None else start):
            if has_state:  # which leaves the global generators out
                randomness.seed_globals_with(randomness.seed_of(*key, turn))
            taken = list(itertools.islice(items, self.batch_size))
            if turn >= start and len(taken) >= self.fewest:
                own_globals = randomness.saved_globals()
                yield taken, copy.deepcopy(stream.state_dict()) if has_state else None
                randomness.restore_globals(own_globals)
            if len(taken) < self.batch_size:
                return


def _resumed(dataset: Any, state: Any) -> Any:
    """A copy, since some would start every later pass from the state too. `copy.copy` may share their attributes."""
    stream = object.__new__(type(dataset))
    vars(stream).update(vars(dataset))
    stream.load_state_dict(copy.deepcopy(state))
    return stream


@dataclass(frozen=True)
class StreamFetcher(DatasetFetcher):
    """A worker whose stream has ended answers with an empty batch."""

    source: StreamSource

    def __call__(self, job: Job, finish: bool = False) -> Fetched:
        with self.blaming(job), self._keeping_globals():
            activity.begin("read")
            items, state = self.source.take(self.seed, job)
        job = job.part(slice(len(items)))
        if state is ENDED:
            return Fetched(job, None, state=ENDED)
        rows = DatasetSource(dict(zip(job.indices, items, strict=True)), draws=False)
        fetcher = DatasetFetcher(rows, self.pipeline, "", self.seed, self.skips_bad_samples, collate_fn=self.collate_fn)
        fetched = fetcher(job, finish)
        return fetched._replace(job=fetched.job._replace(worker=job.worker), state=state)


def trainers_progress() -> tuple[bool, bool]:
    """If a Lightning `Trainer` is calling: whether its epoch is over, and whether it has taken a batch in advance.

    It tells a loader neither, so its fit loop is looked for among the callers.
    """
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").endswith("loops.fit_loop") and (loop := frame.f_locals.get("self")):
            is_at_limit = loop.epoch_loop.batch_progress.current.processed >= loop.trainer.num_training_batches
            return loop.trainer.is_last_batch or is_at_limit, bool(getattr(loop._data_fetcher, "batches", None))
    return False, False
