"""Which batches a run takes at a given step, on every rank, worked out without running it."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import PositiveInt

from stoker.app.runs import Run
from stoker.base.arguments import check_value
from stoker.base.errors import ConfigError
from stoker.engine.sampler import Job
from stoker.lightning import checkpoints, resume
from stoker.lightning.trainer import devices_on_node, stated_devices


class ScheduledBatch(NamedTuple):
    """A batch and its place in the run. Samples that were chosen by number have no `step`."""

    job: Job
    step: int | None = None
    rank: int = 0


class Schedule:
    """The batches of one split, under the run's `trainer` settings."""

    def __init__(self, run: Run, split: str, names_a_step: bool) -> None:
        self._trainer = run.config["trainer"]
        self._split = split
        saved = _adopt_checkpoint(run, split)
        if resume.GLOBAL_BATCH in saved and not stated_devices(self._trainer["devices"]):
            self.ranks = max(saved[resume.GLOBAL_BATCH] // run.data.batch_size, 1)
        else:
            self.ranks = devices_on_node(self._trainer) * _count(self._trainer, "num_nodes")
        if saved and names_a_step and (changes := resume.order_changes(saved, run.data, self.ranks)):
            raise ConfigError(
                f"These would not be the batches that the run saw: {'; '.join(changes)}.\n"
                "Undo the change, or choose samples with task.samples in place of a step."
            )
        sampler = run.data.sampler(split)
        self._samplers = [dataclasses.replace(sampler, rank=rank, world_size=self.ranks) for rank in range(self.ranks)]
        self.length = len(self._samplers[0])
        if isinstance(limit := self._trainer.get(f"limit_{split}_batches"), int | float):
            self.length = min(self.length, limit) if isinstance(limit, int) else int(self.length * limit)
        if self.length <= 0:
            raise ConfigError(
                f"The {split} split has no batch. Check trainer.limit_{split}_batches and loader.last_batch."
            )

    def at(self, epoch: int, steps: range) -> Iterator[ScheduledBatch]:
        if steps.stop > self.length:
            raise ConfigError(
                f"task.step: got {steps.stop - 1}, but an epoch of the {self._split} split has steps 0 to "
                f"{self.length - 1}. For a step as the training logs count it, use task.global_step."
            )
        by_rank = [list(sampler.jobs(epoch)) for sampler in self._samplers]
        for step in steps:
            for rank, jobs in enumerate(by_rank):
                if step < len(jobs) and jobs[step].indices:  # in evaluation, a rank may run out early
                    yield ScheduledBatch(jobs[step], step, rank)

    def at_global_step(self, global_step: int) -> Iterator[ScheduledBatch]:
        """Every batch whose gradient went into one step of the optimiser."""
        together = _count(self._trainer, "accumulate_grad_batches")
        epoch, step = divmod(global_step, math.ceil(self.length / together))
        return self.at(epoch, range(step * together, min((step + 1) * together, self.length)))


def _count(trainer: Mapping[str, Any], key: str) -> int:
    count: int = check_value(trainer.get(key, 1), PositiveInt, f"trainer.{key}")
    return count


def _adopt_checkpoint(run: Run, split: str) -> dict[str, Any]:
    """Evaluate as the checkpoint would be, or return what fixed the order of a resumed run's training."""
    path = run.checkpoint_path("last")
    if path is None or not (path.exists() or run.config["ckpt"]):
        return {}
    checkpoint = checkpoints.read(path)
    if split == "train":
        return (checkpoint["stoker"]["order"] or {}) if run.config["resume"] else {}
    run.use_settings_of(path, checkpoint)
    run.data.load_state_dict(checkpoint["stoker"])
    return {}
