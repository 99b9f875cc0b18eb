"""`DataModule`: a data set's splits, pipelines and loaders, for a plain loop or a Lightning `Trainer`."""

import dataclasses
import itertools
import logging
import operator
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from types import CodeType
from typing import Any, ClassVar, Literal, TypedDict, cast

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pytorch_lightning import Trainer

from stoker.base import ranks
from stoker.base.arguments import check_arguments
from stoker.base.errors import ConfigError
from stoker.base.info import Info
from stoker.base.stopwatch import Stopwatch
from stoker.config import composition
from stoker.config.instantiate import call
from stoker.config.pipelines import build_pipeline
from stoker.engine.cache_size import announce
from stoker.engine.engine import Engine
from stoker.engine.fetch import Fetched, Fetcher
from stoker.engine.sampler import EvalSampler, Job, TrainSampler, repeats_in
from stoker.engine.settings import LoaderSettings
from stoker.engine.skips import SkipLog
from stoker.engine.values import LastBatch, Order
from stoker.engine.workers import Workers
from stoker.lightning import lightning_private, resume
from stoker.lightning.loaders import EvalLoader, TrainLoader, refuse_choosing_by_test_data
from stoker.lightning.packages import AnyDataModule
from stoker.loader.loader import Loader, Split
from stoker.pipeline.pipeline import Pipeline, Steps
from stoker.sources.source import Source, Subset
from stoker.sources.splits import SPLITS, Splits
from stoker.storage import Cache, default_folder, open_root, refuse_secrets

log = logging.getLogger(__name__)


class DataOptions(TypedDict, total=False):
    """The keyword arguments of `DataModule`, for a subclass's `def __init__(self, **options: Unpack[DataOptions])`."""

    transforms: Mapping[str, Steps] | None
    val_fraction: float | None
    folds: int | None
    fold: int
    zip_encoding: str | None
    cache: bool | Literal["proxy"] | None
    cache_dir: str | os.PathLike[str] | None
    cache_max_gb: float
    cache_remote: bool
    seed: int
    score_trained: bool
    batch_size: int
    order: Order
    last_batch: LastBatch
    num_workers: int | Literal["auto"]
    mode: Literal["auto", "threads", "processes"]
    start_method: Literal["fork", "spawn", "forkserver"] | None
    on_error: Literal["raise", "skip"]
    max_bad_fraction: float
    timeout: float


