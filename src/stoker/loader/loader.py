"""`Loader`: Stoker's engine in the place of torch's `DataLoader`."""

import functools
import multiprocessing
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Self

import torch
from torch.utils.data import DataLoader, IterableDataset, default_collate, default_convert

from stoker.base import ranks
from stoker.base.errors import ConfigError
from stoker.base.info import Info
from stoker.engine.engine import Engine
from stoker.engine.settings import LoaderSettings
from stoker.engine.skips import SkipLog
from stoker.engine.values import LastBatch, Order
from stoker.loader import accelerate_adapter
from stoker.loader.agreement import Seed
from stoker.loader.custom_sampler import CustomSampler
from stoker.loader.dataset import DatasetSource, check_map_style
from stoker.loader.epochs import Epochs, PassIterator, StreamEpochs
from stoker.loader.fetch import DatasetFetcher, TorchFetcher
from stoker.loader.frameworks import CollateGuard, DistributedSamplerAdapter, SamplerAdapter, adapter_in
from stoker.loader.huggingface import picture_columns
from stoker.loader.stream import StreamFetcher, StreamSource
from stoker.pipeline.pipeline import Pipeline, Steps
from stoker.sources.source import Source

_FIXED = ("epochs", "collate_fn", "steps", "fuse", "shard", "rank", "world_size", "on_error")


class _Default(int):
    """Tells a batch size that was left out from a 1 in its place, which in torch's order means to shuffle."""


class Split(NamedTuple):
    """A loader's place in a datamodule, whose splits share one record of skipped samples."""

    name: str
    skips: SkipLog


