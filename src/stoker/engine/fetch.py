"""From a job to its batch: read, sample steps, collate, batch steps, decode. Every kind of worker runs this."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.base import activity, randomness
from stoker.base.errors import ConfigError, DataError, StokerError
from stoker.engine.sampler import Job
from stoker.pipeline import convert
from stoker.pipeline.collate import collate, split_rows
from stoker.pipeline.decode import decode
from stoker.pipeline.pipeline import Pipeline
from stoker.pipeline.sample import Sample
from stoker.sources.source import ColumnSource, Source, Subset, describe
from stoker.storage import prefetch, reading_from

_REPLACEMENT_TRIES, _NEAR_TRIES = 100, 4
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
    state: Any = None
    """What it takes to go on reading after this batch, where the job alone does not say."""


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
    seeds_globals: bool = True
    """Unset among threads, which share the global generators."""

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
        return self.source.draws

    def start_worker(self, number: int, count: int, epoch: int) -> None:
        """Called in each worker process, before its first job."""

    def draws_globally(self, job: Job) -> bool:
        """Whether reading and collating `job` moves a global generator. Nothing else may use one meanwhile."""
        unseeded = replace(self, seeds_globals=False)
        with randomness.global_generators(None):
            before = randomness.states_of_globals()
            with suppress(Exception):  # the real fetch reports it
                unseeded._collated(job)
            return bool(randomness.globals_used_since(before))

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
        if not job.indices:
            return Sample({"index": torch.empty(0, dtype=torch.int64)})
        activity.begin("read")
        with self.blaming(job), self.prefetch(job):
            with self._keeping_globals():
                batch = self._collated(job)
            if not isinstance(batch, Sample):
                return batch
            if self.split or "index" not in batch:
                batch["index"] = torch.from_numpy(np.array(job.indices, np.int64))
            batch = self.pipeline.run("batch", batch, self.seed, job.epoch, job.indices, _CPU, job.repeats)
            return decode(batch)

    def read(self, index: int, epoch: int = 0) -> Sample:
        with self._keeping_globals():
            return self._converted(self._item(epoch, index, 0))

    def prefetch(self, job: Job) -> AbstractContextManager[object]:
        """Begin to fetch a job's remote files or its blocks, side by side. Reads within the result find them."""
        if job.window and (blocks := self.source.blocks()):
            return reading_from(job.window, blocks, job.ahead)
        with suppress(Exception):  # the job itself reports it
            return prefetch(file for index in job.indices for file in self.source.files_to_fetch(index))
        return nullcontext()

    def _collated(self, job: Job) -> Any:
        if isinstance(self.source, ColumnSource) and not self.pipeline.stages["sample"]:
            return self._gathered(self.source, job)
        return self._collate(job, self._samples(job))

    def _samples(self, job: Job) -> Iterable[Sample]:
        if isinstance(self.source, ColumnSource):
            return split_rows(self._gathered(self.source, job), len(job.indices))
        return (self._converted(self._item(job.epoch, *key)) for key in job.rows())

    def _collate(self, job: Job, samples: Iterable[Sample]) -> Sample:
        return collate(self._after_sample_steps(job, samples), job.indices)

    def _after_sample_steps(self, job: Job, samples: Iterable[Sample]) -> list[Sample]:
        done = []
        for (index, repeat), sample in zip(job.rows(), samples, strict=True):
            if self.split or "index" not in sample:
                sample["index"] = index
            done.append(self.pipeline.run("sample", sample, self.seed, job.epoch, index, _CPU, repeat))
        activity.begin("collate")
        return done

    def _gathered(self, source: ColumnSource, job: Job) -> Sample:
        activity.begin("read")
        self._seed_globals(job.epoch, job.indices, "read", job.repeats)
        indices = np.array(job.indices, np.int64)
        return self._converted(self._without_other_index(source.gather(indices), indices), borrows=False)

    def _item(self, epoch: int, index: int, repeat: int) -> Any:
        activity.begin("read", index)
        if self.source.draws:
            self._seed_globals(epoch, index, "read", repeat)
        return self._without_other_index(self.source[index], index)

    def _without_other_index(self, item: Any, index: Any) -> Any:
        """A datamodule sets `index` to the sample's position, which would lose a value of the source's own."""
        if self.split and "index" in item:
            source = self.source
            whole, position = (source.whole, source.indices[index]) if isinstance(source, Subset) else (source, index)
            if not np.array_equal(item["index"], position):
                name = type(whole).__name__
                raise ConfigError(f"{name} gives a key 'index', which is kept for the sample's position. Rename it.")
        return item

    def _converted(self, item: Any, borrows: bool = True) -> Sample:
        # A datamodule's own first step may be written for its Pillow images.
        return convert.from_source(item, not self.split or self.pipeline.starts_with_geometry, borrows)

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
                skipped.append(Skip(int(candidate[0]), str(fault.file), fault.reason))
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
            others = [stand_ins[other] for other in rng.integers(len(stand_ins), size=_REPLACEMENT_TRIES - 1).tolist()]
            if self.has_stand_ins and (blocks := self.source.blocks()):  # first from the block that is at hand
                others[:_NEAR_TRIES] = rng.choice(
                    np.flatnonzero(blocks.of_sample == blocks.of_sample[index]), _NEAR_TRIES
                )
            for other in others:
                yield int(other), ~(index + size * repeat)  # negative, so unlike any of the stand-in's own draws


def title(split: str) -> str:
    return f"the {split} split" if split else "the data set"