class DataModule(AnyDataModule, ABC):
    """A data set with its steps and loaders, as a `LightningDataModule` of either Lightning package.

    A subclass sets `name` and defines `open`, and usually `splits` and `describe`. The constructor reads no data.
    Where they are not given, `transforms`, `cache` and the loader's settings come from the YAML file called `name`.

    Args:
        root: The data's folder, file, archive or URL. Without it, demo data is generated.
        transforms: The steps for `train` and for `eval`.
        val_fraction: The share of the training samples to hold out for validation.
        folds: For cross-validation, the number of parts to cut the training samples into.
        fold: The part that is val, from 1.
        zip_encoding: The encoding of the names in a zip file that states none, such as `"gbk"`.
        cache: Whether to keep decoded media on disk. `"proxy"` keeps small copies of videos.
        cache_dir: The cache's folder.
        cache_max_gb: The most that the cache may take.
        cache_remote: Whether to keep files that were fetched from a URL.
        seed: Decides the order of samples and every random draw of the steps.
        score_trained: Whether to score samples that the model was trained on, which otherwise stops the run.
        **loader: Any `loader.*` setting, such as `batch_size`.
    """

    name: str = ""
    """The data set's `dataset=` choice."""

    demo_version: ClassVar[int] = 1
    """Demo data is written again when `write_demo` is edited. Raise this when something else that it uses changes."""

    reads_archives: bool | Callable[[Path], bool] = False
    """Set it to get an archive, or a folder of tar shards, as a `root` that behaves like the unpacked folder.

    A function decides from the root, before any archive is indexed. If it says no, the root stays as it was given.
    """

    predict_split = "test"
    shards_evaluation = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        check_arguments(cls)

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        *,
        transforms: Mapping[str, Steps] | None = None,
        val_fraction: float | None = None,
        folds: int | None = None,
        fold: int = 1,
        zip_encoding: str | None = None,
        cache: bool | Literal["proxy"] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_max_gb: float = 50.0,
        cache_remote: bool = False,
        seed: int = 0,
        score_trained: bool = False,
        **loader: Any,
    ) -> None:
        super().__init__()
        if val_fraction is not None and not 0 <= val_fraction < 1:
            raise ConfigError(f"dataset.val_fraction: got {val_fraction}; expected 0 up to, but not, 1.")
        if (folds is not None and folds < 2) or not 1 <= fold <= (folds or 1):
            raise ConfigError(f"dataset.fold={fold} must be from 1 to dataset.folds, which is 2 or more; got {folds}.")
        if folds and val_fraction is not None:
            raise ConfigError("dataset.folds and dataset.val_fraction both choose val. Set one of them to null.")
        self._fold: list[int] | None = [fold, folds] if folds else None
        val_fraction = 1 / folds if folds else val_fraction
        if unknown := set(transforms or ()) - {"train", "eval"}:
            raise ConfigError(f"dataset.transforms has train and eval; got {', '.join(sorted(unknown))}.")
        if self.name and (cache is None or "batch_size" not in loader):
            defaults = composition.dataset_defaults(self.name)
            loader = {**defaults["loader"], **loader}
            cache = defaults["dataset"].get("cache") if cache is None else cache
        refuse_secrets(str(root))
        self.demo = root is None and type(self).write_demo is not DataModule.write_demo
        self.val_fraction = None if val_fraction is None else float(val_fraction)  # a checkpoint holds no NumPy
        self.seed = operator.index(seed)
        self.settings: LoaderSettings = call(LoaderSettings, loader, "loader")
        self.score_trained = score_trained
        folder = cast(Path, cache_dir or default_folder())
        keeps = bool(cache), cache == "proxy", cache_remote or bool(cache)
        self.cache = Cache(folder, cache_max_gb, *keeps, zip_encoding)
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
        self._made_with: object = None

    # What a subclass defines

    @abstractmethod
    def open(self, split: str) -> Source:
        """Index one split of the files under `self.root`. Map names to numbers through `self.info`.

        If `describe` opens a split, as `without_held_out` may, read `self.info` only if `self.has_trained_info`.

        Args:
            split: One of `splits()`.
        """

    def splits(self) -> Collection[str]:
        """Which of `train`, `val` and `test` the files have. Without `val`, the test split stands in for it."""
        return ("train", "test")

    def describe(self) -> Mapping[str, Any]:
        """The facts that a model needs, such as `classes`. They become `info`. Testing takes the checkpoint's."""
        return {}

    def measure(self, name: str) -> Mapping[str, Any]:
        """More facts for `info`, which are too costly to work out unless a step `needs` one.

        Args:
            name: The fact that a step needs. The result must have it.
        """
        raise ConfigError(f"A step needs the data's {name!r}, which {type(self).__name__} cannot provide.")

    def has_labels(self, split: str) -> bool:
        """Whether a split of the files has labels. A challenge's test split has none.

        Args:
            split: One of `splits()`.
        """
        return True

    def scores_training_data(self, split: str) -> bool:
        """Whether the user has asked to score samples that were trained on. By default, `score_trained`.

        Args:
            split: `val` or `test`.
        """
        return self.score_trained

    def default_val_fraction(self) -> float:
        """The share of train to hold out when `val_fraction` is not given."""
        return 0.0

    def step_options(self) -> Mapping[str, Any]:
        """The constructor's arguments that the default steps refer to, as `${dataset.NAME}`."""
        return {}

    def sample_of(self, given: Any) -> Mapping[str, Any]:
        """Make a sample of what a trained model is asked about. It must not need `root`.

        Args:
            given: The argument of `load_run(...).predict`, such as a file or an array.
        """
        raise ConfigError(f"{type(self).__name__} makes no sample of a {type(given).__name__}. Give it as a dict.")

    def write_demo(self, folder: Path) -> None:
        """Generate a small, learnable data set in the real layout, for runs without a root.

        Args:
            folder: An empty folder, which becomes the root.
        """
        raise ConfigError(f"{type(self).__name__} has no demo data. Set dataset.root=PATH.")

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
        """The root for messages and checkpoints, which a data set that reads no files needs too."""
        has_files = self.demo or self._root is not None or "root" in vars(self)
        return str(self.root) if has_files else type(self).__name__

    @cached_property
    def info(self) -> Info:
        """The data set's facts: what `describe` returned, or what a trained model's checkpoint holds."""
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
        """Adopt the facts that a model was trained with, such as its classes or vocabulary.

        Args:
            info: The `info` of the model or of its checkpoint.
        """
        if self.__dict__.get("info") != info:
            self._use_splits(dataclasses.replace(self._splits))
            self.info = Info(info)
        self.has_trained_info = True

    def has_split(self, split: str) -> bool:
        """Whether a split exists, in the files or by holding out.

        Args:
            split: `train`, `val` or `test`.
        """
        return self._splits.origin(split) is not None

    def can_score(self, split: str) -> bool:
        """Whether a split exists and has labels.

        Args:
            split: `train`, `val` or `test`.
        """
        origin = self._splits.origin(split)
        return origin is not None and self.has_labels(origin)

    def check_untrained(self, split: str) -> None:
        """Raise `ConfigError` if a split has samples that the model is trained on. Call it before you score them.

        A `Trainer` and the tasks do so by themselves. After `load_state_dict`, the model is that checkpoint's.

        Args:
            split: `val` or `test`.
        """
        if not self.scores_training_data(split):
            self._splits.check_untrained(split)

    def val_is_test(self) -> bool:
        """Whether val has samples of the files' test split, so that its scores must choose nothing."""
        return self._splits.val_is_test()

    def was_validated_on(self, split: str) -> bool:
        return self._splits.was_validated_on(split)

    def distinct_splits(self) -> list[str]:
        """The splits that exist, without one that only stands in for another."""
        val, test = self._splits.origin("val"), self._splits.origin("test")
        stand_in = "val" if val == "test" else "test" if test == "train" else None
        return [split for split in SPLITS if self.has_split(split) and split != stand_in]

    def source(self, split: str) -> Source:
        """A split's samples before any step. Unlike `open`, it knows what is held out.

        Args:
            split: `train`, `val` or `test`.
        """
        return self._splits.source(split)

    def without_held_out(self, values: ArrayLike) -> NDArray[Any]:
        """Drop the rows of the samples that are held out for validation, before you take statistics of train.

        Args:
            values: A row for each sample of `open("train")`.
        """
        source = self.source("train") if self._splits.fraction else None  # it may need files that testing does not
        return np.asarray(values)[source.indices if isinstance(source, Subset) else slice(None)]

    def pipeline(self, split: str) -> Pipeline:
        """The steps that a split's samples go through.

        Args:
            split: `train`, `val` or `test`.
        """
        phase = "train" if split == "train" else "eval"
        if phase not in self._pipelines:
            steps = self._transforms.get(phase)
            if phase not in self._transforms and self.name:
                steps = composition.default_steps(self.name, self.step_options()).get(phase)
            pipeline = build_pipeline(steps or {}, f"dataset.transforms.{phase}")
            pipeline.setup(self.info, self.measure)
            log.info("%s pipeline: %s", phase, pipeline)
            self._pipelines[phase] = pipeline
        return self._pipelines[phase]

    # Batches

    def batches(
        self, split: str = "train", epoch: int = 0, device: torch.device | str = "cpu"
    ) -> Iterator[dict[str, Any]]:
        """Iterate over one epoch as a model would receive it. Under `torch.distributed`, this rank's share.

        Args:
            split: `train`, `val` or `test`.
            epoch: Decides the order and the augmentation.
            device: Where the batches go, and where device steps run.
        """
        return (batch for batch in self.stream(split, epoch, device) if len(batch["index"]))

    def batch(
        self, split: str, indices: Iterable[int], epoch: int = 0, device: torch.device | str = "cpu"
    ) -> dict[str, Any]:
        """Make one batch of any samples.

        Args:
            split: `train`, `val` or `test`.
            indices: The samples' positions in the split.
            epoch: They are augmented as in this epoch.
            device: Where the batch goes, and where device steps run.
        """
        chosen, size = tuple(map(operator.index, indices)), len(self.source(split))
        if outside := [index for index in chosen if not 0 <= index < size]:
            raise IndexError(f"the {split} split has samples 0 to {size - 1}; got {outside[0]}")
        job = Job.of(operator.index(epoch), chosen, repeats_in(np.array(chosen, np.int64)).tolist())
        (fetched,) = self.deliver(split, [job], device)
        return cast(dict[str, Any], fetched.batch)

    def stream(
        self,
        split: str,
        epoch: int,
        device: torch.device | str,
        start: int = 0,
        stop: int | None = None,
        last: bool = False,
    ) -> Iterator[dict[str, Any]]:
        """Iterate over part of an epoch. Unlike `batches`, it keeps a batch with no samples, which has only `index`.

        Args:
            split: `train`, `val` or `test`.
            epoch: Decides the order and the augmentation.
            device: Where the batches go, and where device steps run.
            start: The number of the first batch.
            stop: The number of the batch before which it ends.
            last: Whether no epoch follows. Otherwise the workers go on to the next after a whole epoch of training.
        """
        epoch, sampler = operator.index(epoch), self.sampler(split)
        jobs = itertools.islice(sampler.jobs(epoch, start), None if stop is None else max(stop - start, 0))
        looks_ahead = split == "train" and not last and not start
        then = sampler.jobs(epoch + 1) if looks_ahead else ()
        return (fetched.batch for fetched in self.deliver(split, jobs, device, then))

    def deliver(
        self, split: str, jobs: Iterable[Job], device: torch.device | str, then: Iterable[Job] = ()
    ) -> Iterator[Fetched]:
        for fetched in self._engine(split).run(jobs, device, then):
            if self.cache.keeps_media and split not in self._announced and fetched.job.indices:
                self._announced.add(split)
                announce(self.cache, self.fetcher(split), fetched.job)
            yield fetched

    def loader(self, split: str) -> Loader:
        """The `Loader` that all of a split's batches come through.

        Args:
            split: `train`, `val` or `test`.
        """
        if self._made_with != (now := (self.seed, self.settings, self.shards_evaluation)):
            self.close()
            self._made_with = now
        if split not in self._loaders:
            options = dataclasses.asdict(self.settings)
            options["shard"] = split == "train" or self.shards_evaluation
            if split != "train":
                del options["order"], options["last_batch"]
            source, pipeline, place = self.source(split), self.pipeline(split), Split(split, self.skips)
            self._loaders[split] = Loader(source, pipeline, seed=self.seed, split=place, **options)
        return self._loaders[split]

    def sampler(self, split: str) -> TrainSampler | EvalSampler:
        sampler = self.loader(split).epochs.sampler()
        if isinstance(sampler, TrainSampler) and len(sampler) == 0:
            raise ConfigError(
                f"loader.last_batch=drop leaves no batch: {sampler.size} samples are fewer than one batch of "
                f"{sampler.global_batch_size}. Lower loader.batch_size, or use keep or wrap."
            )
        return sampler

    def fetcher(self, split: str) -> Fetcher:
        return self._engine(split).fetcher

    def workers(self, split: str) -> Workers:
        return self._engine(split).workers

    def _engine(self, split: str) -> Engine:
        engine = self.loader(split).epochs.engine
        engine.ranks_on_node = self.trainer.num_devices if self.trainer else None
        return engine

    def configure(self, **loader: Any) -> None:
        """Change the loaders' settings. The workers start afresh.

        Args:
            **loader: Any `loader.*` setting, such as `num_workers`.
        """
        self.close()
        self.settings = call(LoaderSettings, {**dataclasses.asdict(self.settings), **loader}, "loader")
        self.skips.max_bad_fraction = self.settings.max_bad_fraction

    def close(self) -> None:
        """Stop the workers. They start again when a batch is asked for."""
        while self._loaders:
            self._loaders.popitem()[1].close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_loaders": {}}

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

    # Lightning's hooks

    def train_dataloader(self) -> TrainLoader:
        return TrainLoader(self)

    def val_dataloader(self) -> EvalLoader | list[EvalLoader]:
        if not self.has_split("val"):
            return []
        if (trainer := self._fitting_trainer) and not self.score_trained and self.val_is_test():
            refuse_choosing_by_test_data(trainer)
        self.check_untrained("val")
        return EvalLoader(self, "val")

    def test_dataloader(self) -> EvalLoader:
        self.check_untrained("test")
        return EvalLoader(self, "test")

    def predict_dataloader(self) -> EvalLoader:
        return EvalLoader(self, self.predict_split)

    def teardown(self, stage: str) -> None:
        self.close()

    def state_dict(self) -> dict[str, Any]:
        writes = ranks.position()[0] == 0  # the record of samples reads files
        return resume.save(self, self.trainer) | self._splits.state(has_samples=writes)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Under a `Trainer` that fits, resume its training. Otherwise get ready to evaluate the checkpoint's model.

        Args:
            state_dict: What `state_dict` gave. A run's checkpoint has it under `stoker`.
        """
        if trainer := self._fitting_trainer:
            self.keep_split_of(state_dict)
            resume.restore(self, state_dict)
            self._splits.record = state_dict.get("samples", [None])[-1]
            lightning_private.settle_progress(trainer)
        else:
            self.use_info(state_dict["info"])
            self._use_splits(Splits(self, state_dict.get("held_out_by", 1), state_dict, evaluates=True))

    def keep_split_of(self, state_dict: Mapping[str, Any]) -> None:
        """Hold out the samples that an earlier run held out.

        Args:
            state_dict: The datamodule's state in that run's checkpoint.
        """
        rule, earlier = state_dict.get("held_out_by", 1), state_dict.get("samples", [])[:-1]
        if rule != self._splits.rule or (earlier and not self._splits.start):
            self._use_splits(Splits(self, rule, {**state_dict, "samples": earlier}))

    def fine_tune_from(self, state_dict: Mapping[str, Any]) -> None:
        """Get ready for a new run from a checkpoint's weights: what those were trained on is not scored either.

        Args:
            state_dict: The datamodule's state in that checkpoint.
        """
        self._use_splits(Splits(self, start=state_dict))

    def _use_splits(self, splits: Splits) -> None:
        self.close()
        self._splits, self._pipelines = splits, {}
        if not self.has_trained_info:  # its statistics leave out what is held out
            self.__dict__.pop("info", None)

    @property
    def _fitting_trainer(self) -> Trainer | None:
        return self.trainer if self.trainer and self.trainer.state.fn == "fit" else None


def _instructions(code: object) -> object:
    """What a function does, without its comments and line numbers, and alike in every process."""
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, [_instructions(constant) for constant in code.co_consts]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else repr(code)