class Loader(DataLoader[Any]):
    """A `DataLoader` that is faster, and whose batches are the same for any workers, ranks and restarts.

    Arguments that are not listed mean what they do in torch. A loader that shuffles, or is given `order`, `last_batch`
    or `drop_last`, trains: its ranks take the same number of batches, and another sample stands in for a skipped one.
    Any other gives each sample exactly once across its ranks.

    Args:
        dataset: A torch `Dataset`, an `IterableDataset`, a list or a `Source`.
        steps: Stoker's steps or torchvision's v2 transforms. They find pictures, masks and boxes anywhere in a sample.
        seed: Decides the order and every random draw. By default it is drawn from torch's generator.
        device: Where the batches are wanted.
        fuse: Whether the transform of an `ImageFolder`, a `DatasetFolder` or timm's `ImageDataset` runs through
            `stoker.fuse`. With `False`, a batch equals `DataLoader`'s bit for bit.
        shard: In a process group, `True` divides the samples among the ranks and `False` gives this rank all of them.
            Leave it out under Lightning, Fabric and Accelerate, or with a sampler.
        rank: With `world_size`, one share of the samples, whatever the process group. The default seed is then 0.
        world_size: The number of shares.
        info: Facts that the steps need, such as `classes`.
        order: As `loader.order`. So are `last_batch`, `mode`, `start_method`, `on_error` and `max_bad_fraction`.
        num_workers: `auto` is one for each core, and none for a stream or for tensors that are in memory.
        timeout: The seconds that one read or step may take in a worker.
        persistent_workers: Whether workers stay between passes. By default those of a `Source` do, and those of a
            `Dataset` do not, so that each pass sees it as it is then.
    """

    set_epoch: Callable[[int], None]
    """Choose the epoch of the next pass. Otherwise each new pass is the next epoch."""

    state_dict: Callable[[], dict[str, Any]]
    """The seed, and the position after the last batch that was handed out."""

    load_state_dict: Callable[[dict[str, Any]], None]
    """Go back to a saved position. The next pass gives the rest of that epoch."""

    def __init__(
        self,
        dataset: Any,
        steps: Steps | Pipeline | int = (),
        batch_size: int | None = _Default(1),
        shuffle: bool | None = False,
        *,
        drop_last: bool = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        seed: int | None = None,
        device: torch.device | str | int | None = None,
        fuse: bool = True,
        shard: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        info: Mapping[str, Any] | None = None,
        order: Order | None = None,
        last_batch: LastBatch | None = None,
        num_workers: int | Literal["auto"] = "auto",
        mode: Literal["auto", "threads", "processes"] = "auto",
        start_method: Literal["fork", "spawn", "forkserver"] | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_bad_fraction: float = LoaderSettings.max_bad_fraction,
        timeout: float = LoaderSettings.timeout,
        generator: torch.Generator | None = None,
        pin_memory: bool = False,
        persistent_workers: bool | None = None,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        prefetch_factor: int | None = None,
        in_order: bool = True,
        pin_memory_device: str = "",
        split: Split | None = None,
    ) -> None:
        if isinstance(steps, int):  # torch's order of arguments: the batch size, whether to shuffle, the sampler
            if not isinstance(shuffle, int | None):
                sampler, shuffle = shuffle, False
            # Beside a batch_sampler, Lightning adds batch_size=1 to the arguments that were given.
            is_one = batch_size == 1 and type(batch_size) is not _Default and batch_sampler is None
            batch_size, shuffle = steps, shuffle or is_one or batch_size is True
            steps = ()
        batch_size = 1 if type(batch_size) is _Default else batch_size
        collate_fn = collate_fn.wrapped if isinstance(collate_fn, CollateGuard) else collate_fn
        if multiprocessing_context is not None:
            is_name = isinstance(multiprocessing_context, str)
            start_method = multiprocessing_context if is_name else multiprocessing_context.get_start_method()
        if adapter := adapter_in(sampler):
            epochs = adapter.epochs.for_rank(sampler.rank, sampler.num_replicas)  # type: ignore[union-attr]
            sampler = adapter.wrapped
        else:
            settings = LoaderSettings(
                1 if batch_size is None else batch_size,
                order or ("shuffle" if shuffle else "file"),
                last_batch or ("drop" if drop_last else "keep"),
                *(num_workers, mode, start_method, on_error, max_bad_fraction, timeout or LoaderSettings.timeout),
            )
            orders = bool(shuffle or order or last_batch == "wrap")
            custom = _custom_sampler(sampler, batch_sampler, settings, orders)
            trains = bool(orders or drop_last or last_batch) and not custom
            name, skips = split or Split("", SkipLog(max_bad_fraction))
            pipeline = steps if isinstance(steps, Pipeline) else _pipeline(steps, info)
            own_collate = _own_collate(collate_fn, batches=batch_size is not None or batch_sampler is not None)
            parts = pipeline, name, operator.index(seed or 0), on_error == "skip", trains
            hooks: dict[str, Any] = {"collate_fn": own_collate, "worker_init_fn": worker_init_fn}
            if isinstance(dataset, IterableDataset):
                if orders or custom or shard or rank is not None:
                    raise ConfigError(
                        "An IterableDataset decides its own order and each rank's share, so leave out shuffle, order, "
                        "sampler, batch_sampler, shard and rank."
                    )
                workers = 0 if num_workers == "auto" else num_workers
                settings = replace(settings, num_workers=workers, mode="processes")
                fetcher: TorchFetcher = StreamFetcher(StreamSource(dataset, settings, {}), *parts, **hooks)
            elif isinstance(dataset, Source):
                fetcher = TorchFetcher(dataset, *parts, **hooks)
            else:
                check_map_style(dataset, is_numbered=not custom)
                fetcher = _dataset_fetcher(dataset, fuse, *parts, **hooks, seeds_own_generators=num_workers == "auto")
            engine = _engine(fetcher, settings, skips, persistent_workers, prefetch_factor)
            own_seed = _seed(seed, generator, shard, rank, world_size)
            own_seed = own_seed.shared(len(fetcher.source)) if shard else own_seed
            kind = StreamEpochs if isinstance(fetcher, StreamFetcher) else Epochs
            epochs = kind(engine, own_seed, trains, custom, shard, rank, world_size)

        # Frameworks make a loader again from these attributes, and Fabric's wrapper copies them and not methods.
        self.epochs, self.skips, settings = epochs, epochs.engine.skips, epochs.engine.settings
        self.set_epoch, self.state_dict = epochs.set_epoch, epochs.state_dict
        self.load_state_dict = epochs.load_state_dict
        self.steps, self.device, vars(self)["seed"] = epochs.engine.fetcher.pipeline, device, seed
        self.fuse, self.shard, self.rank, self.world_size = fuse, shard, rank, world_size
        self.mode, self.on_error, self.max_bad_fraction = mode, on_error, max_bad_fraction
        adapted = (DistributedSamplerAdapter if epochs.knows_its_share else SamplerAdapter)(epochs, sampler)
        workers = settings.worker_count(ranks.on_this_node())
        super().__init__(
            dataset,
            sampler=None if isinstance(dataset, IterableDataset) else adapted,
            batch_size=batch_size and settings.batch_size,
            drop_last=settings.last_batch == "drop",
            collate_fn=CollateGuard(collate_fn) if self.steps.steps else collate_fn,
            num_workers=workers,
            pin_memory=pin_memory,
            timeout=settings.timeout if workers else 0,
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing.get_context(start_method) if workers and start_method else None,
            generator=generator,
            persistent_workers=epochs.engine.keeps_workers and workers > 0,
        )
        if batch_sampler is not None:
            vars(self).update(batch_sampler=batch_sampler, batch_size=None)

    @property
    def seed(self) -> int:
        """The seed that it was given, or else the one that it drew."""
        return self.epochs.seed.value

    def __len__(self) -> int:
        return self.epochs.length()

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if self.batch_size and getattr(self.batch_sampler, "batch_size", self.batch_size) != self.batch_size:
            raise ConfigError("A Loader keeps its batch size. Make a new one, or give it a batch_sampler of your own.")
        return PassIterator(self.epochs, torch.device("cpu" if self.device is None else self.device), self.pin_memory)

    def __getattribute__(self, name: str) -> Any:
        # Accelerate has no hook for a loader of another class. Everybody else must see the user's own `dataset`.
        if name in accelerate_adapter.PARTS and sys._getframe(1).f_globals.get("__name__") == "accelerate.data_loader":
            return self._for_accelerate[name]
        return super().__getattribute__(name)

    @functools.cached_property
    def _for_accelerate(self) -> dict[str, Any]:
        is_stream = isinstance(self.epochs, StreamEpochs)  # which it reads on one rank, with a plain `DataLoader`
        return vars(self) if is_stream else accelerate_adapter.parts_of(self, self.epochs)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and "persistent_workers" in vars(self) and name in vars(self):
            raise ConfigError(f"Setting {name} on a Loader would have no effect. Give it when you make the Loader.")
        super().__setattr__(name, value)

    def close(self) -> None:
        """Stop the workers. They start again when a batch is asked for."""
        self.epochs.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def check_worker_number_rationality(self) -> None:
        pass  # these workers may be threads that wait for a disk, so more than the cores can be right


