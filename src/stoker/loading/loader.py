"""`Loader`: Stoker's engine in the place of torch's `DataLoader`."""

import multiprocessing
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, Self

import torch
from torch.utils.data import DataLoader, default_collate

from stoker.base import ranks
from stoker.base.errors import ConfigError
from stoker.base.info import Info
from stoker.loading.delivery import pinned
from stoker.loading.feed import Feed
from stoker.loading.fetch import Fetcher
from stoker.loading.given_order import GivenOrder
from stoker.loading.passes import Passes
from stoker.loading.settings import LoaderSettings
from stoker.loading.skips import SkipLog
from stoker.loading.torch_face import CollateGuard, SamplerFace
from stoker.loading.values import LastBatch, Order
from stoker.sources.dataset import DatasetSource
from stoker.sources.source import Source
from stoker.steps.pipeline import Pipeline, Steps
from stoker.steps.sample import map_tensors

_FIXED = ("collate_fn", "steps", "seed", "rank", "world_size", "on_error")


class Split(NamedTuple):
    """A loader's place in a datamodule, whose splits share one record of skipped samples."""

    name: str
    skips: SkipLog


class Loader(DataLoader[Any]):
    """Batches of any map-style `Dataset`, or of a `Source`, that are the same for any workers, ranks and restarts.

    `steps` are Stoker's steps or torchvision's v2 transforms. They find pictures, masks and boxes anywhere in a sample.
    With none, a batch equals `DataLoader`'s. `info` holds any facts that they need, such as `classes`.

    A loader that shuffles, or is given `order`, `last_batch` or `drop_last`, trains: all ranks take the same number of
    batches, and another sample stands in for a skipped one. Any other gives each sample exactly once across the ranks.

    `order` to `timeout` are the `loader.*` settings. What follows them is `DataLoader`'s.
    """

    set_epoch: Callable[[int], None]
    """Choose the epoch of the next pass. Otherwise each whole pass moves on to the next."""

    state_dict: Callable[[], dict[str, Any]]
    """The position after the last batch that was handed out."""

    load_state_dict: Callable[[dict[str, Any]], None]
    """The next pass then gives the rest of that epoch."""

    def __init__(
        self,
        dataset: Any,
        steps: Steps | Pipeline = (),
        batch_size: int = 1,
        shuffle: bool | None = False,
        *,
        drop_last: bool = False,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Iterable[int]] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        seed: int = 0,
        device: torch.device | str | int | None = None,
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
        persistent_workers: bool = True,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        prefetch_factor: int | None = None,
        in_order: bool = True,
        pin_memory_device: str = "",
        split: Split | None = None,
    ) -> None:
        source = dataset if isinstance(dataset, Source) else DatasetSource(dataset)
        # Lightning makes a loader again from its attributes, with a batch sampler around the first one's sampler.
        sampler = sampler.given if isinstance(sampler, SamplerFace) else sampler
        collate_fn = collate_fn.given if isinstance(collate_fn, CollateGuard) else collate_fn
        if batch_size is None:
            raise ConfigError("Loader always batches, so batch_size cannot be None. For single samples, use 1.")
        trains = bool(shuffle or drop_last or order or last_batch) and sampler is None and batch_sampler is None
        if sampler is not None or batch_sampler is not None:
            _check_alone(sampler, batch_sampler, batch_size, shuffle or order or last_batch == "wrap", drop_last)
        if multiprocessing_context is not None:
            is_name = isinstance(multiprocessing_context, str)
            start_method = multiprocessing_context if is_name else multiprocessing_context.get_start_method()
        settings = LoaderSettings(
            operator.index(batch_size),
            order or ("shuffle" if shuffle else "file"),
            last_batch or ("drop" if drop_last else "keep"),
            *(num_workers, mode, start_method, on_error, max_bad_fraction, timeout or LoaderSettings.timeout),
        )
        seed = operator.index(seed) or (generator.initial_seed() if generator else 0)
        pipeline = steps if isinstance(steps, Pipeline) else _pipeline(steps, info)
        name, self.skips = split or Split("", SkipLog(max_bad_fraction))
        own_collate = None if collate_fn is default_collate else collate_fn
        fetcher = Fetcher(source, pipeline, name, seed, on_error == "skip", trains, own_collate)
        given = None
        if batch_sampler is not None:
            given = GivenOrder(batch_sampler, None, False, seed)
        elif sampler is not None:
            given = GivenOrder(sampler, settings.batch_size, settings.last_batch == "drop", seed)
        self.passes = Passes(Feed(fetcher, settings, self.skips, worker_init_fn), trains, given, rank, world_size)
        # On the instance, because Fabric's wrapper copies attributes and not methods.
        self.set_epoch = self.passes.set_epoch
        self.state_dict, self.load_state_dict = self.passes.state_dict, self.passes.load_state_dict

        self.steps, self.seed, self.device, self.rank, self.world_size = pipeline, seed, device, rank, world_size
        self.mode, self.on_error, self.max_bad_fraction = mode, on_error, max_bad_fraction
        face = SamplerFace(self.passes, sampler)
        workers = settings.worker_count(ranks.on_this_node())
        super().__init__(
            dataset,
            sampler=face,
            batch_size=settings.batch_size,
            drop_last=settings.last_batch == "drop",
            collate_fn=CollateGuard(collate_fn) if pipeline.steps else collate_fn,
            num_workers=workers,
            pin_memory=pin_memory,
            timeout=settings.timeout,
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing.get_context(start_method) if workers and start_method else None,
            persistent_workers=persistent_workers and workers > 0,
        )
        if batch_sampler is not None:
            self.__dict__.update(batch_sampler=batch_sampler, batch_size=None)

    def __len__(self) -> int:
        return self.passes.length()

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # A generator, because Lightning makes the iterator before it restores the state and sets the epoch.
        device = torch.device("cpu" if self.device is None else self.device)
        pins = self.pin_memory and device.type == "cpu" and torch.cuda.is_available()
        try:
            for batch in self.passes.next_pass(device, looks_ahead=self.persistent_workers):
                yield map_tensors(batch, pinned) if pins else batch
        finally:
            if not self.persistent_workers:
                self.passes.feed.retire()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and "_DataLoader__initialized" in vars(self):
            raise ConfigError(f"Setting {name} on a Loader would have no effect. Give it when you make the Loader.")
        super().__setattr__(name, value)

    def close(self) -> None:
        """Stop the workers. They start again when a batch is asked for."""
        self.passes.feed.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def check_worker_number_rationality(self) -> None:
        """Unlike torch's, these workers may be threads that wait for a disk, so more than the cores can be right."""


def _pipeline(steps: Any, info: Mapping[str, Any] | None) -> Pipeline:
    steps = [steps] if callable(steps) else () if steps is None else steps
    parts = list(steps.values() if isinstance(steps, Mapping) else steps) if isinstance(steps, Iterable) else [steps]
    if wrong := [part for part in parts if not callable(part) or isinstance(part, type)]:
        advice = " For a batch size, write batch_size=." * isinstance(steps, int)
        raise ConfigError(f"steps: got {wrong[0]!r}; expected step objects, such as HorizontalFlip().{advice}")
    pipeline = Pipeline.of(steps if isinstance(steps, Mapping) else parts)
    pipeline.setup(Info(info or {}))
    return pipeline


def _check_alone(sampler: Any, batch_sampler: Any, batch_size: int, orders: object, drop_last: bool) -> None:
    if orders:
        raise ConfigError("A sampler or batch_sampler decides the order, so leave out shuffle, order and last_batch.")
    if batch_sampler is not None and (sampler is not None or batch_size != 1 or drop_last):
        raise ConfigError("A batch_sampler makes the batches, so leave out sampler, batch_size and drop_last.")
