"""Naming the steps that give two results for one input and one key."""

from typing import Any

import torch

from stoker.base.errors import DataError
from stoker.loading.fetch import Fetcher
from stoker.loading.sampler import Job
from stoker.media.lazy import Spatial
from stoker.steps.collate import collate
from stoker.steps.pipeline import Pipeline
from stoker.steps.sample import Sample
from stoker.steps.transform import Stage
from stoker.tasks.check.inspection import contents


def unrepeatable_steps(fetcher: Fetcher, jobs: list[Job]) -> list[str]:
    """Run each step twice on the samples of `jobs`. The source counts as a step called `read`."""
    culprits: set[str] = set()

    def through(stage: Stage, sample: Sample, epoch: int, index: int | tuple[int, ...]) -> Sample:
        for step in fetcher.pipeline.stages[stage]:
            alone = Pipeline([step])
            first, second = (alone.run(stage, _copied(sample), fetcher.seed, epoch, index) for _ in range(2))
            if _differ(first, second):
                culprits.add(step.name)
            sample = first
        return sample

    for job in jobs:
        with fetcher.blaming(job):
            try:
                samples = []
                for index in job.indices:
                    if _differ(sample := fetcher.read(index, job.epoch), fetcher.read(index, job.epoch)):
                        culprits.add("read")
                    sample["index"] = index
                    samples.append(through("sample", sample, job.epoch, index))
                batch = through("batch", collate(samples, job.indices), job.epoch, job.indices)
                through("device", batch, job.epoch, job.indices)
            except DataError:
                continue  # bad files are reported by the pass that reads them all
    return [name for name in ("read", *(step.name for step in fetcher.pipeline.steps)) if name in culprits]


def _differ(first: Sample, second: Sample) -> bool:
    return contents(first) != contents(second)


def _copied(sample: Sample) -> Sample:
    """A copy that a step may change. Whatever is unread stays unread."""
    return Sample({key: _copied_value(sample.raw(key)) for key in sample})


def _copied_value(value: Any) -> Any:
    if isinstance(value, Spatial):  # a pending window may lie over a tensor, but reading it never changes that
        return value if value.tensor is None else value.holding(value.tensor.clone())
    if isinstance(value, Sample):
        return _copied(value)
    if isinstance(value, list):
        return type(value)(map(_copied_value, value))
    return value.clone() if isinstance(value, torch.Tensor) else value
