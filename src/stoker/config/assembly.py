"""A data set's splits, pipelines and loaders, assembled from its arguments and its YAML file."""

import dataclasses
import itertools
import logging
import operator
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from types import CodeType
from typing import Any, Literal, TypedDict

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from stoker.base.errors import ConfigError
from stoker.base.info import Info
from stoker.base.stopwatch import Stopwatch
from stoker.config import composition
from stoker.config.instantiate import call
from stoker.config.pipelines import build_pipeline
from stoker.loading.cache_size import announce
from stoker.loading.feed import Feed
from stoker.loading.fetch import Fetcher
from stoker.loading.loader import Loader, Split
from stoker.loading.sampler import EvalSampler, Job, TrainSampler, repeats_in
from stoker.loading.settings import LoaderSettings
from stoker.loading.skips import SkipLog
from stoker.loading.values import LastBatch, Order
from stoker.loading.workers import Workers
from stoker.sources.reader import Reader
from stoker.sources.source import Source
from stoker.sources.splits import Splits
from stoker.steps.pipeline import Pipeline, Steps
from stoker.storage import cache as caching
from stoker.storage.addresses import refuse_secrets
from stoker.storage.roots import open_root

log = logging.getLogger(__name__)


class DataOptions(TypedDict, total=False):
    """The keyword arguments of every datamodule: `def __init__(self, ..., **options: Unpack[DataOptions])`."""

    transforms: Mapping[str, Steps] | None
    val_fraction: float | None
    cache: bool | Literal["proxy"] | None
    cache_dir: str | os.PathLike[str] | None
    cache_max_gb: float
    cache_remote: bool
    seed: int
    batch_size: int
    order: Order
    last_batch: LastBatch
    num_workers: int | Literal["auto"]
    mode: Literal["auto", "threads", "processes"]
    start_method: Literal["fork", "spawn", "forkserver"] | None
    on_error: Literal["raise", "skip"]
    max_bad_fraction: float
    timeout: float


