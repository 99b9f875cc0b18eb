"""A loader's passes over its data: which epoch comes next, in what order, and the state that resumes it."""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from stoker.base import ranks
from stoker.base.errors import ConfigError
from stoker.loading.cursor import Cursor
from stoker.loading.feed import Feed
from stoker.loading.fetch import Skip
from stoker.loading.given_order import GivenOrder
from stoker.loading.sampler import EvalSampler, Job, TrainSampler

log = logging.getLogger(__name__)

_RESTARTS_BEFORE_WARNING = 3


@dataclass
class Passes:
    feed: Feed
    trains: bool
    given: GivenOrder | None = None
    rank: int | None = None
    world_size: int | None = None
    cursor: Cursor = field(default_factory=Cursor)

    def place(self) -> tuple[int, int]:
        """Asked anew each time, since a loader is often made before the process group."""
        rank, world_size = ranks.position()
        rank, world_size = rank if self.rank is None else self.rank, self.world_size or world_size
        if not 0 <= rank < world_size:
            raise ConfigError(f"rank: got {rank}; expected 0 to {world_size - 1}, since world_size is {world_size}.")
        return rank, world_size

    def sampler(self) -> TrainSampler | EvalSampler:
        fetcher, settings = self.feed.fetcher, self.feed.settings
        if self.trains:
            return settings.sampler(fetcher.source, fetcher.seed, *self.place())
        return EvalSampler(len(fetcher.source), settings.batch_size, *self.place())

    def jobs(self, epoch: int, start: int = 0) -> Iterator[Job]:
        if self.given:
            yield from self.given.jobs(epoch, start, *self.place(), self.feed.fetcher.skips_bad_samples)
        else:
            yield from self.sampler().jobs(epoch, start)

    def indices(self) -> Iterator[int]:
        """This rank's share of the present epoch, with any that `drop_last` leaves out, as a torch sampler gives it."""
        if self.given:
            jobs = replace(self.given, drop_last=False).jobs(self.cursor.epoch, 0, *self.place())
        else:
            own = self.sampler()
            jobs = (replace(own, last_batch="keep") if isinstance(own, TrainSampler) else own).jobs(self.cursor.epoch)
        return (index for job in jobs for index in job.indices)

    def length(self) -> int:
        if self.given:
            return self.given.length(self.place()[1])
        return len(self.sampler()) if self.trains or self.place()[0] < len(self.feed.fetcher.source) else 0

    def next_pass(self, device: torch.device | str, looks_ahead: bool) -> Iterator[Any]:
        if self.given and (chosen := self.given.epoch_chosen()) is not None:
            self.cursor.set_epoch(chosen)
        epoch, start = self.cursor.begin()
        if (self.trains or self.given) and self.cursor.restarts == _RESTARTS_BEFORE_WARNING:
            log.warning("Epoch %d starts over, since no pass has finished it. set_epoch chooses another.", epoch)
        # A user's sampler may depend on what training does meanwhile. A resumed pass reads only what it has left.
        then = self.jobs(epoch + 1) if looks_ahead and not self.given and not start else ()
        delivered = self.feed.deliver(self.jobs(epoch, start), device, then)
        return (batch for job, batch in self.cursor.counting(delivered, self._known_length()) if job.indices)

    def set_epoch(self, epoch: int) -> None:
        self.cursor.set_epoch(epoch)

    def follow(self, count: int) -> None:
        self.cursor.follow(count, self._known_length())

    def state_dict(self) -> dict[str, Any]:
        cursor, skipped = self.cursor, self.feed.skips.by_split.get(self.feed.fetcher.split, {})
        state = {"epoch": cursor.epoch, "batch": cursor.position, "order": self._order()}
        state["skipped"] = [list(skip) for skip in skipped.values()]
        return state | ({"sampler": self.given.state(cursor.position > 0)} if self.given else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not state.keys() >= {"epoch", "batch", "order", "skipped"}:
            raise ConfigError(f"This is not the state of a stoker.Loader: it has {', '.join(map(str, state))}.")
        saved, now, fetcher = state["order"], self._order(), self.feed.fetcher
        changes = [f"{name} was {saved[name]} and is now {now[name]}" for name in now if saved[name] != now[name]]
        if changes and state["batch"]:
            raise ConfigError(
                f"Cannot resume in mid-epoch with another order: {'; '.join(changes)}. "
                f"Undo the change, or start an epoch afresh with set_epoch({state['epoch'] + 1})."
            )
        self.cursor.load(state["epoch"], state["batch"])
        if not changes:
            self.feed.skips.add(fetcher.split, len(fetcher.source), itertools.starmap(Skip, state["skipped"]), False)
        if self.given and "sampler" in state:
            self.given.restore(state["sampler"])

    def _known_length(self) -> int | None:
        return self.length() if not self.given or hasattr(self.given.sampler, "__len__") else None

    def _order(self) -> dict[str, Any]:
        fetcher, settings = self.feed.fetcher, self.feed.settings
        return {
            "the number of samples": len(fetcher.source),
            "seed": fetcher.seed,
            "order": type(self.given.sampler).__name__ if self.given else settings.order,
            "last_batch": settings.last_batch,
            "batch_size times the ranks": settings.batch_size * self.place()[1],
        }
