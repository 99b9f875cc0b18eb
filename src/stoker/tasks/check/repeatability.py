"""Naming the steps that give two results for one input and one key."""

import dataclasses
from contextlib import suppress
from typing import Any

import torch

from stoker.base.errors import DataError
from stoker.engine.fetch import Fetcher
from stoker.engine.sampler import Job
from stoker.pipeline.pipeline import Pipeline, Step
from stoker.pipeline.sample import Sample, map_tensors
from stoker.tasks.check.inspection import contents


def unrepeatable_steps(fetcher: Fetcher, jobs: list[Job]) -> list[str]:
    """Run each step twice on the samples of `jobs`. The source counts as a step called `read`."""
    culprits: set[str] = set()

    class Twice(Step):
        def apply(self, sample: Sample, *key: Any) -> Sample:
            first, second = (Step.apply(self, map_tensors(sample, torch.clone), *key) for _ in range(2))
            if contents(first) != contents(second):
                culprits.add(self.name)
            return first

    twice = dataclasses.replace(fetcher, pipeline=Pipeline([Twice(*step) for step in fetcher.pipeline.steps]))
    for job in jobs:
        with suppress(DataError):  # bad files are reported by the pass that reads them all
            twice(job, finish=True)
            if any(contents(twice.read(own, job.epoch)) != contents(twice.read(own, job.epoch)) for own in job.indices):
                culprits.add("read")
    return [name for name in ("read", *(step.name for step in fetcher.pipeline.steps)) if name in culprits]
