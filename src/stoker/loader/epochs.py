"""A loader's passes over its data: the seed, this rank's share, the next epoch, and the state that resumes it."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, field, replace
from typing import Any, cast

import torch

from stoker.base import ranks
from stoker.base.errors import ConfigError
from stoker.engine.delivery import pinned
from stoker.engine.engine import Engine
from stoker.engine.fetch import Fetched, Skip
from stoker.engine.sampler import EvalSampler, Job, TrainSampler
from stoker.loader.agreement import Seed
from stoker.loader.cursor import Cursor
from stoker.loader.custom_sampler import CustomSampler
from stoker.loader.dataset import DatasetSource
from stoker.loader.stream import ENDED, StreamSource, trainers_progress
from stoker.pipeline.sample import map_tensors

_GLOBAL_BATCH = "batch_size times the ranks"


@dataclass
class Epochs:
    """For a map-style data set or a source."""

    engine: Engine
    seed: Seed
    trains: bool = False
    custom: CustomSampler | None = None
    shard: bool | None = None
    rank: int | None = None
    world_size: int | None = None
    cursor: Cursor = field(default_factory=Cursor)
    _loaded_order: dict[str, Any] | None = None
    _is_told_epochs: bool = False

    @property
    def knows_its_share(self) -> bool:
        is_told = any(given is not None for given in (self.shard, self.rank, self.world_size))
        return is_told or bool(self.custom and self.custom.is_distributed)

    def place(self) -> tuple[int, int]:
        """Which share of how many. Asked anew each time, since a loader is often made before the process group."""
        if not self.shard and self.rank is None and self.world_size is None:
            return 0, 1
        rank, world_size = ranks.position()
        rank, world_size = rank if self.rank is None else self.rank, self.world_size or world_size
        if not 0 <= rank < world_size:
            raise ConfigError(f"rank: got {rank}; expected 0 to {world_size - 1}, since world_size is {world_size}.")
        return rank, world_size

    def for_rank(self, rank: int, world_size: int) -> "Epochs":
        """One share of the same order, from the same position. Every rank must ask for its own."""
        engine, cursor = replace(self.engine), copy.copy(self.cursor)
        seed = self.seed.shared(len(engine.fetcher.source))
        return replace(self, engine=engine, seed=seed, rank=rank, world_size=world_size, cursor=cursor)

    def sampler(self, seed: int | None = None) -> TrainSampler | EvalSampler:
        source, settings = self.engine.fetcher.source, self.engine.settings
        if self.trains:
            return settings.sampler(source, self.seed.value if seed is None else seed, *self.place())
        return EvalSampler(len(source), settings.batch_size, *self.place(), source.blocks())

    def jobs(self, epoch: int, start: int = 0) -> Iterator[Job]:
        if self.custom:
            has_ranks = self.custom.is_distributed or max(self.place()[1], ranks.position()[1]) > 1
            needs_spares = self.engine.fetcher.skips_bad_samples and has_ranks
            yield from self.custom.jobs(self.seed.value, epoch, start, *self.place(), needs_spares)
        else:
            yield from self.sampler().jobs(epoch, start)

    def length(self) -> int:
        if self.custom:
            return self.custom.length(self.place()[1])
        return len(self.sampler(seed=0)) if self.trains or self.place()[0] < len(self.engine.fetcher.source) else 0

    def next_pass(self, device: torch.device | str) -> Iterator[Any]:
        self._refuse_unknown_share()
        epoch, start = self.begin()
        if start and self._loaded_order:
            self._refuse_another_order(self._loaded_order, epoch)
        if self.engine.fetcher.seed != self.seed.value:
            self.engine.fetcher = replace(self.engine.fetcher, seed=self.seed.value)
        batches = self._fetch(epoch, start, device)
        batches = batches if self._is_told_epochs else self.seed.while_together(batches, epoch, start)
        return (fetched.batch for fetched in self.cursor.counting(batches, self._known_length()) if fetched.job.indices)

    def pass_over_failed_batch(self) -> bool:
        """Let the next pass give the rest of this one. Returns whether any is left."""
        is_left = self.cursor.is_under_way and self.cursor.position + 1 < (self._known_length() or 0)
        if is_left:
            self.cursor.go(self.cursor.epoch, self.cursor.position + 1)
        return is_left

    def next_indices(self) -> Iterator[int]:
        """A pass as a torch sampler gives it, with the samples that `drop_last` leaves out."""
        epoch, _ = self.begin()
        if self.custom and self.custom.batch_size is None:  # as in torch, where a batch sampler leaves a plain sampler
            rank, world_size = self.place()
            return iter(range(rank, len(self.engine.fetcher.source), world_size))
        engine = replace(self.engine, settings=replace(self.engine.settings, last_batch="keep"))
        whole = replace(self, engine=engine, custom=self.custom and replace(self.custom, drop_last=False))
        return (getattr(index, "key", index) for job in whole.jobs(epoch) for index in job.indices)

    def count_indices(self) -> int:
        (rank, world_size), custom = self.place(), self.custom
        if custom and custom.batch_size:
            return len(range(rank, custom.count(), world_size)) if not custom.is_distributed else custom.count()
        return len(range(rank, len(self.engine.fetcher.source), world_size))

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. Otherwise each new pass is the next epoch."""
        self.cursor.set_epoch(epoch)
        self._note_being_told()

    def follow(self, count: int) -> None:
        self.cursor.follow(count, self._known_length())
        self._note_being_told()

    def _note_being_told(self) -> None:
        self._is_told_epochs = True
        if self.custom:
            self.custom.is_told_epochs = True

    def state_dict(self) -> dict[str, Any]:
        """The seed, and the position after the last batch that was handed out."""
        epoch, position = self.cursor.epoch, self.cursor.position
        if position and self._known_length() is None:  # a trainer then takes a batch in advance
            is_over, is_ahead = trainers_progress()
            epoch, position = (epoch + 1, 0) if is_over else (epoch, position - is_ahead)
        skipped = self.engine.skips.by_split.get(self.engine.fetcher.split, {})
        state = {"epoch": epoch, "batch": position, "order": self._order()}
        state["skipped"] = [list(skip) for skip in skipped.values()]
        return state | ({"sampler": self.custom.state(position > 0)} if self.custom else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go back to a saved position. The next pass gives the rest of that epoch."""
        if not state.keys() >= {"epoch", "batch", "order", "skipped"}:
            raise ConfigError(f"This is not the state of a stoker.Loader: it has {', '.join(map(str, state))}.")
        saved, fetcher = state["order"], self.engine.fetcher
        self.seed.restore(saved["seed"])
        # A framework may yet shard this loader, so its ranks are checked when the pass begins.
        known = saved if self.knows_its_share else saved | {_GLOBAL_BATCH: self._order()[_GLOBAL_BATCH]}
        if state["batch"]:
            self._refuse_another_order(known, state["epoch"])
        self._loaded_order = saved
        self.cursor.load(state["epoch"], state["batch"])
        if known == self._order():
            self.engine.skips.add(fetcher.split, len(fetcher.source), itertools.starmap(Skip, state["skipped"]), False)
        if self.custom and "sampler" in state:
            self.custom.restore(state["sampler"])

    def begin(self) -> tuple[int, int]:
        """The epoch and first batch of a new pass."""
        cursor = self.cursor
        if cursor.is_under_way:
            if self.trains and cursor.position != self._known_length():
                self.seed.note_leaving(cursor.epoch, cursor.position)
        elif cursor.position and self.custom and self.custom.has_moved_on():
            cursor.set_epoch(cursor.epoch + 1)
        return cursor.begin()

    def _fetch(self, epoch: int, start: int, device: torch.device | str) -> Iterable[Fetched]:
        engine, jobs = self.engine, self.jobs(epoch, start)
        if isinstance(engine.fetcher.source, DatasetSource):
            # In turn, as in torch: a data set may keep a generator of its own in each worker.
            return engine.run((job._replace(worker=turn) for turn, job in enumerate(jobs, start)), device)
        # A user's sampler may depend on what training does meanwhile. A resumed pass reads only what it has left.
        return engine.run(jobs, device, () if self.custom or start else self.jobs(epoch + 1))

    def _refuse_unknown_share(self) -> None:
        world_size = ranks.position()[1]
        if world_size > 1 and not (self.knows_its_share or self.custom or self.cursor.has_followed):
            raise ConfigError(
                f"This Loader runs in a process group of {world_size} ranks, and was not told which samples are this "
                "rank's. Give it shard=True to divide them among the ranks, or shard=False to give this rank all."
            )

    def _refuse_another_order(self, saved: dict[str, Any], epoch: int) -> None:
        now = self._order()
        if changes := [
            f"{name} was {saved.get(name)} and is now {now[name]}" for name in now if saved.get(name) != now[name]
        ]:
            raise ConfigError(
                f"Cannot resume in mid-epoch with another order: {'; '.join(changes)}. "
                f"Undo the change, or start an epoch afresh with set_epoch({epoch + 1})."
            )

    def _known_length(self) -> int | None:
        return self.length() if not self.custom or isinstance(self.custom.sampler, Sized) else None

    def _order(self) -> dict[str, Any]:
        settings = self.engine.settings
        shares = ranks.position()[1] if self.custom and self.custom.is_distributed else self.place()[1]
        return {
            "the number of samples": len(self.engine.fetcher.source),
            "seed": self.seed.value,
            "order": type(self.custom.sampler).__name__ if self.custom else settings.order,
            "last_batch": settings.last_batch,
            _GLOBAL_BATCH: settings.batch_size * shares,
        }


@dataclass
class StreamEpochs(Epochs):
    """For an `IterableDataset`, which decides its own order and each rank's share."""

    _states: dict[int, Any] = field(default_factory=dict)
    _before_last_batch: dict[int, Any] = field(default_factory=dict)

    def length(self) -> int:
        full, rest = divmod(len(self._source.dataset), self._source.batch_size)
        return full + (rest >= self._source.fewest)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        streams = self._states if state["batch"] == self.cursor.position else self._before_last_batch
        return state | {"streams": dict(streams) if state["batch"] else {}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._states = dict(state["streams"])

    @property
    def _source(self) -> StreamSource:
        return cast(StreamSource, self.engine.fetcher.source)

    def _fetch(self, epoch: int, start: int, device: torch.device | str) -> Iterator[Fetched]:
        self._states = self._states if start else {}
        if start:
            self.engine.close()
        source = StreamSource(self._source.dataset, self.engine.settings, dict(self._states))
        self.engine.fetcher, running = replace(self.engine.fetcher, source=source), set(range(source.workers))
        for fetched in self.engine.run(source.jobs(epoch, start), device):
            if fetched.state is ENDED:
                running.discard(fetched.job.worker)
            if not running:
                return
            self._before_last_batch = dict(self._states)
            self._states[fetched.job.worker or 0] = fetched.state
            yield fetched

    def _refuse_unknown_share(self) -> None:
        pass

    def _known_length(self) -> None:
        return None

    def _order(self) -> dict[str, Any]:
        return super()._order() | {"num_workers": self._source.workers}


class PassIterator(Iterator[Any]):
    """What `iter(loader)` returns. Like torch's, it has a length, and goes on after an error that the caller caught."""

    def __init__(self, epochs: Epochs, device: torch.device, pin_memory: bool) -> None:
        self._epochs, self._device = epochs, device
        self._pins = pin_memory and device.type == "cpu" and torch.cuda.is_available()
        self._batches: Iterator[Any] | None = None
        self._has_failed = False

    def __len__(self) -> int:
        return self._epochs.length()

    def __next__(self) -> Any:
        if self._has_failed:
            self._batches, self._has_failed = None if self._epochs.pass_over_failed_batch() else iter(()), False
        try:
            if self._batches is None:  # Lightning makes the iterator before it restores the state and sets the epoch
                self._batches = self._epochs.next_pass(self._device)
            batch = next(self._batches)
        except Exception as error:
            self._has_failed = not isinstance(error, StopIteration)
            raise
        return map_tensors(batch, pinned) if self._pins else batch
