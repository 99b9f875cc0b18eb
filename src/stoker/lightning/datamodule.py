"""The base of every data set: a subclass opens its splits, and this class does the rest."""

import dataclasses
import logging
import operator
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, TypedDict

import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import ArrayLike, NDArray
from pytorch_lightning.trainer.states import TrainerFn

from stoker.base import ranks
from stoker.base.errors import ConfigError
from stoker.base.info import Info
from stoker.config import composition
from stoker.config.instantiate import call
from stoker.config.pipelines import build_pipeline
from stoker.lightning import progress, resume
from stoker.lightning.loaders import EvalLoader, TrainLoader
from stoker.loading.cache_size import announce
from stoker.loading.delivery import Delivery
from stoker.loading.fetch import Fetcher, Job
from stoker.loading.sampler import EvalSampler, LastBatch, Order, TrainSampler
from stoker.loading.settings import LoaderSettings
from stoker.loading.skips import SkipLog
from stoker.loading.workers import Workers
from stoker.sources.source import Source
from stoker.sources.splits import Splits
from stoker.steps.pipeline import Pipeline, Steps
from stoker.storage import cache as caching

log = logging.getLogger(__name__)


class DataOptions(TypedDict, total=False):
    """The keyword arguments of every datamodule: `def __init__(self, ..., **options: Unpack[DataOptions])`."""

    transforms: Mapping[str, Steps] | None
    val_fraction: float | None
    cache: bool | Literal["proxy"] | None
    cache_dir: str | os.PathLike[str] | None
    cache_max_gb: float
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


