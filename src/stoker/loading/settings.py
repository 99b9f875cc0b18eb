"""The `loader.*` settings."""

import math
import multiprocessing
import os
from dataclasses import dataclass
from typing import Literal

from stoker.base.errors import ConfigError
from stoker.loading.fetch import Fetcher
from stoker.loading.sampler import LastBatch, Order
from stoker.loading.workers import Workers, usable_cpus
from stoker.steps.pipeline import Pipeline

_MOST_AUTO_WORKERS = 32
_THREADS_THAT_FILL_THE_GIL = 4


@dataclass(frozen=True)
class LoaderSettings:
    """`conf/loader/default.yaml` explains each one."""

    batch_size: int = 32
    order: Order = "shuffle"
    last_batch: LastBatch = "keep"
    num_workers: int | Literal["auto"] = "auto"
    mode: Literal["auto", "threads", "processes"] = "auto"
    start_method: Literal["fork", "spawn", "forkserver"] | None = None
    on_error: Literal["raise", "skip"] = "raise"
    max_bad_fraction: float = 0.05
    timeout: float = 300.0

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise ConfigError(f"loader.batch_size: got {self.batch_size}; expected 1 or more.")
        if self.num_workers != "auto" and self.num_workers < 0:
            raise ConfigError(f"loader.num_workers: got {self.num_workers}; expected auto, or 0 or more.")
        if not 0 <= self.max_bad_fraction <= 1:
            raise ConfigError(f"loader.max_bad_fraction: got {self.max_bad_fraction}; expected 0 to 1.")
        if self.timeout <= 0:
            raise ConfigError(f"loader.timeout: got {self.timeout}; expected a number of seconds above 0.")

    def start_workers(self, fetcher: Fetcher, ranks_on_node: int = 1) -> Workers:
        count = self.worker_count(ranks_on_node)
        return Workers(fetcher, count, self.uses_processes(fetcher.pipeline, count), self.start_method, self.timeout)

    def worker_count(self, ranks_on_node: int) -> int:
        if self.num_workers != "auto":
            return self.num_workers
        cpus = usable_cpus()
        # SLURM may have bound this rank to its own share already.
        share = min(cpus, int(os.environ.get("SLURM_CPUS_PER_TASK", 0))) or cpus // ranks_on_node
        return min(max(share, 1), _MOST_AUTO_WORKERS)

    def uses_processes(self, pipeline: Pipeline, workers: int) -> bool:
        if workers == 0:
            return False
        steps = pipeline.drawing_globally("sample", "batch")
        if steps and self.mode == "threads":
            raise ConfigError(
                f"loader.mode=threads cannot run {', '.join(steps)}: threads would share its global random "
                "generator. Use loader.mode=auto or processes, or loader.num_workers=0."
            )
        if self.mode == "auto":
            return bool(steps) or workers > self._most_threads()
        return self.mode == "processes"

    def _most_threads(self) -> float:
        """Two processes already beat two threads (docs/performance.md), but only forked ones start at once."""
        if multiprocessing.current_process().daemon:  # it may have no children
            return math.inf
        method = self.start_method or multiprocessing.get_start_method(allow_none=True)
        return 1 if (method or multiprocessing.get_all_start_methods()[0]) == "fork" else _THREADS_THAT_FILL_THE_GIL
