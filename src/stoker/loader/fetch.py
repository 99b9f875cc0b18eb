"""Fetching as `DataLoader` does: from a torch `Dataset`, with a `collate_fn`, in workers that know their number."""

import functools
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stoker.base import activity, randomness
from stoker.engine.fetch import Fetcher
from stoker.engine.sampler import Job
from stoker.loader import torch_private
from stoker.loader.collate import Stacks, as_tensor, collate_with
from stoker.loader.dataset import DatasetSource
from stoker.loader.generators import seeders_in
from stoker.pipeline import convert
from stoker.pipeline.nesting import mapped
from stoker.pipeline.sample import Sample


@dataclass(frozen=True)
class TorchFetcher(Fetcher):
    """For a `Source` in a `Loader` of the user's."""

    collate_fn: Callable[[list[Any]], Any] | None = None
    worker_init_fn: Callable[[int], None] | None = None

    @property
    def may_draw_globally(self) -> bool:
        return self.source.draws or self.collate_fn is not None

    @property
    def dataset(self) -> Any:
        return self.source.dataset if isinstance(self.source, DatasetSource) else self.source

    def start_worker(self, number: int, count: int, epoch: int) -> None:
        seed = int(randomness.generator(self.seed, epoch, "workers").integers(2**62)) + number
        randomness.seed_globals_with(seed)
        torch_private.set_worker_info(number, count, seed, self.dataset)
        if self.worker_init_fn:
            activity.begin("worker_init_fn")
            self.worker_init_fn(number)

    def _collated(self, job: Job) -> Any:
        if self.collate_fn is None:
            return super()._collated(job)
        later = self.pipeline.stages["batch"] + self.pipeline.stages["device"]
        samples = self._after_sample_steps(job, self._samples(job))
        return collate_with(functools.partial(self._call_collate_fn, job), samples, later)

    def _call_collate_fn(self, job: Job, items: Any) -> Any:
        assert self.collate_fn is not None
        activity.begin("collate_fn")
        self._seed_globals(job.epoch, job.indices, "collate_fn", job.repeats)
        return self.collate_fn(items)


@dataclass(frozen=True)
class DatasetFetcher(TorchFetcher):
    """For a torch `Dataset`. Without steps, its items go straight to torch's collation."""

    source: DatasetSource
    seeds_own_generators: bool = False
    """For a data set that was not written for workers, as far as is known."""

    def start_worker(self, number: int, count: int, epoch: int) -> None:
        super().start_worker(number, count, epoch)
        if self.seeds_own_generators:
            self.source.seeders = list(seeders_in(self.dataset, set()))

    def _collated(self, job: Job) -> Any:
        if self.pipeline.steps:
            return super()._collated(job)
        if self.collate_fn:
            items = self._items(job)
            items = list(map(self._as_given, items)) if type(items) is list else items
            return self._call_collate_fn(job, mapped(items, as_tensor))
        if (columns := self.source.columns(job.indices)) is not None:
            return columns
        stacks = Stacks(len(job.indices))
        return self._default_collate(job, self._items(job, stacks), stacks)

    def _as_given(self, item: Any) -> Any:
        """The item as the data set itself gives it."""
        return item

    def _default_collate(self, job: Job, items: Any, stacks: Stacks) -> Any:
        items = list(map(self._as_given, items)) if type(items) is list else items
        activity.begin("collate")
        with suppress(TypeError, RuntimeError, KeyError):  # Stoker's takes media too, and names what does not fit
            return torch_private.default_collate_with(stacks.stack, items)
        return self._collate(job, map(convert.from_dataset, items))

    def _converted(self, item: Any, borrows: bool = True) -> Sample:
        return convert.from_dataset(self._as_given(item))

    def _samples(self, job: Job) -> Iterable[Sample]:
        return map(self._converted, self._items(job))

    def _items(self, job: Job, stacks: Stacks | None = None) -> Any:
        """Each item is read with the global generators seeded by its own key, as far as it uses them.

        Seeding all three costs more than a small item does. So the first item shows which are in use, and the batch is
        read again if a later one uses another.
        """
        for number, seed in enumerate(self.source.seeders):
            seed(randomness.seed_of(self.seed, job.epoch, job.indices, job.repeats, number))
        if self.source.reads_batches:
            activity.begin("read")
            self._seed_globals(job.epoch, job.indices, "read", job.repeats)
            return self.source.items(job.indices)
        if not (self.seeds_globals and self.source.draws):
            return self._read(job, (), stacks)
        first, rest = job.part(slice(1)), job.part(slice(1, None))
        randomness.seed_globals_with(self._seed_of(job.epoch, *next(first.rows())))
        before = randomness.states_of_globals()
        items = self._read(first, (), stacks)
        used = randomness.globals_used_since(before)
        others = self._read(rest, used, stacks, 1)
        if rest.indices and not randomness.globals_used_since(before) <= used:
            others = self._read(rest, randomness.GLOBALS, stacks, 1)
        return items + others

    def _read(self, job: Job, seeded: Iterable[str], stacks: Stacks | None, first_row: int = 0) -> list[Any]:
        items, source, begin = [], self.source, activity.current().begin
        for row, (index, repeat) in enumerate(job.rows(), first_row):
            begin("read", index)
            if seeded:
                randomness.seed_globals_with(self._seed_of(job.epoch, index, repeat), seeded)
            items.append(stacks.add(row, source[index]) if stacks else source[index])
        return items

    def _seed_of(self, epoch: int, index: int, repeat: int) -> int:
        return randomness.seed_of(self.seed, epoch, index, "read", repeat)