class DataModule(pl.LightningDataModule, ABC):
    """A data set with its pipelines and loaders. The constructor touches no data.

    `transforms` has the steps for `train` and for `eval`. Whatever is not given, of those, `cache` and the
    `loader.*` settings, comes from the YAML file that `name` names.
    """

    name: str = ""
    """The data set's `dataset=` choice."""

    demo_version: ClassVar[int] = 1
    """Raise it when `write_demo` changes, so that cached demo data is written again."""

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        *,
        transforms: Mapping[str, Steps] | None = None,
        val_fraction: float | None = None,
        cache: bool | Literal["proxy"] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_max_gb: float = 50.0,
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
        self.demo = root is None
        self.val_fraction = None if val_fraction is None else float(val_fraction)  # a checkpoint holds no NumPy
        self.seed = operator.index(seed)
        self.settings: LoaderSettings = call(LoaderSettings, loader, "loader")
        folder = Path(cache_dir or caching.default_folder()).expanduser().absolute()
        self.cache = caching.Cache(folder, cache_max_gb, keeps_media=bool(cache), keeps_proxies=cache == "proxy")
        self.skips = SkipLog(self.settings.max_bad_fraction)
        self.waited_s = 0.0
        """How long a trainer has waited for training batches."""
        self.predict_split = "test"
        self.has_trained_info = False
        """Whether `info` came from a checkpoint. The files then need no labels, and must fit its classes."""
        self._root = root
        self._announced: set[str] = set()
        self._describing: set[int] = set()
        self._transforms = dict(transforms or {})
        self._splits = Splits(self)
        self._pipelines: dict[str, Pipeline] = {}
        self._workers: dict[str, Workers] = {}

    # What a data set provides

    @abstractmethod
    def open(self, split: str) -> Source:
        """Index one of `splits()` under `self.root`. Map names to numbers through `self.info`."""

    def splits(self) -> Collection[str]:
        """The splits that the files hold. Without `val`, the test split stands in for it."""
        return ("train", "test")

    def describe(self) -> Mapping[str, Any]:
        """The facts for `info`. Testing takes them from the checkpoint instead."""
        return {}

    def measure(self, name: str) -> Mapping[str, Any]:
        """Facts for `info` that are too costly to work out unless a step `needs` one of them."""
        raise ConfigError(f"A step needs the data's {name!r}, which {type(self).__name__} cannot provide.")

    def has_labels(self, split: str) -> bool:
        """Whether one of `splits()` can be scored. A challenge's test split cannot."""
        return True

    def default_val_fraction(self) -> float:
        """The share of train to hold out when `val_fraction` is not given."""
        return 0.0

    def step_options(self) -> Mapping[str, Any]:
        """The constructor's arguments that the default steps refer to, as `${dataset.NAME}`."""
        return {}

    def write_demo(self, folder: Path) -> None:
        """Generate learnable data in the real layout."""
        raise ConfigError(f"{type(self).__name__} has no demo data. Set dataset.root=PATH.")

    # The data

    @cached_property
    def root(self) -> Path:
        if self._root is None:
            log.info("dataset.root is not set, so this run uses generated demo data.")
            key = type(self).__module__, type(self).__qualname__, self.demo_version
            return self.cache.folder("demo", key, self.write_demo)
        root = Path(self._root).expanduser().absolute()
        if self._root == "" or not root.exists():
            shown = root if self._root else "an empty path"
            raise ConfigError(f"dataset.root: {shown} does not exist. Mend it, or leave it out for demo data.")
        return root

    @cached_property
    def info(self) -> Info:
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
            self.info, self._splits, self._pipelines = Info(info), Splits(self), {}
        self.has_trained_info = True

    def has_split(self, split: str) -> bool:
        return self._splits.origin(split) is not None

    def can_score(self, split: str) -> bool:
        origin = self._splits.origin(split)
        return origin is not None and self.has_labels(origin)

    def distinct_splits(self) -> list[str]:
        """The splits, without one that only stands in for another."""
        return self._splits.distinct()

    def source(self, split: str) -> Source:
        return self._splits.source(split)

    def without_held_out(self, values: ArrayLike) -> NDArray[Any]:
        """Of a row for each sample of `open("train")`, those that are trained on. Take statistics of these alone."""
        return np.asarray(values)[self._splits.not_held_out()]

    def pipeline(self, split: str) -> Pipeline:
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
        (batch,) = self._deliver(split, [Job(operator.index(epoch), chosen)], device)
        return batch

    def stream(self, split: str, epoch: int, device: torch.device | str, start: int = 0) -> Iterator[dict[str, Any]]:
        """The batches from number `start` on. One with no samples in it is kept, and has only `index`."""
        epoch = operator.index(epoch)
        batches = self.sampler(split).batches(epoch)[start:]
        return self._deliver(split, (Job(epoch, tuple(batch.tolist())) for batch in batches), device)

    def _deliver(self, split: str, jobs: Iterable[Job], device: torch.device | str) -> Iterator[dict[str, Any]]:
        delivery = Delivery(self.fetcher(split), device)
        for sent in delivery.sent_ahead(self.workers(split).map(jobs, delivery.finishes_in_worker)):
            if sent.fetched.skipped:
                self.skips.add(split, len(self.source(split)), sent.fetched.skipped)
            if self.cache.keeps_media and split not in self._announced and sent.fetched.job.indices:
                self._announced.add(split)
                announce(self.cache, self.fetcher(split), sent.fetched.job)
            yield delivery.receive(sent)

    def sampler(self, split: str) -> TrainSampler | EvalSampler:
        source, settings = self.source(split), self.settings
        if split != "train":
            return EvalSampler(len(source), settings.batch_size, *ranks.position())
        lengths = source.lengths() if settings.order == "by_length" else None
        if settings.order == "by_length" and lengths is None:
            raise ConfigError("loader.order=by_length needs samples with lengths; this data set has none.")
        sampler = TrainSampler(
            len(source),
            settings.batch_size,
            *ranks.position(),
            self.seed,
            settings.order,
            settings.last_batch,
            lengths,
        )
        if len(sampler) == 0:
            raise ConfigError(
                f"loader.last_batch=drop leaves no batch: {len(source)} samples are fewer than one batch of "
                f"{sampler.global_batch_size}. Lower loader.batch_size, or use keep or wrap."
            )
        return sampler

    def fetcher(self, split: str) -> Fetcher:
        skips = self.settings.on_error == "skip"
        return Fetcher(self.source(split), self.pipeline(split), split, self.seed, skips)

    def workers(self, split: str) -> Workers:
        if split not in self._workers or self._workers[split].closed:
            ranks_on_node = self.trainer.num_devices if self.trainer else ranks.on_this_node()
            self._workers[split] = self.settings.start_workers(self.fetcher(split), ranks_on_node)
        return self._workers[split]

    def configure(self, **loader: Any) -> None:
        """Change `loader.*` settings, such as `num_workers`. The workers start afresh."""
        self.close()
        self.settings = call(LoaderSettings, {**dataclasses.asdict(self.settings), **loader}, "loader")
        self.skips.max_bad_fraction = self.settings.max_bad_fraction

    def close(self) -> None:
        """Stop the workers. They start again when a batch is asked for."""
        while self._workers:
            self._workers.popitem()[1].close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_workers": {}}

    # Lightning

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "trainer" and any(cls.__module__.startswith("lightning.") for cls in type(value).__mro__):
            raise ConfigError(
                "Lightning's two packages cannot be mixed, and Stoker uses pytorch_lightning. "
                "Write `import pytorch_lightning as L`: the names are the same."
            )
        super().__setattr__(name, value)

    def __str__(self) -> str:
        # Lightning's would open every split, and fails on loaders that are not DataLoaders.
        return f"{type(self).__name__}({'demo data' if self.demo else self._root}, batch_size={self.batch_size})"

    @property
    def batch_size(self) -> int:
        """`loader.batch_size`, under the name by which Lightning's `Tuner` and its users set it."""
        return self.settings.batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        if size != self.batch_size:
            self.configure(batch_size=size)

    def train_dataloader(self) -> TrainLoader:
        return TrainLoader(self)

    def val_dataloader(self) -> EvalLoader | list[EvalLoader]:
        return EvalLoader(self, "val") if self.has_split("val") else []

    def test_dataloader(self) -> EvalLoader:
        return EvalLoader(self, "test")

    def predict_dataloader(self) -> EvalLoader:
        return EvalLoader(self, self.predict_split)

    def teardown(self, stage: str) -> None:
        self.close()

    def state_dict(self) -> dict[str, Any]:
        trained_on, held_out = resume.fingerprint(self._splits.unsplit()), self._splits.fraction
        return resume.save(self) | {"trained_on": trained_on, "root": str(self.root), "held_out": held_out}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on with training, or else get ready to evaluate the model that was saved with this state."""
        if self.trainer and self.trainer.state.fn == TrainerFn.FITTING:
            resume.restore(self, state_dict)
            progress.settle(self.trainer)
            return
        self.use_info(state_dict["info"])
        splits = self._splits.for_evaluating(state_dict["trained_on"], state_dict["root"], state_dict["held_out"])
        if splits is not self._splits:
            self.close()
            self._splits = splits