def _pipeline(steps: Any, info: Mapping[str, Any] | None) -> Pipeline:
    steps = [steps] if callable(steps) else () if steps is None else steps
    parts = list(steps.values() if isinstance(steps, Mapping) else steps) if isinstance(steps, Iterable) else [steps]
    if wrong := [part for part in parts if not callable(part) or isinstance(part, type)]:
        raise ConfigError(f"steps: got {wrong[0]!r}; expected step objects, such as HorizontalFlip().")
    pipeline = Pipeline.of(steps if isinstance(steps, Mapping) else parts)
    pipeline.setup(Info(info or {}))
    return pipeline


def _dataset_fetcher(dataset: Any, fuse: bool, *parts: Any, **hooks: Any) -> DatasetFetcher:
    if fuse and ("torchvision" in sys.modules or picture_columns(dataset)):  # or it is of no class that fuses
        from stoker.loader.fusing import FusingFetcher, FusingSource

        return FusingFetcher(FusingSource(dataset), *parts, **hooks)
    return DatasetFetcher(DatasetSource(dataset), *parts, **hooks)


def _custom_sampler(sampler: Any, batch_sampler: Any, settings: LoaderSettings, orders: bool) -> CustomSampler | None:
    drop_last = settings.last_batch == "drop"
    if sampler is None and batch_sampler is None:
        return None
    if orders:
        raise ConfigError("A sampler or batch_sampler decides the order, so leave out shuffle, order and last_batch.")
    if batch_sampler is None:
        return CustomSampler(sampler, settings.batch_size, drop_last)
    if sampler is not None or drop_last or settings.batch_size not in (1, getattr(batch_sampler, "batch_size", 1)):
        raise ConfigError("A batch_sampler makes the batches, so leave out sampler, batch_size and drop_last.")
    return CustomSampler(batch_sampler, None, False)


def _own_collate(collate_fn: Any, batches: bool) -> Callable[[list[Any]], Any] | None:
    if not batches:
        return functools.partial(_alone, collate_fn or default_convert)
    return None if collate_fn is default_collate else collate_fn


def _alone(convert: Callable[[Any], Any], items: list[Any]) -> Any:
    return convert(items[0])


def _seed(seed: int | None, generator: Any, shard: bool | None, rank: int | None, world_size: int | None) -> Seed:
    if rank is not None and shard is False:
        raise ConfigError("shard=False gives this rank all samples, so leave out rank.")
    if seed is None and (rank is not None or world_size is not None):
        return Seed(generator.initial_seed() if generator else 0)  # the other shares' loaders cannot be asked
    return Seed(seed if seed is None else operator.index(seed), generator)


def _engine(
    fetcher: TorchFetcher, settings: LoaderSettings, skips: SkipLog, persistent: bool | None, prefetch: int | None
) -> Engine:
    source = fetcher.source
    is_dataset = isinstance(source, DatasetSource)
    has_no_work = not (fetcher.pipeline.steps or fetcher.collate_fn or fetcher.worker_init_fn)
    if settings.num_workers == "auto" and has_no_work and isinstance(source, DatasetSource) and source.is_in_memory:
        settings = replace(settings, num_workers=0)
    # A torch `Dataset` may count on a process of its own.
    if settings.mode == "auto" and (is_dataset or fetcher.worker_init_fn) and settings.can_start_processes:
        settings = replace(settings, mode="processes")
    if fetcher.worker_init_fn and settings.num_workers and settings.mode != "processes":
        raise ConfigError("worker_init_fn needs worker processes. Leave mode at auto.")
    keeps_workers = not is_dataset if persistent is None else persistent
    is_inline = is_dataset and settings.num_workers == 0
    return Engine(fetcher, settings, skips, keeps_workers, is_inline, prefetch or (2 if is_dataset else None))
