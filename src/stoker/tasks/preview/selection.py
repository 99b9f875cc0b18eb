"""Which batches a run takes at a given step, on every rank, worked out without running it."""

import dataclasses
import logging
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import PositiveInt

from stoker.app.runs import Run
from stoker.base.errors import ConfigError
from stoker.config.instantiate import check_value
from stoker.lightning import checkpoints, resume
from stoker.lightning.trainer import devices_on_node, stated_devices
from stoker.loading.sampler import Job

log = logging.getLogger(__name__)

_GLOBAL_BATCH = "loader.batch_size times the ranks"


class Chosen(NamedTuple):
    """A batch and its place in the run. Samples that were chosen by number have no `step`."""

    job: Job
    step: int | None = None
    rank: int = 0


class Schedule:
    """The batches of one split, under the run's `trainer` settings."""

    def __init__(self, run: Run, split: str) -> None:
        self._trainer = run.config["trainer"]
        self._split = split
        saved_batch = _adopt_checkpoint(run, split)
        batch_size = run.data.settings.batch_size
        if saved_batch and not stated_devices(self._trainer["devices"]):
            self.ranks = max(saved_batch // batch_size, 1)
        else:
            self.ranks = devices_on_node(self._trainer) * _count(self._trainer, "num_nodes")
        if saved_batch not in (None, self.ranks * batch_size):
            _warn_of_change(_GLOBAL_BATCH, saved_batch, self.ranks * batch_size)
        sampler = run.data.sampler(split)
        self._samplers = [dataclasses.replace(sampler, rank=rank, world_size=self.ranks) for rank in range(self.ranks)]
        self.length = len(self._samplers[0])
        if isinstance(limit := self._trainer.get(f"limit_{split}_batches"), int | float):
            self.length = min(self.length, limit) if isinstance(limit, int) else int(self.length * limit)
        if self.length <= 0:
            raise ConfigError(
                f"The {split} split has no batch. Check trainer.limit_{split}_batches and loader.last_batch."
            )

    def at(self, epoch: int, steps: range) -> Iterator[Chosen]:
        if steps.stop > self.length:
            raise ConfigError(
                f"task.step: got {steps.stop - 1}, but an epoch of the {self._split} split has steps 0 to "
                f"{self.length - 1}. For a step as the training logs count it, use task.global_step."
            )
        by_rank = [list(sampler.jobs(epoch)) for sampler in self._samplers]
        for step in steps:
            for rank, jobs in enumerate(by_rank):
                if step < len(jobs) and jobs[step].indices:  # in evaluation, a rank may run out early
                    yield Chosen(jobs[step], step, rank)

    def at_global_step(self, global_step: int) -> Iterator[Chosen]:
        """Every batch whose gradient went into one step of the optimiser."""
        together = _count(self._trainer, "accumulate_grad_batches")
        epoch, step = divmod(global_step, math.ceil(self.length / together))
        return self.at(epoch, range(step * together, min((step + 1) * together, self.length)))


def _count(trainer: Mapping[str, Any], key: str) -> int:
    count: int = check_value(trainer.get(key, 1), PositiveInt, f"trainer.{key}")
    return count


def _adopt_checkpoint(run: Run, split: str) -> int | None:
    """Evaluate with the run's `info`, or check that training's order is the run's and give its global batch size."""
    path = run.checkpoint_path("last")
    if path is None or not (path.exists() or run.config["ckpt"]):
        return None
    checkpoint = checkpoints.read(path)
    if split != "train":
        run.data.use_info(checkpoint["stoker"]["info"])
        return None
    if not run.config["resume"]:
        return None
    saved = checkpoint.get(type(run.data).__qualname__, {}).get("order") or {}
    for name, now in (resume.save(run.data, None)["order"] or {}).items():
        if name != _GLOBAL_BATCH and saved.get(name, now) != now:
            _warn_of_change(name, saved[name], now)
    global_batch: int | None = saved.get(_GLOBAL_BATCH)
    return global_batch


def _warn_of_change(name: str, saved: object, now: object) -> None:
    log.warning("These are not the batches that the run saw: %s was %s and is now %s.", name, saved, now)
