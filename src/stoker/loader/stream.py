"""An `IterableDataset`, read as `DataLoader` reads it: each worker iterates its own copy, and they take turns."""

import copy
import itertools
import operator
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from stoker.base import activity, randomness
from stoker.engine.fetch import Fetched
from stoker.engine.sampler import Job
from stoker.loader.dataset import DatasetSource
from stoker.loader.fetch import DatasetFetcher

_ASSUMED_SIZE = 1000  # what `max_bad_fraction` is a share of, where a stream has no length


class StreamSource(DatasetSource):
    """Its indices are positions in the stream."""

    def __len__(self) -> int:
        return operator.length_hint(self.dataset, _ASSUMED_SIZE)

    def file(self, index: int) -> None:
        return None


@dataclass(frozen=True)
class StreamOrder:
    """Endless jobs for the workers in turn. A worker whose stream has ended answers with an empty batch."""

    batch_size: int
    workers: int

    def jobs(self, epoch: int, start: int) -> Iterator[Job]:
        for turn in itertools.count(start):
            positions = range(turn * self.batch_size, (turn + 1) * self.batch_size)
            yield Job(epoch, tuple(positions), worker=turn % self.workers)

    def until_the_end(self, batches: Iterable[Fetched]) -> Iterator[Fetched]:
        running = set(range(self.workers))
        for fetched in batches:
            if fetched.state is ENDED:
                running.discard(fetched.job.worker)
            if not running:
                return
            yield fetched


ENDED = False
"""The state of a worker whose stream has no more items."""


def trainers_progress() -> tuple[bool, bool]:
    """If a Lightning `Trainer` is calling: whether its epoch is over, and whether it has taken a batch in advance.

    It tells a loader neither, so its fit loop is looked for among the callers.
    """
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").endswith("loops.fit_loop") and (loop := frame.f_locals.get("self")):
            is_at_limit = loop.epoch_loop.batch_progress.current.processed >= loop.trainer.num_training_batches
            return loop.trainer.is_last_batch or is_at_limit, bool(getattr(loop._data_fetcher, "batches", None))
    return False, False


@dataclass
class _Position:
    stream: Any = None
    items: Iterator[Any] | None = None
    has_ended: bool = False
    globals: Any = None
    """The global generators as the stream left them."""


@dataclass(frozen=True)
class StreamFetcher(DatasetFetcher):
    """Each batch comes with the stream's own `state_dict`, if it has one."""

    order: StreamOrder = field(default=StreamOrder(1, 1))
    drop_last: bool = False
    saved: dict[int, Any] = field(default_factory=dict)
    """The state from which each worker resumes."""
    _position: _Position = field(default_factory=_Position, init=False)

    def __call__(self, job: Job, finish: bool = False) -> Fetched:
        with self.blaming(job), self._keeping_globals():
            activity.begin("read")
            items = self._next_items(job)
        if not items or (self.drop_last and len(items) < len(job.indices)):
            return Fetched(job.part(slice(0)), None, state=ENDED)
        stream = self._position.stream
        state = copy.deepcopy(stream.state_dict()) if hasattr(stream, "state_dict") else None
        job = job.part(slice(len(items)))
        batch = DatasetSource(dict(zip(job.indices, items, strict=True)), draws=False)
        fetcher = DatasetFetcher(
            batch, self.pipeline, "", self.seed, self.skips_bad_samples, collate_fn=self.collate_fn
        )
        fetched = fetcher(job, finish)
        return fetched._replace(job=fetched.job._replace(worker=job.worker), state=state)

    def _next_items(self, job: Job) -> list[Any]:
        turns, worker = divmod(job.indices[0] // self.order.batch_size, self.order.workers)
        if turns == 0 or self._position.items is None:
            self._begin(job.epoch, worker, turns)
        return self._take(job.epoch, worker, turns)

    def _begin(self, epoch: int, worker: int, turns: int) -> None:
        """A stream with no state of its own is read again up to where it stood."""
        stream, state = self.dataset, self.saved.get(worker) if turns else None
        if state is not None and state is not ENDED:
            # Some would start every later pass from the loaded state too. `copy.copy` may share their attributes.
            stream = object.__new__(type(stream))
            vars(stream).update(vars(self.dataset))
            stream.load_state_dict(copy.deepcopy(state))
        randomness.seed_globals_with(randomness.seed_of(self.seed, epoch, worker, "stream"))
        self._position.stream, self._position.items = stream, iter(() if state is ENDED else stream)
        self._position.has_ended, self._position.globals = False, randomness.saved_globals()
        for turn in range(turns if state is None else 0):
            self._take(epoch, worker, turn)

    def _take(self, epoch: int, worker: int, turn: int) -> list[Any]:
        position = self._position
        assert position.items is not None
        if hasattr(position.stream, "state_dict"):  # which leaves the global generators out
            randomness.seed_globals_with(randomness.seed_of(self.seed, epoch, worker, turn))
        else:
            randomness.restore_globals(position.globals)
        items = [] if position.has_ended else list(itertools.islice(position.items, self.order.batch_size))
        position.has_ended, position.globals = len(items) < self.order.batch_size, randomness.saved_globals()
        return items
