"""From keys to a batch: the one function that threads and processes both run."""

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.base import activity, randomness
from stoker.base.errors import ConfigError, DataError, StokerError
from stoker.loading.collate_fn import as_tensor, collate_with
from stoker.loading.sampler import Job
from stoker.sources.dataset import DatasetSource
from stoker.sources.source import ColumnSource, Source, describe
from stoker.steps import door
from stoker.steps.collate import collate, split_rows
from stoker.steps.nesting import mapped
from stoker.steps.pipeline import Pipeline
from stoker.steps.sample import Sample
from stoker.storage import mounts
from stoker.storage.addresses import is_url
from stoker.storage.fetching import Requests

log = logging.getLogger(__name__)

_REPLACEMENT_TRIES = 100
_CPU = torch.device("cpu")


class Skip(NamedTuple):
    sample: int
    file: str
    reason: str


class Fetched(NamedTuple):
    """`job` lists the samples that the batch really holds. Once no step is left, the batch is no `Sample`."""

    job: Job
    batch: Any
    skipped: tuple[Skip, ...] = ()


@dataclass(frozen=True)
class Fetcher:
    source: Source
    pipeline: Pipeline
    split: str
    """The datamodule's split. A `Loader` by itself has none."""
    seed: int
    skips_bad_samples: bool = False
    has_stand_ins: bool = False
    """Whether another sample takes a skipped one's place."""
    collate_fn: Callable[[list[Any]], Any] | None = None
    seeds_globals: bool = True
    """Unset among threads, which share the global generators."""
    _mounts: mounts.Carried = field(default_factory=mounts.Carried, compare=False)

    def __call__(self, job: Job, finish: bool = False) -> Fetched:
        """With `finish`, the device stage runs here too, on the CPU."""
        skipped: tuple[Skip, ...] = ()
        try:
            batch = self.batch(job)
        except DataError as error:
            if not self.skips_bad_samples:
                raise self._located(job, error) from None
            job, skipped = self._without_bad_samples(job)
            batch = self.batch(job)
        return Fetched(job, self.finish(job, batch, _CPU) if finish else batch, skipped)

    @property
    def may_draw_globally(self) -> bool:
        return self.source.draws or self.collate_fn is not None

    def draws_globally(self, job: Job) -> bool:
        """Whether reading and collating `job` moves a global generator. Nothing else may use one meanwhile."""
        unseeded = replace(self, seeds_globals=False)
        with randomness.global_generators(None):
            before = randomness.state_of_globals()
            with suppress(Exception):  # the real fetch reports it
                unseeded.batch(job) if self.collate_fn else [unseeded.read(index) for index in job.indices]
            return randomness.state_of_globals() != before

    def finish(self, job: Job, batch: Any, device: torch.device) -> Any:
        """The device stage, for a batch that is on `device`."""
        if not isinstance(batch, Sample):
            return batch
        with self.blaming(job):
            if job.indices:
                batch = self.pipeline.run("device", batch, self.seed, job.epoch, job.indices, device, job.repeats)
                activity.begin("transfer")
            return batch.unpacked()

    def batch(self, job: Job) -> Any:
        """The samples of `job` after the sample and batch stages, read in full."""
        index = torch.from_numpy(np.array(job.indices, np.int64))
        if not job.indices:
            return Sample({"index": index})
        with self.blaming(job), self._fetching(job):
            with self._keeping_globals():
                batch = self._collated(job)
            if not isinstance(batch, Sample):
                return batch
            if self.split or "index" not in batch:
                batch["index"] = index
            batch = self.pipeline.run("batch", batch, self.seed, job.epoch, job.indices, _CPU, job.repeats)
            activity.begin("collate")
            return batch.load()

    def read(self, index: int, epoch: int = 0) -> Sample:
        with self._keeping_globals():
            return self._admitted(self._item(epoch, index, 0))

    def ask_ahead(self, job: Job) -> Requests:
        """Begin to fetch the remote files of a job that waits for its turn. Run the job within the result."""
        with suppress(Exception):  # the job itself reports it
            return Requests(self._remote_files(job))
        return Requests()

    def _remote_files(self, job: Job) -> Iterator[str]:
        if mounts.has_remote():
            files = (file for index in job.indices for file in self.source.files_to_fetch(index))
            yield from (file for file in files if is_url(file) and mounts.is_known(file))

    def _fetching(self, job: Job) -> AbstractContextManager[None]:
        if not mounts.has_remote():
            return nullcontext()
        activity.begin("read")
        return Requests(self._remote_files(job))

    def _collated(self, job: Job) -> Any:
        if self.collate_fn and not self.pipeline.steps and isinstance(self.source, DatasetSource):
            return self._by_collate_fn(job, mapped(self._items(job), as_tensor))
        if isinstance(self.source, ColumnSource):
            activity.begin("read")
            self._seed_globals(job.epoch, job.indices, "read", job.repeats)
            batch = self._admitted(self.source.gather(np.array(job.indices, np.int64)), borrows=False)
            if not self.pipeline.stages["sample"] and not self.collate_fn:
                return batch
            samples = iter(split_rows(batch, len(job.indices)))
        else:
            samples = map(self._admitted, self._items(job, lazily=True))
        done = []
        for (index, repeat), sample in zip(job.rows(), samples, strict=True):
            if self.split or "index" not in sample:
                sample["index"] = index
            done.append(self.pipeline.run("sample", sample, self.seed, job.epoch, index, _CPU, repeat))
        activity.begin("collate")
        if not self.collate_fn:
            return collate(done, job.indices)
        later = self.pipeline.stages["batch"] + self.pipeline.stages["device"]
        return collate_with(functools.partial(self._by_collate_fn, job), done, later)

    def _by_collate_fn(self, job: Job, items: list[Any]) -> Any:
        assert self.collate_fn is not None
        activity.begin("collate_fn")
        self._seed_globals(job.epoch, job.indices, "collate_fn", job.repeats)
        return self.collate_fn(items)

    def _items(self, job: Job, lazily: bool = False) -> Any:
        """All at once, where a data set offers that. If it then draws, they are read again, each with its own key."""
        if isinstance(source := self.source, DatasetSource) and source.reads_batches:
            activity.begin("read")
            self._seed_globals(job.epoch, job.indices, "read", job.repeats)
            before = self.seeds_globals and randomness.state_of_globals()
            items = source.items(job.indices)
            is_collated = type(items) is not list or len(items) != len(job.indices)
            if is_collated or not before or before == randomness.state_of_globals():
                return items
            source.reads_batches = False
        each = (self._item(job.epoch, *key) for key in job.rows())
        return each if lazily else list(each)

    def _item(self, epoch: int, index: int, repeat: int) -> Any:
        activity.begin("read", index)
        if self.source.draws:
            self._seed_globals(epoch, index, "read", repeat)
        return self.source[index]

    def _admitted(self, item: Any, borrows: bool = True) -> Sample:
        if isinstance(self.source, DatasetSource):
            return door.from_dataset(item)
        if self.split and "index" in item:
            _warn_of_own_index(type(getattr(self.source, "whole", self.source)).__name__)
        # A datamodule's own first step may be written for its Pillow images.
        return door.from_source(item, not self.split or self.pipeline.starts_with_geometry, borrows)

    def _keeping_globals(self) -> AbstractContextManager[None]:
        return randomness.global_generators(None) if self.seeds_globals and self.may_draw_globally else nullcontext()

    def _seed_globals(self, epoch: int, index: int | tuple[int, ...], name: str, repeat: int | tuple[int, ...]) -> None:
        if self.seeds_globals and self.may_draw_globally:
            randomness.seed_globals(randomness.step_generator(self.seed, epoch, index, name, repeat))

    def doing(self, job: Job, now: activity.Activity) -> str:
        """Where a worker is, for messages."""
        if now.index != activity.WHOLE_BATCH:
            subject = describe(self.source, now.index)
        elif len(job.indices) == 1:
            subject = describe(self.source, job.indices[0])
        else:
            subject = f"the batch of {describe(self.source, job.indices[0])} and {list(job.indices[1:])}"
        return f"in step {now.step!r} on {subject}" + f" of the {self.split} split" * bool(self.split)

    @contextmanager
    def blaming(self, job: Job) -> Iterator[None]:
        """Say which step and sample an error came from."""
        try:
            yield
        except DataError:
            raise
        except ConfigError as error:
            raise ConfigError(f"{error}\nThis happened {self.doing(job, activity.current())}.") from error
        except Exception as error:
            error.add_note(f"This happened {self.doing(job, activity.current())}.")
            raise

    def fault(self, epoch: int, index: int, repeat: int = 0) -> DataError | None:
        """What is wrong with one sample, if anything."""
        try:
            self.batch(Job.of(epoch, [index], [repeat]))
        except DataError as error:
            return error
        return None

    def _located(self, job: Job, error: DataError) -> DataError:
        where = self.doing(job, activity.current())
        if activity.current().index == activity.WHOLE_BATCH:
            for index, repeat in job.rows():
                if fault := self.fault(job.epoch, index, repeat):
                    error, where = fault, self.doing(Job(job.epoch, (index,)), activity.current())
                    break
        advice = "Mend the file, or set loader.on_error=skip to go on without it."
        return DataError(error.file, error.reason, f"This happened {where}. {advice}")

    def _without_bad_samples(self, job: Job) -> tuple[Job, tuple[Skip, ...]]:
        kept: list[tuple[int, int]] = []
        skipped: list[Skip] = []
        for rows_seen, key in enumerate(job.rows(), 1):
            is_last_hope = rows_seen == len(job.indices) and not kept
            stand_ins = range(len(self.source)) if self.has_stand_ins else job.spares if is_last_hope else ()
            for candidate in self._candidates(job.epoch, *key, stand_ins):
                if (fault := self.fault(job.epoch, *candidate)) is None:
                    kept.append(candidate)
                    break
                skipped.append(Skip(candidate[0], fault.file, fault.reason))
            else:
                if stand_ins:
                    last = skipped[-1]
                    raise StokerError(
                        f"Too much of {title(self.split)} is bad: {_REPLACEMENT_TRIES} samples in a row failed. "
                        f"The last was {last.file}: {last.reason}"
                    )
        return Job.of(job.epoch, (index for index, _ in kept), [repeat for _, repeat in kept]), tuple(skipped)

    def _candidates(self, epoch: int, index: int, repeat: int, stand_ins: Sequence[int]) -> Iterator[tuple[int, int]]:
        """The sample, then its stand-ins. They follow from its key, whoever finds it bad."""
        yield index, repeat
        if stand_ins:
            rng, size = randomness.step_generator(self.seed, epoch, index, "replacement", repeat), len(self.source)
            for other in rng.integers(len(stand_ins), size=_REPLACEMENT_TRIES - 1).tolist():
                yield stand_ins[other], ~(index + size * repeat)  # negative, so unlike any of the stand-in's own draws


def title(split: str) -> str:
    return f"the {split} split" if split else "the data set"


@functools.cache
def _warn_of_own_index(source: str) -> None:
    log.warning("%s gives a key 'index', which a datamodule sets to the sample's position. Rename it.", source)
