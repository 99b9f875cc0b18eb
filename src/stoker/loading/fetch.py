"""From keys to a batch: the one function that threads and processes both run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.base import activity, randomness
from stoker.base.errors import ConfigError, DataError, StokerError
from stoker.loading.collate import collate, split_rows
from stoker.sources.source import ColumnSource, Source, describe
from stoker.steps.pipeline import Pipeline
from stoker.steps.sample import Sample

_REPLACEMENT_TRIES = 100
_CPU = torch.device("cpu")


class Job(NamedTuple):
    epoch: int
    indices: tuple[int, ...]


class Skip(NamedTuple):
    sample: int
    file: str
    reason: str


class Fetched(NamedTuple):
    """`job` lists the samples that the batch really holds. After the device stage, the batch is a plain dict."""

    job: Job
    batch: Sample | dict[str, Any]
    skipped: tuple[Skip, ...] = ()


@dataclass(frozen=True)
class Fetcher:
    source: Source
    pipeline: Pipeline
    split: str
    seed: int
    skips_bad_samples: bool = False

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

    def finish(self, job: Job, batch: Sample, device: torch.device) -> dict[str, Any]:
        """The device stage, for a batch that is on `device`."""
        if job.indices:
            with self.blaming(job):
                batch = self.pipeline.run("device", batch, self.seed, job.epoch, job.indices, device)
            activity.begin("transfer")
        return batch.to_dict(lambda value: value.plain())

    def batch(self, job: Job) -> Sample:
        """The samples of `job` after the sample and batch stages, read in full."""
        index = torch.from_numpy(np.array(job.indices, np.int64))
        if not job.indices:
            return Sample({"index": index})
        with self.blaming(job):
            batch = self._collated(job)
            batch["index"] = index
            batch = self.pipeline.run("batch", batch, self.seed, job.epoch, job.indices)
            activity.begin("collate")
            return batch.load()

    def _collated(self, job: Job) -> Sample:
        if isinstance(self.source, ColumnSource):
            activity.begin("read")
            columns = self.source.gather(np.array(job.indices, np.int64))
            if not self.pipeline.stages["sample"]:
                return Sample(columns)
            samples = iter(split_rows(columns, len(job.indices)))
        else:
            samples = map(self.read, job.indices)
        done = []
        for index, sample in zip(job.indices, samples, strict=True):
            sample["index"] = index
            done.append(self.pipeline.run("sample", sample, self.seed, job.epoch, index))
        activity.begin("collate")
        return collate(done, job.indices)

    def read(self, index: int) -> Sample:
        activity.begin("read", index)
        values: Mapping[str, Any] = self.source[index]
        if isinstance(values, Sample):
            return Sample(values)
        # As arrays they count as borrowed, so a step that works in place cannot change the source.
        return Sample({key: v.numpy() if isinstance(v, torch.Tensor) else v for key, v in values.items()})

    def doing(self, job: Job, now: activity.Activity) -> str:
        """Where a worker is, for messages."""
        if now.index != activity.WHOLE_BATCH:
            subject = describe(self.source, now.index)
        elif len(job.indices) == 1:
            subject = describe(self.source, job.indices[0])
        else:
            subject = f"the batch of {describe(self.source, job.indices[0])} and {list(job.indices[1:])}"
        return f"in step {now.step!r} on {subject} of the {self.split} split"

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

    def fault(self, epoch: int, index: int) -> DataError | None:
        """What is wrong with one sample, if anything."""
        try:
            self.batch(Job(epoch, (index,)))
        except DataError as error:
            return error
        return None

    def _located(self, job: Job, error: DataError) -> DataError:
        where = self.doing(job, activity.current())
        if activity.current().index == activity.WHOLE_BATCH:
            for index in job.indices:
                if fault := self.fault(job.epoch, index):
                    error, where = fault, self.doing(Job(job.epoch, (index,)), activity.current())
                    break
        advice = "Mend the file, or set loader.on_error=skip to go on without it."
        return DataError(error.file, error.reason, f"This happened {where}. {advice}")

    def _without_bad_samples(self, job: Job) -> tuple[Job, tuple[Skip, ...]]:
        kept: list[int] = []
        skipped: list[Skip] = []
        for index in job.indices:
            for candidate in self._candidates(job.epoch, index):
                if (fault := self.fault(job.epoch, candidate)) is None:
                    kept.append(candidate)
                    break
                skipped.append(Skip(candidate, fault.file, fault.reason))
            else:
                if self.split == "train":
                    last = skipped[-1]
                    raise StokerError(
                        f"Too much of the train split is bad: {_REPLACEMENT_TRIES} samples in a row failed. "
                        f"The last was {last.file}: {last.reason}"
                    )
        return Job(job.epoch, tuple(kept)), tuple(skipped)

    def _candidates(self, epoch: int, index: int) -> Iterator[int]:
        """The sample, then in training its stand-ins. They follow from its key, whoever finds it bad."""
        yield index
        if self.split == "train":
            rng = randomness.generator(self.seed, epoch, index, "replacement")
            yield from rng.integers(len(self.source), size=_REPLACEMENT_TRIES - 1).tolist()
