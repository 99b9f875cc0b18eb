"""The workers and the order that the `loader.*` settings ask for."""

import math
import multiprocessing
from dataclasses import dataclass

from stoker.base import jobs
from stoker.base.errors import ConfigError
from stoker.engine.fetch import Fetcher
from stoker.engine.sampler import TrainSampler
from stoker.engine.values import LoaderValues
from stoker.engine.workers import Workers, usable_cpus
from stoker.pipeline.pipeline import Pipeline
from stoker.sources.source import Source

_MOST_AUTO_WORKERS = 32
_SPARE_BATCHES = 2
_THREADS_THAT_FILL_THE_GIL = 4


@dataclass(frozen=True)
class LoaderSettings(LoaderValues):
    def start_workers(self, fetcher: Fetcher, ranks_on_node: int = 1, prefetch_factor: int | None = None) -> Workers:
        count = self.worker_count(ranks_on_node)
        processes = self.uses_processes(fetcher.pipeline, count)
        # What may draw from a global generator needs a process of its own, if one is cheap to start.
        processes |= bool(count) and self.mode == "auto" and fetcher.may_draw_globally and self._most_threads() == 1
        depth = count * prefetch_factor if prefetch_factor else count and count + _SPARE_BATCHES
        return Workers(fetcher, self, count, depth, processes)

    @property
    def can_start_processes(self) -> bool:
        return not multiprocessing.current_process().daemon

    def sampler(self, source: Source, seed: int, rank: int, world_size: int) -> TrainSampler:
        lengths = source.lengths() if self.order == "by_length" else None
        classes = source.classes() if self.order == "balanced" else None
        if self.order in ("by_length", "balanced") and lengths is None and classes is None:
            needed = "lengths" if self.order == "by_length" else "classes"
            raise ConfigError(f"loader.order={self.order} needs samples with {needed}; this data set has none.")
        arguments = self.batch_size, rank, world_size, seed, self.order, self.last_batch, lengths, classes
        return TrainSampler(len(source), *arguments, source.blocks())

    def worker_count(self, ranks_on_node: int) -> int:
        if self.num_workers != "auto":
            return self.num_workers
        return min(max(jobs.cpus_of_rank(usable_cpus(), ranks_on_node), 1), _MOST_AUTO_WORKERS)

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
        if not self.can_start_processes:
            return math.inf
        method = self.start_method or multiprocessing.get_start_method(allow_none=True)
        return 1 if (method or multiprocessing.get_all_start_methods()[0]) == "fork" else _THREADS_THAT_FILL_THE_GIL