class Assembly(Reader):
    """A data set with its pipelines and loaders. The constructor touches no data.

    `transforms` has the steps for `train` and for `eval`. Whatever is not given, of those, `cache` and the
    `loader.*` settings, comes from the YAML file that `name` names.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        *,
        transforms: Mapping[str, Steps] | None = None,
        val_fraction: float | None = None,
        cache: bool | Literal["proxy"] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_max_gb: float = 50.0,
        cache_remote: bool = False,
        seed: int = 0,
        **loader: Any,
    ) -> None:
        super().__init__()
        if val_fraction is not None and not 0 <= val_fraction < 1:
            raise ConfigError(f"dataset.val_fraction: got {val_fraction}; expected 0 up to, but not, 1.")
        if unknown := set(transforms or ()) - {"train", "eval"}:
            raise ConfigError(f"dataset.transforms has train and eval; got {', '.join(sorted(unknown))}.")
        if self.name and (cache is None or "batch_size" not in loader):
            defaults = composition.dataset_defaults(self.name)
            loader = {**defaults["loader"], **loader}
            cache = defaults["dataset"].get("cache") if cache is None else cache
        refuse_secrets(str(root))
        self.demo = root is None and type(self).write_demo is not Reader.write_demo
        self.val_fraction = None if val_fraction is None else float(val_fraction)  # a checkpoint holds no NumPy
        self.seed = operator.index(seed)
        self.settings: LoaderSettings = call(LoaderSettings, loader, "loader")
        folder = Path(cache_dir or caching.default_folder()).expanduser().absolute()
        self.cache = caching.Cache(folder, cache_max_gb, bool(cache), cache == "proxy", cache_remote or bool(cache))
        self.skips = SkipLog(self.settings.max_bad_fraction)
        self.waiting = Stopwatch()
        """How long a trainer's device has waited for training batches."""
        self.has_trained_info = False
        """Whether `info` came from a checkpoint. The files then need no labels, and must fit its classes."""
        self._root = root
        self._announced: set[str] = set()
        self._describing: set[int] = set()
        self._transforms = dict(transforms or {})
        self._splits = Splits(self)
        self._pipelines: dict[str, Pipeline] = {}
        self._loaders: dict[str, Loader] = {}
        self._made_with = self.seed, self.settings

    # The data

    @cached_property
    def root(self) -> Path:
        """The data's folder or file: `dataset.root`, or else the demo data, which is written on first use."""
        if self._root is None:
            if self.demo:
                log.info("dataset.root is not set, so this run uses generated demo data.")
            code = _instructions(getattr(self.write_demo, "__code__", None))
            key = type(self).__module__, type(self).__qualname__, self.demo_version, code
            return self.cache.folder("demo", key, self.write_demo)
        if self._root == "":
            raise ConfigError("dataset.root: an empty path does not exist. Mend it, or leave it out for demo data.")
        return open_root(self._root, self.cache, self.reads_archives)

    @property
    def _location(self) -> str:
        has_files = self.demo or self._root is not None or "root" in vars(self)
        return str(self.root) if has_files else type(self).__name__

    @cached_property
    def info(self) -> Info:
        """What `describe` returned, or what a trained model's checkpoint holds."""
        if (thread := threading.get_ident()) in self._describing:
            raise ConfigError(
                f"{type(self).__name__}.describe() opens a split, so open() cannot read self.info. "
                "Take the names from self.info only if self.has_trained_info, and otherwise from the files."
            )
        self._describing.add(thread)
        try:
            return Info(self.describe())
        finally:
            self._describing.remove(thread)

    def use_info(self, info: Mapping[str, Any]) -> None:
        """Adopt the facts that a model was trained with, such as its classes or vocabulary."""
        if self.__dict__.get("info") != info:
            self.close()
            self.info, self._splits, self._pipelines = Info(info), Splits(self, self._splits.rule), {}
        self.has_trained_info = True

    def has_split(self, split: str) -> bool:
        """Whether `train`, `val` or `test` exists, in the files or by holding out."""
        return self._splits.origin(split) is not None

    def can_score(self, split: str) -> bool:
        """Whether the split exists and has labels."""
        origin = self._splits.origin(split)
        return origin is not None and self.has_labels(origin)

    def distinct_splits(self) -> list[str]:
        """The splits, without one that only stands in for another."""
        return self._splits.distinct()

    def source(self, split: str) -> Source:
        """The split's samples before any step. Unlike `open`, it knows what is held out."""
        return self._splits.source(split)

    def without_held_out(self, values: ArrayLike) -> NDArray[Any]:
        """Of a row for each sample of `open("train")`, those that are trained on. Take statistics of these alone."""
        return np.asarray(values)[self._splits.not_held_out()]

    def pipeline(self, split: str) -> Pipeline:
        """The steps that the split's samples go through."""
        phase = "train" if split == "train" else "eval"
        if phase not in self._pipelines:
            steps = self._transforms.get(phase)
            if phase not in self._transforms and self.name:
                defaults = composition.dataset_defaults(self.name, self.step_options())["dataset"]
                steps = (defaults.get("transforms") or {}).get(phase)
            pipeline = build_pipeline(steps or {}, f"dataset.transforms.{phase}")
            pipeline.setup(self.info, self.measure)
            log.info("%s pipeline: %s", phase, pipeline)
            self._pipelines[phase] = pipeline
        return self._pipelines[phase]

    # Batches

    def batches(
        self, split: str = "train", epoch: int = 0, device: torch.device | str = "cpu"
    ) -> Iterator[dict[str, Any]]:
        """One epoch, as a model would receive it. Under `torch.distributed`, this rank's share."""
        return (batch for batch in self.stream(split, epoch, device) if len(batch["index"]))

    def batch(
        self, split: str, indices: Iterable[int], epoch: int = 0, device: torch.device | str = "cpu"
    ) -> dict[str, Any]:
        """Any chosen samples as one batch, augmented as in `epoch`."""
        chosen, size = tuple(map(operator.index, indices)), len(self.source(split))
        if outside := [index for index in chosen if not 0 <= index < size]:
            raise IndexError(f"the {split} split has samples 0 to {size - 1}; got {outside[0]}")
        job = Job.of(operator.index(epoch), chosen, repeats_in(np.array(chosen, np.int64)).tolist())
        (batch,) = self._deliver(split, [job], device)
        return batch

    def stream(
        self,
        split: str,
        epoch: int,
        device: torch.device | str,
        start: int = 0,
        stop: int | None = None,
        last: bool = False,
    ) -> Iterator[dict[str, Any]]:
        """The batches from number `start` on. One with no samples in it is kept, and has only `index`.

        After a whole epoch of training that is not the `last`, the workers go on to the next.
        """
        epoch, sampler = operator.index(epoch), self.sampler(split)
        jobs = itertools.islice(sampler.jobs(epoch, start), None if stop is None else max(stop - start, 0))
        looks_ahead = split == "train" and not last and not start
        return self._deliver(split, jobs, device, sampler.jobs(epoch + 1) if looks_ahead else ())

    def _deliver(
        self, split: str, jobs: Iterable[Job], device: torch.device | str, then: Iterable[Job] = ()
    ) -> Iterator[dict[str, Any]]:
        for job, batch in self._feed(split).deliver(jobs, device, then):
            if self.cache.keeps_media and split not in self._announced and job.indices:
                self._announced.add(split)
                announce(self.cache, self.fetcher(split), job)
            yield batch

    def loader(self, split: str) -> Loader:
        """The `Loader` that all of this split's batches come through."""
        if self._made_with != (self.seed, self.settings):
            self.close()
            self._made_with = self.seed, self.settings
        if split not in self._loaders:
            options = dataclasses.asdict(self.settings)
            if split != "train":
                del options["order"], options["last_batch"]
            source, pipeline, place = self.source(split), self.pipeline(split), Split(split, self.skips)
            self._loaders[split] = Loader(source, pipeline, seed=self.seed, split=place, **options)
        return self._loaders[split]

    def sampler(self, split: str) -> TrainSampler | EvalSampler:
        sampler = self.loader(split).passes.sampler()
        if isinstance(sampler, TrainSampler) and len(sampler) == 0:
            raise ConfigError(
                f"loader.last_batch=drop leaves no batch: {sampler.size} samples are fewer than one batch of "
                f"{sampler.global_batch_size}. Lower loader.batch_size, or use keep or wrap."
            )
        return sampler

    def fetcher(self, split: str) -> Fetcher:
        return self._feed(split).fetcher

    def workers(self, split: str) -> Workers:
        return self._feed(split).workers

    def _feed(self, split: str) -> Feed:
        feed = self.loader(split).passes.feed
        feed.ranks_on_node = self._ranks_on_node()
        return feed

    def _ranks_on_node(self) -> int | None:
        """None leaves it to the launcher's environment."""
        return None

    def configure(self, **loader: Any) -> None:
        """Change `loader.*` settings, such as `num_workers`. The workers start afresh."""
        self.close()
        self.settings = call(LoaderSettings, {**dataclasses.asdict(self.settings), **loader}, "loader")
        self.skips.max_bad_fraction = self.settings.max_bad_fraction

    def close(self) -> None:
        """Stop the workers. They start again when a batch is asked for."""
        while self._loaders:
            self._loaders.popitem()[1].close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_loaders": {}}


def _instructions(code: object) -> object:
    """What a function does, without its comments and line numbers, and alike in every process."""
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, [_instructions(constant) for constant in code.co_consts]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else repr(code)
